//! Hosts each run's planner beside the core.
//!
//! The planner says which tasks are done, ready or needed again, and the core runs the ready ones.
//! Nothing of a planner is stored: after a restart or a retry a new one goes over the same pages and
//! records, and what it hands out is checked against the rows that the run already has.

mod admission;
mod control;
mod events;
mod pacing;
mod results;
mod sources;
mod steps;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{
    ids::{JobKey, TaskNumber},
    pb,
};
use cluster_task::{
    key::Digest,
    workflow::{Event, Planner, World},
};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::control::{changed_run, require_pages};
use self::{events::Redelivery, sources::Sources};
use super::Engine;
use crate::{
    copies::KeptNews,
    core::{Intake, JobRecord, JobState, RunRecord},
    store::{Result, StoreError},
};

/// About how many tasks all planners together look at in one turn, which keeps turns short.
const PLANNED_PER_TURN: usize = 2_048;

#[derive(Default)]
pub struct Runs {
    by_key: BTreeMap<JobKey, Run>,
    errands: Vec<Errand>,
    last_errand: u64,
    /// What is left of this turn's planning.
    budget: usize,
    /// Some run could go on at once.
    is_due: bool,
    /// The room on the nodes' disks, and when it was worked out.
    free_on_nodes: Option<(Duration, Option<u64>)>,
}

/// What is in memory of one round of a run.
#[derive(Default)]
struct Run {
    round: u32,
    /// The errand that is building its planner, or has.
    errand: Option<u64>,
    planner: Option<Box<Planner>>,
    /// What the planner has said and the job has yet to hear.
    events: VecDeque<Event>,
    /// How many items of the step that is being numbered are stored.
    numbered: u32,
    /// The tasks whose end the planner waits for.
    handed_out: FxHashSet<TaskNumber>,
    /// Tasks from before this planner that it took for done, though they are running again.
    misjudged: FxHashSet<TaskNumber>,
    /// How often each task's node found an input gone.
    losses: FxHashMap<TaskNumber, u32>,
    sources: Sources,
    redeliveries: Vec<Redelivery>,
    /// The sizes of the files that nodes keep for it, and their sum.
    pins: FxHashMap<Hash, u64>,
    pinned_bytes: u64,
    /// The core has heard that the planner has no more.
    is_exhausted: bool,
}

/// The building of a planner, which takes long for a large workflow and needs nothing of the engine.
pub struct Errand {
    number: u64,
    job: JobKey,
    spec: pb::JobSpec,
    pages: Vec<Bytes>,
}

pub struct BuiltPlanner {
    errand: u64,
    job: JobKey,
    planner: Result<Box<Planner>, String>,
}

impl Errand {
    pub fn run(self) -> BuiltPlanner {
        let pages: Result<_, _> = self.pages.into_iter().map(pb::WorkflowPage::decode).collect();
        let pages = pages.map_err(|error| format!("it is damaged in the store: {error}"));
        let plan = |pages| Planner::new(self.job, &self.spec, pages).map_err(|it| it.to_string());
        BuiltPlanner {
            errand: self.number,
            job: self.job,
            planner: pages.and_then(plan).map(Box::new),
        }
    }
}

impl Runs {
    pub fn is_due(&self) -> bool {
        self.is_due
    }

    /// Whether every run has said which files it needs kept, as a new planner soon will.
    pub fn know_their_needs(&self) -> bool {
        let knows = |run: &Run| run.planner.as_ref().is_some_and(|it| !it.has_work());
        self.by_key.values().all(|run| run.errand.is_none() || knows(run))
    }

    pub fn begin_turn(&mut self) {
        self.budget = PLANNED_PER_TURN;
    }
}

/// What a planner may ask of the engine.
struct Facts<'a> {
    engine: &'a Engine,
    owner: &'a str,
    failure: Option<StoreError>,
}

impl World for Facts<'_> {
    fn record(&mut self, identity: &Digest) -> Option<pb::TaskRecord> {
        let record = self.engine.store.task_record(self.owner, identity);
        record.map_err(|error| self.failure = Some(error)).ok().flatten()
    }

    fn expect_records(&mut self, next: &Digest, others: impl Iterator<Item = Digest>) {
        if let Err(error) = self.engine.store.tables().expect_task_records(self.owner, next, others)
        {
            self.failure = Some(error);
        }
    }

    fn has_bytes(&mut self, hash: Hash, size: u64) -> bool {
        self.engine.may_have(hash, size)
    }
}

impl Engine {
    /// Each must be run, on any thread, and its answer given to [`Self::on_planner_built`].
    pub fn take_errands(&mut self) -> Vec<Errand> {
        std::mem::take(&mut self.runs.errands)
    }

    pub fn on_planner_built(&mut self, BuiltPlanner { errand, job, planner }: BuiltPlanner) {
        let Some(run) = self.runs.by_key.get_mut(&job).filter(|run| run.errand == Some(errand))
        else {
            return;
        };
        match planner {
            Ok(planner) => run.planner = Some(planner),
            Err(reason) if self.core.record(job).is_some() => self.core.on_run_failed(job, reason),
            Err(_) => {}
        }
    }

    /// Whether anything would happen if no client called again.
    pub fn is_busy(&self) -> bool {
        let is_planning = |(key, run): (&JobKey, &Run)| {
            let is_awaited = run.errand.is_some() && run.planner.is_none();
            self.may_plan(*key) && (is_awaited || !run.redeliveries.is_empty())
        };
        self.core.is_busy() || self.runs.is_due || self.runs.by_key.iter().any(is_planning)
    }

    /// Takes every run a step further. Returns whether the core has something new to grant.
    pub(super) fn advance_runs(&mut self) -> Result<bool> {
        let news = self.take_kept_news();
        let (mut has_more, keys) = (false, Vec::from_iter(self.runs.by_key.keys().copied()));
        self.runs.is_due = false;
        for (key, left) in keys.iter().zip((1..=keys.len()).rev()) {
            has_more |= self.with_run(*key, |engine, run| {
                engine.hear_of_kept_files(*key, run, &news)?;
                engine.advance_run(*key, run, engine.runs.budget / left)
            })?;
        }
        self.runs.is_due |= has_more;
        Ok(has_more)
    }

    /// Lets go of the runs that have finished.
    pub(super) fn forget_finished_runs(&mut self) {
        let is_gone = |key: &JobKey, _: &mut Run| self.core.record(*key).is_none();
        let gone: Vec<_> = self.runs.by_key.extract_if(.., is_gone).collect();
        gone.into_iter().for_each(|(_, mut run)| self.reset(&mut run));
    }

    /// Lends out a run, as of its job's present round. Does nothing if the job has finished.
    fn with_run<T: Default>(
        &mut self,
        key: JobKey,
        work: impl FnOnce(&mut Self, &mut Run) -> Result<T>,
    ) -> Result<T> {
        let record = self.core.record(key).filter(|record| !record.is_finished());
        let Some(round) = record.map(|record| record.round) else { return Ok(T::default()) };
        let mut run = self.runs.by_key.remove(&key).expect("a run is hosted once it is loaded");
        if run.round != round {
            self.reset(&mut run);
            run.round = round;
        }
        let done = work(self, &mut run);
        self.runs.by_key.insert(key, run);
        match done {
            Err(error) if error.is_damaged_row() => {
                self.cancel_damaged(key, error);
                Ok(T::default())
            }
            done => done,
        }
    }

    /// Has the run planned anew. Tasks that the core has go on.
    fn reset(&mut self, run: &mut Run) {
        let old = std::mem::replace(run, Run { round: run.round, ..Run::default() });
        let pulled = old.redeliveries.iter().flat_map(Redelivery::blobs).map(|(hash, _)| hash);
        old.pins.into_keys().chain(pulled).for_each(|hash| self.release(hash));
    }

    fn advance_run(&mut self, key: JobKey, run: &mut Run, budget: usize) -> Result<bool> {
        self.judge_results(key, run)?;
        if !self.may_plan(key) {
            return Ok(false);
        }
        if run.errand.is_none() {
            run.errand = Some(self.send_errand(key)?);
        }
        if run.planner.is_none() {
            return Ok(false);
        }
        if run.events.is_empty() && run.planner().has_work() {
            self.runs.budget -= budget;
            self.plan(key, run, budget)?;
        }
        self.apply_events(key, run)?;
        let mut has_more = false;
        if run.events.is_empty() && self.may_plan(key) {
            has_more = self.admit_ready_tasks(key, run)? | self.pace_steps(key, run);
            self.end_if_exhausted(key, run);
        }
        let can_go_on =
            !run.is_awaiting_pulls() && (run.planner().has_work() || !run.events.is_empty());
        self.runs.is_due |= can_go_on;
        Ok(has_more)
    }

    /// A run that is paused is planned all the same, so that the files that it needs stay.
    fn may_plan(&self, key: JobKey) -> bool {
        self.core.record(key).is_some_and(|job| {
            matches!(job.state(), JobState::Going | JobState::Paused(_))
                && job.intake() == Intake::Complete
                && !job.waits_for_job
        })
    }

    fn send_errand(&mut self, job: JobKey) -> Result<u64> {
        let (record, of_run) = self.run_record(job);
        let (id, known) = (record.job_id(), record.counts.total);
        let pages =
            (0..of_run.pages).map(|page| self.store.page(id, page)).collect::<Result<_>>()?;
        // An earlier planner may have been cut off while it numbered a step.
        self.store.batch.drop_items_after(id, known);
        self.runs.last_errand += 1;
        let (number, spec) = (self.runs.last_errand, self.run_spec(job).clone());
        self.runs.errands.push(Errand { number, job, spec, pages });
        Ok(number)
    }

    /// Lets the planner look at up to `budget` tasks. Pins take effect at once.
    fn plan(&mut self, key: JobKey, run: &mut Run, budget: usize) -> Result<()> {
        for event in self.ask_planner(key, run, |planner, facts| planner.advance(facts, budget))? {
            match event {
                Event::Pin { hash, size } => {
                    run.pins.insert(hash, size);
                    run.pinned_bytes += size;
                    self.keep(hash, size);
                }
                Event::Release(hash) => {
                    run.pinned_bytes -= run.pins.remove(&hash).expect("only a pin is released");
                    self.release(hash);
                }
                event => run.events.push_back(event),
            }
        }
        Ok(())
    }

    fn ask_planner<T>(
        &self,
        key: JobKey,
        run: &mut Run,
        ask: impl FnOnce(&mut Planner, &mut Facts) -> T,
    ) -> Result<T> {
        let mut facts = Facts { engine: self, owner: &self.run_record(key).0.owner, failure: None };
        let answer = ask(run.planner(), &mut facts);
        facts.failure.map_or(Ok(answer), Err)
    }

    fn hear_of_kept_files(&mut self, key: JobKey, run: &mut Run, news: &[KeptNews]) -> Result<()> {
        for news in news {
            match *news {
                KeptNews::Pulled(_) => self.finish_redeliveries(key, run)?,
                // The planner has counted that file as delivered.
                KeptNews::Lost(hash) if run.redeliveries.iter().any(|due| due.needs(hash)) => {
                    self.reset(run);
                }
                KeptNews::Lost(hash) => {
                    run.planner.iter_mut().for_each(|it| it.on_bytes_lost(hash))
                }
            }
        }
        Ok(())
    }

    fn end_if_exhausted(&mut self, key: JobKey, run: &mut Run) {
        let has_loose_ends =
            !(run.events.is_empty() && run.redeliveries.is_empty() && run.misjudged.is_empty());
        if has_loose_ends
            || !run.planner().is_idle()
            || std::mem::replace(&mut run.is_exhausted, true)
        {
            return;
        }
        let (record, of_run) = self.run_record(key);
        let pb::TaskCounts { failed, cancelled, lost, .. } = record.counts;
        let is_unplanned = of_run.steps.iter().any(|step| !step.is_expanded());
        if is_unplanned && failed + cancelled + lost == 0 {
            self.core.on_run_failed(key, "some of its steps could not be planned".to_owned());
        }
        self.core.on_run_exhausted(key);
    }

    fn run_record(&self, key: JobKey) -> (&JobRecord, &RunRecord) {
        let record = self.core.record(key).expect("the core has a run that is hosted");
        (record, record.run.as_ref().expect("only a run is hosted"))
    }

    fn run_spec(&self, key: JobKey) -> &pb::JobSpec {
        self.core.spec(key).expect("the core has a run that is hosted").wire()
    }
}

impl Run {
    fn planner(&mut self) -> &mut Planner {
        self.planner.as_mut().expect("the caller saw that the planner is built")
    }
}
