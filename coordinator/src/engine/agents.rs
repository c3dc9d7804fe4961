//! Passes what agents send to the core, once the store can back it up.
//!
//! A result must name only blobs that have arrived, and its row must fit on the disk. One that does
//! not fit waits here, unacknowledged, and its node is granted nothing more meanwhile.

use std::collections::BTreeMap;

use cluster_proto::{
    ids::{AttemptId, JobKey},
    pb::{self, Cause},
};
use prost::Message;
use tonic::Status;

use super::{Engine, Result};
use crate::{
    core::{Refusal, SessionId, Stop},
    edge::{Hello, Report, refuse_result},
    store::{self, RowId},
};

/// About what a result's row holds beside the result.
const ROW_BYTES: usize = 128;
const DISK_FULL: &str = "the coordinator's disk is full";

#[derive(Default)]
pub struct Agents {
    names: BTreeMap<SessionId, String>,
    waiting: BTreeMap<SessionId, Waiting>,
}

/// What the core has not been told of one agent's reports.
#[derive(Default)]
struct Waiting {
    results: BTreeMap<AttemptId, pb::Finished>,
    demand: Option<pb::Demand>,
    goodbye: Option<pb::Goodbye>,
}

impl Agents {
    pub fn are_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn has_waiting_result(&self, job: JobKey) -> bool {
        let first = AttemptId { job, task: 0, attempt: 0 };
        let mut next =
            self.waiting.values().filter_map(|agent| agent.results.range(first..).next());
        next.any(|(attempt, _)| attempt.job == job)
    }

    /// An agent sends its results again when it comes back.
    pub fn forget(&mut self, session: SessionId) {
        self.names.remove(&session);
        self.waiting.remove(&session);
    }
}

impl Engine {
    pub fn hello(&mut self, session: SessionId, Hello(hello): Hello) -> Result<()> {
        let (name, removed_jobs) =
            (hello.name.clone(), self.store.tombstones_among(&hello.kept_jobs)?);
        self.core.on_hello(session, hello, removed_jobs).map_err(|refusal| {
            let message = refusal.to_string();
            match refusal {
                Refusal::NameInUse(_) => Status::already_exists(message),
                Refusal::Checking(_) | Refusal::Stale => Status::unavailable(message),
                Refusal::BadCapacity => Status::invalid_argument(message),
            }
        })?;
        self.agents.names.insert(session, name);
        Ok(())
    }

    pub fn report(&mut self, session: SessionId, Report(mut report): Report) -> store::Result<()> {
        if !self.agents.names.contains_key(&session) {
            return Ok(());
        }
        let mut waiting = self.agents.waiting.remove(&session).unwrap_or_default();
        let admitted = report.finished.iter_mut().map(|it| self.admit_result(session, it));
        let mut admitted = admitted.collect::<store::Result<Vec<bool>>>()?.into_iter();
        for finished in report.finished.extract_if(.., |_| admitted.next() == Some(false)) {
            // A result stands for the news that its attempt started.
            report.started.extend(finished.attempt);
            waiting.results.insert(finished.attempt.unwrap_or_default().into(), finished);
        }
        waiting.demand = report.demand.take();
        waiting.goodbye = report.goodbye.take().or(waiting.goodbye);
        self.pass_on(session, report, waiting);
        Ok(())
    }

    pub fn disconnected(&mut self, session: SessionId) {
        self.agents.forget(session);
        self.core.on_disconnected(session);
    }

    /// Passes on the waiting results that now fit, or that are no longer wanted.
    pub(super) fn retry_waiting_results(&mut self) -> store::Result<()> {
        for (session, mut waiting) in std::mem::take(&mut self.agents.waiting) {
            let mut report = pb::Report::default();
            for (attempt, mut finished) in std::mem::take(&mut waiting.results) {
                match self.admit_result(session, &mut finished)? {
                    true => report.finished.push(finished),
                    false => drop(waiting.results.insert(attempt, finished)),
                }
            }
            // A report is a sign of life, so none is made up with nothing to say.
            if report.finished.is_empty() && self.must_wait(&waiting) {
                self.agents.waiting.insert(session, waiting);
            } else {
                self.pass_on(session, report, waiting);
            }
        }
        Ok(())
    }

    fn must_wait(&self, waiting: &Waiting) -> bool {
        !waiting.results.is_empty() || self.ledger.is_disk_full()
    }

    fn pass_on(&mut self, session: SessionId, mut report: pb::Report, mut waiting: Waiting) {
        report.goodbye = waiting.goodbye.take_if(|_| waiting.results.is_empty());
        if self.must_wait(&waiting) {
            let grants_seen = waiting.demand.as_ref().map_or(0, |demand| demand.grants_seen);
            let withheld = DISK_FULL.to_owned();
            report.demand = Some(pb::Demand { grants_seen, withheld, ..pb::Demand::default() });
            self.agents.waiting.insert(session, waiting);
        } else {
            report.demand = waiting.demand;
        }
        let name = self.agents.names[&session].clone();
        for result in report.finished.iter().filter_map(|finished| finished.result.as_ref()) {
            self.note_kept_outputs(&name, result);
        }
        if report.goodbye.is_some() {
            self.copies.on_leaving(&name);
        }
        self.core.on_report(session, report);
    }

    /// Whether the core may have this result now, which may have been changed to make it so.
    fn admit_result(
        &mut self,
        session: SessionId,
        finished: &mut pb::Finished,
    ) -> store::Result<bool> {
        let attempt = AttemptId::from(finished.attempt.unwrap_or_default());
        let node = self.agents.names.get(&session).map(String::as_str);
        let job = self.core.record(self.core.owner_of(attempt.job));
        let job = job.filter(|_| self.core.node_with(attempt) == node);
        // The core only acknowledges the result of an attempt that is not this node's.
        let (Some(job), Some(result)) = (job, &mut finished.result) else { return Ok(true) };
        let row = RowId::of(job.job_id(), attempt.task_id().number);
        let mut is_whole = true;
        let may_keep = self.core.work_of(attempt).is_some_and(|work| work.item.keep.is_some());
        is_whole &= may_keep || !result.outputs.iter().any(|file| file.kept);
        for (hash, size) in
            result.sent_contents().filter_map(|part| Some((part.blob()?, part.size)))
        {
            is_whole &= self.ledger.is_uploaded(&self.store, row, hash, size)?;
        }
        if !is_whole {
            refuse_result(result, "names output that it has not uploaded");
        }
        if self.ledger.admit_result(result.encoded_len() + ROW_BYTES) {
            return Ok(true);
        }
        // A job must be able to end, since removing it is how room is made.
        let is_cancelled = matches!(job.stop(), Some(Stop::Cancelled | Stop::HaltedNow));
        if is_cancelled && result.contents().next().is_some() {
            let detail = format!("its output was dropped: {DISK_FULL}");
            *result = pb::TaskResult::bare(pb::Outcome::new(Cause::Cancelled, detail));
        }
        Ok(is_cancelled)
    }
}
