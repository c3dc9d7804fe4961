//! The clock, the queue of what happens next, and the coordinator's turns.

use std::{collections::BTreeMap, time::Duration};

use cluster_coordinator::{
    Config,
    core::{Now, SessionId},
    edge::{Hello, Report},
    engine::{Engine, Error},
    store::Store,
};
use cluster_node_agent::core::{Event, RunId};
use cluster_proto::{
    identity::{Caller, Role},
    ids::{AttemptId, JobKey},
    pb::{self, BlobUse, agent_message::Message},
};
use fastrand::Rng;

use crate::{
    disk::Disk,
    faults::Fault,
    host::{BLOB_BYTES, Host, HostStep, blob, reservation},
    ledger::Ledger,
    millis,
    network::{Stream, Towards},
    plan::{JobPlan, TaskPlan},
    submitter::Submitter,
};

pub const AGENT_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub enum Step {
    Host {
        host: usize,
        process: u64,
        step: HostStep,
    },
    StartAgent(usize),
    Request(Request),
    /// A message on its way, which is lost if its stream breaks first.
    Carried(usize, Box<Step>),
    Turn,
    StartCoordinator,
    Fault(Fault),
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Request {
    Message(usize, pb::AgentMessage),
    Closed(usize),
    Upload { host: usize, process: u64, run: RunId, attempt: AttemptId },
    User(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    BeforeCommit,
    AfterCommit,
}

pub struct World {
    pub now: Duration,
    pub rng: Rng,
    pub hosts: Vec<Host>,
    pub streams: Vec<Stream>,
    pub users: Vec<Submitter>,
    pub ledger: Ledger,
    pub disk: Disk,
    /// One way, before jitter.
    pub latency: Duration,
    pub storm_ends: Duration,
    pub checks_invariants: bool,
    pub wall_clock_offset_micros: i64,
    /// How the next turn ends, and how long the coordinator then stays down.
    pub crash: Option<(Crash, Duration)>,
    pub stalled_until: Duration,
    pub engine: Option<Engine>,
    /// The disk of a coordinator that is down.
    store: Option<Store>,
    starts: u32,
    steps: BTreeMap<(Duration, u64), Step>,
    scheduled: u64,
    inbox: Vec<Request>,
    turn_due: Option<Duration>,
    tracing: bool,
}

impl World {
    /// Hosts with these numbers of slots, whose agents are not started yet.
    pub fn new(seed: u64, slots: &[u64]) -> Self {
        let mut world = Self {
            now: Duration::ZERO,
            rng: Rng::with_seed(seed),
            hosts: slots
                .iter()
                .enumerate()
                .map(|(index, slots)| Host::new(index, *slots))
                .collect(),
            streams: Vec::new(),
            users: Vec::new(),
            ledger: Ledger::default(),
            disk: Disk::new(1 << 40),
            latency: Duration::from_micros(200),
            storm_ends: Duration::ZERO,
            checks_invariants: false,
            wall_clock_offset_micros: 1_800_000_000_000_000,
            crash: None,
            stalled_until: Duration::ZERO,
            engine: None,
            store: Some(Store::in_memory().unwrap()),
            starts: 0,
            steps: BTreeMap::new(),
            scheduled: 0,
            inbox: Vec::new(),
            turn_due: None,
            tracing: std::env::var_os("SIMULATION_TRACE").is_some(),
        };
        world.start_coordinator();
        world
    }

    /// Returns the job's key.
    pub fn add_job(&mut self, plan: JobPlan) -> u64 {
        self.trace(|| format!("{plan:?}"));
        self.schedule(plan.start, Step::Request(Request::User(self.users.len())));
        self.users.push(Submitter::new(plan, JobKey(self.users.len() as u64 + 1)));
        self.users.len() as u64
    }

    pub fn task_plan(&self, attempt: AttemptId) -> TaskPlan {
        self.users[attempt.job.0 as usize - 1].plan.tasks[attempt.task as usize - 1]
    }

    pub fn is_stormy(&self) -> bool {
        self.now < self.storm_ends
    }

    pub fn is_reachable(&self, host: usize) -> bool {
        self.engine.is_some() && self.hosts[host].cut_until <= self.now
    }

    pub fn trace(&self, line: impl FnOnce() -> String) {
        if self.tracing {
            println!("{:>10.4} {}", self.now.as_secs_f64(), line());
        }
    }

    pub fn schedule(&mut self, at: Duration, step: Step) {
        self.scheduled += 1;
        self.steps.insert((at.max(self.now), self.scheduled), step);
    }

    /// Has `step` happen at the other end of a stream, after all that was sent before it.
    pub fn transmit(&mut self, stream: usize, towards: Towards, step: Step) {
        let slow = self.is_stormy() && self.rng.u8(..40) == 0;
        let delay = if slow {
            millis(self.rng.u64(..200))
        } else {
            self.latency.mul_f64(1.0 + self.rng.f64() / 10.0)
        };
        let host = &self.hosts[self.streams[stream].host];
        let earliest = self.now.max(host.cut_until) + delay;
        let at = self.streams[stream].arrival(towards, earliest);
        self.schedule(at, Step::Carried(stream, Box::new(step)));
    }

    /// Loses what is on its way. Each end finds out in its own time.
    pub fn break_stream(&mut self, stream: usize) {
        if std::mem::replace(&mut self.streams[stream].broken, true) {
            return;
        }
        let [here, there] = [(); 2].map(|()| millis(self.rng.u64(..200)));
        self.schedule(self.now + here, Step::Request(Request::Closed(stream)));
        self.later(
            self.streams[stream].host,
            there,
            HostStep::FromStream(stream, Event::Disconnected),
        );
    }

    /// Runs until `done`, which must come within `limit`.
    pub fn run_until(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            let ((at, _), step) = self.steps.pop_first().expect("nothing is left to happen");
            let jobs = || {
                self.users
                    .iter()
                    .filter(|user| !user.is_done())
                    .map(|user| &user.job)
                    .collect::<Vec<_>>()
            };
            assert!(at <= limit, "not everything ended: {:#?}", jobs());
            self.now = at;
            self.step(step);
        }
    }

    /// Runs until every job has ended, and checks that nothing is wrong or left over.
    pub fn finish(&mut self, limit: Duration) {
        self.run_until(limit, |world| {
            let settled = !world.is_stormy() && world.engine.is_some() && world.crash.is_none();
            settled
                && world.users.iter().all(Submitter::is_done)
                && world.hosts.iter().all(Host::is_clean)
        });
        let engine = self.engine.as_mut().unwrap();
        engine.commit().unwrap();
        engine.check_ledger();
        self.users.iter().for_each(|user| user.check_final(engine));
        let cluster = engine.describe_cluster();
        assert_eq!(
            (cluster.unfinished_jobs, cluster.spooled_input_bytes, cluster.spooled_output_bytes),
            (0, 0, 0)
        );
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Host { host, process, .. } if self.hosts[host].settings.process != process => {}
            Step::Host { host, .. } if self.now < self.hosts[host].frozen_until => {
                self.schedule(self.hosts[host].frozen_until, step);
            }
            Step::Host { host, step, .. } => {
                self.trace(|| format!("node{host} sees {step:?}"));
                self.step_host(host, step);
            }
            Step::StartAgent(host) => self.start_agent(host),
            Step::Carried(stream, _) if self.streams[stream].broken => {}
            Step::Carried(_, step) => self.step(*step),
            Step::Request(request) => self.receive(request),
            Step::Turn if self.turn_due == Some(self.now) => self.turn(),
            Step::Turn => {}
            Step::StartCoordinator => self.start_coordinator(),
            Step::Fault(fault) => self.inflict(fault),
        }
    }

    fn clock(&self) -> Now {
        Now {
            elapsed: self.now,
            unix_micros: self.wall_clock_offset_micros + self.now.as_micros() as i64,
        }
    }

    fn start_coordinator(&mut self) {
        let config = Config {
            agent_timeout: AGENT_TIMEOUT,
            spool_limit: 4 * BLOB_BYTES,
            ..Config::new("".into())
        };
        self.engine = Some(
            Engine::open(
                self.store.take().unwrap(),
                Box::new(self.disk.clone()),
                &config,
                self.clock(),
            )
            .unwrap(),
        );
        self.starts += 1;
        self.request_turn(self.now);
    }

    fn receive(&mut self, request: Request) {
        if let Request::User(index) = request {
            let user = &self.users[index];
            if user.is_done() && !self.is_stormy() {
                return;
            }
            let pause = millis(if user.is_done() { 1_000 } else { self.rng.u64(20..300) });
            self.schedule(self.now + pause, Step::Request(Request::User(index)));
            if self
                .inbox
                .iter()
                .any(|waiting| matches!(waiting, Request::User(same) if *same == index))
            {
                return;
            }
        }
        if self.engine.is_some() {
            self.inbox.push(request);
            let disk = if self.is_stormy() {
                millis(self.rng.u64(..10))
            } else {
                Duration::from_micros(300)
            };
            self.request_turn(self.now + disk);
        }
    }

    fn request_turn(&mut self, at: Duration) {
        let at = at.max(self.stalled_until).max(self.now);
        if self.turn_due.is_none_or(|due| at < due) {
            self.turn_due = Some(at);
            self.schedule(at, Step::Turn);
        }
    }

    fn turn(&mut self) {
        self.turn_due = None;
        if self.now < self.stalled_until {
            return self.request_turn(self.stalled_until);
        }
        let Some(mut engine) = self.engine.take() else { return };
        engine.begin(self.clock());
        let (mut heard, mut answers) = (Vec::new(), Vec::new());
        for request in std::mem::take(&mut self.inbox) {
            self.trace(|| format!("coordinator sees {request:?}"));
            match request {
                Request::User(index) => {
                    heard.push((
                        index,
                        self.users[index]
                            .call(&mut engine, self.starts, &mut self.ledger, &self.disk)
                            .unwrap(),
                    ));
                }
                request => answers.extend(self.serve_agent(&mut engine, request)),
            }
        }
        engine.tidy(|_| true).unwrap();
        let crash = self.crash.take();
        let committed = crash
            .is_none_or(|(when, _)| when == Crash::AfterCommit)
            .then(|| engine.commit().unwrap());
        if let Some((_, downtime)) = crash {
            return self.go_down(engine.store, downtime);
        }
        if self.checks_invariants {
            engine.core.check_invariants();
        }
        let effects = committed.unwrap().effects;
        effects.log.iter().for_each(|line| self.trace(|| line.clone()));
        for (SessionId(stream), orders) in effects.orders {
            self.tell_agent(stream as usize, Event::OrdersArrived(orders));
        }
        for SessionId(stream) in effects.closed {
            self.tell_agent(stream as usize, Event::Disconnected);
        }
        answers.into_iter().for_each(|answer| self.schedule(self.now + self.latency, answer));
        for (index, progress) in heard {
            self.users[index].hear(progress, &mut engine, &self.ledger);
        }
        self.request_turn(engine.next_turn().max(self.now + Duration::from_micros(100)));
        self.engine = Some(engine);
    }

    /// Returns what happens after the commit.
    fn serve_agent(&mut self, engine: &mut Engine, request: Request) -> Option<Step> {
        match request {
            Request::Message(stream, pb::AgentMessage { message: Some(Message::Hello(hello)) }) => {
                match engine
                    .hello(SessionId(stream as u64), Hello::check(&Caller::Local, hello).unwrap())
                {
                    Ok(()) => {}
                    Err(Error::Refused(_)) => self.tell_agent(stream, Event::Disconnected),
                    Err(error) => panic!("{error}"),
                }
            }
            Request::Message(
                stream,
                pb::AgentMessage { message: Some(Message::Report(report)) },
            ) => {
                engine.report(SessionId(stream as u64), Report::check(report)).unwrap();
            }
            Request::Closed(stream) => engine.disconnected(SessionId(stream as u64)),
            Request::Upload { host, process, run, attempt } => {
                let caller = Caller::Member { name: format!("node{host}"), role: Role::Agent };
                let answer = self.disk.upload(
                    engine,
                    &caller,
                    &reservation(attempt, &blob(attempt), BlobUse::Output),
                );
                // An attempt that is refused is no longer current, and its result will be ignored.
                let over = matches!(answer, Ok(true) | Err(Error::Refused(_)));
                return over.then_some(Step::Host { host, process, step: HostStep::Uploaded(run) });
            }
            Request::Message(..) | Request::User(_) => unreachable!(),
        }
        None
    }

    fn tell_agent(&mut self, stream: usize, event: Event) {
        let host = self.streams[stream].host;
        let step = Step::Host {
            host,
            process: self.hosts[host].settings.process,
            step: HostStep::FromStream(stream, event),
        };
        self.transmit(stream, Towards::Agent, step);
    }

    fn go_down(&mut self, mut store: Store, downtime: Duration) {
        self.trace(|| "coordinator crashes".to_owned());
        store.roll_back().unwrap();
        self.store = Some(store);
        (0..self.streams.len()).for_each(|stream| self.break_stream(stream));
        self.schedule(self.now + downtime, Step::StartCoordinator);
    }
}
