//! The core joined to the store and the ledger: checks requests, loads what the core asks for, and commits.
//!
//! It is synchronous and is handed the time, so the driver and the simulation run the same code.
//! A turn is [`Engine::begin`], any number of changes, and [`Engine::commit`]. Nothing that a
//! change returns may leave the process until that commit has returned.

mod agents;
mod collectors;
mod control;
mod delivery;
mod intake;
mod kept;
mod loading;
mod peers;
mod retention;
mod retry;
mod runs;
mod transfers;
mod views;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use cluster_proto::{identity::Caller, ids::JobKey, spec::KEPT_FILES};
use tonic::Status;

use self::{
    agents::Agents, collectors::Collectors, retention::Retention, runs::Runs, views::SHORTAGE_LASTS,
};
pub use self::{
    collectors::CollectorCall,
    control::Attendance,
    runs::{BuiltPlanner, Errand},
};
use crate::{
    Config,
    copies::{Copies, PeerEffects},
    core::{Core, Effects, Ending, JobRecord, JobState, NodeRecord, Now, Pause, Write},
    ledger::{BlobFiles, Ledger, Shortage},
    store::{self, RowId, Store, StoreError},
};

/// How often a disk that is short is looked at, since nothing says when somebody frees room.
const DISK_POLL: Duration = Duration::from_millis(250);
/// Bounds a turn, so that questions are answered while a retry passes over millions of tasks.
const LOADS_PER_TURN: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request was wrong, and changed nothing.
    #[error("{}", .0.message())]
    Refused(#[from] Status),
    /// The engine must not be used again.
    #[error(transparent)]
    Store(StoreError),
}

/// A request reads before it changes anything, so a damaged row fails only that request.
impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error.is_damaged_row() {
            true => Self::Refused(Status::data_loss(format!(
                "that is damaged in the coordinator's store ({error}); a damaged job can still be cancelled and removed"
            ))),
            false => Self::Store(error),
        }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What may be done now that a turn is durable.
pub struct Committed {
    /// With no writes left.
    pub effects: Effects,
    pub peers: PeerEffects,
    /// Whether anything was written.
    pub synced: bool,
    /// Whether an upload that had to wait might now be admitted.
    pub spool_shrank: bool,
}

pub struct Engine {
    pub core: Core,
    pub store: Store,
    pub copies: Copies,
    ledger: Ledger,
    /// A folder on the disk that the ledger measures.
    disk: PathBuf,
    retention: Retention,
    collectors: Collectors,
    agents: Agents,
    runs: Runs,
    /// When each job last had to wait for room, and for which.
    shortages: BTreeMap<JobKey, (Duration, Shortage)>,
    /// When to look again at the results that wait for room.
    next_poll: Duration,
    /// The effects of a turn whose commit found the disk full.
    uncommitted: Option<Effects>,
}

impl Engine {
    pub fn open(
        store: Store,
        files: Box<dyn BlobFiles>,
        config: &Config,
        now: Now,
    ) -> store::Result<Self> {
        let mut engine = Self {
            core: Core::new(now, config.agent_timeout),
            ledger: Ledger::load(&store, files, config.spool_limit)?,
            disk: store.file_folder().unwrap_or(&config.dir).to_owned(),
            copies: Copies::default(),
            retention: Retention::new(config, now),
            collectors: Collectors::default(),
            agents: Agents::default(),
            runs: Runs::default(),
            shortages: BTreeMap::new(),
            next_poll: now.elapsed,
            uncommitted: None,
            store,
        };
        engine.ledger.measure_room(&mut engine.store, now.elapsed);
        for node in engine.store.tables().nodes()? {
            if node.lost.is_none() && keeps_files(&node) {
                engine.copies.expect_node(node.name.clone());
            }
            engine.core.adopt_node(node);
        }
        let records = engine.store.tables().jobs(None, true, usize::MAX)?;
        let to_pause = records
            .iter()
            .filter(|record| config.pause_unfinished && record.state() == JobState::Going);
        let to_pause: Vec<JobKey> = to_pause.map(JobRecord::job_key).collect();
        engine.load_jobs(records.into_iter().rev())?;
        for key in to_pause {
            engine.core.on_pause(key, Some(Pause::AtStart));
        }
        Ok(engine)
    }

    pub fn begin(&mut self, now: Now) {
        self.ledger.measure_room(&mut self.store, now.elapsed);
        self.shortages.retain(|_, (when, _)| now.elapsed < *when + SHORTAGE_LASTS);
        self.copies.advance(now.elapsed);
        self.runs.begin_turn();
        self.core.advance(now);
    }

    /// When the next turn is due, even if nothing happens.
    pub fn next_turn(&self) -> Duration {
        if self.copies.has_news() || self.runs.is_due() {
            return self.core.now().elapsed;
        }
        let next = self.core.next_turn().min(self.retention.next_step());
        match self.ledger.is_disk_short() || self.agents.are_waiting() {
            true => next.min(self.next_poll),
            false => next,
        }
    }

    /// After [`StoreError::Full`] it may be called again, and nothing else may.
    pub fn commit(&mut self) -> store::Result<Committed> {
        let effects = self.uncommitted.take().map_or_else(|| self.decide(), Ok)?;
        let synced = match self.store.commit() {
            Ok(synced) => synced,
            Err(error) => {
                self.uncommitted = Some(effects);
                return Err(error);
            }
        };
        let peers = self.settle_copies();
        let is_kept = |hash| self.copies.kept_size(hash).is_some();
        let may_sweep = self.runs.know_their_needs();
        let spool_shrank = self.ledger.after_commit(&self.store, is_kept, may_sweep)?;
        self.delete_garbage()?;
        if synced && self.ledger.is_disk_short() {
            self.store.reuse_log();
        }
        Ok(Committed { effects, peers, synced, spool_shrank })
    }

    /// How many more bytes the store could take.
    pub fn room(&self) -> u64 {
        self.ledger.room()
    }

    /// Panics unless every byte on the disk is counted. For tests, just after a commit.
    pub fn check_ledger(&self) {
        self.copies.check_invariants();
        let is_kept = |hash| self.copies.kept_size(hash).is_some() || !self.runs.know_their_needs();
        self.ledger.check(&self.store, is_kept).expect("the store can be read");
    }

    /// Grants what can be granted, and completes the batch.
    fn decide(&mut self) -> store::Result<Effects> {
        let now = self.core.now().elapsed;
        if self.next_poll <= now {
            self.next_poll = now + DISK_POLL;
            self.retry_waiting_results()?;
        }
        for _ in 0..LOADS_PER_TURN {
            self.load_wanted_items()?;
            let runs_have_more = self.advance_runs()?;
            self.core.dispatch();
            if !runs_have_more && !self.core.has_dispatching_left() {
                break;
            }
        }
        self.forget_finished_runs();
        let mut effects = self.core.take_effects();
        std::mem::take(&mut effects.writes).into_iter().try_for_each(|write| self.apply(write))?;
        effects.closed.iter().for_each(|session| self.agents.forget(*session));
        Ok(effects)
    }

    /// Brings the batch up to date, so that the store's loads agree with the core.
    fn flush(&mut self) -> store::Result<()> {
        let applied = self.core.take_writes().into_iter().try_for_each(|write| self.apply(write));
        // Writes have been lost, so this is damage to the whole store and not to one row.
        applied.map_err(|error| error.in_file(self.store.path()))
    }

    fn apply(&mut self, write: Write) -> store::Result<()> {
        let Self { store, ledger, .. } = self;
        match write {
            Write::Job(record) => {
                if record.is_finished() && record.has_blobs {
                    ledger.on_job_finished(store, record.job_id())?;
                }
                store.batch.save_job(*record);
            }
            Write::Definition(definition) => store.batch.save_definition(&definition),
            Write::Live { job, task, record } => {
                store.batch.save_live(RowId::of(job, task), Some(record));
            }
            Write::Ended(Ending { job, task, record, was_live, has_inputs, has_blobs }) => {
                let row = RowId::of(job, task);
                if was_live {
                    store.batch.save_live(row, None);
                }
                if has_inputs {
                    store.batch.save_inputs(row, None);
                }
                if has_blobs {
                    ledger.on_task_ended(store, row, &record)?;
                }
                store.batch.end_task(row, record);
            }
            Write::EarlierAttempt { job, task, attempt } => {
                store.batch.add_earlier_attempt(RowId::of(job, task), &attempt);
            }
            Write::ReleaseInputs { job, pipe } => {
                store.batch.clear_inputs(job);
                ledger.release_inputs(store, job, pipe)?;
            }
            Write::AbandonOutputs { job } => ledger.keep_outputs_as_logs(store, job)?,
            Write::Node(record) => {
                let is_new = !self.copies.has_exchange(&record.name);
                if record.lost.is_some() {
                    self.copies.on_node_lost(&record.name);
                } else if is_new && keeps_files(&record) {
                    self.copies.expect_exchange(record.name.clone());
                }
                store.batch.save_node(record.name.clone(), Some(*record));
            }
            Write::ForgetNode(name) => store.batch.save_node(name, None),
        }
        Ok(())
    }

    /// A job's record as it is now, whether or not the core has the job.
    fn find_record(&mut self, key: JobKey) -> store::Result<Option<JobRecord>> {
        if let Some(record) = self.core.record(key) {
            return Ok(Some(record.clone()));
        }
        self.flush()?;
        self.store.job(key)
    }

    fn record(&mut self, key: JobKey) -> Result<JobRecord> {
        self.find_record(key)?.ok_or_else(|| {
            Status::not_found("there is no such job: it was removed, or the store was replaced")
                .into()
        })
    }

    /// The record of a job that the caller may change.
    fn own_record(&mut self, caller: &Caller, key: JobKey) -> Result<JobRecord> {
        let record = self.record(key)?;
        if !caller.is_admin() && record.owner != caller.name() {
            let message = format!("job {} belongs to {}", record.id, record.owner);
            return Err(Status::permission_denied(message).into());
        }
        Ok(record)
    }

    /// As [`Self::own_record`], and makes sure that the core has the job, even a finished one.
    fn own_job(&mut self, caller: &Caller, key: JobKey) -> Result<JobRecord> {
        let record = self.own_record(caller, key)?;
        if self.core.record(key).is_none() {
            self.load_job(record.clone())?;
        }
        Ok(record)
    }
}

fn keeps_files(node: &NodeRecord) -> bool {
    node.capabilities.iter().any(|name| name == KEPT_FILES)
}
