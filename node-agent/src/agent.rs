//! An agent's settings, and its start.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use cluster_proto::{
    limits,
    resources::{GPUS, Resources, SLOT},
    spec::check_name,
    transport::Dialer,
};
use tokio_util::sync::CancellationToken;

use crate::{
    core::Settings,
    driver::{Driver, Node},
    host,
    staging::Staging,
};

const MOST_GPUS: u64 = 1024;

#[derive(Clone, Debug)]
pub struct Config {
    pub name: String,
    /// Holds scratch directories, the input cache and jobs' own directories. One agent at a time.
    pub dir: PathBuf,
    /// The usable CPUs, unless set.
    pub slots: Option<u32>,
    /// What tasks may set aside in all: the host's memory or the agent's limit, unless set.
    pub memory: Option<u64>,
    pub labels: Vec<String>,
    /// `gpus` here replaces the number of GPUs that the agent finds.
    pub resources: BTreeMap<String, u64>,
    pub cache_limit: u64,
    /// Added to every task's niceness. The agent keeps its own, so that it answers in time.
    pub nice: u32,
    pub idle_timeout: Option<Duration>,
}

impl Config {
    pub fn new(name: impl Into<String>, dir: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            dir: dir.into(),
            slots: None,
            memory: None,
            labels: Vec::new(),
            resources: BTreeMap::new(),
            cache_limit: 10 << 30,
            nice: 0,
            idle_timeout: None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    /// The cluster will not have this agent, and trying again would not help.
    #[error("{reason}")]
    Refused { reason: String, remedy: Option<String> },
    /// Something is wrong on this host.
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

pub struct Agent {
    settings: Settings,
    node: Node,
    cache_limit: u64,
    lock: File,
}

impl Agent {
    /// Checks the settings and takes the directory. It does not yet reach for the coordinator.
    pub fn new(config: Config) -> anyhow::Result<Self> {
        let Config { name, labels, mut resources, idle_timeout, cache_limit, nice, .. } = config;
        check_name("node name", &name)?;
        labels.iter().try_for_each(|label| check_name("label", label))?;
        resources.keys().try_for_each(|resource| check_name("resource name", resource))?;
        let most_slots = limits::TASKS_PER_NODE;
        let slots = config.slots.unwrap_or_else(|| host::usable_cpus().min(most_slots));
        ensure!((1..=most_slots).contains(&slots), "a node must have 1 to {most_slots} slots");
        let declared_gpus = resources.get(GPUS).copied();
        ensure!(declared_gpus <= Some(MOST_GPUS), "a node may have at most {MOST_GPUS} GPUs");
        let gpus = host::gpus(declared_gpus);
        resources.insert(GPUS.into(), gpus.len() as u64);
        let memory = config.memory.unwrap_or_else(host::memory_limit);
        let capacity = Resources::new(u64::from(slots) * SLOT, memory, resources);

        let dir = std::path::absolute(&config.dir).context("cannot find the agent's directory")?;
        let lock = lock_directory(&dir)?;
        let process =
            getrandom::u64().map_err(|error| anyhow::anyhow!("no randomness: {error}"))?;
        // A worker of an agent that was just killed may still write under the old prefix.
        let spill_prefix = empty_directory(dir.join("output"))?.join(format!("{process:016x}"));
        let node = Node { name: name.clone(), dir, spill_prefix, gpus, nice, slots };
        let settings = Settings { name, process, capacity, labels, idle_timeout };
        Ok(Self { settings, node, cache_limit, lock })
    }

    /// Works until `stop` or the idle timeout, reconnecting as often as it takes. Then it hands
    /// its tasks back and says goodbye.
    ///
    /// The process becomes a child subreaper, and any child outside its own process group counts
    /// as left behind by a dead worker, and is killed.
    pub async fn run(self, dialer: Dialer, stop: CancellationToken) -> Result<(), AgentError> {
        let Self { settings, node, cache_limit, lock: _lock } = self;
        crate::sys::prefer_short_turns();
        let staging = Staging::open(&node.dir, cache_limit, dialer.clone())
            .with_context(|| format!("cannot prepare {}", node.dir.display()))?;
        Driver::new(settings, node, staging, dialer)?.run(stop).await
    }
}

fn lock_directory(dir: &Path) -> anyhow::Result<File> {
    let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(dir);
    created.with_context(|| format!("cannot create {}", dir.display()))?;
    let path = dir.join("lock");
    let lock = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!("another agent is already running in {}", dir.display())
        }
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}

fn empty_directory(path: PathBuf) -> anyhow::Result<PathBuf> {
    // What cannot be deleted only wastes space, and is tried again at the next start.
    let _ = fs::remove_dir_all(&path);
    fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}
