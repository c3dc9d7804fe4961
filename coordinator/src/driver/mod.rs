//! The thread that owns the engine, and performs its effects.
//!
//! Each turn applies every command that is waiting and commits once, so a slow disk makes batches
//! larger instead of making the coordinator slow. Replies and orders leave only after that commit.

mod changes;
mod commands;
mod errands;
mod handle;
mod members;
mod peers;
mod questions;

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, atomic::Ordering, mpsc as sync_mpsc},
    time::{Duration, Instant, SystemTime},
};

use cluster_proto::{
    ids::{JobKey, TaskNumber},
    pb,
};
use tokio::sync::{broadcast, mpsc, watch};
use tonic::Status;

pub use self::{
    commands::*,
    handle::{CallGuard, Handle},
    peers::PeerCommand,
};
use self::{errands::Errands, handle::Signals};
use crate::{
    authority::Authority,
    copies::ExchangeId,
    core::{Now, SessionId},
    engine::{self, Attendance, CollectorCall, Committed, Engine},
    lease::Term,
    ledger::BlobFolder,
    store::{self, StoreError},
};

/// A turn takes no new commands after this long, so that its first ones get their replies.
const LONGEST_TURN: Duration = Duration::from_millis(20);
/// Pieces of live output that a reader may lag behind before it misses some.
const TAIL_DEPTH: usize = 256;
const BETWEEN_COMMITS_ON_A_FULL_DISK: Duration = Duration::from_millis(250);

/// Sends a reply, after the commit.
type PendingReply = Box<dyn FnOnce(&mut Driver) + Send>;

/// What must be undone when a call ends.
enum OpenCall {
    Attend(Attendance),
    Collector(CollectorCall),
    Tail(JobKey, Option<TaskNumber>),
    Session,
    Exchange,
}

pub struct Driver {
    engine: Engine,
    calls: HashMap<CallId, OpenCall>,
    /// Dropping a sender ends that agent's stream.
    sessions: HashMap<SessionId, mpsc::Sender<Box<pb::Orders>>>,
    exchanges: HashMap<ExchangeId, mpsc::Sender<Box<pb::PeerOrders>>>,
    watchers: HashMap<JobKey, watch::Sender<()>>,
    tails: HashMap<JobKey, broadcast::Sender<pb::LiveOutput>>,
    replies: Vec<PendingReply>,
    member_commands: Vec<(Arc<Authority>, MemberCommand)>,
    errands: Errands,
    signals: Arc<Signals>,
    started: Instant,
    commits: u64,
    commit_time: Duration,
}

impl Driver {
    /// Returns a handle and the body of the thread. `started` is the moment that the engine's clock counts from.
    pub fn prepare(
        engine: Engine,
        blobs: BlobFolder,
        term: Option<Term>,
        started: Instant,
    ) -> (Handle, impl FnOnce() -> store::Result<()> + Send) {
        let (sender, commands) = sync_mpsc::channel();
        let signals = Arc::new(Signals { room: engine.room().into(), term, ..Signals::default() });
        let path = engine.store.path().to_owned();
        let handle = Handle::new(sender, Arc::clone(&signals), blobs, path.clone());
        let mut driver = Self {
            engine,
            calls: HashMap::new(),
            sessions: HashMap::new(),
            exchanges: HashMap::new(),
            watchers: HashMap::new(),
            tails: HashMap::new(),
            replies: Vec::new(),
            member_commands: Vec::new(),
            errands: Errands::default(),
            signals,
            started,
            commits: 0,
            commit_time: Duration::ZERO,
        };
        (handle, move || driver.run(&commands).map_err(|error| error.in_file(&path)))
    }

    fn watch(&mut self, key: JobKey) -> Changes {
        subscribe(&mut self.watchers, key, || watch::channel(()).0, |sender| sender.is_closed())
            .subscribe()
    }

    fn tail(&mut self, key: JobKey) -> broadcast::Receiver<pb::LiveOutput> {
        let create = || broadcast::channel(TAIL_DEPTH).0;
        subscribe(&mut self.tails, key, create, |sender| sender.receiver_count() == 0).subscribe()
    }

    fn run(&mut self, commands: &sync_mpsc::Receiver<Command>) -> store::Result<()> {
        let mut stopping = false;
        while !stopping {
            let patience = self.engine.next_turn().saturating_sub(self.started.elapsed());
            let first = match commands.recv_timeout(patience.min(self.errands.patience())) {
                Err(sync_mpsc::RecvTimeoutError::Disconnected) => Some(Command::Stop),
                received => received.ok(),
            };
            let began = Instant::now();
            self.engine.begin(now(self.started));
            self.errands.take_answers().for_each(|built| self.engine.on_planner_built(built));
            for command in first.into_iter().chain(commands.try_iter()) {
                stopping = matches!(command, Command::Stop);
                self.apply(command)?;
                if stopping || began.elapsed() >= LONGEST_TURN {
                    break;
                }
            }
            let watchers = &self.watchers;
            self.engine.tidy(|key| watchers.get(&key).is_some_and(|sender| !sender.is_closed()))?;
            let committed = self.commit()?;
            self.engine.take_errands().into_iter().for_each(|errand| self.errands.start(errand));
            self.perform(committed);
            std::mem::take(&mut self.replies).into_iter().for_each(|reply| reply(self));
            self.change_members();
        }
        Ok(())
    }

    /// On a disk so full that even the spare room is gone, waits until somebody frees some.
    fn commit(&mut self) -> store::Result<Committed> {
        let mut logged = false;
        loop {
            let began = Instant::now();
            match self.engine.commit() {
                Err(error @ StoreError::Full { .. })
                    if !self.signals.stopping.load(Ordering::Relaxed) =>
                {
                    if !std::mem::replace(&mut logged, true) {
                        tracing::error!("{error}; nothing is answered until there is room");
                    }
                    std::thread::sleep(BETWEEN_COMMITS_ON_A_FULL_DISK);
                }
                Ok(committed) if committed.synced => {
                    self.commits += 1;
                    self.commit_time += began.elapsed();
                    return Ok(committed);
                }
                ended => return ended,
            }
        }
    }

    fn perform(&mut self, Committed { effects, peers, spool_shrank, .. }: Committed) {
        self.send_peer_orders(peers);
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
        self.signals.room.store(self.engine.room(), Ordering::Relaxed);
        if spool_shrank {
            self.signals.spool_freed.notify_waiters();
        }
        effects.log.iter().for_each(|line| tracing::info!("{line}"));
    }
}

fn status_of(error: engine::Error, store: &Path) -> Status {
    match error {
        engine::Error::Refused(status) => status,
        engine::Error::Store(error) => error.in_file(store).status(),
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
