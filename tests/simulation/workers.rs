//! Pretend workers and uploads, which check each stage as it starts.

use std::{sync::Arc, time::Duration};

use cluster_node_agent::core::{Event, Launch, RunId};
use cluster_proto::{
    ids::{AttemptId, JobKey},
    pb::{self, BlobUse, Cause},
    resources::Resources,
    spec::Spec,
};

use crate::{
    coordinator::Request,
    disk::{blob, reservation},
    history::Run,
    host::HostStep,
    millis,
    world::{Step, World},
};

pub struct Stage {
    pub launch: Launch,
    needs: Resources,
    began: Duration,
    pub is_lending: bool,
    /// It takes its CPUs back at once when it stops lending, whoever has them.
    has_lent: bool,
}

impl Stage {
    pub fn uses(&self, lends: bool) -> Resources {
        let mut used = self.needs.clone();
        used.microslots *= u64::from(!lends);
        used
    }

    pub fn note_lending(&mut self, event: &Event) {
        let attempt = self.launch.attempt.into();
        self.is_lending = match event {
            Event::OrdersArrived(orders) => {
                self.has_lent |= orders.lend.contains(&attempt);
                (self.is_lending || orders.lend.contains(&attempt))
                    && !orders.stop_lending.contains(&attempt)
            }
            _ => false,
        };
    }
}

impl World {
    /// Under a higher `-j`, stages that are running hold less of a CPU.
    pub fn define_job(&mut self, index: usize, key: JobKey, spec: Arc<Spec>) {
        let slots = self.hosts[index].settings.capacity.whole_slots();
        let agent = self.agent(index);
        for stage in agent.stages.values_mut().filter(|stage| stage.launch.attempt.job == key) {
            let share = spec.resources_for(stage.launch.stage, slots).microslots;
            stage.needs.microslots = stage.needs.microslots.min(share);
        }
        agent.specs.insert(key, spec);
    }

    pub fn finish_run(
        &mut self,
        index: usize,
        run: RunId,
        attempt: AttemptId,
        mut result: pb::TaskResult,
    ) {
        if self.workflow.is_some() {
            return self.finish_in_workflow(index, run, attempt, result);
        }
        let logs = self.user(attempt.job).plan.logs;
        let agent = self.agent(index);
        // A field that nothing decides by says which run this result is of.
        result.bytes_in = agent.launched.get(&run).map_or(0, |entry| *entry as u64);
        let (spec, cause) = (&agent.specs[&attempt.job], result.cause());
        if spec.has_outputs() && cause == Cause::Succeeded {
            result.outputs = vec![pb::File { content: Some(blob(attempt)), ..pb::File::default() }];
        }
        if matches!(cause, Cause::Succeeded | Cause::Exited) {
            result.stdout = spec.wire().pipe.then(|| blob(("block", attempt)));
            // Many tasks print the same, so their logs are one blob.
            result.stderr = logs.then(|| blob(("log", attempt.task % 2)));
        }
        agent.uploads.insert(run, (attempt, result));
        self.later(index, Duration::ZERO, HostStep::Upload(run));
    }

    /// Asks for room in the spool again and again, until it is given or the run is released.
    pub fn try_upload(&mut self, host: usize, run: RunId) {
        let Some((attempt, result)) = self.agent(host).uploads.get(&run) else { return };
        let outputs = result.outputs.iter().filter(|file| !file.kept);
        let outputs = outputs.flat_map(|file| &file.content).chain(&result.stdout);
        let logs = result.stderr.iter().map(|log| (log, BlobUse::Log));
        let request =
            reservation(*attempt, outputs.map(|file| (file, BlobUse::Output)).chain(logs));
        if request.blobs.is_empty() {
            return self.later(host, Duration::ZERO, HostStep::Uploaded(run));
        }
        if self.is_reachable(host) {
            let process = self.hosts[host].settings.process;
            self.schedule(self.now, Step::Request(Request::Upload { host, process, run, request }));
        }
        self.later(host, millis(100), HostStep::Upload(run));
    }

    pub fn launch(&mut self, index: usize, launch: Launch) {
        let Launch { run, attempt, stage, .. } = launch;
        let slots = self.hosts[index].settings.capacity.whole_slots();
        let (began, agent) = (self.now, self.agent(index));
        let spec = Arc::clone(&agent.specs[&attempt.job]);
        let mut gpus = agent.stages.values().flat_map(|other| &other.launch.gpus);
        assert!(gpus.all(|gpu| !launch.gpus.contains(gpu)));
        let mut needs = spec.resources_for(stage, slots);
        needs.memory_bytes = launch.memory_bytes;
        let running = Stage { launch, needs, began, is_lending: false, has_lent: false };
        assert!(agent.stages.insert(run, running).is_none());
        agent.started.insert(run, attempt);
        if self.workflow.is_some() {
            return self.launch_in_workflow(index, run);
        }
        self.check_limits(index, attempt, stage, &spec);
        if stage == 0 {
            self.begin_run(index, run, attempt, &spec);
        }
        let length = self.task_plan(attempt).length;
        self.later(index, length, HostStep::StageOver { run, stage, killed: false });
    }

    fn check_limits(&self, index: usize, attempt: AttemptId, stage: usize, spec: &Spec) {
        let host = &self.hosts[index];
        let (capacity, stages) = (&host.settings.capacity, &host.agent.as_ref().unwrap().stages);
        assert!(host.can_run(spec));
        if spec.wire().broadcast {
            return assert_eq!(
                attempt.task,
                index as u64 + 1,
                "a broadcast went to the wrong node"
            );
        }
        let mut used = Resources::default();
        stages.values().for_each(|stage| used.add(&stage.uses(stage.has_lent)));
        assert!(capacity.covers(&used), "node{index} is overcommitted: {used:?}");
        let of_job = || stages.values().filter(|other| other.launch.attempt.job == attempt.job);
        let node_limit = spec.node_limit(capacity.whole_slots());
        let began_earlier = stage > 0 && self.user(attempt.job).was_changed;
        assert!(began_earlier || node_limit.is_none_or(|limit| of_job().count() as u32 <= limit));
        let of_stage = of_job().filter(|other| other.launch.stage == stage).count() as u32;
        assert!(spec.stage_limit(stage).is_none_or(|limit| of_stage <= limit));
    }

    fn begin_run(&mut self, index: usize, run: RunId, attempt: AttemptId, spec: &Spec) {
        for earlier in spec.earlier_jobs().map(|key| self.user(key)) {
            let awaits_failure = earlier.key.0 == spec.wire().after_failed_job;
            assert!(
                match awaits_failure {
                    true => earlier.has_failed || earlier.may_be_gone,
                    false => earlier.has_let_go(&self.history),
                },
                "{attempt} starts before job {}",
                earlier.key
            );
        }
        let excused = self.now < self.hosts[index].suspect_until;
        let entry = Run { attempt, host: index, started: self.now, ended: None, excused };
        let entry = self.history.begin(entry, spec.at_most_once());
        self.agent(index).launched.insert(run, entry);
        let runs = self.history.runs_of(attempt.job.0);
        let running = runs.filter(|run| run.ended.is_none() && !run.excused);
        let limit = spec.wire().max_running as usize;
        let is_free = limit == 0 || self.user(attempt.job).was_changed;
        assert!(is_free || running.count() <= limit, "more tasks run than --max-running");
    }

    pub fn end_stage(
        &mut self,
        index: usize,
        run: RunId,
        stage: usize,
        killed: bool,
    ) -> Option<Event> {
        let agent = self.agent(index);
        agent.stages.get(&run).filter(|running| running.launch.stage == stage)?;
        let Stage { launch: Launch { attempt, memory_bytes, .. }, began, .. } =
            agent.stages.remove(&run)?;
        if self.workflow.is_some() {
            return Some(self.end_in_workflow(run, killed));
        }
        let agent = self.agent(index);
        let (entry, is_last) =
            (agent.launched[&run], stage + 1 == agent.specs[&attempt.job].stage_count());
        let is_doomed = self.history.count(attempt.job.0, attempt.task)
            <= self.task_plan(attempt).failures as usize;
        let cause = match () {
            () if killed => Cause::Cancelled,
            () if (1..self.task_plan(attempt).memory_bytes).contains(&memory_bytes) => {
                Cause::OutOfMemory
            }
            () if self.hosts[index].fails_everything || (is_last && is_doomed) => Cause::Exited,
            () => Cause::Succeeded,
        };
        if is_last || cause != Cause::Succeeded {
            self.history.runs[entry].ended = Some((self.now, cause));
        }
        let usage = pb::StageUsage {
            wall_micros: (self.now - began).as_micros() as u64,
            ..Default::default()
        };
        Some(Event::StageEnded { run, outcome: pb::Outcome::new(cause, ""), usage })
    }
}
