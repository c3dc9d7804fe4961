//! Queues a stage ahead for each worker, so that none waits for the agent between two tasks.
//!
//! An *offer* is a queued task that any worker may take when its own has succeeded, in the same
//! slot and with the same GPUs. That swaps a task for its like, so it keeps every limit. Offers
//! stand only while the walk would decide just the same, and are withdrawn before anything else
//! starts. What is ordered for an offered task waits until it is known who has it.

use std::{collections::VecDeque, mem, sync::Arc};

use cluster_proto::{
    pb::{self, Cause},
    resources::Resources,
    spec::Spec,
};

use super::{
    Core, Effect, RunId,
    job::Job,
    stop::Life,
    task::{Ending, Phase, Running},
};

/// As many as a pipe holds. The agent tops them up long before more workers could end.
const MOST_OFFERS: usize = 16;
/// A resident can do several tasks in the time that the agent takes to wake.
const OFFERS_PER_RESIDENT: usize = 8;

#[derive(Default)]
pub struct Offers {
    /// The head of their job's queue, each with what has been ordered for it since.
    runs: VecDeque<(RunId, Option<Ordered>)>,
    /// What they were made under.
    spec: Option<Arc<Spec>>,
    are_withdrawn: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ordered {
    Return,
    End(Ending),
}

impl Offers {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// While they are on their way back, the node cannot tell what room it has.
    pub fn are_withdrawn(&self) -> bool {
        self.are_withdrawn
    }

    pub fn runs(&self) -> impl Iterator<Item = RunId> {
        self.runs.iter().map(|(run, _)| *run)
    }

    pub fn is_discarded(&self, run: RunId) -> bool {
        self.runs.contains(&(run, Some(Ordered::End(Ending::Discarded))))
    }

    /// Keeps an order for later if the run is on offer, and says whether it is.
    pub fn defer(&mut self, run: RunId, order: Ordered, effects: &mut Vec<Effect>) -> bool {
        let Some((_, ordered)) = self.runs.iter_mut().find(|(offered, _)| *offered == run) else {
            return false;
        };
        if !matches!(ordered, Some(Ordered::End(_))) || order == Ordered::End(Ending::Discarded) {
            *ordered = Some(order);
        }
        self.withdraw(effects);
        true
    }

    fn withdraw(&mut self, effects: &mut Vec<Effect>) {
        if !mem::replace(&mut self.are_withdrawn, true) {
            effects.push(Effect::WithdrawOffers);
        }
    }

    fn close(&mut self, run: RunId) -> Option<Ordered> {
        let index = self.runs().position(|offered| offered == run).expect("the run is on offer");
        let (_, ordered) = self.runs.remove(index)?;
        self.are_withdrawn &= !self.runs.is_empty();
        ordered
    }
}

impl Core {
    /// Withdraws the offers unless they are still what the walk would start next.
    pub(super) fn review_offers(&mut self, effects: &mut Vec<Effect>) {
        let stand = |job: &Job| {
            let head = job.queue.iter().take(self.offers.runs.len()).map(|&(_, run)| run);
            self.offers.spec.as_ref().is_some_and(|spec| Arc::ptr_eq(spec, &job.spec))
                && self.offers.runs().eq(head)
        };
        if self.offers.are_withdrawn || !self.job_to_offer().is_some_and(stand) {
            self.offers.withdraw(effects);
            // Only the next walk can tell.
            (self.idle, self.reserved) = (Resources::default(), None);
        }
    }

    pub(super) fn make_offers(&mut self, effects: &mut Vec<Effect>) {
        let Some(job) = self.job_to_offer().filter(|_| !self.offers.are_withdrawn) else { return };
        // A task from before a change to its job may have other limits.
        let is_alike = |&(_, run): &(u64, RunId)| Arc::ptr_eq(&self.tasks[&run].spec, &job.spec);
        if self.offers.is_empty() && !job.in_flight.iter().all(is_alike) {
            return;
        }
        let each = if job.spec.wire().has_residents() { OFFERS_PER_RESIDENT } else { 1 };
        let wanted = job.queue.iter().take((each * job.stages[0].running).min(MOST_OFFERS));
        let is_ready = |(_, run): &(u64, RunId)| self.tasks[run].item.attachments().is_empty();
        let new = wanted.skip(self.offers.runs.len()).take_while(|it| is_alike(it) && is_ready(it));
        let new: Vec<RunId> = new.map(|&(_, run)| run).collect();
        self.offers.spec = Some(job.spec.clone());
        for run in new {
            let launch = self.describe_launch(run, 0);
            let start_by = self.session.lease_ends();
            effects.push(Effect::Offer { launch, start_by });
            self.offers.runs.push_back((run, None));
        }
    }

    /// The node's only job, if its next task waits for nothing but the end of a running one.
    fn job_to_offer(&self) -> Option<&Job> {
        let job = &self.jobs[self.active.only()?];
        let (stage, head) = (&job.stages[0], *job.queue.front()?);
        // A failure that halts the job must be heard of before the next task starts.
        let is_simple =
            job.spec.allows_backlog() && !job.needs_preparing() && job.spec.wire().halt.is_none();
        let is_steady = !job.is_paused()
            && self.withheld().is_none()
            && stage.waiting.is_empty()
            && stage.running == job.in_flight.len()
            && stage.running == self.slots.stages
            && self.settings.capacity.covers(&self.slots.used);
        let could_start =
            || job.has_room(0, 0) && job.admits(head) && self.slots.free().covers(&stage.need);
        (is_simple && is_steady && !could_start()).then_some(job)
    }

    pub(super) fn on_offer_taken(
        &mut self,
        run: RunId,
        after: RunId,
        usage: pb::StageUsage,
        effects: &mut Vec<Effect>,
    ) {
        let Phase::Running(before) = &self.tasks[&after].phase else {
            unreachable!("run {after} was not launched")
        };
        let running = before.clone();
        let outcome = pb::Outcome { exit_code: Some(0), ..pb::Outcome::new(Cause::Succeeded, "") };
        self.on_stage_ended(after, outcome, usage, effects);
        let ordered = self.offers.close(run);
        self.begin_stage(run, Running { lending: false, ..running }, effects);
        // The coordinator waits to hear whether a recalled task has started.
        self.unreported.urgent |= ordered.is_some();
        if let Some(Ordered::End(ending)) = ordered {
            self.cut_short(run, ending, effects);
        }
        if ordered == Some(Ordered::Return) && !matches!(self.life, Life::Working { .. }) {
            self.cut_short(run, Ending::NodeStopped, effects);
        }
    }

    pub(super) fn on_offer_returned(&mut self, run: RunId, effects: &mut Vec<Effect>) {
        match self.offers.close(run) {
            Some(Ordered::Return) => self.give_back(run, effects),
            Some(Ordered::End(ending)) => self.cut_short(run, ending, effects),
            None => {}
        }
    }
}
