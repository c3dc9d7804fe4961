//! With no faults: who runs when, measured on the simulated clock.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use cluster_proto::{
    ids::JobKey,
    pb::{self, NodeState},
};

use crate::{
    for_each_seed, millis,
    plan::JobPlan,
    world::{Step, World},
};

const LIMIT: Duration = Duration::from_secs(600);

fn calm_world(seed: u64, slots: &[u64]) -> World {
    let mut world = World::new(seed, slots);
    (0..slots.len()).for_each(|host| world.start_agent(host));
    world
}

/// How long after its submission each task of a job started.
fn waits(world: &World, job: u64) -> Vec<Duration> {
    let submitted = world.users[job as usize - 1].plan.start;
    world.history.runs_of(job).map(|run| run.started - submitted).collect()
}

fn span(world: &World, job: u64) -> Duration {
    let last = world.history.runs_of(job).filter_map(|run| run.ended).map(|(at, _)| at).max();
    last.unwrap() - world.users[job as usize - 1].plan.start
}

/// The slot time that a job got between two moments.
fn service(world: &World, job: u64, from: Duration, to: Duration) -> f64 {
    let overlaps = world.history.runs_of(job).map(|run| {
        run.ended.map_or(to, |(at, _)| at.min(to)).saturating_sub(run.started.max(from))
    });
    overlaps.sum::<Duration>().as_secs_f64()
}

/// When one central queue with no delay would end, given when each slot becomes free.
fn ideal(plan: &JobPlan, slots: impl IntoIterator<Item = Duration>) -> Duration {
    let mut free: BinaryHeap<_> = slots.into_iter().map(Reverse).collect();
    let ends = plan.tasks.iter().map(|task| {
        let end = free.pop().unwrap().0 + task.length;
        free.push(Reverse(end));
        end
    });
    ends.max().unwrap()
}

fn node_state(world: &World, name: &str) -> NodeState {
    world.engine.as_ref().unwrap().core.describe_node(name).unwrap().state()
}

#[test]
fn small_job_starts_at_the_next_free_slot_behind_a_large_one() {
    for_each_seed(0..6, |seed| {
        let length = millis([2, 40, 700][seed as usize % 3]);
        let mut world = calm_world(seed, &[2, 2]);
        world.add_job(JobPlan::uniform(20_000, length));
        let small =
            world.add_job(JobPlan { start: millis(1_000), ..JobPlan::uniform(10, millis(5)) });
        world.run_until(LIMIT, |world| world.users[1].is_done());
        assert!(waits(&world, small)[0] <= length + millis(25), "{:?}", waits(&world, small));
        assert!(span(&world, small) <= 2 * length + millis(200), "{:?}", waits(&world, small));
    });
}

#[test]
fn new_items_start_on_a_node_that_a_failed_task_avoids() {
    for_each_seed(0..6, |seed| {
        let mut world = calm_world(seed, &[1, 1]);
        let lengths = [millis(20_000)].into_iter().chain([millis(1); 30]);
        let mut plan = JobPlan { batch: 1, ..JobPlan::new(lengths) };
        (plan.tasks[1].failures, plan.spec.retries) = (1, 1);
        let job = world.add_job(plan);
        let waiting = |world: &World| {
            world.engine.as_ref().map_or(0, |engine| engine.core.queued_tasks(JobKey(job)))
        };
        world.run_until(LIMIT, |world| world.history.count(job, 3) > 0);
        while world.history.count(job, 31) == 0 {
            let started = world.history.runs_of(job).count();
            let has_started = |world: &World| world.history.runs_of(job).count() > started;
            world.run_until(LIMIT, |world| waiting(world) > 1 || has_started(world));
            let added = world.now;
            world.run_until(LIMIT, has_started);
            assert!(world.now - added <= millis(50), "an item waited from {added:?}");
        }
        assert_eq!(world.history.count(job, 2), 1, "the failed task did not wait");
    });
}

#[test]
fn users_get_equal_shares_however_many_jobs_they_have() {
    for_each_seed(0..4, |seed| {
        let mut world = calm_world(seed, &[4, 4]);
        let (theirs, ours) = [(300, 300), (10, 1_000), (1_000, 10), (20, 20)][seed as usize % 4];
        for _ in 0..3 {
            world.add_job(JobPlan::uniform(10_000, millis(theirs)));
        }
        let single = world.add_job(JobPlan {
            owner: "ben",
            start: millis(500),
            ..JobPlan::uniform(10_000, millis(ours))
        });
        world.run_until(LIMIT, |world| world.now > millis(8_000));
        let share = service(&world, single, millis(3_000), millis(8_000)) / (8.0 * 5.0);
        assert!((0.36..=0.64).contains(&share), "the second user got {share}");
    });
}

#[test]
fn higher_priority_takes_every_slot_that_frees() {
    for_each_seed(0..4, |seed| {
        let mut world = calm_world(seed, &[2, 2]);
        let low = world.add_job(JobPlan::uniform(5_000, millis([3, 200][seed as usize % 2])));
        let mut urgent = JobPlan { start: millis(1_000), ..JobPlan::uniform(40, millis(300)) };
        urgent.spec.priority = 1;
        world.add_job(urgent);
        world.run_until(LIMIT, |world| world.users[1].is_done());
        assert!(service(&world, low, millis(1_300), millis(3_500)) < 0.1);
    });
}

#[test]
fn lower_priority_does_not_queue_between_short_tasks_of_a_higher() {
    for_each_seed(0..4, |seed| {
        let mut world = calm_world(seed, &[4, 4]);
        let mut urgent = JobPlan::uniform(20_000, Duration::from_micros(200));
        urgent.spec.priority = 1;
        let high = world.add_job(urgent);
        let low = world.add_job(JobPlan { start: millis(150), ..JobPlan::uniform(8, millis(900)) });
        world.run_until(LIMIT, |world| world.users[0].is_done());
        assert!(service(&world, low, millis(0), span(&world, high) * 3 / 4) < 0.01);
    });
}

#[test]
fn wide_task_starts_among_endless_narrow_ones() {
    for_each_seed(0..8, |seed| {
        let length = millis([2, 500][seed as usize % 2]);
        let mut world = calm_world(seed, &[4, 4]);
        let mut rng = fastrand::Rng::with_seed(seed);
        world.add_job(JobPlan::new((0..20_000).map(|_| length.mul_f64(0.5 + rng.f64()))));
        let mut wide = JobPlan { start: millis(700), ..JobPlan::uniform(1, millis(50)) };
        wide.spec.needs = Some(pb::Needs { cpus: 4, ..Default::default() });
        wide.spec.at_most_once = seed % 4 < 2;
        let wide = world.add_job(wide);
        world.run_until(LIMIT, |world| world.users[1].is_done());
        assert!(waits(&world, wide)[0] <= 2 * length + millis(150), "{:?}", waits(&world, wide));
    });
}

#[test]
fn wide_task_starts_although_its_owner_has_a_task_elsewhere() {
    for_each_seed(0..4, |seed| {
        let mut world = calm_world(seed, &[4, 1]);
        let mut elsewhere = JobPlan::uniform(1, millis(60_000));
        elsewhere.spec.nodes = vec!["node1".to_owned()];
        world.add_job(elsewhere);
        let mut rng = fastrand::Rng::with_seed(seed);
        let narrow = JobPlan::new((0..2_000).map(|_| millis(rng.u64(600..1_400))));
        world.add_job(JobPlan { owner: "ben", start: millis(300), ..narrow });
        let mut wide = JobPlan { start: millis(1_000), ..JobPlan::uniform(1, millis(50)) };
        wide.spec.needs = Some(pb::Needs { cpus: 4, ..Default::default() });
        let wide = world.add_job(wide);
        world.run_until(LIMIT, |world| world.users[2].is_done());
        assert!(waits(&world, wide)[0] <= millis(3_000), "{:?}", waits(&world, wide));
    });
}

#[test]
fn job_that_waits_for_a_gpu_leaves_the_cpus_to_others() {
    let mut world = calm_world(0, &[4]);
    let mut gpu = JobPlan::uniform(50, millis(400));
    gpu.spec.needs =
        Some(pb::Needs { named: [("gpus".to_owned(), 1)].into(), ..Default::default() });
    let gpu = world.add_job(gpu);
    let cpu = world.add_job(JobPlan::uniform(5_000, millis(10)));
    world.run_until(LIMIT, |world| world.now > millis(4_000));
    assert!(service(&world, gpu, millis(1_000), millis(4_000)) > 0.9 * 3.0);
    assert!(service(&world, cpu, millis(1_000), millis(4_000)) > 0.9 * 9.0);
}

#[test]
fn skewed_batches_end_with_no_idle_tail() {
    let (short, long) = (millis(1), millis(2_000));
    let batches: [Vec<Duration>; 3] = [
        [vec![long; 3], vec![short; 2_000]].concat(),
        [short, long].repeat(8),
        [vec![short; 1_000], vec![long; 8]].concat(),
    ];
    for lengths in batches {
        let mut world = calm_world(0, &[2, 2]);
        let plan = JobPlan::new(lengths);
        let best = ideal(&plan, [Duration::ZERO; 4]);
        let job = world.add_job(plan);
        world.finish(LIMIT);
        assert!(
            span(&world, job) <= best.mul_f64(1.05),
            "{:?} against {best:?}",
            span(&world, job)
        );
    }
}

#[test]
fn late_node_takes_over_queued_tasks() {
    let mut world = World::new(0, &[2, 2]);
    world.start_agent(0);
    world.schedule(millis(700), Step::StartAgent(1));
    let plan = JobPlan::new([vec![millis(1); 1_000], vec![millis(2_000); 4]].concat());
    let best = ideal(&plan, [0, 0, 600, 600].map(millis));
    let job = world.add_job(plan);
    world.finish(LIMIT);
    assert!(span(&world, job) <= best.mul_f64(1.05), "{:?} against {best:?}", span(&world, job));
}

#[test]
fn backlog_hides_a_long_round_trip() {
    let mut world = calm_world(0, &[2]);
    world.latency = millis(10);
    let job = world.add_job(JobPlan::uniform(1_000, millis(10)));
    world.finish(LIMIT);
    assert!(span(&world, job) < millis(5_000).div_f64(0.9), "{:?}", span(&world, job));
}

#[test]
fn bad_node_is_set_aside_before_it_eats_the_queue_and_probed_later() {
    let mut world = calm_world(0, &[2, 2, 2]);
    world.hosts[2].fails_everything = true;
    let job = world.add_job(JobPlan::uniform(200, millis(3_000)));
    world.run_until(LIMIT, |world| world.now > millis(20_000));
    assert_eq!(node_state(&world, "node2"), NodeState::Quarantined);
    world.hosts[2].fails_everything = false;
    world.finish(LIMIT);
    assert_eq!(node_state(&world, "node2"), NodeState::Ready);
    assert!(world.users[0].job.as_ref().unwrap().tasks.unwrap().failed <= 8);
    assert!(world.history.runs_of(job).any(|run| run.host == 2 && run.started > millis(30_000)));
}

#[test]
fn job_that_fails_everywhere_or_at_random_blames_no_node() {
    for (seed, rate) in [(1, 1.0), (2, 0.5), (3, 0.9), (4, 0.2)] {
        let mut world = calm_world(seed, &[2, 2, 2]);
        let mut plan = JobPlan::uniform(1_000, millis(5));
        plan.tasks.iter_mut().for_each(|task| task.failures = u32::from(world.rng.f64() < rate));
        world.add_job(plan);
        world.run_until(LIMIT, |world| {
            let mut cluster = world.engine.iter().map(|engine| engine.describe_cluster());
            assert!(cluster.all(|is| is.quarantined_nodes == 0), "at a failure rate of {rate}");
            world.users[0].is_done()
        });
    }
}

#[test]
fn node_does_not_idle_for_long_beside_a_busy_one_that_might_do_better() {
    for (failing, retries) in [(8, 0), (1, 1)] {
        let mut world = World::new(0, &[2, 2]);
        world.start_agent(0);
        world.schedule(millis(1_000), Step::StartAgent(1));
        let lengths = [vec![millis(400_000); 2], vec![millis(10); 4 * failing - 3]].concat();
        let mut plan = JobPlan::new(lengths);
        plan.tasks[2..][..failing].iter_mut().for_each(|task| task.failures = 1);
        plan.spec.retries = retries;
        let (others, job) = (plan.tasks.len() - 2, world.add_job(plan));
        world.run_until(millis(200_000), |world| world.user(JobKey(job)).results.len() == others);
        assert!(world.now > millis(30_000), "node1 was trusted at once");
    }
}

#[test]
fn room_that_a_node_keeps_for_a_wide_stage_goes_to_a_higher_priority() {
    let mut world = calm_world(0, &[2]);
    world.add_job(JobPlan::uniform(1, millis(60_000)));
    let mut pipeline = JobPlan { start: millis(500), ..JobPlan::uniform(1, millis(10)) };
    let stage = |cpus| pb::Stage {
        template: "run {}".into(),
        needs: Some(pb::Needs { cpus, ..Default::default() }),
        ..Default::default()
    };
    pipeline.spec.stages = vec![stage(1), stage(2)];
    world.add_job(pipeline);
    let [equal, higher] = [0, 9].map(|priority| {
        let mut plan = JobPlan { start: millis(2_000), ..JobPlan::uniform(3, millis(100)) };
        plan.spec.priority = priority;
        world.add_job(plan)
    });
    world.finish(LIMIT);
    assert!(span(&world, higher) < millis(1_000), "{:?}", span(&world, higher));
    assert!(waits(&world, equal).iter().all(|wait| *wait > millis(50_000)));
}

#[test]
fn job_beside_idle_slots_names_what_it_lacks() {
    let gpu = pb::Needs { named: [("gpus".to_owned(), 1)].into(), ..Default::default() };
    let memory = pb::Needs { memory_bytes: 5 << 30, ..Default::default() };
    let wide = pb::Needs { cpus: 4, ..Default::default() };
    let cases = [
        (vec![gpu.clone(), gpu], "the resource gpus"),
        (vec![memory.clone(), memory], "memory"),
        (vec![Default::default(), wide, Default::default()], "on node0 are kept for job 2"),
    ];
    for (needs, lack) in cases {
        let mut world = calm_world(0, &[4]);
        for (needs, second) in needs.into_iter().zip(1..) {
            let mut plan =
                JobPlan { start: millis(1_000 * second), ..JobPlan::uniform(1, millis(60_000)) };
            plan.spec.needs = Some(needs);
            world.add_job(plan);
        }
        world.run_until(LIMIT, |world| world.now > millis(5_000));
        let reason = &world.users.last().unwrap().job.as_ref().unwrap().reason;
        assert!(reason.contains(lack), "{reason}");
    }
}

#[test]
fn task_that_keeps_taking_nodes_down_is_stopped() {
    let mut world = calm_world(0, &[2, 2]);
    let job = world.add_job(JobPlan::uniform(8, millis(1_000)));
    let is_poisoned = |run: &&crate::history::Run| run.attempt.task == 3 && run.ended.is_none();
    while !world.users[0].is_done() {
        world.run_until(LIMIT, |world| {
            world.users[0].is_done() || world.history.runs_of(job).any(|run| is_poisoned(&run))
        });
        let victim = world.history.runs_of(job).find(is_poisoned).map(|run| run.host);
        victim
            .into_iter()
            .for_each(|host| world.inflict(crate::faults::Fault::KillAgent(host, millis(100))));
    }
    let counts = world.users[0].job.as_ref().unwrap().tasks.unwrap();
    assert_eq!((counts.succeeded, counts.lost), (7, 1));
    assert_eq!(world.history.count(job, 3), 5);
}
