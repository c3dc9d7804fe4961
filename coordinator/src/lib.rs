//! The first level: decides which node gets a task, and remembers it.
//!
//! This crate is internal to `cluster` and may change in any release. The stable interfaces are
//! the command line and the `.proto` files.

pub mod authority;
pub mod backup;
pub mod candidate;
pub mod copies;
pub mod core;
mod driver;
pub mod edge;
pub mod engine;
pub mod lease;
pub mod ledger;
mod listing;
pub mod metrics;
pub mod migration;
mod rpc;
pub mod server;
pub mod shared_mark;
pub mod store;

use std::{
    path::PathBuf,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use self::{driver::Driver, engine::Engine, lease::Term, ledger::BlobFolder, store::Store};
pub use self::{driver::Handle, store::StoreError};

#[derive(Clone, Debug)]
pub struct Config {
    pub dir: PathBuf,
    /// How long an agent may be silent before its tasks move.
    pub agent_timeout: Duration,
    /// The room for inputs in transit, and again for outputs.
    pub spool_limit: u64,
    /// Finished jobs are deleted when they are this old, or all jobs together this large.
    pub retention_age: Duration,
    pub retention_size: u64,
    /// Pause the unfinished jobs found at the start.
    pub pause_unfinished: bool,
    /// Of a coordinator that shares its store with standbys.
    pub term: Option<Term>,
}

impl Config {
    pub fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            agent_timeout: Duration::from_secs(30),
            spool_limit: 16 << 30,
            retention_age: Duration::from_secs(30 * 86_400),
            retention_size: 10 << 30,
            pause_unfinished: false,
            term: None,
        }
    }
}

/// A running coordinator. It listens nowhere until its [`Handle`] is given to [`server`].
pub struct Coordinator {
    handle: Handle,
    thread: JoinHandle<()>,
    failure: oneshot::Receiver<StoreError>,
}

impl Coordinator {
    /// On the store in its own folder.
    pub fn start(config: Config) -> Result<Self, StoreError> {
        shared_mark::require_none(&config.dir)?;
        let (store, folder) = (Store::open(&config.dir)?, Store::blob_folder(&config.dir));
        let blobs = BlobFolder::open(folder.clone());
        Self::with(store, blobs.map_err(|error| StoreError::unusable(&folder, error))?, config)
    }

    fn with(store: Store, blobs: BlobFolder, config: Config) -> Result<Self, StoreError> {
        let path = store.path().to_owned();
        let unusable = |error| StoreError::unusable(&path, error);
        let started = Instant::now();
        let engine = Engine::open(store, Box::new(blobs.clone()), &config, driver::now(started))
            .map_err(|error| error.in_file(&path))?;
        let (handle, run) = Driver::prepare(engine, blobs, config.term, started);
        let (sender, failure) = oneshot::channel();
        let body = move || {
            if let Err(error) = run() {
                sender.send(error).ok();
            }
        };
        let thread =
            thread::Builder::new().name("driver".to_owned()).spawn(body).map_err(unusable)?;
        Ok(Self { handle, thread, failure })
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Resolves if a commit fails, other than for lack of room. Nothing more is acknowledged after that, so the process should exit.
    pub async fn failed(&mut self) -> anyhow::Error {
        match (&mut self.failure).await {
            Ok(error) => error.into(),
            Err(_) => anyhow::anyhow!("the coordinator's driver has crashed"),
        }
    }

    /// Finishes the present turn, and closes the store. Gives a failure that [`Self::failed`] has not.
    pub fn stop(mut self) -> Option<StoreError> {
        self.handle.stop();
        self.thread.join().ok();
        self.failure.try_recv().ok()
    }
}
