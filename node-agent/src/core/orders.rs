//! Carries out the coordinator's orders, field by field.

use std::{sync::Arc, time::Duration};

use cluster_proto::{
    ids::{AttemptId, JobKey},
    limits,
    pb::{self, Cause},
    spec::Spec,
};

use super::{
    Core, Effect, RunId,
    job::Job,
    slots::Numbers,
    stop::Life,
    task::{Ending, Follower, Inputs, Phase, Task},
};

/// More than any demand asks for. Grants beyond it are returned.
const MOST_QUEUED: usize = 2 * (limits::BACKLOG + limits::TASKS_PER_NODE) as usize;

impl Core {
    pub(super) fn on_orders(&mut self, orders: pb::Orders, effects: &mut Vec<Effect>) {
        if let Some(welcome) = orders.welcome {
            self.on_welcome(welcome, effects);
        }
        if !self.session.is_open() {
            return;
        }
        for attempt in orders.acknowledged {
            self.forget_result(attempt.into());
        }
        for attempt in orders.discard {
            self.discard(attempt.into(), effects);
        }
        for run in self.runs_of(orders.cancel) {
            self.cut_short(run, Ending::Cancelled, effects);
        }
        for run in self.runs_of(orders.recall) {
            self.give_back(run, effects);
            // The coordinator waits for one answer or the other.
            self.unreported.urgent = true;
        }
        for key in orders.forget_jobs {
            self.forget_job(JobKey(key), effects);
        }
        effects.extend(orders.removed_jobs.into_iter().map(|key| Effect::RemoveJob(JobKey(key))));
        for definition in orders.jobs {
            self.define_job(definition, effects);
        }
        for grant in orders.grants {
            self.accept(grant);
        }
        for run in self.runs_of(orders.follow) {
            self.follow(run, effects);
        }
        for run in self.runs_of(orders.lend) {
            self.set_lending(run, true);
        }
        for run in self.runs_of(orders.stop_lending) {
            self.set_lending(run, false);
        }
        if let Some(round_trip) = self.session.take_pong(orders.pong, self.now) {
            self.window.time_round_trip(round_trip);
        }
        let ending = orders.end_residents.into_iter();
        effects.extend(ending.map(|key| Effect::EndResidents(JobKey(key))));
        self.unreported.probed |= orders.probe;
    }

    fn runs_of(&self, attempts: Vec<pb::AttemptId>) -> Vec<RunId> {
        attempts.into_iter().filter_map(|id| self.runs.get(&id.into()).copied()).collect()
    }

    fn on_welcome(&mut self, welcome: pb::Welcome, effects: &mut Vec<Effect>) {
        if !self.session.open(Duration::from_micros(welcome.timeout_micros), self.now) {
            return;
        }
        // This connection defines every job anew, and need not forget those of the last one.
        for key in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.forget_job(key, effects);
        }
        let started = self.jobs.values().flat_map(|job| &job.in_flight);
        self.unreported.begin_connection(started.map(|&(_, run)| run).collect());
        self.outbox.send_again();
    }

    fn forget_result(&mut self, attempt: AttemptId) {
        self.outbox.remove(attempt);
        if let Some(job) = self.jobs.get_mut(&attempt.job) {
            job.unanswered_failures.remove(&attempt);
        }
    }

    fn discard(&mut self, attempt: AttemptId, effects: &mut Vec<Effect>) {
        self.forget_result(attempt);
        self.unreported.returned.remove(&attempt);
        if let Some(run) = self.runs.remove(&attempt) {
            self.cut_short(run, Ending::Discarded, effects);
        }
    }

    fn forget_job(&mut self, key: JobKey, effects: &mut Vec<Effect>) {
        if let Some(job) = self.jobs.get_mut(&key) {
            job.forgotten = true;
            self.drop_job_if_unused(key, effects);
        }
    }

    fn define_job(&mut self, definition: pb::JobDefinition, effects: &mut Vec<Effect>) {
        let pb::JobDefinition { key, id, spec, shared } = definition;
        let (key, slots) = (JobKey(key), self.slots.count());
        let spec = match Spec::new(spec.unwrap_or_default()) {
            Ok(spec) => Arc::new(spec),
            Err(error) => {
                let text = format!("{} cannot run this job: {error}", self.settings.name);
                return self.unreported.add_notice(pb::Notice { job: key.0, text });
            }
        };
        let job = self.jobs.entry(key).or_insert_with(|| Job::new(spec.clone(), slots));
        job.forgotten = false;
        if job.spec.wire() != spec.wire() {
            self.revise_job(key, spec);
        }
        effects.push(Effect::DefineJob { key, id, spec: self.jobs[&key].spec.clone(), shared });
    }

    /// Under a higher `-j`, running stages give up part of their CPUs, so that more start at once.
    fn revise_job(&mut self, key: JobKey, spec: Arc<Spec>) {
        let job = self.jobs.get_mut(&key).expect("only a known job is revised");
        job.revise(spec, self.slots.count());
        let mut numbers = Vec::new();
        for (_, run) in &job.in_flight {
            let task = self.tasks.get_mut(run).expect("a task in flight is known");
            let Phase::Running(running) = &mut task.phase else { continue };
            let share = job.stages[running.stage].need.microslots;
            let freed = running.need.microslots.saturating_sub(share);
            running.need.microslots -= freed;
            if !running.lending {
                job.used_microslots -= freed;
                self.slots.used.microslots -= freed;
            }
            numbers.push(running.slot);
        }
        if job.own_numbers.is_none() && job.spec.wire().node_limit.is_some() {
            numbers.iter().for_each(|number| self.slots.numbers.give_back(*number));
            job.own_numbers = Some(Numbers::with_taken(&numbers));
        }
    }

    fn accept(&mut self, grant: pb::Grant) {
        self.unreported.grants_seen += 1;
        // No coordinator sends such a grant, and there would be nothing to name in an answer.
        let Some(attempt) = grant.attempt.map(AttemptId::from) else { return };
        if self.runs.contains_key(&attempt) || self.outbox.contains(attempt) {
            return;
        }
        if self.queued >= MOST_QUEUED || !matches!(self.life, Life::Working { .. }) {
            self.unreported.returned.insert(attempt);
            return;
        }
        let Some(job) = self.jobs.get_mut(&attempt.job) else {
            return self.refuse(attempt, "the node has no valid definition of the job");
        };
        if !job.stages.iter().all(|stage| self.settings.capacity.covers(&stage.need)) {
            return self.refuse(attempt, "the task needs more than the node has");
        }
        let run = RunId(self.last_run.0 + 1);
        let has_attachments = grant.item.iter().any(|item| !item.attachments().is_empty());
        let inputs =
            if job.needs_preparing() || has_attachments { Inputs::Absent } else { Inputs::Present };
        job.enqueue((attempt.task, run));
        self.active.insert(attempt.job, &job.spec);
        self.last_run = run;
        self.queued += 1;
        self.unreported.returned.remove(&attempt);
        self.runs.insert(attempt, run);
        self.tasks.insert(run, Task::new(attempt, job.spec.clone(), grant, inputs, self.now));
    }

    fn refuse(&mut self, attempt: AttemptId, reason: &str) {
        let result = pb::TaskResult::bare(pb::Outcome::new(Cause::NodeFault, reason));
        self.outbox.push(attempt, result, self.now);
        self.unreported.urgent = true;
    }

    fn follow(&mut self, run: RunId, effects: &mut Vec<Effect>) {
        if let Some(task) = self.tasks.get_mut(&run) {
            task.follower = Some(Follower::default());
            self.read_output(run, effects);
        }
    }
}
