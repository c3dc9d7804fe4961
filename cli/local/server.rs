//! The local cluster's process: a coordinator and an agent, until nobody needs them.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::FileExt,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::Context;
use cluster_client::{Home, home::host_name};
use cluster_coordinator::{
    Coordinator, Handle,
    server::{self, OpenConnections},
};
use cluster_node_agent::Agent;
use cluster_proto::{identity::name_from, transport::Dialer};
use tokio::{
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    confinement::Confinement,
    files::Files,
    further_agent,
    launch::{READY, answer},
};
use crate::{
    error::{Error, Result},
    settings::{AgentFlags, CoordinatorFlags},
    systemd::daemon,
};

const IDLE: Duration = Duration::from_secs(3);
/// For the one before it to finish stopping.
const HANDOVER: Duration = Duration::from_secs(30);
const HANDOVER_INTERVAL: Duration = Duration::from_millis(5);

pub async fn run() -> Result<()> {
    let home = Home::locate()?;
    let files = Files::create(&home)?;
    let coordinator = CoordinatorFlags::default().resolve(&home)?.config(files.dir());
    let name = name_from(&host_name());
    let mut agent = AgentFlags::default().resolve(&home)?.config(name, files.dir().join("agent"));
    let stop_agent = daemon::stop_on_signal()?;
    let Some((_lock, listener)) = take_over(&files).await? else { return answer(READY) };
    let users = files.users_lock()?;

    // A further agent that outlived the last cluster keeps its label, or its CPUs would count twice.
    let labels = Confinement::own().labels().into_iter();
    agent.labels.extend(labels.filter(|label| !further_agent::is_running(&files, label)));
    let agent = Agent::new(cluster_node_agent::Config { idle_timeout: None, ..agent })?;
    let config = cluster_coordinator::Config { pause_unfinished: true, ..coordinator };
    let mut coordinator = Coordinator::start(config).map_err(Error::failure)?;
    let (handle, connections) = (coordinator.handle(), OpenConnections::default());
    let serving =
        server::serve_unix(handle.clone(), listener, connections.clone(), CancellationToken::new());
    let accepted = agent.accepted();
    let mut working = pin!(agent.run(Dialer::unix(files.agent_socket()), stop_agent.clone()));
    let lifetime = async {
        let needed = async {
            accepted.await;
            further_agent::forget_ended(&files, &handle).await;
            files.open_to_commands().context("cannot link the socket")?;
            answer(READY)?;
            idle(&handle, &connections, &users).await;
            Ok::<_, Error>(())
        };
        stop_agent.run_until_cancelled(needed).await.transpose()?;
        fs::remove_file(files.socket()).ok();
        stop_agent.cancel();
        std::future::pending().await
    };
    let outcome = tokio::select! {
        biased;
        failed = lifetime => failed,
        served = serving => served.map_err(Error::from),
        worked = &mut working => worked.map_err(Error::failure),
        error = coordinator.failed() => Err(error.into()),
    };
    coordinator.stop();
    // Its locks must last until the process has gone, or the next one could find the store in use.
    std::mem::forget((_lock, users));
    outcome
}

/// `None` if the one before was not stopping but slow to start, and now serves.
async fn take_over(files: &Files) -> Result<Option<(File, UnixListener)>> {
    let (lock, dir, began) = (files.server_lock()?, files.dir(), Instant::now());
    let locked = loop {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {}
            locked => break locked,
        }
        if UnixStream::connect(files.socket()).await.is_ok() {
            return Ok(None);
        }
        if began.elapsed() > HANDOVER {
            let log = files.log();
            return Err(Error::failure(format!(
                "another one does not answer; its log is {}",
                log.display()
            )));
        }
        sleep(HANDOVER_INTERVAL).await;
    };
    let listen = || {
        locked?;
        // It can do without both, and on a full disk it must start, to let jobs be removed.
        let pid = format!("{:<10}\n", std::process::id());
        if let Err(error) = lock.write_all_at(pid.as_bytes(), 0).and_then(|()| files.save_limits())
        {
            tracing::warn!("cannot write to {}: {error}", dir.display());
        }
        for stale in [files.socket(), files.agent_socket()] {
            fs::remove_file(stale).ok();
        }
        Ok::<_, std::io::Error>((lock, UnixListener::bind(files.agent_socket())?))
    };
    Ok(Some(listen().with_context(|| format!("cannot write to {}", dir.display()))?))
}

/// Returns with `users` locked, so that a command that arrives now waits, and then starts anew.
async fn idle(handle: &Handle, connections: &OpenConnections, users: &File) {
    let mut connections = connections.watch();
    loop {
        if timeout(IDLE, connections.changed()).await.is_err() && users.try_lock().is_ok() {
            if !handle.is_busy().await {
                return;
            }
            users.unlock().ok();
        }
    }
}
