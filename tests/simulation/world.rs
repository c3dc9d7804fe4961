//! The clock, and the queue of what happens next.

use std::{collections::BTreeMap, time::Duration};

use cluster_coordinator::engine::Engine;
use cluster_node_agent::core::Event;
use cluster_proto::ids::{AttemptId, JobKey};
use fastrand::Rng;

use crate::{
    coordinator::{Coordinator, Request},
    disk::Disk,
    faults::Fault,
    heads::{HeadStep, Heads},
    history::History,
    host::{Host, HostStep},
    liveness::{Complaints, SAMPLE_PERIOD},
    millis,
    network::{Stream, Towards},
    plan::{JobPlan, TaskPlan},
    submitter::Submitter,
    workflows::Workflow,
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
    Head(usize, HeadStep),
    Fault(Fault),
    /// Look at the whole cluster.
    Sample,
}

pub struct World {
    pub now: Duration,
    pub rng: Rng,
    pub hosts: Vec<Host>,
    pub streams: Vec<Stream>,
    pub users: Vec<Submitter>,
    pub workflow: Option<Workflow>,
    pub history: History,
    pub disk: Disk,
    /// One way, before jitter.
    pub latency: Duration,
    pub storm_ends: Duration,
    /// Check everything at each step, and let agents repeat themselves.
    pub is_thorough: bool,
    pub complaints: Complaints,
    pub coordinator: Coordinator,
    /// `None` unless there is a standby.
    pub heads: Option<Heads>,
    /// `None` while the coordinator is down.
    pub engine: Option<Engine>,
    steps: BTreeMap<(Duration, u64), Step>,
    scheduled: u64,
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
            workflow: None,
            history: History::default(),
            disk: Disk::new(1 << 40),
            latency: Duration::from_micros(200),
            storm_ends: Duration::ZERO,
            is_thorough: false,
            complaints: Complaints::new(),
            coordinator: Coordinator::new(),
            heads: None,
            engine: None,
            steps: BTreeMap::new(),
            scheduled: 0,
            tracing: std::env::var_os("SIMULATION_TRACE").is_some(),
        };
        world.schedule(Duration::ZERO, Step::StartCoordinator);
        world
    }

    /// Returns the job's key.
    pub fn add_job(&mut self, plan: JobPlan) -> u64 {
        self.trace(|| format!("{plan:?}"));
        self.schedule(plan.start, Step::Request(Request::User(self.users.len())));
        self.users.push(Submitter::new(plan, JobKey(self.users.len() as u64 + 1)));
        self.users.len() as u64
    }

    pub fn user(&self, job: JobKey) -> &Submitter {
        &self.users[job.0 as usize - 1]
    }

    pub fn task_plan(&self, attempt: AttemptId) -> TaskPlan {
        self.user(attempt.job).plan.tasks[attempt.task as usize - 1]
    }

    pub fn is_stormy(&self) -> bool {
        self.now < self.storm_ends
    }

    /// Whether every fault is over, and has had time to be noticed.
    pub fn is_calm(&self) -> bool {
        let hosts = self.hosts.iter().flat_map(|host| [host.suspect_until, host.drained_until]);
        let ends =
            [self.storm_ends, self.coordinator.stalled_until, self.coordinator.disk_full_until];
        self.engine.is_some()
            && self.coordinator.crash.is_none()
            && self.heads.as_ref().is_none_or(|heads| heads.are_well(self.now))
            && hosts.chain(ends).all(|end| end <= self.now)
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
                    .chain(self.workflow.iter().map(|workflow| &workflow.runner.job))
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
            world.is_calm()
                && world.users.iter().all(Submitter::is_done)
                && world.hosts.iter().all(Host::is_clean)
        });
        let engine = self.engine.as_mut().unwrap();
        engine.commit().unwrap();
        engine.check_ledger();
        self.users.iter().for_each(|user| user.check_final(engine, &self.history));
        let cluster = engine.describe_cluster();
        assert_eq!(
            (cluster.unfinished_jobs, cluster.spooled_input_bytes, cluster.spooled_output_bytes),
            (0, 0, 0)
        );
        self.users.iter_mut().for_each(|user| user.remove(engine));
        engine.commit().unwrap();
        self.run_until(limit, |world| world.disk.is_empty());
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
            Step::Turn => self.turn(),
            Step::Sample => {
                self.check_liveness();
                self.check_blobs();
                self.schedule(self.now + SAMPLE_PERIOD, Step::Sample);
            }
            Step::StartCoordinator if self.heads.is_some() => {}
            Step::StartCoordinator => self.start_coordinator(),
            Step::Head(index, step) => self.step_head(index, step),
            Step::Fault(fault) => self.inflict(fault),
        }
    }
}
