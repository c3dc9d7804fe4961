//! A simulated agent: the real agent's core on a real connection, with no processes behind it.
//!
//! A task `sleep SECONDS` takes that long. Any other succeeds at once.

use std::{
    collections::{BTreeMap, VecDeque},
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use cluster_node_agent::core::{Core, Effect, Event, Launch, RunId, Settings};
use cluster_proto::{
    limits,
    pb::{self, Cause, agent_message::Message, agents_client::AgentsClient},
    transport::Dialer,
};
use tokio::{
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::Counters;

pub struct Agent {
    core: Core,
    dialer: Dialer,
    counters: Arc<Counters>,
    born: Instant,
    link: Option<Link>,
    events: VecDeque<Event>,
    /// How long each running task takes, by when it ends.
    sleepers: BTreeMap<(Duration, RunId), Duration>,
    /// No worker takes one, so each stands until the core withdraws it.
    offers: Vec<RunId>,
    /// When each unanswered ping went out.
    pings: VecDeque<(u64, Instant)>,
}

/// Dropping it ends the stream. The core bounds what either queue can hold.
struct Link {
    outgoing: UnboundedSender<pb::AgentMessage>,
    incoming: UnboundedReceiver<Event>,
    _reader: JoinSet<()>,
}

impl Agent {
    pub fn new(settings: Settings, dialer: Dialer, counters: Arc<Counters>) -> Self {
        Self {
            core: Core::new(settings, Duration::ZERO),
            dialer,
            counters,
            born: Instant::now(),
            link: None,
            events: VecDeque::new(),
            sleepers: BTreeMap::new(),
            offers: Vec::new(),
            pings: VecDeque::new(),
        }
    }

    pub async fn run(mut self) {
        let mut alarm = pin!(sleep_until(self.born));
        loop {
            self.settle();
            let next_end = self.sleepers.keys().next().map(|&(end, _)| end);
            let deadline = next_end.into_iter().chain(self.core.deadline()).min();
            alarm.as_mut().reset(self.born + deadline.unwrap_or_default());
            tokio::select! {
                Some(event) = async { self.link.as_mut()?.incoming.recv().await } => self.hear(event),
                () = &mut alarm, if deadline.is_some() => {}
            }
        }
    }

    /// Drives the core until it waits for time or for the coordinator.
    fn settle(&mut self) {
        let mut effects = Vec::new();
        loop {
            let now = self.born.elapsed();
            while let Some(sleeper) = self.sleepers.first_entry().filter(|it| it.key().0 <= now) {
                let ((_, run), length) = sleeper.remove_entry();
                self.end_stage(run, Cause::Succeeded, length);
            }
            for event in self.events.drain(..) {
                self.core.handle(now, event, &mut effects);
            }
            self.core.advance(now, &mut effects);
            effects.drain(..).for_each(|effect| self.perform(effect, now));
            if self.events.is_empty() {
                return;
            }
        }
    }

    fn perform(&mut self, effect: Effect, now: Duration) {
        match effect {
            Effect::Connect => self.link = Some(Link::open(self.dialer.clone())),
            Effect::Disconnect => self.link = None,
            Effect::Send(message) => self.send(message),
            Effect::Launch(launch) => match length_of(&launch) {
                Some(length) => drop(self.sleepers.insert((now + length, launch.run), length)),
                None => self.end_stage(launch.run, Cause::Succeeded, Duration::ZERO),
            },
            Effect::Offer { launch, .. } => self.offers.push(launch.run),
            Effect::WithdrawOffers => {
                self.events.extend(self.offers.drain(..).map(Event::OfferReturned));
            }
            Effect::Kill(run) => {
                let killed = self.sleepers.extract_if(.., |key, _| key.1 == run).next();
                if let Some(((end, _), length)) = killed {
                    self.end_stage(run, Cause::Cancelled, now + length - end);
                }
            }
            Effect::Prepare { run, .. } => {
                self.events.push_back(Event::Prepared { run, result: Ok(()) });
            }
            Effect::Finish { run, result, .. } => {
                self.events.push_back(Event::Finished { run, result });
            }
            Effect::SampleLoad => {
                let load = pb::HostLoad::default();
                self.events.push_back(Event::LoadSampled { load, shortage: None });
            }
            _ => {}
        }
    }

    fn end_stage(&mut self, run: RunId, cause: Cause, ran_for: Duration) {
        // As many bytes on the wire and in the store as a small program's real figures.
        let usage = pb::StageUsage {
            wall_micros: ran_for.as_micros() as u64 + 500,
            cpu_micros: 500,
            peak_memory_bytes: 2 << 20,
            ..Default::default()
        };
        let outcome = pb::Outcome::new(cause, "");
        self.events.push_back(Event::StageEnded { run, outcome, usage });
    }

    fn send(&mut self, message: pb::AgentMessage) {
        match &message.message {
            Some(Message::Report(report)) if report.ping != 0 => {
                self.pings.push_back((report.ping, Instant::now()));
            }
            _ => {}
        }
        if let Some(link) = &self.link {
            // If the stream has closed, its reader is about to say so.
            link.outgoing.send(message).ok();
        }
    }

    fn hear(&mut self, event: Event) {
        match &event {
            Event::OrdersArrived(orders) => {
                if orders.welcome.is_some() {
                    self.pings.clear();
                    self.counters.welcomed.fetch_add(1, Relaxed);
                }
                self.counters.granted.fetch_add(orders.grants.len() as u64, Relaxed);
                self.counters.acknowledged.fetch_add(orders.acknowledged.len() as u64, Relaxed);
                while let Some((_, sent)) = self.pings.pop_front_if(|ping| ping.0 <= orders.pong) {
                    self.counters.answers.fetch_add(1, Relaxed);
                    self.counters
                        .answer_micros
                        .fetch_add(sent.elapsed().as_micros() as u64, Relaxed);
                }
            }
            Event::Disconnected => self.link = None,
            _ => {}
        }
        self.events.push_back(event);
    }
}

fn length_of(launch: &Launch) -> Option<Duration> {
    let seconds = launch.values.first()?.strip_prefix(b"sleep ")?;
    Some(Duration::from_secs_f64(str::from_utf8(seconds).ok()?.parse().ok()?))
}

impl Link {
    fn open(dialer: Dialer) -> Self {
        let (outgoing, messages) = mpsc::unbounded_channel();
        let (events, incoming) = mpsc::unbounded_channel();
        let mut reader = JoinSet::new();
        reader.spawn(async move {
            // Whatever ended the stream, the core dials again.
            converse(&dialer, messages, &events).await.ok();
            events.send(Event::Disconnected).ok();
        });
        Self { outgoing, incoming, _reader: reader }
    }
}

async fn converse(
    dialer: &Dialer,
    messages: UnboundedReceiver<pb::AgentMessage>,
    events: &UnboundedSender<Event>,
) -> anyhow::Result<()> {
    let channel = dialer.connect().await?;
    events.send(Event::Connected { kept_jobs: Vec::new() })?;
    let mut client = AgentsClient::new(channel).max_decoding_message_size(limits::MESSAGE_BYTES);
    let mut stream = client.session(UnboundedReceiverStream::new(messages)).await?.into_inner();
    while let Some(orders) = stream.message().await? {
        events.send(Event::OrdersArrived(orders))?;
    }
    Ok(())
}
