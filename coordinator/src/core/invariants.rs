//! Recomputes every count and index from the tasks themselves, for tests.

use std::collections::BTreeSet;

use super::{
    Core,
    job::{Booking, Job, Phase},
    node::NodeId,
};

impl Core {
    /// Panics if the state contradicts itself. Call it between turns.
    pub fn check_invariants(&self) {
        self.jobs.values().for_each(|job| self.check_job(job));
        let bookings =
            || self.jobs.values().flat_map(|job| job.live.values()).filter_map(|live| live.booking);
        for (id, node) in &self.nodes {
            assert_eq!(self.names.get(&node.record.name), Some(id));
            assert_eq!(
                node.pool.is_none(),
                node.record.lost.is_some(),
                "only a lost node has no pool"
            );
            assert!(node.record.lost.is_none() || (node.held.is_empty() && node.session.is_none()));
            assert!(
                node.held
                    .keys()
                    .all(|key| self.jobs.get(key).is_some_and(|job| job.nodes.contains(id)))
            );
            let awaited = bookings().filter(|booking| booking.phase == Phase::Recalled(Some(*id)));
            assert_eq!(node.awaited as usize, awaited.count());
            let queued = node.held.values().map(|holding| holding.waiting.len());
            assert_eq!(node.queued as usize, queued.sum::<usize>());
        }
        assert_eq!(self.queued, self.nodes.values().map(|node| node.queued).sum::<u32>());
        for (session, id) in &self.sessions {
            assert_eq!(self.nodes[id].session.as_ref().map(|open| open.id), Some(*session));
        }
    }

    fn check_job(&self, job: &Job) {
        let (record, key) = (&job.record, job.record.job_key());
        let tasks_where = |test: &dyn Fn(Option<Booking>) -> bool| -> BTreeSet<u64> {
            job.live.iter().filter(|(_, live)| test(live.booking)).map(|(task, _)| *task).collect()
        };
        assert!(!record.finished, "a finished job is let go");
        assert!(
            record.ended_tasks() + (job.live.len() + job.window.len()) as u64
                <= record.counts.total
        );
        assert!(job.window.iter().all(|work| !job.live.contains_key(&work.task)));
        assert!(job.live.values().all(|live| live.record.granted == live.booking.is_some()));
        assert_eq!(job.requeued, tasks_where(&|booking| booking.is_none()));
        assert_eq!(job.seat.is_ready(), job.is_ready());

        let bookings = job.live.values().filter_map(|live| live.booking);
        let running: Vec<Booking> =
            bookings.clone().filter(|booking| booking.phase.holds_slot()).collect();
        assert_eq!(job.running, running.len() as u64);
        assert_eq!(job.share, running.iter().map(|booking| booking.microslots).sum::<u64>());
        assert!(bookings.clone().all(|booking| job.nodes.contains(&booking.node)));
        let waiting = bookings.filter(|booking| booking.phase == Phase::Waiting);
        assert_eq!(
            job.waiting_on,
            waiting.map(|booking| booking.node).collect::<BTreeSet<NodeId>>()
        );

        for id in &job.nodes {
            let holding = &self.nodes[id].held[&key];
            let here = |phase: Option<Phase>| {
                tasks_where(&|booking| {
                    booking.is_some_and(|at| {
                        at.node == *id && phase.is_none_or(|phase| phase == at.phase)
                    })
                })
            };
            assert_eq!(holding.tasks, here(None));
            assert_eq!(holding.waiting, here(Some(Phase::Waiting)));
            assert_eq!(holding.started as usize, here(Some(Phase::Started)).len());
        }
    }
}
