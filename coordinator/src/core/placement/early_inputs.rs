//! Guesses where an input that is still being uploaded will be needed, so that it can flow on there.

use super::Placement;
use crate::core::{
    jobs::Job,
    nodes::{NodeId, Nodes},
};

impl Placement {
    /// Only nodes that are idle and could run the job now. The task then prefers the one named here.
    pub fn expect_input(
        &mut self,
        job: &Job,
        task: Option<u64>,
        hash: &[u8],
        nodes: &Nodes,
    ) -> Vec<NodeId> {
        // Tasks that are ready will take the idle nodes first.
        let is_waiting = job.is_active() && job.available() == 0 && !job.is_at_max_running();
        // A block of standard input goes past the cache.
        if !is_waiting || (task.is_some() && job.spec().wire().pipe) {
            return Vec::new();
        }
        let is_suspect =
            |id| self.jobs.get(&job.key()).is_some_and(|job| job.evidence.suspects(id));
        let idle = nodes
            .capable(job.spec())
            .filter(|(id, node)| node.is_healthy() && node.idle_slots() > 0 && !is_suspect(*id));
        let idle = idle.map(|(id, _)| id);
        let Some(task) = task else {
            let (tasks, limit) = (job.record().counts.total, job.spec().wire().max_running);
            let at_once = if limit == 0 { tasks } else { tasks.min(limit.into()) };
            return idle.take(at_once as usize).collect();
        };
        let idle: Vec<NodeId> = idle.collect();
        let home = self.locality.home_of(hash).filter(|home| idle.contains(home));
        // The task before this one may not have taken its node yet.
        let in_turn = task.checked_rem(idle.len() as u64).map(|index| idle[index as usize]);
        let node = home.or(in_turn);
        node.inspect(|node| self.locality.note_blob(hash, *node)).into_iter().collect()
    }
}
