//! In calm, no slot idles beside a task that fits it, and the reason that a job gives for waiting
//! is true. Both are judged by what really runs on the hosts.

use std::{collections::BTreeMap, time::Duration};

use cluster_coordinator::engine::Engine;
use cluster_proto::{
    pb::{self, Cause, NodeState, Obstacle, TaskState},
    spec::Spec,
};

use crate::{
    millis,
    submitter::{Submitter, Whim},
    world::World,
};

pub const SAMPLE_PERIOD: Duration = Duration::from_millis(50);

/// What is amiss, and since when. Each may be so for a moment, while word of it travels.
pub type Complaints = BTreeMap<String, Duration>;

/// An unfinished job, as the coordinator shows it now.
struct Shown<'a> {
    user: &'a Submitter,
    spec: Spec,
    job: pb::Job,
    /// It has a task that waits for nothing but a place to run, and perhaps the job's own limits.
    has_task_ready: bool,
    is_limited: bool,
}

impl World {
    pub fn check_liveness(&mut self) {
        let is_calm = self.is_calm();
        let engine = self.engine.as_mut().filter(|_| is_calm);
        let jobs: Vec<_> =
            engine.into_iter().flat_map(|engine| unfinished(engine, &self.users)).collect();
        let found = self.engine.iter().flat_map(|engine| self.complaints(engine, &jobs));
        let found: Vec<String> = found.collect();
        // A few round trips, and the pause between a user's calls.
        let patience = 8 * self.latency + millis(400);
        self.complaints.retain(|complaint, _| found.contains(complaint));
        for complaint in found {
            let since = *self.complaints.entry(complaint.clone()).or_insert(self.now);
            assert!(self.now - since <= patience, "from {since:?} to {:?}, {complaint}", self.now);
        }
    }

    fn complaints(&self, engine: &Engine, jobs: &[Shown]) -> Vec<String> {
        let mut complaints = Vec::new();
        for shown in jobs {
            let (id, reason) = (shown.job.id, &shown.job.reason);
            if !self.is_true(engine, shown) {
                complaints.push(format!("job {id} says `{reason}`, which is not so"));
            }
            let is_explained =
                matches!(shown.job.obstacle(), Obstacle::NodeTrouble | Obstacle::Spool);
            let is_due = shown.has_task_ready && !shown.is_limited && !is_explained;
            for host in (0..self.hosts.len()).filter(|_| is_due) {
                if self.takes_work(engine, host) && self.has_room(host, shown, jobs) {
                    // Any start there makes it another complaint.
                    let starts = self.history.runs.iter().filter(|run| run.host == host).count();
                    complaints.push(format!(
                        "node{host} idles after {starts} starts beside job {id}, which says `{reason}`"
                    ));
                }
            }
        }
        complaints
    }

    fn takes_work(&self, engine: &Engine, host: usize) -> bool {
        let node = engine.core.describe_node(&self.hosts[host].settings.name);
        self.hosts[host].agent.is_some()
            && node.is_some_and(|node| node.connected && node.state() == NodeState::Ready)
    }

    fn has_room(&self, index: usize, shown: &Shown, jobs: &[Shown]) -> bool {
        let (host, spec) = (&self.hosts[index], &shown.spec);
        let (idle, slots) = (host.idle(), host.settings.capacity.whole_slots());
        let fits = |spec: &Spec| idle.covers(&spec.resources_for(0, slots));
        let priority = spec.wire().priority;
        let is_kept_for = |other: &Shown| {
            other.has_task_ready
                && other.spec.wire().priority >= priority
                && host.can_run(&other.spec)
                && !fits(&other.spec)
        };
        let limits =
            [spec.node_limit(slots), spec.stage_limit(0), Some(spec.in_flight_limit(slots))];
        host.can_run(spec)
            && fits(spec)
            && limits.into_iter().flatten().all(|limit| host.in_flight(shown.user.key) < limit)
            && !jobs.iter().any(is_kept_for)
            && !host.has_task_between_stages(priority)
    }

    fn is_true(&self, engine: &Engine, Shown { user, spec, job, .. }: &Shown) -> bool {
        let capable = || (0..self.hosts.len()).filter(|host| self.hosts[*host].can_run(spec));
        let no_node = !capable().any(|host| self.takes_work(engine, host));
        let counts = job.tasks.unwrap();
        match job.obstacle() {
            Obstacle::Unspecified => counts.running > 0 || spec.wire().broadcast,
            Obstacle::Paused => user.whims.contains(&Whim::Pause(false)),
            Obstacle::PausedAtStart => false,
            Obstacle::EarlierJob => spec.earlier_jobs().any(|key| !self.user(key).is_done()),
            Obstacle::Submitter => job.open || job.provided < counts.total,
            Obstacle::Spool => spec.moves_data() || user.plan.logs,
            Obstacle::NoNode => no_node,
            Obstacle::OwnLimit => spec.delay().is_some(),
            Obstacle::Busy => counts.pending > 0 && !no_node,
            Obstacle::NodeTrouble => no_node || self.has_had_trouble(engine, user),
        }
    }

    /// Whether a task of the job has failed, or is on its last attempt after nodes vanished.
    fn has_had_trouble(&self, engine: &Engine, user: &Submitter) -> bool {
        let failed = |cause| matches!(cause, Some((_, Cause::Exited | Cause::OutOfMemory)));
        self.history.runs_of(user.key.0).any(|run| failed(run.ended))
            || self.history.has_had_node_fault(user.key)
            || engine.core.live_tasks(user.key, 0).any(|task| task.attempts >= 4)
    }
}

fn unfinished<'a>(engine: &mut Engine, users: &'a [Submitter]) -> Vec<Shown<'a>> {
    users.iter().filter_map(|user| show(engine, user)).collect()
}

fn show<'a>(engine: &mut Engine, user: &'a Submitter) -> Option<Shown<'a>> {
    let spec = engine.core.spec(user.key)?.clone();
    let job = engine.describe_progress(user.key).unwrap();
    let counts = job.tasks.unwrap();
    // A repeat may queue on a busy node, to avoid the one where it went wrong.
    let is_queued = |task: pb::Task| task.state() == TaskState::Pending && task.attempts == 0;
    let is_limited = spec.delay().is_some()
        || (1..=counts.running).contains(&u64::from(spec.wire().max_running));
    let has_task_ready = matches!(job.state(), pb::JobState::Pending | pb::JobState::Running)
        && engine.core.record(user.key).is_some_and(|record| !record.is_stopped())
        && !(job.waits_for_job || spec.wire().broadcast)
        && (engine.core.queued_tasks(user.key) > 0
            || engine.core.live_tasks(user.key, 0).any(is_queued));
    Some(Shown { user, spec, job, has_task_ready, is_limited })
}
