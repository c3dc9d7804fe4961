//! Which of a job's tasks a node should get next, if any.

use super::Placement;
use crate::core::{
    jobs::{Job, LiveTask, NextTask},
    nodes::{Node, NodeId, Nodes},
};

/// How far into a job's pending tasks to look for one that suits a node better than the first.
pub const LOOKAHEAD: usize = 64;

/// Why a node gets none of a job's tasks, although it could run them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    /// It has failed many of them in a row.
    Suspect,
    /// It runs another task that may be poisonous.
    Isolating,
    /// They went wrong there, and another node could try.
    WentWrongHere,
    /// Its agent is too old to take the job's new limits yet.
    OldLimits,
}

impl Placement {
    /// `Err(None)` if the job has no task in memory, or the node will leave too soon for one.
    pub fn next_task(
        &self,
        job: &Job,
        id: NodeId,
        nodes: &Nodes,
    ) -> Result<NextTask, Option<Objection>> {
        if self.jobs[&job.key()].evidence.suspects(id) {
            return Err(Some(Objection::Suspect));
        }
        if self.keeps_old_limits(job, id, nodes) {
            return Err(Some(Objection::OldLimits));
        }
        if nodes[id].demand().is_some_and(|demand| demand.is_outlasted_by(job.spec())) {
            return Err(None);
        }
        let mut objection = None;
        for task in job.requeued().iter().take(LOOKAHEAD) {
            objection = self.objection_to_repeat(job, &job.live()[task], id, nodes);
            if objection.is_none() {
                return Ok(NextTask::Requeued(*task));
            }
        }
        if job.window().is_empty() {
            return Err(objection);
        }
        if !job.spec().has_inputs() {
            return Ok(NextTask::InWindow(0));
        }
        let homes = || job.window().iter().take(LOOKAHEAD).map(|work| self.home(work));
        let cached_here = homes().position(|home| home == Some(id));
        let index = cached_here.or_else(|| homes().position(|home| home.is_none()));
        Ok(NextTask::InWindow(index.unwrap_or(0)))
    }

    fn objection_to_repeat(
        &self,
        job: &Job,
        live: &LiveTask,
        id: NodeId,
        nodes: &Nodes,
    ) -> Option<Objection> {
        /// With more tasks than this waiting for a different node, the same one will do.
        const MOST_AVOIDING: usize = 1_024;
        if live.may_be_poisonous() && self.nodes[&id].isolated.is_some() {
            return Some(Objection::Isolating);
        }
        let is_alternative = |(other, node): (NodeId, &Node)| {
            other != id && node.is_healthy() && !self.jobs[&job.key()].evidence.suspects(other)
        };
        // A node that was merely away is as good as any, once it is back.
        let avoids = !live.record.adoptable
            && (self.jobs[&job.key()].avoids_nodes || !job.window().is_empty())
            && nodes[id].name() == live.record.node
            && job.requeued().len() <= MOST_AVOIDING
            && nodes.capable(job.spec()).any(is_alternative);
        avoids.then_some(Objection::WentWrongHere)
    }
}
