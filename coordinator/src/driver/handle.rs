//! How async code reaches the driver thread.
//!
//! The channel to it is bounded by its callers: each awaits a reply, has a permit from
//! [`Handle::admit`], or tells of the end of one call or upload.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
        mpsc,
    },
};

use cluster_proto::pb;
use tokio::{
    sync::{Mutex, Notify, OwnedSemaphorePermit, Semaphore, oneshot},
    task::spawn_blocking,
};
use tonic::Status;

use super::{CallId, Command, Question, ReaderTurn, Reply, Snapshot, status_of};
use crate::{
    lease::Term,
    ledger::BlobFolder,
    store::{self, Reader, Tables},
};

/// Work from agents that may wait for the driver, in units of about one result. It is enough to
/// fill a turn, and little enough that a user's question never queues for long.
const AGENT_WORK: u32 = 2_048;

#[derive(Clone)]
pub struct Handle(Arc<Inner>);

struct Inner {
    commands: mpsc::Sender<Command>,
    signals: Arc<Signals>,
    agent_work: Arc<Semaphore>,
    reader: Arc<Mutex<Option<Reader>>>,
    calls: AtomicU64,
    blobs: BlobFolder,
    store_path: PathBuf,
}

/// What passes between the two sides without waiting for a turn.
#[derive(Default)]
pub struct Signals {
    pub spool_freed: Notify,
    /// How many more bytes the store could take.
    pub room: AtomicU64,
    pub stopping: AtomicBool,
    pub term: Option<Term>,
}

/// Tells the driver when a call ends, however it does.
pub struct CallGuard {
    pub id: CallId,
    handle: Handle,
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        self.handle.send(Command::CallEnded(self.id));
    }
}

impl Handle {
    pub(super) fn new(
        commands: mpsc::Sender<Command>,
        signals: Arc<Signals>,
        blobs: BlobFolder,
        store_path: PathBuf,
    ) -> Self {
        let agent_work = Arc::new(Semaphore::new(AGENT_WORK as usize));
        let (reader, calls) = Default::default();
        Self(Arc::new(Inner { commands, signals, agent_work, reader, calls, blobs, store_path }))
    }

    pub async fn cluster(&self) -> Result<pb::Cluster, Status> {
        self.ask(Question::Cluster).await
    }

    /// Whether any job runs, or could without a client.
    pub async fn is_busy(&self) -> bool {
        self.ask(Question::IsBusy).await.unwrap_or(false)
    }

    /// Moves a node's tasks at once, and forgets it.
    pub async fn evict_node(&self, name: String) {
        // A coordinator that is stopping loses the node by its timeout after the restart.
        self.call(|reply| Command::EvictNode(name, reply)).await.ok();
    }

    /// `None` unless the store is shared with standbys.
    pub fn term(&self) -> Option<&Term> {
        self.0.signals.term.as_ref()
    }

    pub(crate) fn blobs(&self) -> &BlobFolder {
        &self.0.blobs
    }

    pub(crate) fn signals(&self) -> &Signals {
        &self.0.signals
    }

    /// Waits until the driver has time for this much work from an agent.
    pub(crate) async fn admit(&self, work: usize) -> Result<OwnedSemaphorePermit, Status> {
        let permits = work.min(AGENT_WORK as usize) as u32;
        Arc::clone(&self.0.agent_work).acquire_many_owned(permits).await.map_err(|_| unanswered())
    }

    /// To make before sending the command that opens the call.
    pub(crate) fn begin_call(&self) -> CallGuard {
        CallGuard { id: CallId(self.0.calls.fetch_add(1, Ordering::Relaxed)), handle: self.clone() }
    }

    pub(crate) async fn call<T>(
        &self,
        command: impl FnOnce(Reply<T>) -> Command,
    ) -> Result<T, Status> {
        let (sender, reply) = oneshot::channel();
        self.send(command(sender));
        reply.await.unwrap_or_else(|_| Err(unanswered()))
    }

    pub(crate) async fn ask<T>(
        &self,
        question: impl FnOnce(Reply<T>) -> Question,
    ) -> Result<T, Status> {
        self.call(|reply| Command::Ask(question(reply))).await
    }

    /// Has the driver make a listing, and reads it on another thread.
    pub(crate) async fn list<L: Send + 'static, T: Send + 'static>(
        &self,
        question: impl FnOnce(ReaderTurn, Reply<(L, Snapshot)>) -> Question,
        read: fn(L, &Tables) -> store::Result<T>,
    ) -> Result<T, Status> {
        let turn = Arc::clone(&self.0.reader).lock_owned().await;
        let (listing, snapshot) = self.ask(|reply| question(turn, reply)).await?;
        let page = spawn_blocking(move || read(listing, snapshot.reader())).await;
        page.map_err(|_| unanswered())?.map_err(|error| status_of(error.into(), &self.0.store_path))
    }

    pub(crate) fn send(&self, command: Command) {
        // If the driver is gone the command is dropped, and with it the sender of its reply.
        self.0.commands.send(command).ok();
    }

    pub(crate) fn stop(&self) {
        // Only the last connection to close folds the log into the database.
        if let Ok(mut reader) = self.0.reader.try_lock() {
            *reader = None;
        }
        self.0.signals.stopping.store(true, Ordering::Relaxed);
        self.send(Command::Stop);
    }
}

fn unanswered() -> Status {
    Status::unavailable("the coordinator is stopping, or cannot write to its store")
}
