//! A storm of random faults and whims, then a calm in which everything must end.

use std::time::Duration;

use cluster_node_agent::core::Event;
use fastrand::Rng;

use crate::{
    for_each_seed,
    host::HostStep,
    millis,
    plan::JobPlan,
    submitter::Whim,
    world::{AGENT_TIMEOUT, Crash, Step, World},
};

const STORM: Duration = Duration::from_secs(8);
/// Room for every task to run alone, and for several quarantines.
const CALM: Duration = Duration::from_secs(3_600);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    CrashCoordinator(Crash, Duration),
    StallCoordinator(Duration),
    JumpWallClock(i64),
    BreakStream(usize),
    Partition(usize, Duration),
    Freeze(usize, Duration),
    KillAgent(usize, Duration),
    StopAgent(usize),
    Whim(usize, Whim),
}

#[test]
fn nothing_is_lost_or_needlessly_repeated_under_random_faults() {
    for_each_seed(0..300, |seed| {
        let mut rng = Rng::with_seed(seed);
        let slots: Vec<u64> =
            [4].into_iter().chain((0..rng.usize(..3)).map(|_| rng.u64(1..4))).collect();
        let mut world = World::new(seed, &slots);
        world.checks_invariants = true;
        world.storm_ends = STORM;
        world.latency = Duration::from_micros(*rng.choice(&[100, 2_000, 15_000]).unwrap());
        for host in 0..slots.len() {
            world.schedule(millis(rng.u64(..2_000)), Step::StartAgent(host));
        }
        for _ in 0..rng.usize(1..4) {
            world.add_job(JobPlan::random(&mut rng));
        }
        for _ in 0..rng.usize(..14) {
            let at = STORM.mul_f64(rng.f64().powi(2) * 0.8);
            let fault = random_fault(&mut rng, &world);
            world.schedule(at, Step::Fault(fault));
        }
        world.finish(STORM + CALM);
    });
}

fn random_fault(rng: &mut Rng, world: &World) -> Fault {
    let (host, user) = (rng.usize(..world.hosts.len()), rng.usize(..world.users.len()));
    let span =
        if rng.bool() { millis(rng.u64(..300)) } else { AGENT_TIMEOUT.mul_f64(2.0 * rng.f64()) };
    match rng.u8(..18) {
        0 | 1 => Fault::CrashCoordinator(Crash::BeforeCommit, span),
        2 | 3 => Fault::CrashCoordinator(Crash::AfterCommit, span),
        4 => Fault::StallCoordinator(span),
        5 => Fault::JumpWallClock(if rng.bool() { 3_600_000_000 } else { -3_600_000_000 }),
        6..=8 => Fault::BreakStream(host),
        9 => Fault::Partition(host, span),
        10 => Fault::Freeze(host, span),
        11 => Fault::KillAgent(host, span),
        12 => Fault::StopAgent(host),
        13 => Fault::Whim(user, Whim::Cancel),
        14 => Fault::Whim(user, Whim::CancelTask(rng.u64(1..10))),
        15 => Fault::Whim(user, Whim::Pause(true)),
        _ => Fault::Whim(user, Whim::Retry),
    }
}

impl World {
    pub fn inflict(&mut self, fault: Fault) {
        self.trace(|| format!("{fault:?}"));
        let now = self.now;
        match fault {
            Fault::CrashCoordinator(when, downtime) => self.crash = Some((when, downtime)),
            Fault::StallCoordinator(span) => {
                self.stalled_until = self.stalled_until.max(now + span)
            }
            Fault::JumpWallClock(micros) => self.wall_clock_offset_micros += micros,
            Fault::BreakStream(host) => {
                if let Some(stream) = self.hosts[host].agent.as_ref().and_then(|agent| agent.stream)
                {
                    self.break_stream(stream);
                }
            }
            Fault::Partition(host, span) => {
                self.hosts[host].cut_until = self.hosts[host].cut_until.max(now + span);
                self.excuse(host, span);
            }
            Fault::Freeze(host, span) => {
                self.hosts[host].frozen_until = self.hosts[host].frozen_until.max(now + span);
                self.excuse(host, span);
            }
            Fault::KillAgent(host, downtime) => {
                self.end_agent(host);
                self.schedule(now + downtime, Step::StartAgent(host));
            }
            Fault::StopAgent(host) => {
                self.ledger.excuse_host(host);
                self.later(host, Duration::ZERO, HostStep::Event(Event::StopRequested));
            }
            Fault::Whim(user, whim) => {
                let whims = &mut self.users[user].whims;
                whims.push(whim);
                whims.extend((whim == Whim::Pause(true)).then_some(Whim::Pause(false)));
            }
        }
    }

    fn excuse(&mut self, host: usize, span: Duration) {
        self.ledger.excuse_host(host);
        let until = &mut self.hosts[host].suspect_until;
        *until = (self.now + span + AGENT_TIMEOUT).max(*until);
    }
}
