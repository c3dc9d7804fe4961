//! Machines on demand: asks a provider for nodes while tasks wait that could run on them.

mod plan;
mod pool;
mod provider;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use cluster_client::Client;
use cluster_proto::{
    pb,
    resources::{GPUS, Resources, SLOT},
    spec::CAPABILITIES,
};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

pub use self::{
    plan::Limits,
    provider::{Machine, Order, Provider, Request, State},
};
use self::{
    plan::{Facts, Plan, plan},
    pool::Pool,
};
use crate::{Error, Result};

/// The coordinator is asked this often, and a provider, which many people share, less.
const ROUND: Duration = Duration::from_secs(1);
const LISTING_WHILE_WAITING: Duration = Duration::from_secs(4);
const LISTING_AT_REST: Duration = Duration::from_secs(60);
const LULL: Duration = Duration::from_secs(10);
const FIRST_BACK_OFF: Duration = Duration::from_secs(2);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
const ASKS_PER_ROUND: u32 = 16;
/// Longer than an agent is given to leave.
const STOPPING_TIME: Duration = Duration::from_secs(100);
const FAILURES_WHILE_STOPPING: u32 = 4;

pub struct Scaler<P> {
    provider: P,
    pool: Pool,
    machine: Machine,
    limits: Limits,
    idle_timeout: Duration,
    /// What its nodes offer, if that was left to the provider.
    seen_memory: Option<u64>,
    /// Those of any of its nodes, which may all lack a container runtime. Empty until one joins.
    seen_capabilities: BTreeSet<String>,

    requests: Vec<(u32, Request)>,
    listed_at: Option<Instant>,
    joined: BTreeSet<u32>,
    /// The ids of the requests that this process made, until they join or are withdrawn.
    awaited: BTreeMap<u32, String>,
    wanted: VecDeque<(Instant, u32)>,
    /// Whether tasks wait that only their timeout keeps from such a node, and no others.
    are_too_long: bool,

    /// Since a node last joined.
    failures: u32,
    resting_until: Instant,
    trouble: Option<String>,
    /// What users are told.
    shown: pb::Scaler,
}

/// What would be done now.
pub struct Preview {
    pub tasks: u64,
    pub nodes: usize,
    /// In the provider's own form, for one node.
    pub request: String,
}

impl<P: Provider> Scaler<P> {
    pub fn new(
        client: Client,
        provider: P,
        machine: Machine,
        limits: Limits,
        idle_timeout: Duration,
    ) -> Result<Self> {
        let pool = Pool::new(client, &format!("{} {}", P::NAME, provider.place()), &machine)?;
        let shown =
            pb::Scaler { name: pool.name.clone(), provider: P::NAME.into(), ..<_>::default() };
        Ok(Self {
            provider,
            pool,
            machine,
            limits,
            idle_timeout,
            seen_memory: None,
            seen_capabilities: BTreeSet::new(),
            requests: Vec::new(),
            listed_at: None,
            joined: BTreeSet::new(),
            awaited: BTreeMap::new(),
            wanted: VecDeque::new(),
            are_too_long: false,
            failures: 0,
            resting_until: Instant::now(),
            trouble: None,
            shown,
        })
    }

    /// Changes nothing.
    pub async fn preview(&mut self) -> Result<Preview> {
        self.check().await?;
        self.list().await?;
        let tasks = self.look(None).await?;
        let order = self.order(self.limits.most, String::new());
        let nodes = self.plan(u32::MAX).ask.len();
        Ok(Preview { tasks, nodes, request: self.provider.describe(&order)? })
    }

    /// Goes on until `stop`, whatever fails, and then gives every machine back.
    pub async fn run(mut self, stop: CancellationToken) -> Result<()> {
        let _lock = self.pool.lock()?;
        let (Limits { most, .. }, name) = (self.limits, &self.pool.name);
        tracing::info!("asking {} for up to {most} nodes, named {name}-N", P::NAME);
        if let Some(Err(error)) = stop.run_until_cancelled(self.check()).await {
            self.note_failure(error.to_string());
        }
        let mut is_cut_off = false;
        while !stop.is_cancelled() {
            match self.look(Some(self.shown.clone())).await {
                Ok(_) => {
                    is_cut_off = false;
                    if let Err(error) = self.act(&stop).await {
                        self.note_failure(error.to_string());
                    }
                    self.show_progress();
                }
                Err(_) if is_cut_off => {}
                Err(error) => {
                    is_cut_off = true;
                    tracing::warn!("{error}; trying on");
                }
            }
            stop.run_until_cancelled(sleep(ROUND)).await;
        }
        self.give_all_back().await
    }

    async fn check(&self) -> Result<()> {
        // No request ever has this number.
        self.provider.check(&self.order(0, String::new())).await
    }

    fn order(&self, number: u32, token: String) -> Order<'_> {
        Order {
            pool: &self.pool.name,
            name: self.pool.name_of(number),
            machine: &self.machine,
            idle_timeout: (number > self.limits.least).then_some(self.idle_timeout),
            token,
            token_file: self.pool.token_file(number),
        }
    }

    /// Learns from the coordinator who has joined and what waits. Gives the number of such tasks.
    async fn look(&mut self, scaler: Option<pb::Scaler>) -> Result<u64> {
        // Nodes first: one that has reported its load has been given its tasks.
        let mut nodes = self.pool.nodes().await?;
        nodes.retain(|(number, node)| node.load.is_some() || self.joined.contains(number));
        self.joined = nodes.iter().map(|(number, _)| *number).collect();
        for (number, node) in nodes {
            self.seen_memory = node.capacity.map(|capacity| capacity.memory_bytes);
            self.seen_capabilities.extend(node.capabilities);
            if self.awaited.remove(&number).is_some() {
                tracing::info!("{} has joined", node.name);
                (self.failures, self.trouble, self.resting_until) = (0, None, Instant::now());
            }
        }
        let answer =
            self.pool.ask_coordinator(&pb::ScaleRequest { scaler, ..self.shape() }).await?;
        let lull = LULL.min(self.idle_timeout);
        self.wanted.retain(|(when, _)| when.elapsed() < lull);
        self.wanted.push_back((Instant::now(), answer.nodes));
        if answer.tasks == 0 {
            self.warn_of_long_timeouts().await?;
        }
        Ok(answer.tasks)
    }

    async fn warn_of_long_timeouts(&mut self) -> Result<()> {
        let mut shape = self.shape();
        let Some(seconds) = shape.seconds_left.take() else { return Ok(()) };
        let are_too_long = self.pool.ask_coordinator(&shape).await?.tasks > 0
            // A job may have come between the two questions.
            && (self.are_too_long || self.pool.ask_coordinator(&self.shape()).await?.tasks == 0);
        if !std::mem::replace(&mut self.are_too_long, are_too_long) && are_too_long {
            tracing::warn!(
                "no node is asked for tasks whose --timeout is over the {seconds}s that --time \
                 leaves them; raise --time, or lower theirs with `cluster change`"
            );
        }
        Ok(())
    }

    fn shape(&self) -> pb::ScaleRequest {
        let Machine { cpus, memory, gpus, labels, time } = self.machine.clone();
        let memory = memory.or(self.seen_memory).unwrap_or(u64::MAX);
        let capacity = Resources::new(u64::from(cpus) * SLOT, memory, [(GPUS.into(), gpus)].into());
        // Short of what it is lent for by more than an agent needs to start and to leave.
        let usable = |time: Duration| time - (time / 4).min(Duration::from_secs(90));
        let offered = CAPABILITIES.iter().filter(|name| !P::LACKS.contains(name));
        let seen = &self.seen_capabilities;
        let offered = offered.filter(|name| seen.is_empty() || seen.contains(**name));
        pb::ScaleRequest {
            capacity: Some(capacity.into()),
            labels,
            capabilities: offered.map(|&name| name.into()).collect(),
            seconds_left: time.map(|time| usable(time).as_secs()),
            ..Default::default()
        }
    }

    fn plan(&self, may_ask: u32) -> Plan {
        let counts = || self.wanted.iter().map(|(_, count)| *count);
        let (wanted, lately_wanted) =
            (counts().next_back().unwrap_or(0), counts().max().unwrap_or(0));
        let (requests, joined) = (&self.requests, &self.joined);
        plan(self.limits, &Facts { requests, joined, wanted, lately_wanted, may_ask })
    }

    async fn act(&mut self, stop: &CancellationToken) -> Result<()> {
        let may_ask = match self.failures {
            0 => ASKS_PER_ROUND,
            // One at a time, until a node joins.
            _ => u32::from(self.resting_until <= Instant::now() && self.awaited.is_empty()),
        };
        let intended = self.plan(may_ask);
        let is_waiting = !self.pool.with_tokens()?.is_subset(&self.joined)
            || self.requests.iter().any(|(at, one)| !one.has_ended() && !self.joined.contains(at));
        let age = if is_waiting { LISTING_WHILE_WAITING } else { LISTING_AT_REST };
        let is_fresh = self.listed_at.is_some_and(|at| at.elapsed() < age);
        let would_withdraw = !intended.withdraw.is_empty() && self.trouble.is_none();
        if is_fresh && intended.ask.is_empty() && !would_withdraw {
            return Ok(());
        }
        // Nothing is done on an old list.
        let failures = self.failures;
        self.list().await?;
        if self.requests.iter().any(|(_, request)| !request.has_ended()) {
            // The provider answers, and has requests in hand.
            self.trouble = None;
        }
        self.clear_ended().await?;
        let Plan { ask, withdraw, .. } = self.plan(may_ask * u32::from(self.failures == failures));
        self.withdraw(&withdraw).await?;
        for number in ask.into_iter().take_while(|_| !stop.is_cancelled()) {
            let order = self.order(number, self.pool.make_token(number).await?);
            let (id, name) = (self.provider.ask(&order).await?, order.name);
            tracing::info!("asked {} for {name}, as {id}", P::NAME);
            self.awaited.insert(number, id.clone());
            let request = Request { name, id, state: State::Waiting, words: String::new() };
            self.requests.push((number, request));
            self.trouble = None;
        }
        Ok(())
    }

    async fn list(&mut self) -> Result<()> {
        self.listed_at = Some(Instant::now());
        let listed = self.provider.list(&self.pool.name).await?.into_iter();
        self.requests =
            listed.filter_map(|one| Some((self.pool.number_of(&one.name)?, one))).collect();
        Ok(())
    }

    async fn withdraw(&mut self, requests: &[Request]) -> Result<()> {
        if requests.is_empty() {
            return Ok(());
        }
        self.provider.withdraw(requests).await?;
        for (_, request) in self.requests.iter_mut().filter(|(_, one)| requests.contains(one)) {
            tracing::info!("gave back {}", request.name);
            self.awaited.retain(|_, id| *id != request.id);
            request.state = State::Ending;
        }
        Ok(())
    }

    /// Clears away every machine that has gone, and notes why if it never came.
    async fn clear_ended(&mut self) -> Result<()> {
        let mut failure = None;
        for number in &self.pool.with_tokens()? - &self.joined {
            let own = || self.requests.iter().filter(|(at, _)| *at == number).map(|(_, one)| one);
            if own().any(|request| !request.has_ended()) {
                continue;
            }
            let name = self.pool.name_of(number);
            if let Some(id) = self.awaited.remove(&number) {
                let ended = own().find(|request| request.id == id);
                if ended.is_none_or(|request| request.state == State::Failed) {
                    let words = ended.map_or("it is no longer listed", |request| &request.words);
                    let log = self.provider.last_words(&name).await;
                    failure = Some(format!("{name} ended before it joined: {words}\n{log}"));
                }
            }
            self.provider.clear(&name).await?;
            self.pool.revoke(number).await?;
        }
        failure.into_iter().for_each(|words| self.note_failure(words));
        Ok(())
    }

    fn note_failure(&mut self, words: String) {
        let pause = (FIRST_BACK_OFF * (1 << self.failures.min(16))).min(LONGEST_BACK_OFF);
        tracing::warn!("{}; asking for no machine for {pause:?}", words.trim());
        self.failures = self.failures.saturating_add(1);
        self.resting_until = Instant::now() + pause;
        self.trouble = Some(words.trim().to_owned());
    }

    fn show_progress(&mut self) {
        let coming = self.plan(0).coming;
        let waiting = coming.iter().find(|request| !request.words.is_empty());
        if let Some(Request { name, words, .. }) = waiting.filter(|it| it.words != self.shown.note)
            && self.trouble.is_none()
        {
            tracing::info!("{name} waits: {words}");
        }
        self.shown.coming_nodes = coming.len() as u32;
        self.shown.is_failing = self.trouble.is_some();
        let words = self.trouble.as_ref().or(waiting.map(|request| &request.words));
        self.shown.note = words.cloned().unwrap_or_default();
        self.shown.is_full = self.joined.len() >= self.limits.most as usize;
    }

    async fn give_all_back(&mut self) -> Result<()> {
        let (began, mut failures) = (Instant::now(), 0);
        self.joined.clear();
        self.awaited.clear();
        let outcome = loop {
            match self.give_back().await {
                Ok(0) => break Ok(()),
                Ok(count) if began.elapsed() > STOPPING_TIME => {
                    break Err(Error::LeftBehind(count));
                }
                Ok(_) => sleep(ROUND).await,
                // Nobody else would withdraw what waits, and a busy provider fails now and then.
                Err(error)
                    if failures < FAILURES_WHILE_STOPPING && began.elapsed() < STOPPING_TIME =>
                {
                    tracing::warn!("{error}; trying again to give every machine back");
                    failures += 1;
                    sleep(ROUND * failures).await;
                }
                Err(error) => break Err(error),
            }
        };
        let scaler = Some(self.shown.clone());
        let last = pb::ScaleRequest { scaler, stopped: true, ..self.shape() };
        // The coordinator also forgets a scaler that falls silent.
        self.pool.ask_coordinator(&last).await.ok();
        outcome
    }

    /// Gives the number of requests that have yet to end.
    async fn give_back(&mut self) -> Result<usize> {
        self.list().await?;
        let all = self.requests.iter().map(|(_, request)| request);
        let standing = all.filter(|one| matches!(one.state, State::Waiting | State::Running));
        self.withdraw(&Vec::from_iter(standing.cloned())).await?;
        self.clear_ended().await?;
        Ok(self.requests.iter().filter(|(_, request)| !request.has_ended()).count())
    }
}
