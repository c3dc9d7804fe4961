//! Recomputes every count and index from the bookings themselves, for tests.

use std::collections::BTreeSet;

use super::{Booking, Phase, Placement};
use crate::core::{
    jobs::{Job, Jobs},
    nodes::Nodes,
};

impl Placement {
    pub fn check_invariants(&self, jobs: &Jobs, nodes: &Nodes) {
        assert_eq!((self.jobs.len(), self.nodes.len()), (jobs.iter().len(), nodes.iter().count()));
        jobs.iter().for_each(|job| self.check_job(job));
        let bookings = || self.jobs.values().flat_map(|job| job.bookings.values());
        for (id, node) in &self.nodes {
            assert!(!nodes[*id].is_lost() || node.jobs.is_empty());
            assert!(node.jobs.keys().all(|key| self.jobs[key].nodes.contains(id)));
            assert!(node.isolated.is_none_or(|task| self.booking(task).is_some()));
            let awaited = bookings().filter(|booking| booking.phase == Phase::Recalled(Some(*id)));
            assert_eq!(node.awaited as usize, awaited.count());
            let queued = node.jobs.values().map(|here| here.queued.len());
            assert_eq!(node.queued as usize, queued.sum::<usize>());
        }
        assert_eq!(self.queued, self.nodes.values().map(|node| node.queued).sum::<u32>());
    }

    fn check_job(&self, job: &Job) {
        let placed = &self.jobs[&job.key()];
        let tasks_where = |test: &dyn Fn(&Booking) -> bool| -> BTreeSet<_> {
            placed.bookings.iter().filter(|(_, at)| test(at)).map(|(task, _)| *task).collect()
        };
        let granted = job.live().iter().filter(|(_, live)| live.record.granted);
        assert!(granted.map(|(task, _)| task).eq(&tasks_where(&|_| true)));
        assert_eq!(placed.entry.is_ready(), placed.is_ready(job));

        let bookings = placed.bookings.values();
        let running = bookings.clone().filter(|booking| booking.phase.uses_slot());
        assert_eq!(placed.running, running.clone().count() as u64);
        assert_eq!(placed.share, running.map(|booking| booking.microslots).sum::<u64>());
        assert!(bookings.clone().all(|booking| placed.nodes.contains(&booking.node)));
        let queued = bookings.filter(|booking| booking.phase == Phase::Queued);
        assert_eq!(placed.queued_on, queued.map(|booking| booking.node).collect());

        for id in &placed.nodes {
            let here = &self.nodes[id].jobs[&job.key()];
            let in_phase = |phase| tasks_where(&|at| at.node == *id && at.phase == phase);
            assert_eq!(here.tasks, tasks_where(&|at| at.node == *id));
            assert_eq!(here.queued, in_phase(Phase::Queued));
            assert_eq!(here.started as usize, in_phase(Phase::Started).len());
        }
    }
}
