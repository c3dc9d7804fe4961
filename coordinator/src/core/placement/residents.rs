//! Has nodes end the residents of a job that has no task left, and waits for their answers.

use std::{collections::BTreeSet, time::Duration};

use cluster_proto::ids::JobKey;

use super::Placer;
use crate::core::{jobs::Residents, nodes::NodeId, timers::Timer};

/// Several times what a worker gives a resident that has to be killed.
const TIME_TO_END: Duration = Duration::from_secs(20);

impl Placer<'_> {
    pub(super) fn end_residents_if_due(&mut self, key: JobKey) {
        let job = &self.jobs[key];
        if job.residents() != Residents::Ending
            || job.record().is_finished()
            || !self.placement.jobs[&key].ending_on.is_empty()
        {
            return;
        }
        let mut told = BTreeSet::new();
        for id in self.placement.jobs[&key].nodes.clone() {
            match self.nodes.orders(id) {
                Some(orders) => {
                    orders.current().end_residents.push(key.0);
                    told.insert(id);
                }
                None => self.warn_of_residents(key, id),
            }
        }
        match told.is_empty() {
            true => self.jobs.change(key).on_residents_ended(),
            false => self.turn.set_timer(Timer::Residents(key), TIME_TO_END),
        }
        self.placement.job_mut(key).ending_on = told;
    }

    /// Returns whether the job waited for that.
    pub fn on_residents_ended(&mut self, key: JobKey, id: NodeId) -> bool {
        let Some(placed) = self.placement.jobs.get_mut(&key) else { return false };
        let was_awaited = placed.ending_on.remove(&id);
        if was_awaited && placed.ending_on.is_empty() {
            self.jobs.change(key).on_residents_ended();
        }
        was_awaited
    }

    pub fn give_up_on_residents(&mut self, key: JobKey) {
        for id in self.placement.jobs[&key].ending_on.clone() {
            self.on_residents_ended(key, id);
            self.warn_of_residents(key, id);
        }
    }

    /// For a node whose stream has closed.
    pub(super) fn lose_sight_of_residents(&mut self, id: NodeId) {
        for key in Vec::from_iter(self.placement.nodes[&id].jobs.keys().copied()) {
            if self.on_residents_ended(key, id) {
                self.warn_of_residents(key, id);
            }
        }
    }

    fn warn_of_residents(&mut self, key: JobKey, id: NodeId) {
        let node = self.nodes[id].name();
        let text = format!("{node} has not said whether its residents left a line too many");
        self.jobs.change(key).add_notice(text);
    }
}
