//! Brings the queue and the nodes up to date with a job whose settings have changed.

use cluster_proto::ids::JobKey;

use super::{Placement, Placer};
use crate::core::{
    jobs::{Change, Job},
    nodes::{NodeId, Nodes},
};

impl Placement {
    /// Whether a node's agent would hold the job's next task to limits that it no longer has. An
    /// old one keeps a definition for as long as it has any task of it, even one that is dying.
    pub(super) fn keeps_old_limits(&self, job: &Job, id: NodeId, nodes: &Nodes) -> bool {
        if job.record().limits_revision == 0 || nodes[id].takes_changes() {
            return false;
        }
        let mut here = self.nodes[&id].jobs.get(&job.key()).into_iter().flat_map(|at| &at.tasks);
        self.jobs[&job.key()].discarded_on.contains(&id)
            || here.any(|task| job.has_old_limits(*task))
    }
}

impl Placer<'_> {
    pub(super) fn on_revised(&mut self, key: JobKey, change: Change) {
        let Placement { jobs, queue, .. } = &mut *self.placement;
        let placed = jobs.get_mut(&key).expect("a job that changes is in memory");
        queue.regroup(&self.jobs[key], &mut placed.entry);
        for id in placed.nodes.clone() {
            self.recall_from(key, id);
            if let Some(session) = self.nodes.session(id) {
                session.forget_job(key);
            }
            self.redefine_on(key, id);
            self.placement.to_fill.insert(id);
        }
        self.apply_delay(key);
        self.rank(key);
        if change.priority_raised {
            self.clear_queues_for(key);
        }
    }

    /// Without waiting for the next grant, since the new settings may be what makes room for one.
    pub(super) fn redefine_on(&mut self, key: JobKey, id: NodeId) {
        let (job, node) = (&self.jobs[key], &self.nodes[id]);
        if node.takes_changes()
            && node.can_run(job.spec())
            && self.placement.nodes[&id].count_of(key) > 0
            && let Some(session) = self.nodes.session(id)
        {
            session.define_job(key, || job.definition());
        }
    }
}
