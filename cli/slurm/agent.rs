//! The agent that `--slurm` starts on each node, with what the allocation has there.

use std::{env, fs, io, os::unix::fs::MetadataExt, path::Path, thread, time::Duration};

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

/// Before the token, it asks only for the removal of what a killed agent of that token has left.
pub(super) const CLEAR: &str = "clear ";

/// Takes a token from the first line of standard input, and works until that is closed.
pub async fn serve() -> Result<Exit> {
    logging::init();
    let share = Share::current().ok_or_else(|| Error::usage("only --slurm starts this command"))?;
    let settings = AgentFlags::default().resolve(&Home::locate()?)?;
    let (stop, notice) = (daemon::stop_on_signal()?, daemon::notice_on_signal()?);
    let mut line = String::new();
    io::stdin().read_line(&mut line).context("cannot read the token")?;
    let token: Token = line.trim_start_matches(CLEAR).parse().map_err(Error::usage)?;
    let local_disk = settings.work_dir.clone().unwrap_or_else(env::temp_dir);
    let prefix = format!("cluster-slurm-{}-{}.", token.hash().id(), name_from(&share.node));
    if line.starts_with(CLEAR) {
        clear_all(&local_disk, &prefix);
        return Ok(Exit::Success);
    }
    let at_end_of_input = stop.clone();
    thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        at_end_of_input.cancel();
    });

    let dir = fs::create_dir_all(&local_disk)
        .and_then(|()| tempfile::Builder::new().prefix(&prefix).tempdir_in(&local_disk))
        .with_context(|| format!("{}: cannot use {}", share.node, local_disk.display()))?
        .keep();
    let departure = Departure { deadline: None, notice };
    let worked = work(&dir, &share, settings, token, departure, stop).await;
    clear(&dir);
    worked.map_err(|error| Error { message: format!("{}: {error}", share.node), ..error })
}

/// What a job asked to keep stays, and so then does the folder.
fn clear(dir: &Path) {
    staging::clear(&dir.join("work"));
    fs::remove_dir_all(dir.join("home")).ok();
    fs::remove_dir(dir).ok();
}

/// Others can write to the disk too, so a name proves nothing.
fn clear_all(local_disk: &Path, prefix: &str) {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(local_disk).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())
            && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == user)
        {
            clear(&entry.path());
        }
    }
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
