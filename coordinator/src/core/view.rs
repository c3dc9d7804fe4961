//! Answers questions about the core's state, changing nothing.

use std::ops::Bound;

use cluster_proto::{
    ids::{AttemptId, JobKey},
    pb::{self, JobState, NodeState, TaskState},
    spec::Spec,
};

use super::{
    Core, JobRecord, Now, Stop,
    job::{Job, LiveTask, Phase},
    node::Node,
};

/// A job as its record alone shows it, which is all there is to a finished one.
pub fn describe_job(record: &JobRecord, now: Now) -> pb::Job {
    let mut tasks = record.counts;
    let untouched = tasks.total.saturating_sub(record.ended_tasks());
    match record.untouched_state() {
        TaskState::Pending => tasks.pending = untouched,
        _ => tasks.cancelled += untouched,
    }
    let state = match record.stop() {
        Stop::Cancelled => JobState::Cancelled,
        _ if record.has_succeeded() => JobState::Succeeded,
        _ if record.finished => JobState::Failed,
        _ if record.paused => JobState::Paused,
        _ if record.started_unix_micros == 0 => JobState::Pending,
        _ => JobState::Running,
    };
    let cut_short = record.cut_short && !record.is_stopped();
    let reason = match record.reason.as_str() {
        "" if cut_short => "it was cut short: its submitter vanished before the last item",
        _ if record.finished && !record.is_stopped() => "",
        reason => reason,
    };
    pb::Job {
        obstacle: pb::Obstacle::Unspecified.into(),
        earlier_job_id: 0,
        id: record.id,
        key: record.key,
        owner: record.owner.clone(),
        spec: None,
        state: state.into(),
        finished: record.finished,
        open: record.open,
        tasks: Some(tasks),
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
    }
}

impl Core {
    pub fn spec(&self, key: JobKey) -> Option<&Spec> {
        self.jobs.get(&key).map(|job| &job.spec)
    }

    pub fn describe_job(&self, key: JobKey) -> Option<pb::Job> {
        let job = self.jobs.get(&key)?;
        let mut view = describe_job(&job.record, self.now);
        if let Some(tasks) = &mut view.tasks {
            if job.record.is_stopped() {
                tasks.running = job.live.len() as u64;
                tasks.cancelled -= tasks.running;
            } else {
                tasks.running = job.running;
                tasks.pending -= tasks.running;
            }
        }
        if let Some(obstacle) = self.obstacle(job) {
            (view.reason, view.hint, view.stuck) = (obstacle.reason, obstacle.hint, obstacle.stuck);
        }
        Some(view)
    }

    /// A task that has been granted and has not ended, without its item.
    pub fn describe_live_task(&self, key: JobKey, number: u64) -> Option<pb::Task> {
        let job = self.jobs.get(&key)?;
        let live = job.live.get(&number)?;
        let running = is_running(job, live);
        let queued = live.booking.is_some() && !running;
        Some(pb::Task {
            number,
            state: if running { TaskState::Running } else { TaskState::Pending }.into(),
            node: live.booking.map(|_| live.record.node.clone()).unwrap_or_default(),
            attempts: live.record.attempt - u32::from(queued),
            unix_micros: if running { live.record.since_unix_micros } else { 0 },
            ..pb::Task::default()
        })
    }

    /// The numbers of a job's tasks that have been granted and have not ended, in order.
    pub fn live_tasks(&self, key: JobKey, after: u64) -> impl Iterator<Item = u64> {
        let job = self.jobs.get(&key);
        job.into_iter().flat_map(move |job| job.live.range(after + 1..).map(|(task, _)| *task))
    }

    /// The numbers of a job's running tasks, in order.
    pub fn running_tasks(&self, key: JobKey, after: u64) -> impl Iterator<Item = u64> {
        self.jobs.get(&key).into_iter().flat_map(move |job| {
            job.live
                .range(after + 1..)
                .filter(|(_, live)| is_running(job, live))
                .map(|(task, _)| *task)
        })
    }

    /// The nodes that hold any of these tasks, or of the job if none are named.
    pub fn holders(&self, key: JobKey, tasks: &[u64]) -> Vec<String> {
        let Some(job) = self.jobs.get(&key) else { return Vec::new() };
        let holds = |node: &&Node| {
            node.held.get(&key).is_some_and(|held| match tasks {
                [] => !held.tasks.is_empty(),
                tasks => tasks.iter().any(|task| held.tasks.contains(task)),
            })
        };
        let nodes = job.nodes.iter().filter_map(|id| self.nodes.get(id));
        nodes.filter(holds).map(|node| node.record.name.clone()).collect()
    }

    /// The node that holds this attempt, if it is its task's current one.
    pub fn holder(&self, attempt: AttemptId) -> Option<&str> {
        let live = self.jobs.get(&attempt.job)?.live.get(&attempt.task)?;
        let current = live.record.attempt == attempt.attempt
            && (live.record.granted || live.record.adoptable);
        current.then_some(&live.record.node)
    }

    /// Tasks that could be granted, and have not been.
    pub fn queued_tasks(&self, key: JobKey) -> u64 {
        self.jobs.get(&key).filter(|job| !job.record.is_stopped()).map_or(0, Job::available)
    }

    /// Whether the job can do nothing until it gets more input.
    pub fn is_starved(&self, key: JobKey) -> bool {
        self.jobs.get(&key).is_none_or(|job| job.live.is_empty() && job.available() == 0)
    }

    /// The job's oldest unfinished task, if none older than `task` is known to have started.
    pub fn oldest_task_if_first(&self, key: JobKey, task: u64) -> Option<u64> {
        let job = self.jobs.get(&key)?;
        let started =
            |live: &LiveTask| live.booking.is_some_and(|booking| booking.phase == Phase::Started);
        (!job.live.range(..task).any(|(_, live)| started(live))).then(|| job.oldest_unfinished())
    }

    /// Notes, for `status`, that the job's outputs wait for room in the spool.
    pub fn on_spool_refused(&mut self, key: JobKey) {
        if let Some(job) = self.jobs.get_mut(&key) {
            job.spool_refused = Some(self.now.elapsed);
        }
    }

    /// Whether anything would happen if no client called again.
    pub fn is_busy(&self) -> bool {
        self.jobs.values().any(|job| {
            let can_run = || self.capable_nodes(&job.spec).any(|(_, node)| !node.record.drained);
            job.granted() > 0
                || job.record.open
                || job.spec.wire().tied
                || (job.is_active() && job.available() > 0 && can_run())
        })
    }

    pub fn describe_node(&self, name: &str) -> Option<pb::Node> {
        self.nodes.get(self.names.get(name)?).map(|node| self.node_view(node))
    }

    pub fn describe_nodes(&self, after: &str) -> impl Iterator<Item = pb::Node> {
        let ids = self.names.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        ids.filter_map(|(_, id)| self.nodes.get(id)).map(|node| self.node_view(node))
    }

    pub fn describe_cluster(&self) -> pb::Cluster {
        let mut cluster = pb::Cluster {
            now_unix_micros: self.now.unix_micros,
            unfinished_jobs: self.jobs.len() as u64,
            totals: Some(self.totals),
            ..pb::Cluster::default()
        };
        for node in self.nodes.values() {
            match node_state(node) {
                NodeState::Lost => cluster.lost_nodes += 1,
                NodeState::Draining => cluster.draining_nodes += 1,
                NodeState::Quarantined => cluster.quarantined_nodes += 1,
                _ => {
                    cluster.ready_nodes += 1;
                    cluster.slots += u64::from(node.slots());
                    cluster.idle_slots += u64::from(idle_slots(node));
                }
            }
        }
        for Job { record, running, .. } in self.jobs.values() {
            cluster.running_tasks += running;
            if !record.is_stopped() {
                cluster.pending_tasks += record.counts.total - record.ended_tasks() - running;
            }
        }
        cluster
    }

    pub(super) fn node_view(&self, node: &Node) -> pb::Node {
        let held: u32 = node.held.values().map(|holding| holding.count()).sum();
        let reason = match (&node.record.lost, &node.quarantine, &node.session) {
            (Some(reason), ..) => reason.clone(),
            (_, Some(quarantine), _) => quarantine.reason.clone(),
            (.., Some(session)) => session.withheld.clone(),
            (.., None) => "waiting for it to reconnect".to_owned(),
        };
        pb::Node {
            name: node.record.name.clone(),
            state: node_state(node).into(),
            reason,
            connected: node.session.is_some(),
            slots: node.slots(),
            idle_slots: idle_slots(node),
            capacity: Some(node.record.capacity.clone()),
            labels: node.record.labels.clone(),
            version: node.record.version.clone(),
            running_tasks: held - node.queued,
            queued_tasks: node.queued,
            load: node.load.filter(|_| node.session.is_some()),
            silent_micros: (self.now.elapsed - node.last_heard).as_micros() as u64,
            succeeded: node.succeeded,
            failed: node.failed,
        }
    }
}

/// A task of a stopped job counts as running until its node has confirmed that it is not.
fn is_running(job: &Job, live: &LiveTask) -> bool {
    live.booking.is_some_and(|booking| booking.phase.holds_slot() || job.record.is_stopped())
}

fn node_state(node: &Node) -> NodeState {
    match node {
        _ if node.record.lost.is_some() => NodeState::Lost,
        _ if node.record.drained => NodeState::Draining,
        _ if node.quarantine.is_some() => NodeState::Quarantined,
        _ => NodeState::Ready,
    }
}

fn idle_slots(node: &Node) -> u32 {
    node.session.as_ref().map_or(0, |session| session.room.idle.whole_slots())
}
