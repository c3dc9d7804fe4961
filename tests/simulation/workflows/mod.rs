//! Runs of a workflow under a storm of faults: a run that succeeds has given one version of each
//! file, made from the user's present sources, and in the calm after the storm one must succeed.

mod caches;
mod project;
mod runner;

use std::{collections::BTreeMap, time::Duration};

use cluster_node_agent::core::{Event, RunId};
use cluster_proto::{
    ids::AttemptId,
    pb::{self, Cause},
};
use fastrand::Rng;

pub use self::caches::{Call, NodeStep};
use self::{caches::Cache, project::Project, runner::Runner};
use crate::{
    coordinator::{Crash, Request},
    faults::Fault,
    for_each_seed,
    host::{Host, HostStep},
    millis,
    world::{AGENT_TIMEOUT, Step, World},
};

/// What a world has in place of users with plain jobs.
pub struct Workflow {
    pub runner: Runner,
    project: Project,
    caches: Vec<Cache>,
    /// The attempts that found an input gone, and whether their nodes have heard that this counted.
    lost_inputs: BTreeMap<AttemptId, bool>,
}

impl Workflow {
    pub fn check_orders(&mut self, orders: &pb::Orders) {
        for attempt in &orders.acknowledged {
            self.lost_inputs.entry((*attempt).into()).and_modify(|has_counted| *has_counted = true);
        }
        for attempt in orders.grants.iter().map(|grant| AttemptId::from(grant.attempt.unwrap())) {
            assert_ne!(self.lost_inputs.remove(&attempt), Some(true), "{attempt} is used again");
        }
    }
}

#[test]
fn a_run_that_succeeds_has_one_version_of_each_file_whatever_was_lost() {
    for_each_seed(0..100, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let storm = Duration::from_secs(rng.u64(2..10));
        let mut world = world(seed, rng, storm);
        for _ in 0..rng.usize(..=2 * storm.as_secs() as usize) {
            let fault = random_fault(rng, world.hosts.len());
            world.schedule(storm.mul_f64(rng.f64() * 0.9), Step::Fault(fault));
        }
        finish(&mut world);
    });
}

#[test]
fn restarts_of_the_coordinator_repeat_no_task() {
    for_each_seed(0..30, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let mut world = world(seed, rng, Duration::ZERO);
        for _ in 0..6 {
            let when = if rng.bool() { Crash::BeforeCommit } else { Crash::AfterCommit };
            let fault = Fault::CrashCoordinator(when, millis(rng.u64(..100)));
            world.schedule(millis(rng.u64(..4_000)), Step::Fault(fault));
        }
        finish(&mut world);
        world.workflow().project.check_nothing_was_repeated();
    });
}

fn world(seed: u64, rng: &mut Rng, storm: Duration) -> World {
    let slots: Vec<u64> = (0..rng.usize(1..4)).map(|_| rng.u64(1..4)).collect();
    let mut world = World::new(seed, &slots);
    (world.is_thorough, world.storm_ends) = (true, storm);
    world.latency = Duration::from_micros(*rng.choice(&[100, 2_000, 15_000]).unwrap());
    let caches = slots.iter().map(|_| Cache::default()).collect();
    let project = Project::random(rng);
    let (runner, lost_inputs) = (Runner::new(rng.u64(..)), BTreeMap::new());
    world.workflow = Some(Workflow { runner, project, caches, lost_inputs });
    for host in 0..slots.len() {
        world.schedule(millis(rng.u64(..300)), Step::StartAgent(host));
    }
    world.schedule(millis(100), Step::Request(Request::Workflow(Call::Runner)));
    world
}

fn finish(world: &mut World) {
    let limit = world.storm_ends + Duration::from_secs(300);
    world.run_until(limit, |world| {
        let Workflow { runner, caches, .. } = world.workflow.as_ref().unwrap();
        let is_clean = world.hosts.iter().all(Host::is_clean) && caches.iter().all(Cache::is_free);
        world.is_calm() && runner.is_done() && is_clean
    });
    let engine = world.engine.as_mut().unwrap();
    engine.commit().unwrap();
    engine.check_ledger();
    let cluster = engine.describe_cluster();
    assert_eq!((cluster.unfinished_jobs, cluster.spooled_output_bytes), (0, 0));
}

fn random_fault(rng: &mut Rng, hosts: usize) -> Fault {
    let host = rng.usize(..hosts);
    let span =
        if rng.bool() { millis(rng.u64(..300)) } else { AGENT_TIMEOUT.mul_f64(2.0 * rng.f64()) };
    match rng.u8(..12) {
        0 => Fault::CrashCoordinator(Crash::BeforeCommit, span / 4),
        1 | 2 => Fault::CrashCoordinator(Crash::AfterCommit, span / 4),
        3 => Fault::BreakStream(host),
        4 => Fault::Partition(host, span),
        5 => Fault::Freeze(host, span),
        6 => Fault::StopAgent(host),
        7 => Fault::Evict(host),
        _ => Fault::KillAgent(host, span),
    }
}

impl World {
    fn workflow(&mut self) -> &mut Workflow {
        self.workflow.as_mut().unwrap()
    }

    pub fn launch_in_workflow(&mut self, host: usize, run: RunId) {
        let length = millis(if self.rng.u8(..8) == 0 { 600 } else { self.rng.u64(1..150) });
        self.later(host, length, HostStep::StageOver { run, stage: 0, killed: false });
    }

    pub fn end_in_workflow(&mut self, run: RunId, killed: bool) -> Event {
        let cause = match () {
            () if killed => Cause::Cancelled,
            () if self.is_stormy() && self.rng.u8(..60) == 0 => Cause::Exited,
            () => Cause::Succeeded,
        };
        Event::StageEnded { run, outcome: pb::Outcome::new(cause, ""), usage: Default::default() }
    }

    /// Makes a task's outputs, and leaves them in the node's cache.
    pub fn finish_in_workflow(
        &mut self,
        host: usize,
        run: RunId,
        attempt: AttemptId,
        mut result: pb::TaskResult,
    ) {
        if result.cause() == Cause::Succeeded {
            let Workflow { project, caches, .. } = self.workflow();
            let (item, inputs) = caches[host].task(run);
            result.outputs = project.perform(item, inputs);
            caches[host].keep(&result.outputs);
        }
        self.agent(host).uploads.insert(run, (attempt, result));
        self.later(host, Duration::ZERO, HostStep::Upload(run));
    }
}
