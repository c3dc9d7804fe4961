//! A task's files on its node: scratch space, inputs and their cache, outputs and their upload.
//!
//! A task whose files all travel inline costs two trips to a blocking thread: one to build its
//! scratch directory, and one to gather its outputs and remove it.
//!
//! Each folder is made again where it is needed, since people delete them to free a disk.

mod cache;
mod early;
mod eviction;
mod finish;
mod gather;
mod intact;
mod keep;
mod objects;
mod peers;
mod place;
mod prepare;
mod publish;
mod removal;
mod space;
pub(crate) mod work_folder;
mod workspace;

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use cluster_proto::{
    bucket::PartMemory,
    ids::{AttemptId, JobKey},
    pb::{self, Cause},
    spec::Spec,
    transfer::{Transfers, blocking},
    transport::Dialer,
};
use cluster_task::{layout::PathError, template::Templates};
pub use peers::{PeerListen, PeerPort};
pub(crate) use removal::make_empty;
use removal::remove_tree;
pub use work_folder::{clear, folder_apart};
pub use workspace::Workspace;

#[derive(Clone)]
pub struct Staging(Arc<Shared>);

struct Shared {
    /// One directory for each attempt under way. Its path is canonical.
    scratch: PathBuf,
    /// Directories `ID-KEY`, for jobs whose own directory this node lacks.
    jobs: PathBuf,
    /// Directories `KEY`, of scratch that `--keep-failed` left.
    failed: PathBuf,
    cache: Arc<cache::Cache>,
    space: Arc<space::Space>,
    transfers: Transfers,
    peers: Arc<peers::Peers>,
    versions: objects::Versions,
    part_memory: PartMemory,
    workspaces_made: AtomicU64,
}

/// What staging needs of a job. While it lives, the files that all its tasks read stay cached.
pub struct StagedJob {
    key: JobKey,
    spec: Arc<Spec>,
    templates: Arc<Templates>,
    shared: Vec<pb::File>,
    shared_pins: OnceLock<Vec<Arc<cache::Pin>>>,
    /// For each file of an `--in` with no placeholder, its latest content.
    common_pins: Mutex<HashMap<PathBuf, Arc<cache::Pin>>>,
    buckets: Option<Arc<objects::JobBuckets>>,
}

impl StagedJob {
    pub fn new(
        key: JobKey,
        spec: Arc<Spec>,
        templates: Arc<Templates>,
        shared: Vec<pb::File>,
    ) -> Self {
        let (shared_pins, common_pins) = (OnceLock::new(), Mutex::default());
        let buckets = objects::JobBuckets::new(&spec);
        Self { key, spec, templates, shared, shared_pins, common_pins, buckets }
    }
}

impl Staging {
    /// Takes over `dir`, which no other agent may be using, and removes scratch left by a crash.
    pub fn open(
        dir: &Path,
        cache_limit: u64,
        dialer: Dialer,
        name: String,
        port: PeerPort,
    ) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        let dir = fs::canonicalize(dir)?;
        let [scratch, jobs, failed, cache] =
            ["scratch", "jobs", "failed", "cache"].map(|name| dir.join(name));
        for folder in [&scratch, &jobs, &failed, &cache] {
            fs::create_dir_all(folder)?;
        }
        make_empty(&scratch)?;
        let cache = Arc::new(cache::Cache::open(cache, cache_limit)?);
        let transfers = Transfers::new(dialer.clone()).patient();
        Ok(Self(Arc::new(Shared {
            peers: Arc::new(peers::Peers::new(
                name,
                port,
                dialer,
                transfers.clone(),
                cache.clone(),
            )),
            cache,
            space: Arc::new(space::Space::new(scratch.clone())),
            transfers,
            versions: objects::Versions::default(),
            part_memory: PartMemory::default(),
            workspaces_made: AtomicU64::new(0),
            scratch,
            jobs,
            failed,
        })))
    }

    /// Where a job's tasks run if this node lacks their directory. The caller creates it.
    pub fn job_directory(&self, job: JobKey, id: u64) -> PathBuf {
        self.0.jobs.join(format!("{id}-{job}"))
    }

    /// The jobs for which something stays here until they are removed.
    pub fn kept_jobs(&self) -> Vec<JobKey> {
        let mut jobs: Vec<JobKey> = self.kept().map(|(job, _)| job).collect();
        jobs.sort_unstable();
        jobs.dedup();
        jobs
    }

    pub async fn remove_job(&self, job: JobKey) {
        let staging = self.clone();
        blocking(move || {
            staging.kept().filter(|(key, _)| *key == job).for_each(|(_, path)| remove_tree(&path));
        })
        .await;
    }

    fn kept(&self) -> impl Iterator<Item = (JobKey, PathBuf)> {
        let folders = [&self.0.jobs, &self.0.failed].into_iter().flat_map(fs::read_dir);
        folders.flatten().flatten().filter_map(|entry| {
            let key = u64::from_str_radix(entry.file_name().to_str()?.rsplit('-').next()?, 16);
            Some((JobKey(key.ok()?), entry.path()))
        })
    }

    /// Never the same twice, since an attempt may be granted again while its old scratch is going.
    fn new_scratch_path(&self, attempt: AttemptId) -> PathBuf {
        let serial = self.0.workspaces_made.fetch_add(1, Ordering::Relaxed);
        self.0.scratch.join(format!("task-{}-{serial}", attempt.task))
    }
}

pub(crate) fn add_detail(result: &mut pb::TaskResult, text: &str) {
    let detail = &mut result.outcome.get_or_insert_default().detail;
    if !detail.is_empty() {
        detail.push_str("; ");
    }
    detail.push_str(text);
}

fn node_fault(doing: &str, error: PathError) -> pb::Outcome {
    pb::Outcome::new(Cause::NodeFault, format!("cannot {doing} {error}"))
}

fn bad_input(error: PathError) -> pb::Outcome {
    pb::Outcome::new(Cause::BadInput, format!("input {error}"))
}

fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps slow clean-up in a destructor off the runtime's thread.
fn in_background(work: impl FnOnce() + Send + 'static) {
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => drop(runtime.spawn_blocking(work)),
        Err(_) => work(),
    }
}
