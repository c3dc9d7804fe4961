//! Chooses the one node to which an input flows on while it is uploaded, and says for how long.

use cluster_proto::ids::{JobKey, TaskNumber};

use super::Placement;
use crate::core::{
    Core,
    jobs::Job,
    nodes::{Node, NodeId},
};

/// With no `task`, the input is a shared file. The core need not have the job.
impl Core {
    /// A node that is idle and could run the job now. The task then prefers it.
    pub fn choose_early_reader(
        &mut self,
        key: JobKey,
        task: Option<TaskNumber>,
        hash: &[u8],
    ) -> Option<String> {
        let job = self.jobs.get(key)?;
        // Tasks that are ready will take the idle nodes first.
        let is_waiting = job.available() == 0 && !job.is_at_max_running();
        // A block of standard input goes past the cache.
        if !is_waiting || (task.is_some() && job.spec().wire().pipe) {
            return None;
        }
        let is_idle = |(id, node): &(NodeId, &Node)| {
            node.idle_slots() > 0 && self.placement.could_take(job, *id, node)
        };
        let idle: Vec<NodeId> =
            self.nodes.capable(job.spec()).filter(is_idle).map(|(id, _)| id).collect();
        let home = self.placement.locality.home_of(hash).filter(|home| idle.contains(home));
        // The task before this one may not have taken its node yet.
        let in_turn = task.map_or(0, |task| task.0).checked_rem(idle.len() as u64);
        let node = home.or(in_turn.map(|index| idle[index as usize]))?;
        self.placement.locality.note_blob(hash, node);
        Some(self.nodes[node].name().to_owned())
    }

    /// Whether the node that was chosen has the task, or could still get it.
    pub fn may_go_on_reading(&self, node: &str, key: JobKey, task: Option<TaskNumber>) -> bool {
        let (Some(job), Some(id)) = (self.jobs.get(key), self.nodes.named(node)) else {
            return false;
        };
        let could_take = self.placement.could_take(job, id, &self.nodes[id]);
        let Some(task) = task else {
            let has_more = job.available() > 0 || job.record().provided < job.record().counts.total;
            return self.placement.nodes[&id].count_of(key) > 0 || (could_take && has_more);
        };
        self.placement.booking(job.task_id(task)).map_or(could_take, |at| at.node == id)
    }
}

impl Placement {
    fn could_take(&self, job: &Job, id: NodeId, node: &Node) -> bool {
        let is_suspect = self.jobs.get(&job.key()).is_some_and(|job| job.evidence.suspects(id));
        job.is_active() && node.is_healthy() && node.can_run(job.spec()) && !is_suspect
    }
}
