//! The far end of a deploy, which runs on the host from a temporary copy of the program.

use std::{
    env,
    io::{self, Read},
    time::Duration,
};

use anyhow::Context;
use procfs::{ProcResult, process::Process};
use serde::de::DeserializeOwned;

use super::messages::{Change, MARK, Plan, Prepared, Proceed};
use crate::{
    commands::service::{self, Request, earlier},
    error::{Exit, Result},
    home::{Home, create_private_dir},
    render,
    systemd::{Origin, Scope, Service, system},
};

/// The coordinator has just answered the deployer, so a longer silence is a wrong address.
const ENROLMENT_PATIENCE: Duration = Duration::from_secs(3);

pub async fn run() -> Result<Exit> {
    let Plan { token, arguments, install } = receive()?;
    let manager = service::manager(Service::Agent, Scope::of_caller())?;
    service::keep_manager_alive(manager)?;
    let state = manager.state()?;
    let running_node = service::node_name(manager, &state.flags).filter(|_| state.is_running());

    let mut arguments = if arguments.is_empty() { state.flags.clone() } else { arguments };
    arguments.push(format!("--join={token}"));
    let mut binary = env::current_exe().context("cannot find this program's own file")?;
    if manager.scope == Scope::User {
        let dir = Home::locate()?.programs_dir();
        create_private_dir(&dir)?;
        binary = system::copy_binary(&binary, &dir)?;
    }
    let request = Request::parse(manager, &arguments)?
        .or_earlier(&state, false)?
        .with_patience(ENROLMENT_PATIENCE);
    let unit = request.prepare(&binary, &state, false).await?;
    let node = service::node_name(manager, &unit.flags).context("cannot read the new identity")?;

    let install = install || state.starts_at_boot;
    let is_current = unit.flags == state.flags
        && install == state.starts_at_boot
        && state.pid.is_some_and(|pid| runs_this_program(pid, &unit.flags));
    let change = match (state.is_running(), is_current) {
        (false, _) => Change::Start,
        (true, false) => Change::Upgrade,
        (true, true) => Change::None,
    };
    let prepared = Prepared { change, node, running_node, scope: manager.scope };
    let line = serde_json::to_string(&prepared).context("cannot describe this host")?;
    render::print(format!("{MARK}{line}\n"))?;

    let Proceed = receive()?;
    match change {
        Change::None => {}
        _ if install || state.origin == Origin::Installed => manager.install(&unit)?,
        _ => manager.start_transient(&unit)?,
    }
    earlier::save(manager, request.arguments())?;
    if state.origin == Origin::Installed && unit.flags != state.flags {
        service::warn_of_shared_unit(manager, service::NEW_SETTINGS)?;
    }
    service::warn_unless_lingering(manager);
    Ok(Exit::Success)
}

fn receive<T: DeserializeOwned>() -> Result<T> {
    let line = io::stdin().lines().next().transpose().ok().flatten();
    let line = line.context("the deploy was broken off")?;
    Ok(serde_json::from_str(&line).context("the deploy's message is damaged")?)
}

/// The unit's file proves nothing, since another host may have changed it in a shared home.
fn runs_this_program(pid: u32, flags: &[String]) -> bool {
    let program = |process: &Process| -> ProcResult<Vec<u8>> {
        let mut bytes = Vec::new();
        process.open_relative("exe")?.read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let compare = || -> ProcResult<bool> {
        let theirs = Process::new(pid.cast_signed())?;
        Ok(theirs.cmdline()?.get(2..) == Some(flags)
            && program(&theirs)? == program(&Process::myself()?)?)
    };
    compare().unwrap_or(false)
}
