//! A storm of random faults and whims, then a calm in which everything must end.

use std::time::Duration;

use cluster_coordinator::ledger::ROOM_FOR_BLOBS;
use cluster_node_agent::core::Event;
use cluster_proto::ids::JobKey;
use fastrand::Rng;

use crate::{
    coordinator::{Crash, Request},
    disk::{BLOB_BYTES, Disk},
    for_each_seed,
    heads::HeadFault,
    host::HostStep,
    millis,
    plan::{JobPlan, random_settings},
    submitter::Whim,
    world::{AGENT_TIMEOUT, Step, World},
};

/// Room for every task to run alone, and for several quarantines.
const CALM: Duration = Duration::from_secs(3_600);

/// The slots of a host on which many jobs run side by side.
const WIDE: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    CrashCoordinator(Crash, Duration),
    StallCoordinator(Duration),
    /// Of two coordinators, with whether it spares the leader.
    Head(HeadFault, bool, Duration),
    JumpWallClock(i64),
    BreakStream(usize),
    Partition(usize, Duration),
    Freeze(usize, Duration),
    KillAgent(usize, Duration),
    StopAgent(usize),
    Evict(usize),
    Drain(usize, Duration),
    /// A task on the host waits this long for a job of its own.
    Lend(usize, Duration),
    FillDisk(Duration),
    Whim(usize, Whim),
}

#[test]
fn nothing_is_lost_repeated_or_left_idle_under_random_faults() {
    for_each_seed(0..300, |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut world = random_world(seed, &mut rng);
        add_random_jobs(&mut world, &mut rng);
        let storm = world.storm_ends;
        for _ in 0..rng.usize(..=2 * storm.as_secs() as usize) {
            let at = storm.mul_f64(rng.f64().powi(2) * 0.8);
            let fault = random_fault(&mut rng, &world);
            world.schedule(at, Step::Fault(fault));
        }
        // A wave of crashes, which hits the same tasks again and again.
        let (host, kills) = (rng.usize(..world.hosts.len()), rng.u64(..20));
        for kill in (0..kills).filter(|_| kills < 5) {
            let fault = Fault::KillAgent(host, millis(50));
            world.schedule(storm.saturating_sub(millis(100 + 400 * kill)), Step::Fault(fault));
        }
        world.finish(storm + CALM);
    });
}

#[test]
fn two_coordinators_take_over_from_each_other_and_never_both_lead() {
    use HeadFault::*;
    for_each_seed(0..40, |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut world = random_world(seed, &mut rng);
        world.add_standby();
        world.storm_ends *= 3;
        add_random_jobs(&mut world, &mut rng);
        let storm = world.storm_ends;
        // Where nothing else goes wrong, nothing excuses a task that runs twice.
        for _ in 0..seed % 2 * storm.as_secs() / 2 {
            let fault = random_fault(&mut rng, &world);
            world.schedule(storm.mul_f64(rng.f64() * 0.8), Step::Fault(fault));
        }
        for _ in 0..storm.as_secs() / 2 {
            let fault = rng.choice([Kill, Stop, Freeze, CutFromDatabase, DatabaseOutage]).unwrap();
            let fault = Fault::Head(fault, rng.u8(..4) == 0, millis(rng.u64(..4_000)));
            world.schedule(storm.mul_f64(rng.f64().powi(2) * 0.8), Step::Fault(fault));
        }
        world.finish(storm + CALM);
    });
}

#[test]
fn tasks_start_again_soon_after_any_loss_of_the_leader() {
    use HeadFault::*;
    for_each_seed(0..16, |seed| {
        let (fault, most) =
            [(Kill, 5_000), (Freeze, 5_000), (CutFromDatabase, 5_000), (Stop, 1_000)]
                [seed as usize % 4];
        let mut world = World::new(seed, &[2, 2]);
        world.add_standby();
        (0..2).for_each(|host| world.start_agent(host));
        let job = world.add_job(JobPlan::uniform(60, millis(200)));
        let at = millis(world.rng.u64(1_000..2_000));
        world.schedule(at, Step::Fault(Fault::Head(fault, false, millis(8_000))));
        world.finish(CALM);
        let starts = Vec::from_iter(world.history.runs_of(job).map(|run| run.started));
        let pause = starts.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
        assert!(pause < millis(most), "{fault:?} paused work for {pause:?}");
        assert_eq!((starts.len(), world.heads.unwrap().terms), (60, 2));
    });
}

fn random_world(seed: u64, rng: &mut Rng) -> World {
    let first = if rng.u8(..10) == 0 { WIDE } else { 4 };
    let slots: Vec<u64> =
        [first].into_iter().chain((0..rng.usize(..3)).map(|_| rng.u64(1..4))).collect();
    let mut world = World::new(seed, &slots);
    world.is_thorough = true;
    world.storm_ends = Duration::from_secs(*rng.choice(&[2, 4, 8, 8]).unwrap());
    world.latency = Duration::from_micros(*rng.choice(&[100, 2_000, 15_000]).unwrap());
    if rng.u8(..3) == 0 {
        world.disk = Disk::new(ROOM_FOR_BLOBS + rng.u64(2..12) * BLOB_BYTES);
    }
    match rng.u8(..4) {
        0 => world.coordinator.config.retention_age = millis(rng.u64(100..3_000)),
        1 => world.coordinator.config.retention_size = rng.u64(..2_000),
        _ => {}
    }
    for host in 0..slots.len() {
        world.schedule(millis(rng.u64(..2_000)), Step::StartAgent(host));
    }
    world.schedule(Duration::ZERO, Step::Sample);
    world
}

fn add_random_jobs(world: &mut World, rng: &mut Rng) {
    for earlier in 0..rng.u64(1..5) {
        let mut plan = JobPlan::random(rng);
        (1..=earlier).filter(|_| rng.u8(..5) == 0).for_each(|key| plan.spec.run_after(JobKey(key)));
        let failed = rng.u64(..=4 * earlier);
        if failed <= earlier && plan.spec.earlier_jobs().all(|key| key.0 != failed) {
            plan.spec.after_failed_job = failed;
        }
        world.add_job(plan);
    }
    if rng.u8(..6) == 0 {
        world.add_job(JobPlan::broadcast(rng, world.hosts.len()));
    }
    if u64::from(world.hosts[0].settings.capacity.whole_slots()) == WIDE {
        for _ in 0..rng.usize(8..14) {
            world.add_job(JobPlan::narrow(rng));
        }
    }
}

fn random_fault(rng: &mut Rng, world: &World) -> Fault {
    let (host, user) = (rng.usize(..world.hosts.len()), rng.usize(..world.users.len()));
    let span =
        if rng.bool() { millis(rng.u64(..300)) } else { AGENT_TIMEOUT.mul_f64(2.0 * rng.f64()) };
    match rng.u8(..34) {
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
        16 => Fault::Whim(user, Whim::Remove),
        17 => Fault::Evict(host),
        18 | 19 => Fault::Drain(host, span),
        20..=22 => Fault::Lend(host, span),
        23 => Fault::FillDisk(span),
        24 => Fault::Whim(user, Whim::CancelAndRetry),
        25..=28 => Fault::Whim(user, Whim::Change(random_settings(rng))),
        29 | 30 => Fault::Whim(user, Whim::RetryTask(rng.usize(..10))),
        _ => Fault::Whim(user, Whim::Retry),
    }
}

impl World {
    pub fn inflict(&mut self, fault: Fault) {
        self.trace(|| format!("{fault:?}"));
        let now = self.now;
        match fault {
            Fault::CrashCoordinator(when, downtime) => {
                self.coordinator.crash = Some((when, downtime))
            }
            Fault::StallCoordinator(span) => {
                self.coordinator.stalled_until = self.coordinator.stalled_until.max(now + span)
            }
            Fault::Head(fault, spares_leader, span) => {
                self.afflict_head(fault, spares_leader, span)
            }
            Fault::JumpWallClock(micros) => self.coordinator.wall_clock_offset_micros += micros,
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
                self.history.excuse_host(host);
                self.later(host, Duration::ZERO, HostStep::Event(Event::StopRequested));
            }
            Fault::Evict(host) => self.schedule(now, Step::Request(Request::Evict(host))),
            Fault::Drain(host, span) => self.hosts[host].drained_until = now + span,
            Fault::Lend(host, span) => {
                let mut stages =
                    self.hosts[host].agent.iter().flat_map(|agent| agent.stages.values());
                if let Some(attempt) = stages.next_back().map(|stage| stage.launch.attempt) {
                    self.schedule(now, Step::Request(Request::Lend(attempt, span)));
                }
            }
            Fault::FillDisk(span) => self.coordinator.disk_full_until = now + span,
            Fault::Whim(user, whim) => self.users[user].whims.extend(match whim {
                Whim::Pause(true) => vec![whim, Whim::Pause(false)],
                Whim::CancelAndRetry => vec![Whim::Cancel, whim],
                _ => vec![whim],
            }),
        }
    }

    pub fn excuse(&mut self, host: usize, span: Duration) {
        self.history.excuse_host(host);
        let until = &mut self.hosts[host].suspect_until;
        *until = (self.now + span + AGENT_TIMEOUT).max(*until);
    }
}
