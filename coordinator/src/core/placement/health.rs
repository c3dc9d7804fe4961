//! Tells a bad node from a bad job, and sets the node aside.
//!
//! A run of failures that chance does not explain makes a node a suspect: it gets no more of that
//! job while the other nodes are heard from. A success on another node quarantines it. If every
//! node fails, the job is at fault and all are cleared.

use std::{collections::BTreeSet, time::Duration};

use cluster_proto::{
    ids::{JobKey, TaskId},
    outcome::Fault,
    pb::{self, Cause},
};

use super::{Placement, Placer};
use crate::core::{nodes::NodeId, timers::Timer};

const SHORTEST_STREAK: u32 = 5;
const SUSPICION_CHECK: Duration = Duration::from_secs(1);
/// How long a node may idle for what others, busy with long tasks, might show or do better. For a
/// suspect it doubles each time, up to `LONGEST_SUSPICION`.
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_SUSPICION: Duration = Duration::from_secs(600);
/// At most how long a task that may be poisonous has a node to itself, as far as others like it go.
/// If the node then dies, those that only shared earlier nodes with it are not blamed as well.
const ISOLATION: Duration = Duration::from_secs(10);

/// One node's failures in a row, in one job.
#[derive(Debug, Default)]
pub struct Streak {
    length: u32,
    /// `Evidence::successes` when it began.
    successes_before: u64,
    last_failure: String,
}

/// What a job's results so far say about its nodes.
#[derive(Debug, Default)]
pub struct Evidence {
    successes: u64,
    /// Failures on nodes that went on to succeed, which shows how often the job fails anywhere.
    ordinary_failures: u64,
    fails_everywhere: bool,
    suspects: BTreeSet<NodeId>,
    /// When the suspects try again if nothing is proven, and how long they waited last time.
    suspected_until: Duration,
    suspicion: Duration,
    quarantined: BTreeSet<NodeId>,
}

impl Evidence {
    pub fn suspects(&self, node: NodeId) -> bool {
        self.suspects.contains(&node)
    }

    /// The bar rises with the job's length, or a job that fails half the time, as `grep` may,
    /// would sooner or later frame every node.
    fn is_beyond_chance(&self, streak: u32) -> bool {
        let seen = (self.successes + self.ordinary_failures + 1) as f64;
        let failure_rate = (self.ordinary_failures + 1) as f64 / (seen + 1.0);
        streak >= SHORTEST_STREAK && failure_rate.powf(streak.into()) * seen * seen <= 1.0 / 32.0
    }
}

impl Placement {
    /// A node's streak in a job of which it has a task, and the job's evidence.
    fn streak(&mut self, id: NodeId, key: JobKey) -> (&mut Streak, &mut Evidence) {
        let here = self.nodes.get_mut(&id).and_then(|node| node.jobs.get_mut(&key));
        let (here, job) = here.zip(self.jobs.get_mut(&key)).expect("the node has the job's task");
        (&mut here.streak, &mut job.evidence)
    }

    fn clear_suspects(&mut self, key: JobKey) {
        let suspects = std::mem::take(&mut self.job_mut(key).evidence.suspects);
        self.to_fill.extend(suspects);
    }
}

impl Placer<'_> {
    pub fn judge_node(&mut self, id: NodeId, key: JobKey, result: &pb::TaskResult) {
        match (result.cause(), &result.outcome) {
            (Cause::Succeeded, _) => self.on_success(id, key),
            (cause, Some(outcome))
                if cause == Cause::NodeFault || cause.fault() == Some(Fault::Task) =>
            {
                self.on_failure(id, key, outcome);
            }
            _ => {}
        }
    }

    /// Also the probe: the streak stands, so one more failure sets the node aside again.
    pub fn end_quarantine(&mut self, id: NodeId) {
        self.placement.to_fill.insert(id);
        if let Some(key) = self.nodes.end_quarantine(id, self.turn)
            && let Some(job) = self.placement.jobs.get_mut(&key)
        {
            job.evidence.quarantined.remove(&id);
            let successes = job.evidence.successes;
            let here = self.placement.node_mut(id).jobs.entry(key);
            here.and_modify(|here| here.streak.successes_before = successes);
        }
    }

    /// Lets the suspects try again if no other node will soon be heard from, which slows a job that
    /// fails everywhere, but does not stop it, while the others are busy.
    pub fn on_suspicion_timer(&mut self, key: JobKey) {
        let evidence = &self.placement.jobs[&key].evidence;
        let is_open =
            !evidence.suspects.is_empty() && self.turn.now.elapsed < evidence.suspected_until;
        if is_open && self.has_witness(key) {
            self.turn.set_timer(Timer::Suspicion(key), SUSPICION_CHECK);
        } else {
            self.placement.clear_suspects(key);
        }
    }

    pub fn end_avoidance(&mut self, key: JobKey) {
        let placed = self.placement.job_mut(key);
        placed.avoids_nodes = false;
        placed.discarded_on.clear();
        self.placement.to_offer.insert(key);
    }

    pub(super) fn start_avoidance(&mut self, key: JobKey) {
        self.placement.job_mut(key).avoids_nodes = true;
        self.turn.set_timer(Timer::Avoidance(key), PATIENCE);
    }

    pub fn end_isolation(&mut self, id: NodeId) {
        self.placement.node_mut(id).isolated = None;
        self.turn.timers.clear(Timer::Isolation(id));
        self.placement.to_fill.insert(id);
    }

    pub(super) fn isolate(&mut self, task: TaskId, id: NodeId) {
        self.placement.node_mut(id).isolated = Some(task);
        self.turn.set_timer(Timer::Isolation(id), ISOLATION);
    }

    fn on_success(&mut self, id: NodeId, key: JobKey) {
        let (streak, evidence) = self.placement.streak(id, key);
        let streak = std::mem::take(&mut streak.length);
        evidence.successes += 1;
        evidence.ordinary_failures += u64::from(streak);
        evidence.fails_everywhere = false;
        (evidence.suspected_until, evidence.suspicion) = Default::default();
        let suspects = std::mem::take(&mut evidence.suspects);
        self.nodes.count_success(id, streak > 0);
        if streak > 0 && evidence.quarantined.contains(&id) {
            self.end_quarantine(id);
        }
        for suspect in suspects {
            self.placement.to_fill.insert(suspect);
            self.quarantine_if_guilty(suspect, key);
        }
    }

    fn on_failure(&mut self, id: NodeId, key: JobKey, outcome: &pb::Outcome) {
        self.nodes.count_failure(id);
        let (streak, evidence) = self.placement.streak(id, key);
        if streak.length == 0 {
            streak.successes_before = evidence.successes;
        }
        streak.length += 1;
        if evidence.fails_everywhere
            || !evidence.is_beyond_chance(streak.length)
            || self.nodes[id].is_quarantined()
        {
            return;
        }
        streak.last_failure = describe(outcome);
        let passes_elsewhere = evidence.successes > streak.successes_before;
        let is_last = !(self.nodes.capable(self.jobs[key].spec()))
            .any(|(other, node)| node.takes_work() && other != id && !evidence.suspects(other));
        if is_last {
            self.blame_job(key);
        } else if passes_elsewhere {
            self.quarantine_if_guilty(id, key);
        } else {
            self.suspect(id, key);
        }
    }

    /// Whether a node in good standing will soon show if the job can succeed.
    fn has_witness(&self, key: JobKey) -> bool {
        let Placement { jobs, nodes, to_fill, .. } = &*self.placement;
        jobs[&key].nodes.iter().any(|id| {
            !jobs[&key].evidence.suspects(*id)
                && self.nodes[*id].takes_work()
                && (nodes[id].count_of(key) > 0 || to_fill.contains(id))
        })
    }

    fn suspect(&mut self, id: NodeId, key: JobKey) {
        let (now, evidence) = (self.turn.now.elapsed, &mut self.placement.job_mut(key).evidence);
        evidence.suspects.insert(id);
        if now >= evidence.suspected_until {
            evidence.suspicion = (2 * evidence.suspicion).clamp(PATIENCE, LONGEST_SUSPICION);
            evidence.suspected_until = now + evidence.suspicion;
        }
        self.turn.set_timer(Timer::Suspicion(key), SUSPICION_CHECK);
        self.recall_from(key, id);
        self.placement.to_offer.insert(key);
    }

    fn blame_job(&mut self, key: JobKey) {
        self.placement.clear_suspects(key);
        let evidence = &mut self.placement.job_mut(key).evidence;
        evidence.fails_everywhere = true;
        std::mem::take(&mut evidence.quarantined)
            .into_iter()
            .for_each(|id| self.end_quarantine(id));
    }

    /// A suspect may have been lost since, and its streak with it.
    fn quarantine_if_guilty(&mut self, id: NodeId, key: JobKey) {
        if !self.placement.jobs[&key].nodes.contains(&id) || self.nodes[id].is_quarantined() {
            return;
        }
        let (streak, evidence) = self.placement.streak(id, key);
        if evidence.is_beyond_chance(streak.length) {
            let reason = format!(
                "it failed {} tasks of job {} in a row while other nodes succeeded; the last: {}",
                streak.length,
                self.jobs[key].record().id,
                streak.last_failure
            );
            evidence.quarantined.insert(id);
            self.nodes.quarantine(id, key, reason, self.turn);
            self.withdraw_from(id);
        }
    }
}

fn describe(outcome: &pb::Outcome) -> String {
    match (outcome.detail.as_str(), outcome.exit_code, outcome.signal) {
        ("", Some(code), _) => format!("exit code {code}"),
        ("", None, Some(signal)) => format!("signal {signal}"),
        (detail, ..) => detail[..detail.floor_char_boundary(200)].to_owned(),
    }
}
