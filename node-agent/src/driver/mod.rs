//! Owns the core: turns what happens into its events, and performs its effects.
//!
//! It is one task. Workers' pipes are polled here directly, so a short task costs the agent one
//! wake-up, one read and one write. Only transfers and slow system calls run elsewhere.

mod history;
mod job;
mod link;
mod offers;
mod output;
mod pool;
mod residents;
mod runs;
mod strays;
mod variables;

use std::{
    collections::VecDeque,
    future::poll_fn,
    path::PathBuf,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use anyhow::Context as _;
use cluster_proto::{resources::Resources, transport::Dialer};
use tokio::{
    task::JoinSet,
    time::{Instant, Sleep},
};
use tokio_util::sync::CancellationToken;

use self::{history::History, link::Link, runs::Runs};
use crate::{
    AgentError, Departure,
    core::{Core, Effect, Event, Settings},
    host::{self, Sampler},
    staging::Staging,
    sys::now,
};

/// What the driver needs to know of this node, beside what the core does.
pub struct Node {
    pub name: String,
    pub dir: PathBuf,
    /// The start of the path of each file of large output.
    pub spill_prefix: PathBuf,
    /// As `CUDA_VISIBLE_DEVICES` names them.
    pub gpus: Vec<String>,
    /// Otherwise more may appear, once their driver has made its device files.
    pub gpus_are_declared: bool,
    /// Every worker keeps a shared lock on this.
    pub workers_lock: PathBuf,
    pub nice: u32,
    pub slots: u32,
    pub capacity: Resources,
}

pub struct Driver {
    core: Core,
    events: VecDeque<Event>,
    link: Link,
    runs: Runs,
    staging: Staging,
    /// Away on a blocking thread while it samples.
    sampler: Option<Sampler>,
    sampling: JoinSet<(Sampler, Event, Vec<String>)>,
    finds_gpus: bool,
    alarm: Alarm,
    history: Option<History>,
}

impl Driver {
    pub fn new(
        settings: Settings,
        node: Node,
        staging: Staging,
        dialer: Dialer,
        accepted: CancellationToken,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            core: Core::new(settings, now()),
            events: VecDeque::new(),
            link: Link::new(dialer, accepted),
            finds_gpus: !node.gpus_are_declared,
            history: History::if_wanted(),
            sampler: Some(Sampler::new(node.dir.clone())),
            sampling: JoinSet::new(),
            runs: Runs::new(node, staging.clone())?,
            staging,
            alarm: Alarm::new(),
        })
    }

    pub async fn run(
        mut self,
        stop: CancellationToken,
        departure: Departure,
    ) -> Result<(), AgentError> {
        let left = |deadline: std::time::Instant| deadline - std::time::Instant::now();
        self.events.extend(departure.deadline.map(left).map(Event::LifetimeSet));
        let mut notice = Some(Box::pin(departure.notice.cancelled_owned()));
        let mut stop = pin!(stop.cancelled_owned());
        // The token learns of a signal a turn later, when tasks that got it too may have exited.
        let signalled = Arc::new(AtomicBool::new(false));
        for signal in [libc::SIGTERM, libc::SIGINT] {
            signal_hook::flag::register(signal, signalled.clone())
                .context("cannot handle signals")?;
        }
        let mut stopping = false;
        let mut effects = Vec::new();
        let result = loop {
            if !self.turn(&mut effects) {
                break Ok(());
            }
            let woken = poll_fn(|context| {
                let polled = self.poll_events(context)?;
                if !stopping
                    && (signalled.load(Ordering::SeqCst) || stop.as_mut().poll(context).is_ready())
                {
                    stopping = true;
                    self.events.push_front(Event::StopRequested);
                    return Poll::Ready(Ok(()));
                }
                if notice.take_if(|notice| notice.as_mut().poll(context).is_ready()).is_some() {
                    tracing::info!("leaving once its tasks have ended");
                    self.events.push_front(Event::NoticeGiven);
                    return Poll::Ready(Ok(()));
                }
                polled.map(Ok)
            });
            if let Err(error) = woken.await {
                break Err(error);
            }
        };
        self.link.disconnect();
        self.runs.shut_down().await;
        self.link.hand_on(&self.staging, departure.deadline).await;
        result
    }

    /// Lets the core act on all that has happened, and says whether the agent goes on.
    fn turn(&mut self, effects: &mut Vec<Effect>) -> bool {
        let now = now();
        loop {
            // Some effects are answered at once, and the core should know before it reports.
            let settled = match self.events.pop_front() {
                Some(event) => {
                    if let Some(history) = &mut self.history {
                        history.note_event(&event);
                    }
                    self.core.handle(now, event, effects);
                    false
                }
                None => {
                    self.core.advance(now, effects);
                    true
                }
            };
            if !effects.drain(..).all(|effect| self.perform(effect)) {
                return false;
            }
            if settled && self.events.is_empty() {
                self.alarm.set(self.core.deadline(), now);
                return true;
            }
        }
    }

    fn perform(&mut self, effect: Effect) -> bool {
        if let Some(history) = &mut self.history {
            history.note_effect(&effect);
        }
        let events = &mut self.events;
        match effect {
            Effect::Connect => self.link.connect(self.staging.clone()),
            Effect::Disconnect => self.link.give_up(),
            Effect::Send(message) => self.link.send(message, events),
            Effect::DefineJob { key, id, spec, shared } => {
                self.runs.define_job(key, id, spec, shared)
            }
            Effect::ForgetJob(key) => self.runs.forget_job(key),
            Effect::EndResidents(key) => self.runs.end_residents(key),
            Effect::RemoveJob(key) => self.runs.remove_job(key),
            Effect::Prepare { run, attempt, item, inputs } => {
                self.runs.prepare(run, attempt, item, inputs, events);
            }
            Effect::Launch(launch) => self.runs.launch(launch, events),
            Effect::Offer { launch, start_by } => self.runs.offer(launch, start_by),
            Effect::WithdrawOffers => self.runs.withdraw_offers(events),
            Effect::Kill(run) => self.runs.kill(run, events),
            Effect::ReadOutput { run, stdout_offset, stderr_offset } => {
                self.runs.read_output(run, stdout_offset, stderr_offset);
            }
            Effect::Finish { run, attempt, result } => {
                self.runs.finish(run, attempt, result, events)
            }
            Effect::Release(run) => self.runs.release(run),
            Effect::SampleLoad => {
                self.runs.wake_stopped_workers();
                self.sample_load();
            }
            Effect::Exit => return false,
        }
        true
    }

    fn sample_load(&mut self) {
        let mut sampler = self.sampler.take().expect("the core asks for one sample at a time");
        let finds_gpus = self.finds_gpus;
        self.sampling.spawn_blocking(move || {
            let (load, shortage) = sampler.sample();
            let gpus = if finds_gpus { host::gpus(None) } else { Vec::new() };
            (sampler, Event::LoadSampled { load, shortage }, gpus)
        });
    }

    /// Ready once there are events, or the core's deadline has come.
    fn poll_events(&mut self, context: &mut Context) -> Poll<Result<(), AgentError>> {
        self.runs.poll(context, &mut self.events);
        self.link.poll(context, &self.staging, &mut self.events)?;
        if let Poll::Ready(Some(Ok((sampler, event, gpus)))) = self.sampling.poll_join_next(context)
        {
            self.sampler = Some(sampler);
            self.events.push_back(event);
            if let Some(appeared) = self.runs.offer_gpus(gpus) {
                // The core will connect anew, and that is no trouble to log.
                self.link.disconnect();
                self.events.push_back(appeared);
            }
        }
        let due = self.alarm.poll(context);
        if due || !self.events.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}

/// A timer that may ring early, so that it need not be moved for every task.
struct Alarm {
    sleep: Pin<Box<Sleep>>,
    set_for: Option<Duration>,
}

impl Alarm {
    fn new() -> Self {
        Self { sleep: Box::pin(tokio::time::sleep(Duration::ZERO)), set_for: None }
    }

    fn set(&mut self, deadline: Option<Duration>, now: Duration) {
        let is_sooner = |deadline: &Duration| self.set_for.is_none_or(|set| *deadline < set);
        if let Some(deadline) = deadline.filter(is_sooner) {
            let wait = deadline.saturating_sub(now).min(Duration::from_secs(3600));
            self.sleep.as_mut().reset(Instant::now() + wait);
            self.set_for = Some(now + wait);
        }
    }

    /// Whether it rings now.
    fn poll(&mut self, context: &mut Context) -> bool {
        self.set_for.take_if(|_| self.sleep.as_mut().poll(context).is_ready()).is_some()
    }
}
