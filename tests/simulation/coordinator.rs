//! The coordinator's process: its turns, its crashes, and the checks on what it commits.

use std::{collections::BTreeMap, time::Duration};

use cluster_coordinator::{
    Config,
    copies::ExchangeId,
    core::{Effects, Now, SessionId},
    edge::{Hello, Report},
    engine::{Attendance, BuiltPlanner, Engine, Error},
    store::Store,
};
use cluster_node_agent::core::{Event, RunId};
use cluster_proto::{
    identity::{Caller, Role},
    ids::{AttemptId, JobKey},
    pb::{self, NodeState, agent_message::Message},
};

use crate::{
    disk::BLOB_BYTES,
    harness::postgres::PostgresServer,
    host::HostStep,
    millis,
    network::Towards,
    workflows::Call,
    world::{AGENT_TIMEOUT, Step, World},
};

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Request {
    Message(usize, pb::AgentMessage),
    Closed(usize),
    Upload {
        host: usize,
        process: u64,
        run: RunId,
        request: pb::ReserveRequest,
    },
    User(usize),
    Workflow(Call),
    Evict(usize),
    Lend(AttemptId, Duration),
    /// With the number of starts, since a call ends with its coordinator.
    StopLending(Attendance, u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    BeforeCommit,
    AfterCommit,
}

pub struct Coordinator {
    pub config: Config,
    pub wall_clock_offset_micros: i64,
    /// How the next turn ends, and how long the coordinator then stays down.
    pub crash: Option<(Crash, Duration)>,
    pub stalled_until: Duration,
    pub disk_full_until: Duration,
    /// Each with the time at which its building ends.
    pub planners: Vec<(Duration, BuiltPlanner)>,
    /// The store of a coordinator that is down.
    store: Option<Store>,
    _server: Option<PostgresServer>,
    starts: u32,
    inbox: Vec<Request>,
    turn_due: Option<Duration>,
    /// The blobs that each attempt was told to read.
    granted: BTreeMap<AttemptId, Vec<pb::Content>>,
    /// Whether anything was stored since the ledger was last checked.
    has_written: bool,
}

impl Coordinator {
    pub fn new() -> Self {
        let (store, server) = crate::stores::open();
        Self {
            config: Config {
                agent_timeout: AGENT_TIMEOUT,
                spool_limit: 4 * BLOB_BYTES,
                ..Config::new("".into())
            },
            wall_clock_offset_micros: 1_800_000_000_000_000,
            crash: None,
            stalled_until: Duration::ZERO,
            disk_full_until: Duration::ZERO,
            planners: Vec::new(),
            store: Some(store),
            _server: server,
            starts: 0,
            inbox: Vec::new(),
            turn_due: None,
            granted: BTreeMap::new(),
            has_written: false,
        }
    }
}

impl World {
    pub fn start_coordinator(&mut self) {
        let (store, files) = (self.coordinator.store.take().unwrap(), Box::new(self.disk.clone()));
        self.engine =
            Some(Engine::open(store, files, &self.coordinator.config, self.clock()).unwrap());
        self.coordinator.starts += 1;
        self.coordinator.has_written = false;
        self.request_turn(self.now);
    }

    pub fn receive(&mut self, request: Request) {
        if let Request::User(index) = request {
            let user = &self.users[index];
            if user.is_done() && !self.is_stormy() {
                return;
            }
            let is_early = user.earlier_jobs().any(|key| self.user(key).is_unsubmitted());
            let pause = millis(if user.is_done() { 1_000 } else { self.rng.u64(20..300) });
            self.schedule(self.now + pause, Step::Request(Request::User(index)));
            let is_same =
                |waiting: &Request| matches!(waiting, Request::User(same) if *same == index);
            if is_early || self.coordinator.inbox.iter().any(is_same) {
                return;
            }
        }
        if let (Request::Workflow(Call::Runner), Some(workflow)) = (&request, &self.workflow) {
            if workflow.runner.is_done() {
                return;
            }
            let pause = millis(self.rng.u64(20..150));
            self.schedule(self.now + pause, Step::Request(Request::Workflow(Call::Runner)));
        }
        if self.engine.is_some() {
            self.coordinator.inbox.push(request);
            let disk = if self.is_stormy() {
                millis(self.rng.u64(..10))
            } else {
                Duration::from_micros(300)
            };
            self.request_turn(self.now + disk);
        }
    }

    pub fn turn(&mut self) {
        if self.coordinator.turn_due.take_if(|due| *due == self.now).is_none() {
            return;
        }
        if self.now < self.coordinator.stalled_until {
            return self.request_turn(self.coordinator.stalled_until);
        }
        let may_speak = self.leader_may_speak();
        let Some(mut engine) = self.engine.take() else { return };
        self.disk.set_filled(self.now < self.coordinator.disk_full_until);
        engine.begin(self.clock());
        let (mut heard, mut answers) = (Vec::new(), Vec::new());
        let built = self.coordinator.planners.extract_if(.., |(due, _)| *due <= self.now);
        built.for_each(|(_, planner)| engine.on_planner_built(planner));
        let is_runner = |request: &Request| matches!(request, Request::Workflow(Call::Runner));
        let has_runner = self.coordinator.inbox.iter().any(is_runner);
        for request in std::mem::take(&mut self.coordinator.inbox) {
            self.trace(|| format!("coordinator sees {request:?}"));
            if let Request::User(index) = request {
                let starts = self.coordinator.starts;
                self.users[index].call(&mut engine, starts, &mut self.history, &self.disk);
                heard.push(index);
            } else {
                answers.extend(self.serve(&mut engine, request));
            }
        }
        self.drain_and_undrain(&mut engine);
        self.tidy(&mut engine);
        let crash = self.coordinator.crash.take();
        let commits = crash.is_none_or(|(when, _)| when == Crash::AfterCommit);
        let committed = commits.then(|| engine.commit().unwrap());
        if commits {
            self.note_fates(&mut engine);
        }
        if let Some((_, downtime)) = crash {
            return self.go_down(engine.store, downtime);
        }
        if !may_speak {
            // It has thawed too late, though nobody has taken over yet.
            return self.lose_engine(engine.store);
        }
        if self.is_thorough {
            engine.core.check_invariants();
        }
        let committed = committed.unwrap();
        self.coordinator.has_written |= committed.synced;
        self.perform_effects(&engine, committed.effects);
        answers.into_iter().for_each(|answer| self.schedule(self.now + self.latency, answer));
        for index in heard {
            self.users[index].hear(&mut engine, &self.history, &self.disk, &mut self.rng);
        }
        if let Some(workflow) = &mut self.workflow {
            if has_runner {
                workflow.hear(&mut engine, &self.disk, !self.storm_ends.is_zero());
            }
            self.after_workflow_turn(&mut engine, committed.peers);
        }
        self.request_turn(engine.next_turn().max(self.now + Duration::from_micros(100)));
        self.engine = Some(engine);
    }

    /// Every stored byte is counted, and the inputs of every attempt that a node has are there.
    pub fn check_blobs(&mut self) {
        let Some(engine) = &self.engine else { return };
        if std::mem::take(&mut self.coordinator.has_written) {
            engine.check_ledger();
        }
        self.coordinator.granted.retain(|attempt, _| engine.core.node_with(*attempt).is_some());
        for (attempt, inputs) in &self.coordinator.granted {
            assert!(inputs.iter().all(|input| self.disk.has(input)), "{attempt} lost an input");
        }
    }

    fn clock(&self) -> Now {
        let unix_micros = self.coordinator.wall_clock_offset_micros + self.now.as_micros() as i64;
        Now { elapsed: self.now, unix_micros }
    }

    pub fn request_turn(&mut self, at: Duration) {
        let at = at.max(self.coordinator.stalled_until).max(self.now);
        if self.coordinator.turn_due.is_none_or(|due| at < due) {
            self.coordinator.turn_due = Some(at);
            self.schedule(at, Step::Turn);
        }
    }

    /// Returns what happens after the commit.
    fn serve(&mut self, engine: &mut Engine, request: Request) -> Option<Step> {
        match request {
            Request::Message(stream, pb::AgentMessage { message }) => {
                let session = SessionId(stream as u64);
                match message.unwrap() {
                    Message::Report(report) => {
                        engine.report(session, Report::check(report)).unwrap()
                    }
                    Message::Hello(hello) => {
                        match engine.hello(session, Hello::check(&Caller::Local, hello).unwrap()) {
                            Ok(()) => {}
                            Err(Error::Refused(_)) => self.tell_agent(stream, Event::Disconnected),
                            Err(error) => panic!("{error}"),
                        }
                    }
                }
            }
            Request::Closed(stream) => {
                engine.disconnected(SessionId(stream as u64));
                engine.copies.on_closed(ExchangeId(stream as u64));
            }
            Request::Workflow(call) => self.serve_workflow(engine, call, self.coordinator.starts),
            Request::Upload { host, process, run, request } => {
                let caller = Caller::Member { name: format!("node{host}"), role: Role::Agent };
                let answer = self.disk.upload(engine, &caller, &request);
                // An attempt that is refused is no longer current, and its result will be ignored.
                let over = matches!(answer, Ok(true) | Err(Error::Refused(_)));
                return over.then_some(Step::Host { host, process, step: HostStep::Uploaded(run) });
            }
            Request::Evict(host) => {
                self.excuse(host, AGENT_TIMEOUT);
                self.end_agent(host);
                self.schedule(self.now + millis(300), Step::StartAgent(host));
                engine.core.on_evicted(&self.hosts[host].settings.name);
            }
            Request::Lend(attempt, span) => {
                let request = pb::AttendRequest {
                    parent_job_id: engine.core.record(attempt.job)?.id,
                    parent_task: attempt.task,
                    lend_only: true,
                    ..Default::default()
                };
                let call = engine.attend(&self.user(attempt.job).caller(), request).unwrap();
                let end = Request::StopLending(call, self.coordinator.starts);
                self.schedule(self.now + span, Step::Request(end));
            }
            Request::StopLending(call, starts) if starts == self.coordinator.starts => {
                engine.leave(call)
            }
            Request::StopLending(..) => {}
            Request::User(_) => unreachable!(),
        }
        None
    }

    fn drain_and_undrain(&self, engine: &mut Engine) {
        for host in self.hosts.iter().filter(|host| !host.drained_until.is_zero()) {
            let (name, wanted) = (&host.settings.name, self.now < host.drained_until);
            let state = engine.core.describe_node(name).map(|node| node.state());
            if state.is_some_and(|state| {
                state != NodeState::Lost && (state == NodeState::Draining) != wanted
            }) {
                engine.core.on_drain(name, wanted);
            }
        }
    }

    /// Retention may delete only a finished job that nobody watches or has yet to collect.
    fn tidy(&mut self, engine: &mut Engine) {
        let is_watched = |key: JobKey| self.workflow.is_some() || self.user(key).is_watching();
        let show = |engine: &mut Engine| -> Vec<_> {
            let unwatched = self.users.iter().filter(|user| !user.is_watching());
            unwatched.map(|user| (user.key, engine.describe_progress(user.key).ok())).collect()
        };
        let before = show(engine);
        engine.tidy(is_watched).unwrap();
        let after = show(engine);
        for ((key, before), (_, after)) in before.into_iter().zip(after) {
            if let (Some(job), None) = (before, after) {
                assert!(job.finished && job.uncollected == 0, "retention deleted {job:?}");
                self.users[key.0 as usize - 1].may_be_gone = true;
            }
        }
    }

    fn perform_effects(&mut self, engine: &Engine, effects: Effects) {
        effects.log.iter().for_each(|line| self.trace(|| line.clone()));
        for (SessionId(stream), orders) in effects.orders {
            let host = &self.hosts[self.streams[stream as usize].host];
            for grant in
                orders.grants.iter().filter(|_| self.is_thorough && self.workflow.is_none())
            {
                let attempt = AttemptId::from(grant.attempt.unwrap());
                let is_broadcast = self.user(attempt.job).plan.spec.broadcast;
                assert!(
                    is_broadcast || host.drained_until <= self.now,
                    "a drained node got {attempt}"
                );
                let block = grant.item.iter().flat_map(|item| item.stdin.as_deref());
                let inputs = grant.inputs.iter().flat_map(|file| &file.content).chain(block);
                let inputs: Vec<_> = inputs.cloned().collect();
                let is_current = engine.core.node_with(attempt).is_some();
                assert!(!is_current || inputs.iter().all(|input| self.disk.has(input)));
                self.coordinator.granted.insert(attempt, inputs);
            }
            self.tell_agent(stream as usize, Event::OrdersArrived(orders));
        }
        for SessionId(stream) in effects.closed {
            self.tell_agent(stream as usize, Event::Disconnected);
        }
    }

    fn tell_agent(&mut self, stream: usize, event: Event) {
        let host = self.streams[stream].host;
        let process = self.hosts[host].settings.process;
        let step = Step::Host { host, process, step: HostStep::FromStream(stream, event) };
        self.transmit(stream, Towards::Agent, step);
    }

    fn go_down(&mut self, store: Store, downtime: Duration) {
        self.trace(|| "coordinator crashes".to_owned());
        self.lose_engine(store);
        match self.heads {
            Some(_) => self.kill_leader(downtime),
            None => self.schedule(self.now + downtime, Step::StartCoordinator),
        }
    }

    /// Only what was committed is left.
    pub fn lose_engine(&mut self, mut store: Store) {
        store.roll_back().unwrap();
        self.coordinator.inbox.clear();
        self.coordinator.planners.clear();
        self.coordinator.store = Some(store);
        (0..self.streams.len()).for_each(|stream| self.break_stream(stream));
    }
}
