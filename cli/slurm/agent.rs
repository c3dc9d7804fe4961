//! The agent that `--slurm` starts on each node, with what the allocation has there.

use std::{env, fs, io, path::Path, thread, time::Duration};

use anyhow::Context;
use cluster_client::Home;
use cluster_deploy::{identity::AgentIdentity, slurm::Share};
use cluster_node_agent::{Agent, Config, Departure, staging};
use cluster_proto::{
    identity::name_from, limits::TASKS_PER_NODE, resources::GPUS, tls::Token, transport::Dialer,
};
use tokio_util::sync::CancellationToken;

use crate::{
    error::{Error, Exit, Result},
    logging,
    settings::{AgentFlags, AgentSettings},
    systemd::daemon,
};

/// The coordinator was there first, so it answers soon or never.
const JOIN_TIME: Duration = Duration::from_secs(20);

/// Takes a token from the first line of standard input, and works until that is closed.
pub async fn serve() -> Result<Exit> {
    logging::init();
    let share = Share::current().ok_or_else(|| Error::usage("only --slurm starts this command"))?;
    let settings = AgentFlags::default().resolve(&Home::locate()?)?;
    let (stop, notice) = (daemon::stop_on_signal()?, daemon::notice_on_signal()?);
    let mut line = String::new();
    io::stdin().read_line(&mut line).context("cannot read the token")?;
    let token = line.parse().map_err(Error::usage)?;
    let at_end_of_input = stop.clone();
    thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        at_end_of_input.cancel();
    });

    let local_disk = settings.work_dir.clone().unwrap_or_else(env::temp_dir);
    let dir = fs::create_dir_all(&local_disk)
        .and_then(|()| tempfile::Builder::new().prefix("cluster-slurm-").tempdir_in(&local_disk))
        .with_context(|| format!("{}: cannot use {}", share.node, local_disk.display()))?
        .keep();
    let departure = Departure { deadline: None, notice };
    let worked = work(&dir, &share, settings, token, departure, stop).await;
    // What a job asked to keep stays, and so then does the folder.
    staging::clear(&dir.join("work"));
    fs::remove_dir_all(dir.join("home")).ok();
    fs::remove_dir(&dir).ok();
    worked.map_err(|error| Error { message: format!("{}: {error}", share.node), ..error })
}

async fn work(
    dir: &Path,
    share: &Share,
    settings: AgentSettings,
    token: Token,
    departure: Departure,
    stop: CancellationToken,
) -> Result<Exit> {
    let (home, name) = (Home::at(&dir.join("home"))?, name_from(&share.node));
    let identity = AgentIdentity::choose(&home, Some(name.clone()), Some(token))?.temporarily();
    if stop.run_until_cancelled(identity.enrol(Some(JOIN_TIME))).await.transpose()?.is_none() {
        return Ok(Exit::Success);
    }
    let mut config = Config {
        slots: Some(share.cpus.min(TASKS_PER_NODE)),
        memory: share.memory,
        work_dir: None,
        idle_timeout: None,
        departure,
        ..settings.config(name, dir.join("work"))
    };
    config.resources.remove(GPUS);
    config.resources.extend(share.gpus.map(|count| (GPUS.to_owned(), count)));
    Agent::new(config)?.run(Dialer::tls(identity.dir()), stop).await.map_err(Error::failure)?;
    Ok(Exit::Success)
}
