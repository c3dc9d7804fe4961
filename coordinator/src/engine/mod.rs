//! The core joined to the store: checks requests, loads what the core asks for, and commits.
//!
//! It is synchronous and is handed the time, so the driver and the simulation run the same code.
//! A turn is [`Engine::begin`], any number of changes, and [`Engine::commit`]. Nothing that a
//! change returns may leave the process until that commit has returned.

mod agents;
mod collectors;
mod control;
mod delivery;
mod intake;
mod listing;
mod loading;
mod retention;
mod spool;

use std::collections::BTreeMap;

use cluster_proto::{identity::Caller, ids::JobKey, pb};
use tonic::Status;

pub use self::{
    collectors::CollectorCall, control::Attendance, listing::WatchPage, spool::Admission,
};
use self::{collectors::Collectors, retention::Retention, spool::Spool};
use crate::{
    Config,
    core::{Core, Effects, Ending, JobRecord, Now, PAUSED_AT_START, Write},
    store::{self, ALL_TASKS, Store, StoreError},
};

/// Bounds a turn, so that questions are answered while a retry passes over millions of tasks.
const LOADS_PER_TURN: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request was wrong, and changed nothing.
    #[error("{}", .0.message())]
    Refused(#[from] Status),
    /// The engine must not be used again.
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What may be done now that a turn is durable.
pub struct Committed {
    /// With no writes left.
    pub effects: Effects,
    /// Whether anything was written.
    pub synced: bool,
    /// Blobs that nothing holds any more.
    pub unheld: Vec<blake3::Hash>,
    /// Whether an upload that had to wait might now be admitted.
    pub spool_shrank: bool,
}

pub struct Engine {
    pub core: Core,
    pub store: Store,
    spool: Spool,
    retention: Retention,
    collectors: Collectors,
    /// For each job, the last sequence and the tasks that ended in this turn.
    endings: BTreeMap<u64, (u64, Vec<u32>)>,
}

impl Engine {
    pub fn open(store: Store, config: &Config, now: Now) -> store::Result<Self> {
        let mut engine = Self {
            core: Core::new(now, config.agent_timeout),
            spool: Spool::load(&store, config.spool_limit)?,
            retention: Retention::new(config, now),
            collectors: Collectors::default(),
            endings: BTreeMap::new(),
            store,
        };
        for node in engine.store.nodes()? {
            engine.core.adopt_node(node);
        }
        for record in engine.store.jobs_before(u64::MAX, true, usize::MAX)?.into_iter().rev() {
            let (key, pause) = (record.job_key(), config.pause_unfinished && !record.paused);
            engine.load_job(record)?;
            if pause {
                engine.core.on_pause(key, Some(PAUSED_AT_START.to_owned()));
            }
        }
        Ok(engine)
    }

    pub fn begin(&mut self, now: Now) {
        self.core.advance(now);
    }

    /// When the next turn is due, even if nothing happens.
    pub fn next_turn(&self) -> std::time::Duration {
        self.core.next_turn().min(self.retention.next_step())
    }

    pub fn commit(&mut self) -> store::Result<Committed> {
        for _ in 0..LOADS_PER_TURN {
            for wanted in self.core.take_items_wanted() {
                self.load_items(wanted)?;
            }
            self.core.dispatch();
            if !self.core.has_dispatching_left() {
                break;
            }
        }
        let mut effects = self.core.take_effects();
        std::mem::take(&mut effects.writes).into_iter().try_for_each(|write| self.apply(write))?;
        for (job, (sequence, tasks)) in std::mem::take(&mut self.endings) {
            self.store.add_endings(job, sequence, &tasks)?;
        }
        let spool_shrank = self.spool.has_shrunk();
        let unheld = self.spool.take_unheld(&self.store)?;
        let synced = self.store.commit()?;
        Ok(Committed { effects, synced, unheld, spool_shrank })
    }

    /// Brings the open transaction up to date, so that reading it agrees with the core.
    fn flush(&mut self) -> store::Result<()> {
        self.core.take_writes().into_iter().try_for_each(|write| self.apply(write))
    }

    fn apply(&mut self, write: Write) -> store::Result<()> {
        match write {
            Write::Job(record) => self.store.save_job(&record),
            Write::Live { job, task, record } => self.store.save_live(job, task, &record),
            Write::Ended(ending) => self.save_ending(&ending),
            Write::EarlierAttempt { .. } => Ok(()),
            Write::ReleaseInputs { job, pipe } => {
                self.store.delete_inputs(job, &ALL_TASKS)?;
                self.spool.release_inputs(&self.store, job, &ALL_TASKS, pipe)
            }
            Write::AbandonOutputs { job } => self.spool.keep_outputs_as_logs(&self.store, job),
            Write::Node(record) => self.store.save_node(&record),
            Write::ForgetNode(name) => self.store.delete_node(&name),
        }
    }

    fn save_ending(&mut self, ending: &Ending) -> store::Result<()> {
        let Ending { job, task, ref record, .. } = *ending;
        self.store.save_ended(job, task, record)?;
        let (sequence, tasks) = self.endings.entry(job).or_default();
        *sequence = record.sequence;
        tasks.push(task as u32);
        if ending.was_live {
            self.store.delete_live(job, task)?;
        }
        if ending.has_inputs {
            self.store.delete_inputs(job, &(task..=task))?;
        }
        if ending.has_blobs {
            self.spool.settle_task(&self.store, job, task, record)?;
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

    pub fn describe_cluster(&self) -> pb::Cluster {
        pb::Cluster {
            version: cluster_proto::VERSION.to_owned(),
            capabilities: cluster_proto::spec::CAPABILITIES
                .iter()
                .map(|name| (*name).to_owned())
                .collect(),
            spool_limit_bytes: self.spool.limit,
            spooled_input_bytes: self.spool.input_bytes,
            spooled_output_bytes: self.spool.output_bytes(),
            ..self.core.describe_cluster()
        }
    }
}
