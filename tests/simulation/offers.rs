//! The stages that an agent offers ahead, and the workers that take them.

use std::time::Duration;

use cluster_node_agent::core::{Event, Launch, RunId};
use cluster_proto::pb::Cause;

use crate::{host::HostStep, world::World};

impl World {
    /// Ends a stage. Its worker then takes the oldest offer, unless the pipe has yet to bring that.
    pub fn end_stage_and_take_offer(
        &mut self,
        index: usize,
        run: RunId,
        stage: usize,
        killed: bool,
    ) -> Option<Event> {
        let before = &self.agent(index).stages.get(&run)?.launch;
        let (slot, gpus, job) = (before.slot, before.gpus.clone(), before.attempt.job);
        let ended = self.end_stage(index, run, stage, killed)?;
        let Event::StageEnded { outcome, usage, .. } = &ended else { return Some(ended) };
        // Nor does it with output that must be uploaded.
        let takes = outcome.cause() == Cause::Succeeded
            && (self.workflow.is_some() || !self.user(job).plan.logs);
        if !takes || self.agent(index).offers.is_empty() || self.rng.u8(..8) == 0 {
            return Some(ended);
        }
        let (launch, start_by) = self.agent(index).offers.pop_front()?;
        assert_eq!(launch.attempt.job, job, "a worker found an offer of another job");
        if start_by <= self.now {
            self.later(index, Duration::ZERO, HostStep::Event(Event::OfferReturned(launch.run)));
            return Some(ended);
        }
        let taken = Event::OfferTaken { run: launch.run, after: run, usage: *usage };
        self.launch(index, Launch { slot, gpus, ..launch });
        Some(taken)
    }

    pub fn withdraw_offers(&mut self, index: usize) {
        for (launch, _) in std::mem::take(&mut self.agent(index).offers) {
            self.later(index, Duration::ZERO, HostStep::Event(Event::OfferReturned(launch.run)));
        }
    }
}
