//! The agent's decisions, as a plain state machine: time and events go in, effects come out.
//!
//! It has no clock, file, socket or randomness, so a simulator can drive it as the real driver
//! does. Time is the distance from any fixed moment, and never goes back:
//!
//! 1. Give each [`Event`] to [`Core::handle`].
//! 2. After one or many, at the start, and at [`Core::deadline`], call [`Core::advance`], which
//!    starts stages and sends reports.
//! 3. Perform the [`Effect`]s of both, in order.

mod active;
mod interface;
mod invariants;
mod job;
mod lifecycle;
mod offers;
mod orders;
mod outbox;
mod report;
mod schedule;
mod session;
mod slots;
mod stop;
mod task;
#[cfg(test)]
mod tests;
mod throttle;
mod window;

use std::time::Duration;

use cluster_proto::{
    ids::{AttemptId, JobKey},
    pb,
    resources::{GPUS, Resources},
};
use rustc_hash::FxHashMap;

use self::{
    active::ActiveJobs,
    job::Job,
    offers::Offers,
    outbox::Outbox,
    report::Unreported,
    session::Session,
    slots::Slots,
    stop::{Departure, Life},
    task::Task,
    throttle::Throttle,
    window::Window,
};
pub use self::{
    interface::{Effect, Event, Launch, RunId, Settings},
    stop::{NOTICE_SIGNAL, fatal_signal},
};

const BUSY_SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// Under the longest ping interval, so that an idle node's pings ride with its samples.
const IDLE_SAMPLE_INTERVAL: Duration = Duration::from_secs(4);

pub struct Core {
    settings: Settings,
    now: Duration,
    life: Life,
    departure: Departure,
    session: Session,
    jobs: FxHashMap<JobKey, Job>,
    active: ActiveJobs,
    /// Every attempt from its grant until it has a result. The hasher has no random seed.
    tasks: FxHashMap<RunId, Task>,
    /// The tasks that the coordinator knows of: all but the discarded, which are dying.
    runs: FxHashMap<AttemptId, RunId>,
    last_run: RunId,
    /// Tasks that have not started, over all jobs.
    queued: usize,
    slots: Slots,
    offers: Offers,
    /// What the last walk over the waiting stages left unclaimed.
    idle: Resources,
    /// The priority of the first stage that keeps CPUs idle, and what a higher one would find.
    reserved: Option<(i32, Resources)>,
    window: Window,
    outbox: Outbox,
    unreported: Unreported,
    throttle: Throttle,
    shortage: Option<String>,
    sampled_at: Option<Duration>,
    sampling: bool,
}

impl Core {
    pub fn new(settings: Settings, now: Duration) -> Self {
        Self {
            now,
            life: Life::Working { idle_since: Some(now) },
            departure: Departure::default(),
            session: Session::new(settings.process, now),
            jobs: FxHashMap::default(),
            active: ActiveJobs::default(),
            offers: Offers::default(),
            tasks: FxHashMap::default(),
            runs: FxHashMap::default(),
            last_run: RunId(0),
            queued: 0,
            slots: Slots::new(settings.capacity.clone()),
            idle: Resources::default(),
            reserved: None,
            window: Window::default(),
            outbox: Outbox::default(),
            unreported: Unreported::default(),
            throttle: Throttle::default(),
            shortage: None,
            sampled_at: None,
            sampling: false,
            settings,
        }
    }

    /// Takes note of an event. Nothing starts and nothing is reported until [`Self::advance`].
    pub fn handle(&mut self, now: Duration, event: Event, effects: &mut Vec<Effect>) {
        if self.life == Life::Exited {
            return;
        }
        self.now = now;
        match event {
            Event::Connected { kept_jobs } => self.on_connected(&kept_jobs, effects),
            Event::Disconnected => self.on_disconnected(),
            Event::OrdersArrived(orders) => self.on_orders(orders, effects),
            Event::Prepared { run, result } => self.on_prepared(run, result, effects),
            Event::StageEnded { run, outcome, usage } => {
                self.on_stage_ended(run, outcome, usage, effects);
            }
            Event::StagePostponed { run, values, outcome } => {
                self.on_stage_postponed(run, values, outcome, effects)
            }
            Event::OfferTaken { run, after, usage } => {
                self.on_offer_taken(run, after, usage, effects)
            }
            Event::OfferReturned(run) => self.on_offer_returned(run, effects),
            Event::Finished { run, result } => self.on_finished(run, result, effects),
            Event::OutputRead { run, pieces } => self.on_output_read(run, pieces),
            Event::Noticed(notice) => self.unreported.add_notice(notice),
            Event::OutOfStep(job) => self.unreported.add_out_of_step(job),
            Event::ResidentsEnded(job) => self.unreported.add_residents_ended(job),
            Event::LoadSampled { load, shortage } => self.on_load_sampled(load, shortage),
            Event::GpusAppeared(count) => self.on_gpus_appeared(count, effects),
            Event::LifetimeSet(left) => self.departure.set_lifetime(left, now),
            Event::NoticeGiven => self.departure.has_notice = true,
            Event::StopRequested => self.begin_stopping(effects),
        }
    }

    /// Does all that is due: starts stages, reports, connects, stops.
    pub fn advance(&mut self, now: Duration, effects: &mut Vec<Effect>) {
        if self.life == Life::Exited {
            return;
        }
        self.now = now;
        self.window.expire(now);
        self.throttle.raise_if_due(self.slots.stages, now);
        self.watch_life(effects);
        if self.session.is_unanswered(now) {
            effects.push(Effect::Disconnect);
            self.on_disconnected();
        }
        if self.session.begin_dialling(now) {
            effects.push(Effect::Connect);
        }
        if self.offers.is_empty() {
            self.start_stages(effects);
        } else {
            self.review_offers(effects);
        }
        self.prefetch(effects);
        self.return_stale_tasks(effects);
        self.make_offers(effects);
        self.report(effects);
        if self.sample_deadline().is_some_and(|deadline| deadline <= now) {
            self.sampling = true;
            effects.push(Effect::SampleLoad);
        }
        self.exit_if_done(effects);
    }

    /// When to call [`Self::advance`] if nothing happens first. Valid after a call to it.
    pub fn deadline(&self) -> Option<Duration> {
        if self.life == Life::Exited {
            return None;
        }
        let deadlines = [
            self.life_deadline(),
            self.session.deadline(),
            self.report_deadline(),
            self.sweep_deadline(),
            self.window.empties_at(),
            self.sample_deadline(),
            self.throttle.deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Whether it has no task and no unacknowledged result.
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.outbox.is_empty()
    }

    fn on_connected(&mut self, kept_jobs: &[JobKey], effects: &mut Vec<Effect>) {
        let Some(connection) = self.session.begin_greeting(self.now) else { return };
        // Leaving an attempt out of the inventory returns it.
        self.unreported.returned.clear();
        let known = self.runs.keys().copied().chain(self.outbox.attempts());
        let mut inventory: Vec<pb::AttemptId> = known.map(Into::into).collect();
        inventory.sort_unstable();
        let hello = pb::Hello {
            name: self.settings.name.clone(),
            process: self.settings.process,
            connection,
            version: cluster_proto::VERSION.into(),
            capabilities: cluster_proto::spec::CAPABILITIES.iter().map(|&c| c.into()).collect(),
            capacity: Some(self.settings.capacity.clone().into()),
            labels: self.settings.labels.clone(),
            inventory,
            kept_jobs: kept_jobs.iter().map(|job| job.0).collect(),
        };
        let message = Some(pb::agent_message::Message::Hello(hello));
        effects.push(Effect::Send(pb::AgentMessage { message }));
    }

    fn on_disconnected(&mut self) {
        match self.life {
            Life::Working { .. } => self.session.back_off(self.now),
            Life::Stopping { .. } | Life::Exited => self.session.close(),
        }
    }

    /// Only a hello tells a node's capacity, so it connects anew. Its tasks go on meanwhile.
    fn on_gpus_appeared(&mut self, count: u64, effects: &mut Vec<Effect>) {
        let capacity = &mut self.settings.capacity;
        let more = [(GPUS.into(), count.saturating_sub(capacity.amount(GPUS)))];
        capacity.add(&Resources::new(0, 0, more.into()));
        self.slots.grow_to(capacity.clone());
        if matches!(self.life, Life::Working { .. }) {
            effects.push(Effect::Disconnect);
            self.on_disconnected();
        }
    }

    fn on_load_sampled(&mut self, load: pb::HostLoad, shortage: Option<String>) {
        (self.sampling, self.sampled_at) = (false, Some(self.now));
        self.shortage = shortage;
        self.throttle.note_load(&load);
        self.unreported.load = Some(load);
    }

    fn sample_deadline(&self) -> Option<Duration> {
        if self.sampling || (!self.session.is_open() && self.tasks.is_empty()) {
            return None;
        }
        let resting = self.tasks.is_empty() && self.shortage.is_none();
        let interval = if resting { IDLE_SAMPLE_INTERVAL } else { BUSY_SAMPLE_INTERVAL };
        Some(self.sampled_at.map_or(self.now, |at| at + interval))
    }

    /// Why no task may start now, if none may. Later stages of started tasks go on regardless.
    fn withheld(&self) -> Option<&str> {
        let throttled = self.throttle.blocks_tasks(self.slots.stages);
        let leaving = self.departure.has_notice.then_some("it leaves once its tasks have ended");
        self.withheld_from_broadcasts().or(leaving).or(self.shortage.as_deref()).or(throttled)
    }

    fn withheld_from_broadcasts(&self) -> Option<&str> {
        if !matches!(self.life, Life::Working { .. }) {
            Some("the agent is stopping")
        } else if !self.session.has_lease(self.now) {
            Some("the coordinator has been slow to answer")
        } else if self.outbox.is_full() {
            Some("its results wait for the coordinator")
        } else {
            self.throttle.blocks_stages(self.slots.stages)
        }
    }
}

fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}
