//! An agent's settings, and its start.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use cluster_proto::{
    limits,
    resources::{GPUS, Resources, SLOT},
    spec::check_name,
    transfer::blocking,
    transport::Dialer,
};
use tokio_util::sync::CancellationToken;

use crate::{
    core::Settings,
    driver::{Driver, Node},
    host,
    staging::{
        PeerListen, PeerPort, Staging, make_empty,
        work_folder::{self, OUTPUT_FOLDER},
    },
};

const MOST_GPUS: u64 = 1024;
/// Longer than a worker tries to kill a task.
const OLD_WORKERS_PATIENCE: Duration = Duration::from_secs(15);
const OLD_WORKERS_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub struct Config {
    pub name: String,
    /// Holds scratch directories, the input cache and jobs' own directories. One agent at a time.
    pub dir: PathBuf,
    /// If set, those go in a folder that the agent makes here. It may hold anything else.
    pub work_dir: Option<PathBuf>,
    /// The usable CPUs, unless set.
    pub slots: Option<u32>,
    /// What tasks may set aside in all: the host's memory or the agent's limit, unless set.
    pub memory: Option<u64>,
    pub labels: Vec<String>,
    /// `gpus` here replaces the number of GPUs that the agent finds.
    pub resources: BTreeMap<String, u64>,
    pub cache_limit: u64,
    pub peer_listen: PeerListen,
    /// Added to every task's niceness. The agent keeps its own, so that it answers in time.
    pub nice: u32,
    pub idle_timeout: Option<Duration>,
    pub departure: Departure,
}

/// What makes an agent leave, other than idling or being stopped.
#[derive(Clone, Debug, Default)]
pub struct Departure {
    /// It hands back its tasks in time to have gone by then.
    pub deadline: Option<Instant>,
    /// Once this is cancelled it takes no more tasks, and leaves when those that run have ended.
    pub notice: CancellationToken,
}

impl Config {
    pub fn new(name: impl Into<String>, dir: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            dir: dir.into(),
            work_dir: None,
            slots: None,
            memory: None,
            labels: Vec::new(),
            resources: BTreeMap::new(),
            cache_limit: 10 << 30,
            peer_listen: PeerListen::default(),
            nice: 0,
            idle_timeout: None,
            departure: Departure::default(),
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
    port: PeerPort,
    /// `Config::dir`. The node's own is where it works, which may be another.
    dir: PathBuf,
    locks: [Option<File>; 2],
    accepted: CancellationToken,
    departure: Departure,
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
        let folder = match &config.work_dir {
            Some(work_dir) => work_folder::make(work_dir, &dir)?,
            None => dir.clone(),
        };
        // Hosts that were cloned have the same path, and may be given the same network disk.
        let locks = [Some(lock), (folder != dir).then(|| lock_directory(&folder)).transpose()?];
        let port = config.peer_listen.bind().context("cannot listen at --peer-listen")?;
        let process =
            getrandom::u64().map_err(|error| anyhow::anyhow!("no randomness: {error}"))?;
        // A worker of an agent that was just killed may still write under the old prefix.
        let spill_prefix = folder.join(OUTPUT_FOLDER).join(format!("{process:016x}"));
        let (workers_lock, gpus_are_declared) = (dir.join("workers"), declared_gpus.is_some());
        let node = Node {
            name: name.clone(),
            dir: folder,
            workers_lock,
            gpus_are_declared,
            spill_prefix,
            gpus,
            nice,
            slots,
            capacity: capacity.clone(),
        };
        let settings = Settings { name, process, capacity, labels, idle_timeout };
        Ok(Self {
            settings,
            node,
            cache_limit,
            port,
            dir,
            locks,
            accepted: CancellationToken::new(),
            departure: config.departure,
        })
    }

    /// The file that an agent keeps locked for as long as it has `dir`.
    pub fn lock_file(dir: &Path) -> PathBuf {
        dir.join("lock")
    }

    /// Completes when the coordinator first welcomes the agent.
    pub fn accepted(&self) -> impl Future<Output = ()> + Send + use<> {
        self.accepted.clone().cancelled_owned()
    }

    /// Works until `stop`, SIGTERM, SIGINT or the idle timeout, reconnecting as often as it takes.
    /// Then it hands its tasks back and says goodbye.
    ///
    /// The process becomes a child subreaper, and any child outside its own process group counts
    /// as left behind by a dead worker, and is killed.
    pub async fn run(self, dialer: Dialer, stop: CancellationToken) -> Result<(), AgentError> {
        let Self { settings, node, cache_limit, port, dir, locks: _locks, accepted, departure } =
            self;
        crate::sys::prefer_short_turns();
        let (folder, workers_lock, for_staging) =
            (node.dir.clone(), node.workers_lock.clone(), dialer.clone());
        let name = node.name.clone();
        // This can take minutes, in which the runtime's thread must go on answering a watchdog.
        let taking_over = blocking(move || {
            await_old_workers(&workers_lock)?;
            work_folder::move_to(&dir, &folder)?;
            make_empty(&folder.join(OUTPUT_FOLDER))?;
            Staging::open(&folder, cache_limit, for_staging, name, port)
        });
        let Some(staging) = stop.run_until_cancelled(taking_over).await else { return Ok(()) };
        let staging = staging.with_context(|| format!("cannot prepare {}", node.dir.display()))?;
        Driver::new(settings, node, staging, dialer, accepted)?.run(stop, departure).await
    }
}

/// The workers of an agent that was killed are still ending its tasks. The coordinator runs those
/// again as soon as it hears from this one.
fn await_old_workers(lock: &Path) -> io::Result<()> {
    let (lock, began) = (File::create(lock)?, Instant::now());
    while let Err(TryLockError::WouldBlock) = lock.try_lock() {
        if began.elapsed() > OLD_WORKERS_PATIENCE {
            tracing::warn!("some processes of the last agent's tasks have not died yet");
            break;
        }
        thread::sleep(OLD_WORKERS_INTERVAL);
    }
    Ok(())
}

fn lock_directory(dir: &Path) -> anyhow::Result<File> {
    let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(dir);
    created.with_context(|| format!("cannot create {}", dir.display()))?;
    let path = Agent::lock_file(dir);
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
