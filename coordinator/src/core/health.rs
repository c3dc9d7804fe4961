//! Tells a bad node from a bad job, and sets the node aside.
//!
//! A run of failures that chance does not explain makes a node a suspect: it gets no more of that
//! job while the other nodes are heard from. A success on another node quarantines it. If every
//! node fails, the job is at fault and all are cleared.

use std::{collections::BTreeSet, time::Duration};

use cluster_proto::{
    ids::JobKey,
    outcome::Fault,
    pb::{self, Cause},
};

use super::{Core, job::Job, node::NodeId, timers::Timer};

const SHORTEST_STREAK: u32 = 5;
const FIRST_QUARANTINE: Duration = Duration::from_secs(30);
const LONGEST_QUARANTINE: Duration = Duration::from_secs(30 * 60);
const SUSPICION_CHECK: Duration = Duration::from_secs(1);
/// How long a task that may be poisonous has a node to itself, as far as others like it go. If the
/// node then dies, those that only shared earlier nodes with it are not blamed as well.
const ISOLATION: Duration = Duration::from_secs(10);

pub struct Quarantine {
    pub job: JobKey,
    pub reason: String,
}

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

impl Core {
    pub(super) fn judge_node(&mut self, id: NodeId, key: JobKey, result: &pb::TaskResult) {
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
    pub(super) fn end_quarantine(&mut self, id: NodeId) {
        self.timers.clear(Timer::Quarantine(id));
        let Some(node) = self.nodes.get_mut(&id) else { return };
        self.to_fill.insert(id);
        let Some(quarantine) = node.quarantine.take() else { return };
        self.effects.log.push(format!("node {} is out of quarantine", node.record.name));
        if let Some(job) = self.jobs.get_mut(&quarantine.job) {
            job.evidence.quarantined.remove(&id);
            if let Some(holding) = node.held.get_mut(&quarantine.job) {
                holding.streak.successes_before = job.evidence.successes;
            }
        }
    }

    /// Lets the suspects try again if no other node is working on the job, which slows a job that
    /// fails everywhere, but does not stop it, while the others are busy.
    pub(super) fn on_suspicion_timer(&mut self, key: JobKey) {
        let Some(job) = self.jobs.get(&key).filter(|job| !job.evidence.suspects.is_empty()) else {
            return;
        };
        if self.has_witness(job) {
            self.timers.set(Timer::Suspicion(key), self.now.elapsed + SUSPICION_CHECK);
        } else if let Some(job) = self.jobs.get_mut(&key) {
            self.to_fill.append(&mut job.evidence.suspects);
        }
    }

    pub(super) fn begin_isolation(&mut self, id: NodeId) {
        self.timers.set(Timer::Isolation(id), self.now.elapsed + ISOLATION);
    }

    pub(super) fn end_isolation(&mut self, id: NodeId) {
        self.timers.clear(Timer::Isolation(id));
        self.to_fill.insert(id);
    }

    fn on_success(&mut self, id: NodeId, key: JobKey) {
        let (Some(job), Some(node)) = (self.jobs.get_mut(&key), self.nodes.get_mut(&id)) else {
            return;
        };
        node.succeeded += 1;
        let evidence = &mut job.evidence;
        evidence.successes += 1;
        evidence.fails_everywhere = false;
        let streak =
            node.held.get_mut(&key).map_or(0, |held| std::mem::take(&mut held.streak.length));
        let suspects = std::mem::take(&mut evidence.suspects);
        if streak > 0 {
            evidence.ordinary_failures += u64::from(streak);
            node.strikes = 0;
            if evidence.quarantined.contains(&id) {
                self.end_quarantine(id);
            }
        }
        for suspect in suspects {
            self.to_fill.insert(suspect);
            self.quarantine_if_guilty(suspect, key);
        }
    }

    fn on_failure(&mut self, id: NodeId, key: JobKey, outcome: &pb::Outcome) {
        let (Some(job), Some(node)) = (self.jobs.get(&key), self.nodes.get_mut(&id)) else {
            return;
        };
        node.failed += 1;
        let Some(streak) = node.held.get_mut(&key).map(|held| &mut held.streak) else { return };
        let evidence = &job.evidence;
        if streak.length == 0 {
            streak.successes_before = evidence.successes;
        }
        streak.length += 1;
        if evidence.fails_everywhere
            || !evidence.is_beyond_chance(streak.length)
            || node.quarantine.is_some()
        {
            return;
        }
        streak.last_failure = describe(outcome);
        let passes_elsewhere = evidence.successes > streak.successes_before;
        let is_trusted = |other: NodeId| other != id && !evidence.suspects(other);
        let is_last = !self
            .capable_nodes(&job.spec)
            .any(|(other, node)| node.takes_work() && is_trusted(other));
        if passes_elsewhere && !is_last {
            self.quarantine_if_guilty(id, key);
        } else if !is_last {
            self.suspect(id, key);
        } else {
            self.blame_job(key);
        }
    }

    /// Whether a node in good standing will soon show if the job can succeed.
    fn has_witness(&self, job: &Job) -> bool {
        job.nodes.iter().any(|id| {
            let is_working = |node: &super::Node| {
                node.takes_work()
                    && (node.held_of(job.record.job_key()) > 0 || self.to_fill.contains(id))
            };
            !job.evidence.suspects(*id) && self.nodes.get(id).is_some_and(is_working)
        })
    }

    fn suspect(&mut self, id: NodeId, key: JobKey) {
        if let Some(job) = self.jobs.get_mut(&key) {
            job.evidence.suspects.insert(id);
        }
        self.timers.set(Timer::Suspicion(key), self.now.elapsed + SUSPICION_CHECK);
        self.recall_from(key, id);
        self.to_offer.insert(key);
    }

    fn blame_job(&mut self, key: JobKey) {
        let Some(job) = self.jobs.get_mut(&key) else { return };
        job.evidence.fails_everywhere = true;
        self.to_fill.append(&mut job.evidence.suspects);
        for id in std::mem::take(&mut job.evidence.quarantined) {
            self.end_quarantine(id);
        }
    }

    fn quarantine_if_guilty(&mut self, id: NodeId, key: JobKey) {
        let (Some(job), Some(node)) = (self.jobs.get_mut(&key), self.nodes.get_mut(&id)) else {
            return;
        };
        let Some(streak) = node.held.get(&key).map(|held| &held.streak) else { return };
        if !job.evidence.is_beyond_chance(streak.length) || node.quarantine.is_some() {
            return;
        }
        let reason = format!(
            "it failed {} tasks of job {} in a row while other nodes succeeded; the last: {}",
            streak.length, job.record.id, streak.last_failure
        );
        self.effects.log.push(format!("node {} is quarantined: {reason}", node.record.name));
        node.quarantine = Some(Quarantine { job: key, reason });
        job.evidence.quarantined.insert(id);
        let length = FIRST_QUARANTINE.saturating_mul(2_u32.saturating_pow(node.strikes));
        node.strikes += 1;
        self.timers.set(Timer::Quarantine(id), self.now.elapsed + length.min(LONGEST_QUARANTINE));
        self.withdraw(id);
    }
}

fn describe(outcome: &pb::Outcome) -> String {
    match (outcome.detail.as_str(), outcome.exit_code, outcome.signal) {
        ("", Some(code), _) => format!("exit code {code}"),
        ("", None, Some(signal)) => format!("signal {signal}"),
        (detail, ..) => detail[..detail.floor_char_boundary(200)].to_owned(),
    }
}
