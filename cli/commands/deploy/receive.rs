//! `cluster deploy --receive`: reads the agent's flags at the far end, and words the outcome.

use std::{
    io::{self, BufRead, Write},
    time::Duration,
};

use cluster_deploy::{
    ssh::{Failure, Plan, Receiver},
    systemd::{Manager, Scope, Service},
};

use crate::{
    commands::service::{self, Request},
    error::{Exit, Result},
};

/// The coordinator has just answered the deployer, so a longer silence is a wrong address.
const ENROLMENT_PATIENCE: Duration = Duration::from_secs(3);

pub async fn run() -> Result<Exit> {
    let mut receiver = Receiver { input: io::stdin().lock(), output: io::stdout() };
    let outcome = match carry_out(&mut receiver).await {
        // Its cause is on standard error already, which the head host shows.
        Err(error) if error.message.is_empty() => return Err(error),
        outcome => outcome.map_err(|error| Failure { message: error.message, hint: error.hint }),
    };
    receiver.finish(outcome)?;
    Ok(Exit::Success)
}

async fn carry_out(receiver: &mut Receiver<impl BufRead, impl Write>) -> Result<Vec<String>> {
    let Plan { token, arguments, install } = receiver.plan()?;
    let manager = Manager::new(Service::Agent, Scope::of_caller())?;
    manager.keep_alive()?;
    let state = manager.state()?;
    let mut arguments = if arguments.is_empty() { state.arguments.clone() } else { arguments };
    arguments.push(format!("--join={token}"));
    let (request, note) =
        Request::parse(manager, &arguments, Some(ENROLMENT_PATIENCE))?.or_earlier(&state)?;
    let node_name = |flags: &[String]| service::node_name(manager, flags);
    receiver.carry_out(&request.setup, &state, install, node_name).await?;
    manager.save_arguments(&request.arguments)?;
    let shared = service::shared_settings_warning(&request, &state)?;
    let notices = [note, request.key_warning(), shared, service::linger_warning(manager)];
    Ok(notices.into_iter().flatten().collect())
}
