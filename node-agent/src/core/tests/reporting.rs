//! What the core reports and when, and how it answers orders.

use cluster_proto::limits;

use super::*;

/// Runs a job's tasks one after another, a millisecond each.
fn run_short_tasks(bench: &mut Bench, tasks: impl Iterator<Item = u64>) {
    for task in tasks {
        bench.wait(ms(1));
        bench.succeed((1, task));
    }
}

#[test]
fn a_result_goes_at_once_when_nothing_else_is_in_hand() {
    let mut bench = Bench::new(1);
    bench.grant(1, cpus(0), [1]);
    bench.succeed((1, 1));
    assert_eq!((bench.reports.len(), bench.started()), (1, vec![]));
    assert_eq!(bench.results(), [((1, 1), Cause::Succeeded)]);
    assert_eq!((bench.idle_slots(), bench.demand.grants_seen), (1.0, 1));
}

#[test]
fn results_are_batched_while_the_backlog_is_deep_but_a_failure_is_not_held() {
    let mut bench = Bench::new(1);
    bench.grant(1, cpus(0), 1..=100);
    run_short_tasks(&mut bench, 1..=40);
    assert_eq!(bench.reports.len(), 2);
    assert!(bench.reports.iter().all(|report| report.finished.len() >= 14));
    bench.end((1, 41), Cause::Exited, ms(1));
    assert_eq!(bench.results().len(), 41);
}

#[test]
fn backlog_follows_short_successes_and_decays() {
    let mut bench = Bench::new(1);
    bench.grant(1, cpus(0), 1..=80);
    run_short_tasks(&mut bench, 1..=80);
    assert_eq!(bench.demand.backlog, 50);
    bench.wait(ms(100));
    assert_eq!(bench.demand.backlog, 0);
}

#[test]
fn failures_and_long_tasks_earn_no_backlog() {
    let mut bench = Bench::new(2);
    bench.grant(1, cpus(0), 1..=2);
    bench.end((1, 1), Cause::Exited, ms(1));
    bench.end((1, 2), Cause::Succeeded, ms(1000));
    assert_eq!((bench.results().len(), bench.demand.backlog), (2, 0));
}

#[test]
fn the_backlog_is_returned_when_short_tasks_turn_long() {
    let mut bench = Bench::new(1);
    bench.grant(1, cpus(0), 1..=20);
    run_short_tasks(&mut bench, 1..=10);
    bench.wait(ms(100));
    assert_eq!(bench.returned(), []);
    bench.wait(ms(300));
    assert_eq!(bench.returned(), (13..=20).map(|task| (1, task)).collect::<Vec<_>>());
}

#[test]
fn a_recall_returns_only_what_has_not_started() {
    let mut bench = Bench::new(1);
    bench.grant(1, with_files(), 1..=2);
    bench.order(pb::Orders { recall: vec![id((1, 1)), id((1, 2))], ..Default::default() });
    assert_eq!((bench.started(), bench.returned()), (vec![(1, 1)], vec![(1, 2)]));
    assert_eq!(bench.count(|effect| matches!(effect, Effect::Release(_))), 1);
    bench.prepare_all();
    assert_eq!(bench.running(), [(1, 1)]);
}

#[test]
fn a_cancelled_task_is_reported_once_its_processes_are_dead() {
    let mut bench = Bench::new(2);
    bench.grant(1, cpus(0), 1..=3);
    let cancel = (1..=3).map(|task| id((1, task))).collect();
    bench.order(pb::Orders { cancel, ..Default::default() });
    assert_eq!(bench.results(), [((1, 3), Cause::Cancelled)]);
    assert_eq!(bench.count(|effect| matches!(effect, Effect::Kill(_))), 2);
    bench.end((1, 1), Cause::Cancelled, ms(1));
    bench.succeed((1, 2));
    assert_eq!(bench.results()[1..], [((1, 1), Cause::Cancelled), ((1, 2), Cause::Succeeded)]);
}

#[test]
fn a_discarded_task_keeps_its_slot_until_dead_and_is_never_taken_for_its_successor() {
    let mut bench = Bench::new(1);
    bench.grant(1, cpus(0), [1]);
    let (discard, forget_jobs) = (vec![id((1, 1))], vec![1]);
    bench.order(pb::Orders { discard, forget_jobs, ..Default::default() });
    let old = bench.running[&(1, 1)].run;
    bench.grant(1, cpus(0), [1]);
    assert_eq!(bench.running[&(1, 1)].run, old);
    bench.succeed((1, 1));
    assert_ne!(bench.running[&(1, 1)].run, old);
    assert_eq!(bench.results(), []);
    assert_eq!(bench.count(|effect| matches!(effect, Effect::ForgetJob(_))), 0);
}

#[test]
fn live_output_is_read_on_only_once_the_last_piece_is_sent() {
    let mut bench = Bench::new(1);
    bench.grant(1, cpus(0), [1]);
    bench.order(pb::Orders { follow: vec![id((1, 1))], ..Default::default() });
    let pieces = vec![pb::LiveOutput { data: "abc".into(), ..Default::default() }];
    bench.happen(Event::OutputRead { run: bench.running[&(1, 1)].run, pieces });
    let reads_on = |effect: &Effect| matches!(effect, Effect::ReadOutput { stdout_offset: 3, .. });
    assert_eq!(bench.count(reads_on), 0);
    bench.wait(ms(20));
    assert_eq!(bench.count(reads_on), 1);
    assert_eq!(bench.reports[0].output[0].attempt, Some(id((1, 1))));
}

#[test]
fn an_unresponsive_coordinator_bounds_both_the_stream_and_the_outbox() {
    let mut bench = Bench::new(1);
    (bench.answers_pings, bench.slow_uploads) = (false, true);
    bench.grant(1, cpus(0), 1..=100);
    while let Some(&name) = bench.running().first() {
        bench.succeed(name);
        let (run, mut result) = bench.uploading.remove(&name).unwrap();
        result.stdout = Some(pb::Content::from_inline(vec![0; limits::BATCH_BYTES].into()));
        bench.happen(Event::Finished { run, result });
    }
    assert_eq!(bench.results().len(), 4);
    let acknowledged = (1..=4).map(|task| id((1, task))).collect();
    let pong = bench.reports.last().unwrap().ping;
    bench.order(pb::Orders { acknowledged, pong, ..Default::default() });
    assert_eq!((bench.results().len(), bench.running()), (8, vec![(1, 18)]));
}
