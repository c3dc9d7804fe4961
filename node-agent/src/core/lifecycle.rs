//! A task's moves from phase to phase, with the counts that follow each move.
//!
//! An event or an order may name a run that has gone, and is then ignored. Past that check a run
//! must be known.

use std::{mem, time::Duration};

use bytes::Bytes;
use cluster_proto::{
    ids::JobKey,
    pb::{self, Cause},
};

use rustc_hash::FxHashMap;

use super::{
    Core, Effect, Launch, RunId,
    job::Job,
    offers::Ordered,
    task::{Ending, Inputs, Phase, Running, Task},
};

/// A task that cannot start this often on an otherwise idle node goes to another.
const MOST_FAILED_STARTS: u32 = 3;

fn task_and_job<'a>(
    tasks: &'a mut FxHashMap<RunId, Task>,
    jobs: &'a mut FxHashMap<JobKey, Job>,
    run: RunId,
) -> (&'a mut Task, &'a mut Job) {
    let task = tasks.get_mut(&run).expect("the run is known");
    let job = jobs.get_mut(&task.attempt.job).expect("a job stays for as long as its tasks");
    (task, job)
}

impl Core {
    /// The one place where a task changes phase.
    fn set_phase(&mut self, run: RunId, phase: Phase) {
        self.leave_phase(run);
        let (task, job) = task_and_job(&mut self.tasks, &mut self.jobs, run);
        let entry = (task.attempt.task, run);
        if !task.has_started() && !matches!(phase, Phase::Queued(_)) {
            job.in_flight.insert(entry);
            self.unreported.started.push(run);
            self.unreported.urgent |= job.spec.delay().is_some();
        }
        match &phase {
            Phase::Queued(_) => {
                job.enqueue(entry);
                self.queued += 1;
            }
            Phase::Fetching => job.fetching += 1,
            Phase::Waiting { stage } => {
                let waiting = &mut job.stages[*stage].waiting;
                waiting.insert(waiting.partition_point(|other| *other < run), run);
            }
            Phase::Running(running) => {
                job.stages[running.stage].running += 1;
                job.used_microslots += running.need.microslots;
                self.slots.occupy(&running.need, &running.gpus);
            }
            Phase::Finishing => {}
        }
        task.phase = phase;
    }

    fn leave_phase(&mut self, run: RunId) {
        self.set_lending(run, false);
        let (task, job) = task_and_job(&mut self.tasks, &mut self.jobs, run);
        match &task.phase {
            Phase::Queued(_) => {
                job.dequeue((task.attempt.task, run));
                self.queued -= 1;
            }
            Phase::Fetching => job.fetching -= 1,
            Phase::Waiting { stage } => job.stages[*stage].waiting.retain(|other| *other != run),
            Phase::Running(running) => {
                job.stages[running.stage].running -= 1;
                job.used_microslots -= running.need.microslots;
                self.slots.release(&running.need, &running.gpus);
                job.own_numbers.as_mut().unwrap_or(&mut self.slots.numbers).give_back(running.slot);
            }
            Phase::Finishing => {}
        }
    }

    pub(super) fn set_lending(&mut self, run: RunId, lending: bool) {
        if !self.tasks.contains_key(&run) {
            return;
        }
        let (task, job) = task_and_job(&mut self.tasks, &mut self.jobs, run);
        // Only a running stage has CPUs to lend, and the order may come after its end.
        let Phase::Running(running) = &mut task.phase else { return };
        if mem::replace(&mut running.lending, lending) == lending {
            return;
        }
        // A task that waits still has its memory, GPUs and licences in use.
        let cpus = running.need.cpus_only();
        if lending {
            job.used_microslots -= cpus.microslots;
            self.slots.release(&cpus, &[]);
        } else {
            job.used_microslots += cpus.microslots;
            self.slots.occupy(&cpus, &[]);
        }
    }

    pub(super) fn fetch_ahead(&mut self, run: RunId, effects: &mut Vec<Effect>) {
        self.request_inputs(run, effects);
        self.set_phase(run, Phase::Queued(Inputs::Coming));
    }

    pub(super) fn fetch_for_slot(&mut self, run: RunId, effects: &mut Vec<Effect>) {
        if self.inputs_of(run) == Some(Inputs::Absent) {
            self.request_inputs(run, effects);
        }
        self.set_phase(run, Phase::Fetching);
    }

    fn request_inputs(&mut self, run: RunId, effects: &mut Vec<Effect>) {
        let (task, _) = task_and_job(&mut self.tasks, &mut self.jobs, run);
        task.result.queued_micros = task.lap(self.now);
        let (attempt, item) = (task.attempt, task.item.clone());
        effects.push(Effect::Prepare { run, attempt, item, inputs: mem::take(&mut task.inputs) });
    }

    pub(super) fn on_prepared(
        &mut self,
        run: RunId,
        result: Result<(), pb::Outcome>,
        effects: &mut Vec<Effect>,
    ) {
        // It may have been recalled while its inputs were coming.
        let Some(task) = self.tasks.get_mut(&run) else { return };
        let next = match task.phase {
            Phase::Queued(Inputs::Coming) => Phase::Queued(Inputs::Present),
            Phase::Fetching => Phase::Waiting { stage: 0 },
            ref phase => unreachable!("run {run} got inputs while {phase:?}"),
        };
        task.result.download_micros = task.lap(self.now);
        match result {
            Ok(()) => self.set_phase(run, next),
            Err(outcome) => self.abandon(run, outcome, effects),
        }
    }

    pub(super) fn launch(&mut self, run: RunId, stage: usize, effects: &mut Vec<Effect>) {
        let (task, job) = task_and_job(&mut self.tasks, &mut self.jobs, run);
        let need = job.need_of(task, stage);
        let gpus = self.slots.choose_gpus(&need);
        let slot = job.own_numbers.as_ref().unwrap_or(&self.slots.numbers).lowest();
        let launch = Launch { slot, gpus: gpus.clone(), ..self.describe_launch(run, stage) };
        effects.push(Effect::Launch(launch));
        let running = Running { stage, need, slot, gpus, wait_micros: 0, lending: false };
        self.begin_stage(run, running, effects);
    }

    /// All but its slot and GPUs.
    pub(super) fn describe_launch(&self, run: RunId, stage: usize) -> Launch {
        let task = &self.tasks[&run];
        Launch {
            run,
            attempt: task.attempt,
            stage,
            values: task.item.values.clone(),
            request: task.item.request.as_ref().map(|it| it.data.clone()).unwrap_or_default(),
            slot: 0,
            cpus: self.jobs[&task.attempt.job].stages[stage].need.whole_slots().max(1),
            gpus: Vec::new(),
            timeout: task.timeout(stage),
            memory_bytes: task.spec.needs()[stage].memory_bytes,
        }
    }

    pub(super) fn begin_stage(&mut self, run: RunId, running: Running, effects: &mut Vec<Effect>) {
        let (task, job) = task_and_job(&mut self.tasks, &mut self.jobs, run);
        let mut wait_micros = task.lap(self.now);
        if !job.needs_preparing() {
            task.result.queued_micros += mem::take(&mut wait_micros);
        }
        if running.stage + 1 == job.stages.len() {
            task.item.values = Vec::new();
        }
        job.own_numbers.as_mut().unwrap_or(&mut self.slots.numbers).take(running.slot);
        self.set_phase(run, Phase::Running(Running { wait_micros, ..running }));
        self.read_output(run, effects);
    }

    pub(super) fn on_stage_postponed(
        &mut self,
        run: RunId,
        values: Vec<Bytes>,
        outcome: pb::Outcome,
        effects: &mut Vec<Effect>,
    ) {
        let (task, _) = task_and_job(&mut self.tasks, &mut self.jobs, run);
        let Phase::Running(Running { stage, lending, .. }) = task.phase else {
            unreachable!("run {run} was not launched")
        };
        let others = self.slots.stages - usize::from(!lending);
        self.throttle.lower(others, &outcome.detail, self.now);
        task.failed_starts += u32::from(others == 0);
        if task.ending.is_some() || task.failed_starts >= MOST_FAILED_STARTS {
            let outcome = task.ending.map_or(outcome, Ending::outcome);
            return self.on_stage_ended(run, outcome, pb::StageUsage::default(), effects);
        }
        task.item.values = values;
        if let Some(follower) = &mut task.follower {
            follower.busy = false;
        }
        self.set_phase(run, Phase::Waiting { stage });
    }

    pub(super) fn on_stage_ended(
        &mut self,
        run: RunId,
        mut outcome: pb::Outcome,
        usage: pb::StageUsage,
        effects: &mut Vec<Effect>,
    ) {
        // A run is never released while it has a process.
        let (task, job) = task_and_job(&mut self.tasks, &mut self.jobs, run);
        let Phase::Running(Running { stage, slot, wait_micros, .. }) = task.phase else {
            unreachable!("run {run} was not launched")
        };
        if outcome.cause() == Cause::TimedOut {
            outcome.detail = task.describe_timeout(stage);
        }
        task.lap(self.now);
        task.result.stages.push(pb::StageUsage { wait_micros, slot, ..usage });
        if let Some(follower) = &mut task.follower {
            follower.busy = false;
        }
        let goes_on = outcome.cause() == Cause::Succeeded && stage + 1 < job.stages.len();
        match task.ending {
            Some(Ending::Discarded) => {
                job.dying -= 1;
                return self.release(run, effects);
            }
            // It may have been signalled with the agent, and then its exit status means nothing.
            Some(Ending::NodeStopped) => outcome = Ending::NodeStopped.outcome(),
            None if self.departure.has_killed(&outcome) => outcome = Ending::NodeStopped.outcome(),
            None if goes_on => return self.set_phase(run, Phase::Waiting { stage: stage + 1 }),
            // Otherwise the task ended by itself before the kill arrived, and that result stands.
            Some(ending) if goes_on || outcome.cause() == Cause::Cancelled => {
                outcome = ending.outcome();
            }
            _ => {}
        }
        if outcome.cause() != Cause::Succeeded {
            outcome.stage = stage as u32;
        }
        self.finish(run, outcome, effects);
    }

    fn finish(&mut self, run: RunId, outcome: pb::Outcome, effects: &mut Vec<Effect>) {
        self.set_phase(run, Phase::Finishing);
        let (task, job) = task_and_job(&mut self.tasks, &mut self.jobs, run);
        job.note_end(task.attempt, outcome.cause());
        task.lap(self.now);
        let result = pb::TaskResult { outcome: Some(outcome), ..task.result.clone() };
        effects.push(Effect::Finish { run, attempt: task.attempt, result });
    }

    pub(super) fn on_finished(
        &mut self,
        run: RunId,
        mut result: pb::TaskResult,
        effects: &mut Vec<Effect>,
    ) {
        if !self.tasks.contains_key(&run) {
            return;
        }
        let (task, job) = task_and_job(&mut self.tasks, &mut self.jobs, run);
        debug_assert_eq!(task.phase, Phase::Finishing);
        result.upload_micros = task.lap(self.now);
        let attempt = task.attempt;
        job.note_end(attempt, result.cause());
        if job.spec.allows_backlog() && result.cause() == Cause::Succeeded {
            self.window.count_success(self.now, Duration::from_micros(result.wall_micros()));
        } else {
            // A halt, a retry or a cluster-wide limit may be waiting for this.
            self.unreported.urgent = true;
        }
        self.remove(run, effects);
        self.outbox.push(attempt, result, self.now);
    }

    /// Ends a task early, in whatever phase it is.
    pub(super) fn cut_short(&mut self, run: RunId, ending: Ending, effects: &mut Vec<Effect>) {
        if !self.tasks.contains_key(&run) || self.offers.defer(run, Ordered::End(ending), effects) {
            return;
        }
        let (task, job) = task_and_job(&mut self.tasks, &mut self.jobs, run);
        let first_time = task.ending.is_none();
        job.dying +=
            usize::from(ending == Ending::Discarded && matches!(task.phase, Phase::Running(_)));
        if first_time || ending == Ending::Discarded {
            task.ending = Some(ending);
        }
        match task.phase {
            Phase::Running(_) if first_time => effects.push(Effect::Kill(run)),
            Phase::Running(_) => {}
            _ if ending == Ending::Discarded => self.release(run, effects),
            Phase::Waiting { stage } if stage > 0 => {
                self.finish(run, pb::Outcome { stage: stage as u32, ..ending.outcome() }, effects);
            }
            _ if first_time => self.abandon(run, ending.outcome(), effects),
            _ => {}
        }
    }

    /// Gives a task that has no process a result, without its output.
    pub(super) fn abandon(&mut self, run: RunId, outcome: pb::Outcome, effects: &mut Vec<Effect>) {
        effects.push(Effect::Release(run));
        let (task, job) = task_and_job(&mut self.tasks, &mut self.jobs, run);
        job.note_end(task.attempt, outcome.cause());
        let task = self.remove(run, effects);
        let result = pb::TaskResult { outcome: Some(outcome), ..task.result };
        self.outbox.push(task.attempt, result, self.now);
        self.unreported.urgent = true;
    }

    /// Hands a task back to the coordinator, unless it has started.
    pub(super) fn give_back(&mut self, run: RunId, effects: &mut Vec<Effect>) {
        if let Some(task) = self.tasks.get(&run).filter(|task| !task.has_started())
            && !self.offers.defer(run, Ordered::Return, effects)
        {
            self.unreported.returned.insert(task.attempt);
            self.release(run, effects);
        }
    }

    fn release(&mut self, run: RunId, effects: &mut Vec<Effect>) {
        effects.push(Effect::Release(run));
        self.remove(run, effects);
    }

    fn remove(&mut self, run: RunId, effects: &mut Vec<Effect>) -> Task {
        self.leave_phase(run);
        let (task, job) = task_and_job(&mut self.tasks, &mut self.jobs, run);
        job.in_flight.remove(&(task.attempt.task, run));
        if job.is_empty() {
            self.active.remove(task.attempt.job);
        }
        if task.ending != Some(Ending::Discarded) {
            self.runs.remove(&task.attempt);
        }
        let task = self.tasks.remove(&run).expect("the run is known");
        self.drop_job_if_unused(task.attempt.job, effects);
        task
    }

    pub(super) fn drop_job_if_unused(&mut self, key: JobKey, effects: &mut Vec<Effect>) {
        if self.jobs.get(&key).is_some_and(|job| job.forgotten && job.is_empty()) {
            self.jobs.remove(&key);
            effects.push(Effect::ForgetJob(key));
        }
    }
}
