//! A further agent of the local cluster, for callers whose confinement its own agent lacks.

use std::{
    fs::{self, File, TryLockError},
    time::Duration,
};

use cluster_client::{Home, home::host_name};
use cluster_coordinator::Handle;
use cluster_node_agent::Agent;
use cluster_proto::{identity::name_from, transport::Dialer};
use tokio::time::sleep;

use super::{
    files::Files,
    launch::{READY, answer},
};
use crate::{
    error::{Error, Result},
    settings::AgentFlags,
    systemd::daemon,
};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A waiting command starts a killed cluster again within this many, and the tasks here go on.
const CHECKS_WITHOUT_CLUSTER: u32 = 6;

fn node_name(label: &str) -> String {
    format!("{}.{label}", name_from(&host_name()))
}

/// Works for as long as the local cluster is there.
pub async fn run(label: &str) -> Result<()> {
    let home = Home::locate()?;
    let files = Files::create(&home)?;
    let settings = AgentFlags::default().resolve(&home)?;
    let mut config = settings.config(node_name(label), files.further_agents().join(label));
    config.labels.push(label.to_owned());
    let agent = Agent::new(cluster_node_agent::Config { idle_timeout: None, ..config })?;
    let (stop, accepted) = (daemon::stop_on_signal()?, agent.accepted());
    let announce = async {
        accepted.await;
        answer(READY)?;
        std::future::pending().await
    };
    let outlive_nothing = async {
        let mut missed = 0;
        while missed < CHECKS_WITHOUT_CLUSTER {
            sleep(CHECK_INTERVAL).await;
            missed =
                if files.server_lock().is_ok_and(|lock| is_locked(&lock)) { 0 } else { missed + 1 };
        }
        stop.cancel();
        std::future::pending().await
    };
    tokio::select! {
        failed = announce => failed,
        never = outlive_nothing => never,
        worked = agent.run(Dialer::unix(files.agent_socket()), stop.clone()) => worked.map_err(Error::failure),
    }
}

pub fn is_running(files: &Files, label: &str) -> bool {
    File::open(Agent::lock_file(&files.further_agents().join(label)))
        .is_ok_and(|lock| is_locked(&lock))
}

fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// Further agents end after their cluster, so the next one must forget them and their caches.
pub async fn forget_ended(files: &Files, coordinator: &Handle) {
    for entry in fs::read_dir(files.further_agents()).into_iter().flatten().flatten() {
        let label = entry.file_name().to_string_lossy().into_owned();
        if !is_running(files, &label) {
            coordinator.evict_node(node_name(&label)).await;
            cluster_node_agent::staging::clear(&entry.path());
        }
    }
}
