//! Which stage starts when.

use super::*;

#[test]
fn tasks_fill_the_slots_in_order_and_reuse_slot_numbers() {
    let mut bench = Bench::new(2);
    bench.grant(1, cpus(0), 1..=4);
    assert_eq!(bench.running(), [(1, 1), (1, 2)]);
    bench.succeed((1, 2));
    assert_eq!(bench.running(), [(1, 1), (1, 3)]);
    assert_eq!((bench.running[&(1, 1)].slot, bench.running[&(1, 3)].slot), (1, 2));
}

#[test]
fn a_limit_above_the_slots_runs_that_many_on_fractions() {
    let mut bench = Bench::new(2);
    bench.grant(1, per_node(8), 1..=4);
    bench.wait(ms(20));
    assert_eq!(bench.idle_slots(), 1.0);
    bench.grant(1, per_node(8), 5..=12);
    assert_eq!(bench.running().len(), 8);
}

#[test]
fn a_task_blocked_only_by_a_limit_sets_nothing_aside() {
    let mut bench = Bench::new(4);
    bench.grant(2, cpus(0), [1]);
    bench.grant(1, per_node(1), 1..=3);
    bench.wait(ms(20));
    assert_eq!(bench.running(), [(1, 1), (2, 1)]);
    assert_eq!(bench.idle_slots(), 2.0);
    assert_eq!(bench.running[&(1, 1)].slot, 1, "under -j, slot numbers are the job's own");
}

#[test]
fn narrow_tasks_cannot_starve_a_wide_one() {
    let mut bench = Bench::new(4);
    bench.grant(1, cpus(1), 1..=20);
    bench.grant(2, cpus(4), [1]);
    for task in 1..=3 {
        bench.succeed((1, task));
        bench.wait(ms(1000));
        assert_eq!(bench.idle_slots(), 0.0);
    }
    bench.succeed((1, 4));
    assert_eq!(bench.running(), [(2, 1)]);
    assert_eq!(bench.running[&(2, 1)].cpus, 4);
}

#[test]
fn priority_goes_first_and_then_the_job_with_fewest_slots() {
    let mut bench = Bench::new(2);
    bench.grant(1, cpus(0), 1..=9);
    bench.grant(2, cpus(0), 1..=9);
    bench.succeed((1, 1));
    assert_eq!(bench.running(), [(1, 2), (2, 1)]);
    bench.grant(3, pb::JobSpec { priority: 1, ..cpus(0) }, 1..=9);
    bench.succeed((1, 2));
    bench.succeed((2, 1));
    assert_eq!(bench.running(), [(3, 1), (3, 2)]);
}

#[test]
fn each_task_gets_gpus_of_its_own_and_waiting_for_one_blocks_little() {
    let mut bench = Bench::new(8);
    let spec = needing(pb::Needs { named: [(GPUS.into(), 1)].into(), ..Default::default() });
    bench.grant(1, spec, 1..=9);
    let gpus =
        |bench: &Bench| bench.running.values().flat_map(|l| l.gpus.clone()).collect::<Vec<_>>();
    assert_eq!(gpus(&bench), [0, 1]);
    bench.succeed((1, 1));
    assert_eq!(gpus(&bench), [1, 0]);
    bench.wait(ms(20));
    assert_eq!(bench.idle_slots(), 5.0);
}

#[test]
fn later_stages_go_first_and_overlap_within_their_limits() {
    let mut bench = Bench::new(2);
    bench.grant(1, staged(&[0, 1]), 1..=9);
    bench.prepare_all();
    bench.succeed((1, 1));
    assert_eq!(bench.running[&(1, 1)].stage, 1);
    bench.succeed((1, 2));
    bench.prepare_all();
    assert_eq!(bench.running(), [(1, 1), (1, 3)], "task 2 waits for the second stage's limit");
    bench.succeed((1, 1));
    assert_eq!(bench.running(), [(1, 2), (1, 3)]);
}

#[test]
fn tasks_in_flight_are_bounded_behind_a_slow_stage() {
    let mut bench = Bench::new(2);
    bench.grant(1, staged(&[0, 1]), 1..=9);
    for task in 1..=4 {
        bench.prepare_all();
        bench.succeed((1, task));
    }
    assert_eq!(bench.running(), [(1, 1)]);
    assert!(bench.preparing.is_empty());
}

#[test]
fn a_failure_names_its_stage_and_a_timeout_covers_all_stages() {
    let mut bench = Bench::new(1);
    bench.grant(1, pb::JobSpec { timeout_micros: 10_000, ..staged(&[0, 0, 0]) }, [1]);
    bench.prepare_all();
    bench.end((1, 1), Cause::Succeeded, ms(4));
    assert_eq!(bench.running[&(1, 1)].timeout, Some(ms(6)));
    bench.end((1, 1), Cause::TimedOut, ms(6));
    let result = bench.reports.last().unwrap().finished[0].result.clone().unwrap();
    assert_eq!((result.outcome.unwrap().stage, result.stages.len()), (1, 2));
    assert!(bench.running.is_empty());
}

#[test]
fn the_next_input_downloads_and_the_last_output_uploads_while_a_slot_computes() {
    let mut bench = Bench::new(1);
    bench.slow_uploads = true;
    bench.grant(1, with_files(), [1]);
    assert_eq!((bench.idle_slots(), bench.demand.prefetch), (0.0, 1));
    bench.grant(1, with_files(), [2]);
    bench.prepare_all();
    bench.wait(ms(1000));
    assert_eq!((bench.started(), bench.returned()), (vec![(1, 1)], vec![]));
    bench.succeed((1, 1));
    assert_eq!(bench.running(), [(1, 2)]);
    assert!(bench.uploading.contains_key(&(1, 1)));
}

#[test]
fn a_task_whose_input_is_here_overtakes_one_that_still_downloads() {
    let mut bench = Bench::new(1);
    bench.grant(1, with_files(), 1..=2);
    bench.prepared((1, 2));
    assert_eq!(bench.running(), [(1, 2)]);
}

#[test]
fn the_oldest_task_starts_even_when_later_ones_fill_the_flight_with_uploads() {
    let mut bench = Bench::new(1);
    bench.slow_uploads = true;
    bench.grant(1, with_files(), 2..=5);
    for task in 2..=4 {
        bench.prepare_all();
        bench.succeed((1, task));
    }
    bench.prepare_all();
    assert!(bench.running.is_empty());
    bench.grant(1, with_files(), [1]);
    bench.prepare_all();
    assert_eq!(bench.running(), [(1, 1)]);
}

#[test]
fn a_broadcast_starts_on_a_full_node() {
    let mut bench = Bench::new(1);
    bench.grant(1, cpus(0), 1..=3);
    bench.grant(2, pb::JobSpec { broadcast: true, ..cpus(0) }, [1]);
    assert_eq!(bench.running(), [(1, 1), (2, 1)]);
}

#[test]
fn a_lending_task_holds_no_slot_until_it_stops_lending() {
    let mut bench = Bench::new(1);
    bench.grant(1, cpus(0), [1]);
    bench.order(pb::Orders { lend: vec![id((1, 1))], ..Default::default() });
    assert_eq!(bench.idle_slots(), 1.0);
    bench.grant(2, cpus(0), 1..=2);
    assert_eq!(bench.running(), [(1, 1), (2, 1)]);
    bench.order(pb::Orders { stop_lending: vec![id((1, 1))], ..Default::default() });
    bench.succeed((2, 1));
    assert_eq!(bench.running(), [(1, 1)]);
}

#[test]
fn a_node_short_of_memory_starts_nothing_and_says_why() {
    let mut bench = Bench::new(2);
    bench.shortage = Some("little memory".into());
    bench.wait(ms(5000));
    assert_eq!((bench.idle_slots(), bench.demand.withheld.as_str()), (0.0, "little memory"));
    bench.grant(1, cpus(0), [1]);
    bench.wait(ms(1000));
    assert_eq!((bench.running(), bench.returned()), (vec![], vec![(1, 1)]));
    bench.shortage = None;
    bench.wait(ms(1000));
    assert_eq!(bench.idle_slots(), 2.0);
}

#[test]
fn a_grant_that_could_never_run_is_refused_and_blocks_nothing() {
    let mut bench = Bench::new(2);
    bench.grant(1, cpus(3), [1]);
    bench.grant(2, per_node(0), [1]);
    assert_eq!(bench.results(), [((1, 1), Cause::NodeFault), ((2, 1), Cause::NodeFault)]);
    assert_eq!(bench.idle_slots(), 2.0);
}
