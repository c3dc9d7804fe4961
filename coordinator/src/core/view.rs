//! Answers questions about the core's state, changing nothing.

use std::{collections::BTreeSet, ops::Bound};

use cluster_proto::{
    ids::{AttemptId, JobId, JobKey, TaskId, TaskNumber},
    pb::{self, NodeState, TaskState},
    spec::Spec,
};

use super::{
    Core, Intake, JobRecord, JobState, Now, Stop,
    jobs::{Job, LiveTask, Role},
    nodes::NodeId,
    placement::Phase,
};

/// A job as its record alone shows it, which is all there is to a finished one.
pub fn describe_job(record: &JobRecord, now: Now) -> pb::Job {
    let goes_on = !record.is_finished() && !record.is_stopped();
    let with_unended = |counts: pb::TaskCounts, unended: u64, left: u64| {
        let pending = if goes_on { left } else { 0 };
        Some(pb::TaskCounts { pending, cancelled: counts.cancelled + unended - pending, ..counts })
    };
    let unended = record.counts.total.saturating_sub(record.ended_tasks());
    let steps = record.run.iter().flat_map(|run| &run.steps).map(|step| pb::StepProgress {
        tasks: with_unended(step.counts, step.unended(), step.unended()),
        open: !step.is_expanded(),
        first_task: step.first_task,
    });
    let state = match record.state() {
        _ if record.stop() == Some(Stop::Cancelled) => pb::JobState::Cancelled,
        _ if record.has_succeeded() => pb::JobState::Succeeded,
        JobState::Finished(_) => pb::JobState::Failed,
        JobState::Paused(_) => pb::JobState::Paused,
        _ if record.started_unix_micros == 0 => pb::JobState::Pending,
        JobState::Going | JobState::Stopping(_) => pb::JobState::Running,
    };
    let cut_short = record.intake() == Intake::CutShort && !record.is_stopped();
    let reason = match record.reason.as_str() {
        "" if cut_short => "it was cut short: its submitter stopped before the last item",
        _ if record.state() == JobState::Finished(None) => "",
        reason => reason,
    };
    pb::Job {
        id: record.id,
        key: record.key,
        owner: record.owner.clone(),
        spec: None,
        state: state.into(),
        finished: record.is_finished(),
        open: record.intake() == Intake::Open,
        tasks: with_unended(record.counts, unended, record.tasks_left()),
        steps: steps.collect(),
        wanted_sources: Vec::new(),
        reason: reason.to_owned(),
        hint: String::new(),
        stuck: false,
        notices: record.notices.clone(),
        submitted_unix_micros: record.submitted_unix_micros,
        started_unix_micros: record.started_unix_micros,
        finished_unix_micros: record.finished_unix_micros,
        now_unix_micros: now.unix_micros,
        sequence: record.sequence,
        round: record.round,
        round_sequence: record.round_sequence,
        provided: record.provided,
        waits_for_job: record.waits_for_job,
        uncollected: record.uncollected,
        discarding_tasks: record.discarding_tasks,
        bytes_in: record.bytes_in,
        bytes_out: record.bytes_out,
        wall_micros: record.wall_micros,
        cpu_micros: record.cpu_micros,
        cut_short,
        fed_unix_micros: record.fed_unix_micros,
        obstacle: pb::Obstacle::Unspecified.into(),
        earlier_job_id: record.blocking_job_ids.first().copied().unwrap_or(0),
        lacks_items: record.intake() == Intake::CutShort,
        out_of_step: record.out_of_step,
        revived: record.revived,
        revived_job_ids: record.revived_job_ids.clone(),
    }
}

impl Core {
    pub fn record(&self, key: JobKey) -> Option<&JobRecord> {
        self.users_job(key).map(Job::record)
    }

    pub fn spec(&self, key: JobKey) -> Option<&Spec> {
        self.users_job(key).map(Job::spec)
    }

    /// The earlier jobs that a job still waits for.
    pub fn awaited_jobs(&self, key: JobKey) -> Vec<JobKey> {
        self.jobs.get(key).into_iter().flat_map(Job::awaited_jobs).collect()
    }

    pub fn unfinished_job_named(&self, owner: &str, name: &str) -> Option<JobId> {
        let named = self.jobs.iter().filter(|job| !job.is_step() && job.spec().wire().name == name);
        let named = named.map(Job::record);
        named.filter(|job| job.owner == owner && !job.is_finished()).map(JobRecord::job_id).min()
    }

    pub fn describe_job(&self, key: JobKey) -> Option<pb::Job> {
        let job = self.users_job(key)?;
        let mut view = describe_job(job.record(), self.turn.now);
        let tasks = view.tasks.get_or_insert_default();
        for holder in self.jobs.holders(job) {
            self.count_running(holder, tasks);
            if let Role::Step { index, .. } = holder.role() {
                self.count_running(holder, view.steps[*index].tasks.get_or_insert_default());
            }
        }
        if !job.record().is_stopped() {
            view.earlier_job_id = self.unfinished_earlier_job(job).unwrap_or(view.earlier_job_id);
        }
        if let Some(wait) = self.wait_for_machines(job).or_else(|| self.wait_of(job)) {
            view.set_obstacle(wait.obstacle);
            (view.reason, view.hint, view.stuck) = (wait.reason, wait.hint, wait.stuck);
        }
        Some(view)
    }

    /// A job's live tasks past the first `after` of all its tasks, in order, without their items.
    pub fn live_tasks(&self, key: JobKey, after: u64) -> impl Iterator<Item = pb::Task> {
        let rest = (Bound::Excluded(TaskNumber(after)), Bound::Unbounded);
        let mut holders: Vec<&Job> = self.holders(key).collect();
        holders.sort_by_key(|job| job.live().keys().next());
        let live = holders
            .into_iter()
            .flat_map(move |job| job.live().range(rest).map(move |live| (job, live)));
        live.map(move |(job, (&number, LiveTask { record, .. }))| {
            let running = self.is_running(job.task_id(number));
            pb::Task {
                number: number.0,
                state: if running { TaskState::Running } else { TaskState::Pending }.into(),
                node: if record.granted { record.node.clone() } else { String::new() },
                attempts: record.attempt - u32::from(record.granted && !running),
                unix_micros: if running { record.since_unix_micros } else { 0 },
                ..pb::Task::default()
            }
        })
    }

    /// The nodes that have any of these tasks, or of the job if none are named.
    pub fn nodes_with(&self, key: JobKey, tasks: &[TaskNumber]) -> Vec<String> {
        let nodes = self.holders(key).flat_map(|job| self.placement.nodes_with(job.key(), tasks));
        nodes
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|id| self.nodes[id].name().to_owned())
            .collect()
    }

    /// The node that has this attempt, if it is its task's current one.
    pub fn node_with(&self, attempt: AttemptId) -> Option<&str> {
        let record = &self.jobs.live_task(attempt.task_id())?.record;
        let current = record.attempt == attempt.attempt && (record.granted || record.adoptable);
        current.then_some(&record.node)
    }

    /// Tasks that could be granted, and have not been.
    pub fn queued_tasks(&self, key: JobKey) -> u64 {
        self.holders(key).filter(|job| !job.record().is_stopped()).map(Job::available).sum()
    }

    /// Whether the job can do nothing until it gets more input.
    pub fn is_starved(&self, key: JobKey) -> bool {
        self.holders(key).all(|job| job.live().is_empty() && job.available() == 0)
    }

    /// The job's oldest unfinished task, if none older than `task` is known to have started.
    pub fn oldest_task_if_first(&self, task: TaskId) -> Option<TaskNumber> {
        let job = self.jobs.get(task.job)?;
        let mut older = job.live().range(..task.number).map(|(older, _)| job.task_id(*older));
        let has_started =
            |older| self.placement.booking(older).is_some_and(|at| at.phase == Phase::Started);
        (!older.any(has_started)).then(|| job.oldest_unfinished())
    }

    /// Whether anything would happen if no client called again.
    pub fn is_busy(&self) -> bool {
        self.jobs.iter().any(|job| {
            let can_run = || self.nodes.capable(job.spec()).any(|(_, node)| !node.record().drained);
            job.granted() > 0
                || job.needs_submitter()
                || (job.is_active() && job.available() > 0 && can_run())
        })
    }

    pub fn describe_node(&self, name: &str) -> Option<pb::Node> {
        self.nodes.named(name).map(|id| self.node_view(id))
    }

    pub fn describe_nodes(&self, after: &str) -> impl Iterator<Item = pb::Node> {
        self.nodes.after(after).map(|id| self.node_view(id))
    }

    pub fn describe_cluster(&self) -> pb::Cluster {
        let mut cluster = pb::Cluster {
            now_unix_micros: self.turn.now.unix_micros,
            unfinished_jobs: self.jobs.iter().filter(|job| !job.is_step()).count() as u64,
            totals: Some(self.turn.totals),
            ..pb::Cluster::default()
        };
        let scalers = self.nodes.scalers.live(self.turn.now.elapsed);
        cluster.scalers.extend(scalers.map(|(scaler, _)| scaler.clone()));
        for node in self.nodes.iter() {
            match node.state() {
                NodeState::Lost => cluster.lost_nodes += 1,
                NodeState::Draining => cluster.draining_nodes += 1,
                NodeState::Quarantined => cluster.quarantined_nodes += 1,
                _ => {
                    cluster.ready_nodes += 1;
                    cluster.slots += u64::from(node.slots());
                    cluster.idle_slots += u64::from(node.idle_slots());
                }
            }
        }
        for job in self.jobs.iter().filter(|job| !job.is_step()) {
            let (record, running) = (job.record(), self.running(job));
            cluster.running_tasks += running;
            if !record.is_stopped() {
                cluster.pending_tasks += record.tasks_left() - running;
            }
        }
        cluster
    }

    pub(super) fn running(&self, job: &Job) -> u64 {
        self.jobs.holders(job).map(|holder| self.placement.running(holder.key())).sum()
    }

    /// A job that is not a step of another.
    fn users_job(&self, key: JobKey) -> Option<&Job> {
        self.jobs.get(key).filter(|job| !job.is_step())
    }

    fn holders(&self, key: JobKey) -> impl Iterator<Item = &Job> {
        self.jobs.get(key).into_iter().flat_map(|job| self.jobs.holders(job))
    }

    /// Corrects counts that were made from a record alone.
    fn count_running(&self, holder: &Job, tasks: &mut pb::TaskCounts) {
        let (running, miscounted) = match self.jobs[holder.owner_key()].record().is_stopped() {
            true => (holder.live().len() as u64, &mut tasks.cancelled),
            false => (self.placement.running(holder.key()), &mut tasks.pending),
        };
        *miscounted -= running;
        tasks.running += running;
    }

    fn node_view(&self, id: NodeId) -> pb::Node {
        let (running_tasks, queued_tasks) = self.placement.counts_on(id);
        pb::Node { running_tasks, queued_tasks, ..self.nodes[id].describe(self.turn.now.elapsed) }
    }

    /// A task of a stopped job counts as running until its node has confirmed that it is not.
    fn is_running(&self, task: TaskId) -> bool {
        let is_stopped = self.jobs[task.job].record().is_stopped();
        self.placement.booking(task).is_some_and(|booking| booking.phase.uses_slot() || is_stopped)
    }
}
