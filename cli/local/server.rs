//! The local cluster's process: a coordinator and an agent, until nobody needs them.

use std::{
    fs::{self, File},
    io::Write,
    pin::pin,
    time::Duration,
};

use anyhow::Context;
use cluster_coordinator::{
    Coordinator, Handle,
    server::{self, OpenConnections},
};
use cluster_node_agent::Agent;
use cluster_proto::{
    identity::name_from,
    pb::{self, nodes_client::NodesClient},
    transfer::blocking,
    transport::Dialer,
};
use tokio::{
    net::UnixListener,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{READY, files::Files};
use crate::{
    error::{Error, Result},
    home::{Home, host_name},
    render,
    settings::{AgentFlags, CoordinatorFlags},
    systemd::daemon,
};

const IDLE: Duration = Duration::from_secs(3);
/// For the one before it to finish stopping.
const HANDOVER: Duration = Duration::from_secs(30);

/// Standard output is a pipe to the command that started it, which waits for one answer.
pub async fn serve() -> Result<()> {
    rustix::process::setsid().ok();
    let served = run().await;
    if let Err(error) = &served {
        answer(&error.message).ok();
    }
    served
}

fn answer(text: &str) -> Result<()> {
    // The command may have been interrupted, and others can use the cluster all the same.
    render::print(text).ok();
    let nowhere = File::options().write(true).open("/dev/null").context("cannot open /dev/null")?;
    Ok(rustix::stdio::dup2_stdout(nowhere).context("cannot close standard output")?)
}

async fn run() -> Result<()> {
    let home = Home::locate()?;
    let files = Files::create(&home)?;
    let coordinator = CoordinatorFlags::default().resolve(&home)?.config(files.dir());
    let name = name_from(&host_name());
    let agent =
        AgentFlags::default().resolve(&home)?.config(name.clone(), files.dir().join("agent"));
    let stop_agent = daemon::stop_on_signal()?;
    let (_lock, listener) = take_over(&files).await?;
    let users = files.users_lock()?;

    let agent = Agent::new(cluster_node_agent::Config { idle_timeout: None, ..agent })?;
    let config = cluster_coordinator::Config { pause_unfinished: true, ..coordinator };
    let mut coordinator = Coordinator::start(config).map_err(Error::failure)?;
    let (handle, connections) = (coordinator.handle(), OpenConnections::default());
    let serving =
        server::serve_unix(handle.clone(), listener, connections.clone(), CancellationToken::new());
    let dialer = Dialer::unix(files.agent_socket());
    let mut working = pin!(agent.run(dialer.clone(), stop_agent.clone()));
    let lifetime = async {
        let needed = async {
            node_connected(&dialer, &name).await?;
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

async fn take_over(files: &Files) -> Result<(File, UnixListener)> {
    let lock = files.server_lock()?;
    let locked = timeout(HANDOVER, blocking(move || lock.lock().map(|()| lock))).await;
    let dir = files.dir();
    let locked = locked.with_context(|| format!("another one is running in {}", dir.display()))?;
    let listen = || {
        let mut lock = locked?;
        lock.set_len(0)?;
        writeln!(lock, "{}", std::process::id())?;
        files.save_limits()?;
        for stale in [files.socket(), files.agent_socket()] {
            fs::remove_file(stale).ok();
        }
        Ok::<_, std::io::Error>((lock, UnixListener::bind(files.agent_socket())?))
    };
    Ok(listen().with_context(|| format!("cannot write to {}", dir.display()))?)
}

async fn node_connected(dialer: &Dialer, name: &str) -> Result<()> {
    let mut nodes = NodesClient::new(dialer.connect().await?);
    loop {
        let listed = nodes.list_nodes(pb::ListNodesRequest::default()).await?.into_inner();
        if listed.nodes.iter().any(|node| node.connected && node.name == name) {
            return Ok(());
        }
        sleep(Duration::from_millis(1)).await;
    }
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
