//! The thread that owns the engine, and performs its effects.
//!
//! Each turn applies every request that is waiting and commits once, so a slow disk makes batches
//! larger instead of making the coordinator slow. Replies and orders leave only after that commit.

mod handle;

use std::{
    collections::HashMap,
    fs::File,
    sync::{Arc, mpsc as sync_mpsc},
    time::{Duration, Instant, SystemTime},
};

use cluster_proto::{ids::JobKey, pb};
use tokio::sync::{Notify, broadcast, mpsc, watch};

pub use self::handle::Handle;
use crate::{
    blobs::Blobs,
    core::{Now, SessionId},
    engine::{Committed, Engine},
    store::{self, StoreError},
};

/// A turn takes no new requests after this long, so that its first ones get their replies.
const LONGEST_TURN: Duration = Duration::from_millis(20);
/// Pieces of live output that a reader may lag behind before it misses some.
const TAIL_DEPTH: usize = 256;
const SWEPT_PER_TURN: usize = 500;

/// Runs after the commit.
type Reply = Box<dyn FnOnce(&mut Driver) + Send>;
/// Runs before it.
type Change = Box<dyn FnOnce(&mut Driver) -> store::Result<Option<Reply>> + Send>;

enum Request {
    Change(Change),
    Question(Reply),
    Stop,
}

pub struct Driver {
    pub engine: Engine,
    /// Dropping a sender ends that agent's stream.
    pub sessions: HashMap<SessionId, mpsc::Sender<Box<pb::Orders>>>,
    watchers: HashMap<JobKey, watch::Sender<()>>,
    tails: HashMap<JobKey, broadcast::Sender<pb::LiveOutput>>,
    blobs: Blobs,
    spool_freed: Arc<Notify>,
    /// Blobs from before this start, each to be deleted if a crash left it with no hold.
    unswept: Option<Box<dyn Iterator<Item = blake3::Hash> + Send>>,
    started: Instant,
    commits: u64,
    commit_time: Duration,
}

impl Driver {
    /// Returns a handle and the body of the thread. `started` is the moment that the engine's clock counts from.
    pub fn prepare(
        engine: Engine,
        blobs: Blobs,
        started: Instant,
    ) -> (Handle, impl FnOnce() -> store::Result<()> + Send) {
        let (sender, requests) = sync_mpsc::channel();
        let spool_freed = Arc::new(Notify::new());
        let handle = Handle::new(sender, blobs.clone(), Arc::clone(&spool_freed));
        let mut driver = Self {
            engine,
            sessions: HashMap::new(),
            watchers: HashMap::new(),
            tails: HashMap::new(),
            unswept: blobs.list().ok().map(|names| Box::new(names) as _),
            blobs,
            spool_freed,
            started,
            commits: 0,
            commit_time: Duration::ZERO,
        };
        (handle, move || driver.run(&requests).map_err(|error| driver.name_file(error)))
    }

    /// Wakes after each commit that changes the job.
    pub fn watch(&mut self, key: JobKey) -> watch::Receiver<()> {
        subscribe(&mut self.watchers, key, || watch::channel(()).0, |sender| sender.is_closed())
            .subscribe()
    }

    pub fn tail(&mut self, key: JobKey) -> broadcast::Receiver<pb::LiveOutput> {
        let create = || broadcast::channel(TAIL_DEPTH).0;
        subscribe(&mut self.tails, key, create, |sender| sender.receiver_count() == 0).subscribe()
    }

    /// Deletes a blob's file if nothing holds it.
    pub fn sweep(&mut self, hash: blake3::Hash) -> store::Result<()> {
        if !self.engine.store.is_held(hash, None)? {
            self.blobs.unlink(hash);
        }
        Ok(())
    }

    pub fn describe_cluster(&self) -> pb::Cluster {
        let mut cluster = self.engine.describe_cluster();
        let totals = cluster.totals.get_or_insert_default();
        (totals.commits, totals.commit_micros) =
            (self.commits, self.commit_time.as_micros() as u64);
        cluster.disk_free_bytes = self.blobs.free_bytes().unwrap_or_default();
        cluster
    }

    fn run(&mut self, requests: &sync_mpsc::Receiver<Request>) -> store::Result<()> {
        let (graveyard, deleted) = sync_mpsc::sync_channel::<File>(64);
        std::thread::spawn(move || deleted.into_iter().for_each(drop));
        let mut stopping = false;
        while !stopping {
            let first = match requests
                .recv_timeout(self.engine.next_turn().saturating_sub(self.started.elapsed()))
            {
                Err(sync_mpsc::RecvTimeoutError::Disconnected) => Some(Request::Stop),
                received => received.ok(),
            };
            let began = Instant::now();
            self.engine.begin(now(self.started));
            let mut replies = Vec::new();
            for request in first.into_iter().chain(requests.try_iter()) {
                match request {
                    Request::Change(change) => replies.extend(change(self)?),
                    Request::Question(reply) => replies.push(reply),
                    Request::Stop => stopping = true,
                }
                if stopping || began.elapsed() >= LONGEST_TURN {
                    break;
                }
            }
            let watchers = &self.watchers;
            self.engine.tidy(|key| watchers.get(&key).is_some_and(|sender| !sender.is_closed()))?;
            let committing = Instant::now();
            let committed = self.engine.commit()?;
            if committed.synced {
                self.commits += 1;
                self.commit_time += committing.elapsed();
            }
            self.perform(committed, &graveyard);
            replies.into_iter().for_each(|reply| reply(self));
            self.sweep_some()?;
        }
        Ok(())
    }

    fn perform(
        &mut self,
        Committed { effects, unheld, spool_shrank, .. }: Committed,
        graveyard: &sync_mpsc::SyncSender<File>,
    ) {
        for (session, orders) in effects.orders {
            // An agent that has stopped reading is cut off, and catches up when it reconnects.
            if self
                .sessions
                .get(&session)
                .is_some_and(|stream| stream.try_send(Box::new(orders)).is_err())
            {
                self.sessions.remove(&session);
            }
        }
        for session in &effects.closed {
            self.sessions.remove(session);
        }
        for output in effects.output {
            if let Some(tail) =
                output.attempt.and_then(|attempt| self.tails.get(&JobKey(attempt.job)))
            {
                tail.send(output).ok();
            }
        }
        for watcher in effects.changed.iter().filter_map(|key| self.watchers.get(key)) {
            watcher.send_replace(());
        }
        for file in unheld.into_iter().filter_map(|hash| self.blobs.unlink(hash)) {
            graveyard.try_send(file).ok();
        }
        if spool_shrank {
            self.spool_freed.notify_waiters();
        }
        effects.log.iter().for_each(|line| tracing::info!("{line}"));
    }

    fn sweep_some(&mut self) -> store::Result<()> {
        let Some(mut unswept) = self.unswept.take() else { return Ok(()) };
        let names: Vec<_> = unswept.by_ref().take(SWEPT_PER_TURN).collect();
        self.unswept = (names.len() == SWEPT_PER_TURN).then_some(unswept);
        names.into_iter().try_for_each(|hash| self.sweep(hash))
    }

    fn name_file(&self, error: StoreError) -> StoreError {
        error.in_file(self.engine.store.path())
    }
}

pub fn now(started: Instant) -> Now {
    let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Now { elapsed: started.elapsed(), unix_micros: unix.as_micros() as i64 }
}

/// A job's channel. Those that nobody listens to are dropped whenever the map would have to grow.
fn subscribe<S>(
    channels: &mut HashMap<JobKey, S>,
    key: JobKey,
    create: impl FnOnce() -> S,
    is_abandoned: impl Fn(&S) -> bool,
) -> &S {
    if channels.len() == channels.capacity() {
        channels.retain(|_, sender| !is_abandoned(sender));
    }
    channels.entry(key).or_insert_with(create)
}
