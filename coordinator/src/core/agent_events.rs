//! What agents do, and what befalls them: hello and reconciliation, reports, silence and loss.

use std::collections::BTreeSet;

use cluster_proto::{
    ids::{AttemptId, JobKey, TaskId},
    pb,
};

use super::{
    Core, NodeRecord, Refusal, SessionId,
    nodes::{NodeId, Silence},
};

impl Core {
    /// Takes up a node from the store, before any job. It has a full timeout to come back.
    pub fn adopt_node(&mut self, record: NodeRecord) {
        let id = self.nodes.add(record, &mut self.turn);
        self.placement.add_node(id);
    }

    /// `removed_jobs` are those of `Hello.kept_jobs` that have been removed.
    pub fn on_hello(
        &mut self,
        session: SessionId,
        mut hello: pb::Hello,
        removed_jobs: Vec<u64>,
    ) -> Result<(), Refusal> {
        let known = self.nodes.admit(&hello, &self.turn)?;
        let same_process = known.is_some_and(|id| self.nodes[id].record().process == hello.process);
        if let Some(id) = known {
            self.close_session(id);
        }
        let inventory = hello.inventory.drain(..).map(AttemptId::from).collect();
        let id = self.nodes.connect(session, hello, removed_jobs, &mut self.turn);
        self.placement.add_node(id);
        if !same_process {
            // Whatever was wrong with the node may be why its agent was restarted.
            self.placer().end_quarantine(id);
        }
        self.reconcile(id, inventory, same_process);
        Ok(())
    }

    pub fn on_report(&mut self, session: SessionId, report: pb::Report) {
        // A newer connection has fenced this one.
        let Some(id) = self.nodes.of_session(session) else { return };
        for attempt in report.returned {
            if let Some(task) = self.task_of(id, attempt.into()) {
                self.on_never_started(task);
            }
        }
        for attempt in report.started {
            if let Some(task) = self.task_of(id, attempt.into()) {
                self.placer().mark_started(task, id);
            }
        }
        for mut output in report.output {
            if let Some(attempt) = &mut output.attempt
                && let Some(task) = self.task_of(id, (*attempt).into())
            {
                attempt.job = self.owner_of(task.job).0;
                self.turn.effects.output.push(output);
            }
        }
        // Before the results, which may finish the job.
        for pb::Notice { job, text } in report.notices {
            if self.placement.knows_job(id, JobKey(job)) {
                self.jobs.change(JobKey(job)).add_notice(text);
            }
        }
        for job in report.out_of_step.into_iter().map(JobKey) {
            if self.placement.knows_job(id, job) {
                self.jobs.change(job).fail_as_out_of_step(self.nodes[id].name(), &mut self.turn);
            }
        }
        for job in report.residents_ended {
            self.placer().on_residents_ended(JobKey(job), id);
        }
        self.nodes.answer(id, &report.finished, report.ping);
        report.finished.into_iter().for_each(|finished| self.on_finished(id, finished));
        self.placer().on_demand(id, report.demand.unwrap_or_default(), report.load);
        if let Some(goodbye) = report.goodbye {
            self.on_goodbye(id, goodbye.forget);
        }
    }

    /// A broken stream moves nothing: the agent has until the timeout to come back.
    pub fn on_disconnected(&mut self, session: SessionId) {
        if let Some(id) = self.nodes.of_session(session) {
            self.close_session(id);
        }
    }

    /// Moves a node's tasks at once, since it will never be let back in.
    pub fn on_evicted(&mut self, name: &str) {
        if let Some(id) = self.nodes.named(name) {
            self.lose_node(id, "its certificate was revoked".to_owned(), false);
            self.forget_node(id);
        }
    }

    /// A node that is not known stays so.
    pub fn on_drain(&mut self, name: &str, drained: bool) {
        let Some(id) = self.nodes.named(name) else { return };
        self.nodes.set_drained(id, drained, &mut self.turn);
        if drained {
            self.placer().withdraw_from(id);
        } else {
            self.placer().end_quarantine(id);
        }
    }

    pub(super) fn on_silence_timer(&mut self, id: NodeId) {
        match self.nodes.judge_silence(id, &mut self.turn) {
            Silence::Bearable => {}
            Silence::Lost => {
                let reason = format!("it did not answer for {:?}", self.turn.agent_timeout);
                self.lose_node(id, reason, true);
            }
            Silence::LongGone => self.forget_node(id),
        }
    }

    /// The task of an attempt, if that is its current one and this node has it.
    fn task_of(&self, node: NodeId, attempt: AttemptId) -> Option<TaskId> {
        let task = attempt.task_id();
        let is_here = self.placement.booking(task).is_some_and(|booking| booking.node == node);
        (is_here && self.jobs[task].record.attempt == attempt.attempt).then_some(task)
    }

    fn on_finished(
        &mut self,
        id: NodeId,
        pb::Finished { attempt, result, age_micros }: pb::Finished,
    ) {
        if let Some(task) = attempt.and_then(|attempt| self.task_of(id, attempt.into())) {
            let result = result.unwrap_or_default();
            let job = &self.jobs[task.job];
            let offered = self.nodes.capable(job.spec()).map(|(_, node)| node.profile());
            let offered = offered.map(|profile| profile.capacity.memory_bytes);
            let more_memory = job.memory_to_try_next(task.number, &result, offered);
            if more_memory.is_none() {
                self.placer().judge_node(id, task.job, &result);
            }
            self.placer().unbook(task);
            let (job, turn) = (self.jobs.change(task.job), &mut self.turn);
            match more_memory {
                Some(bytes) => job.repeat_with_memory(task.number, bytes, result, age_micros, turn),
                None => job.end_attempt(task.number, result, age_micros, turn),
            }
        }
    }

    fn on_never_started(&mut self, task: TaskId) {
        self.placer().unbook(task);
        self.jobs.change(task.job).undo_attempt(task.number, &mut self.turn);
    }

    fn on_attempt_lost(&mut self, task: TaskId, why: &str, may_return: bool) {
        self.placer().unbook(task);
        self.jobs.change(task.job).lose_attempt(task.number, why, may_return, &mut self.turn);
    }

    /// Gives a verdict on every attempt that either side thinks the node has.
    fn reconcile(&mut self, id: NodeId, inventory: BTreeSet<AttemptId>, same_process: bool) {
        let name = self.nodes[id].name().to_owned();
        for task in self.placement.tasks_on(id) {
            if inventory.contains(&task.attempt(self.jobs[task].record.attempt)) {
                continue;
            }
            if same_process {
                self.on_never_started(task);
            } else {
                self.on_attempt_lost(task, &format!("the agent on {name} died"), false);
            }
        }
        for attempt in inventory {
            let task = attempt.task_id();
            let was_given_up = self.jobs.live_task(task).is_some_and(|live| {
                let record = &live.record;
                record.adoptable && record.attempt == attempt.attempt && record.node == name
            });
            if was_given_up {
                self.jobs.change(task.job).resume_attempt(task.number, &mut self.turn);
            }
            if was_given_up || self.task_of(id, attempt).is_some() {
                self.placer().adopt_attempt(id, attempt);
            } else {
                self.placer().order_discard(id, attempt);
            }
        }
    }

    fn on_goodbye(&mut self, id: NodeId, forget: bool) {
        self.placement.tasks_on(id).into_iter().for_each(|task| self.on_never_started(task));
        // The agent waits for an answer, even an empty one.
        if let Some(orders) = self.nodes.orders(id) {
            orders.current();
        }
        self.mark_lost(id, "its agent was stopped".to_owned());
        if forget {
            self.forget_node(id);
        }
    }

    fn lose_node(&mut self, id: NodeId, reason: String, may_return: bool) {
        let why = format!("{} was lost: {reason}", self.nodes[id].name());
        self.turn.totals.nodes_lost += 1;
        for task in self.placement.tasks_on(id) {
            self.on_attempt_lost(task, &why, may_return);
        }
        self.mark_lost(id, reason);
    }

    /// For a node that has no tasks.
    fn mark_lost(&mut self, id: NodeId, reason: String) {
        self.close_session(id);
        self.placement.clear_node(id);
        self.nodes.mark_lost(id, reason, &mut self.turn);
    }

    fn forget_node(&mut self, id: NodeId) {
        self.placer().remove_node(id);
        self.nodes.remove(id, &mut self.turn);
    }

    fn close_session(&mut self, id: NodeId) {
        if self.nodes.disconnect(id, &mut self.turn) {
            self.placer().on_disconnected(id);
        }
    }
}
