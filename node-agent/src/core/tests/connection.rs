//! Broken streams, the lease, and leaving.

use super::*;

fn dials(bench: &Bench) -> usize {
    bench.count(|effect| matches!(effect, Effect::Connect))
}

fn has_exited(bench: &Bench) -> bool {
    matches!(bench.others.last(), Some(Effect::Exit))
}

#[test]
fn a_broken_stream_loses_nothing_and_repeats_nothing() {
    let mut bench = Bench::new(1);
    bench.grant(1, cpus(0), 1..=5);
    bench.end((1, 1), Cause::Exited, ms(1));
    bench.end((1, 2), Cause::Exited, ms(1));
    bench.order(pb::Orders { acknowledged: vec![id((1, 1))], ..Default::default() });
    bench.happen(Event::Disconnected);
    bench.reports.clear();
    bench.succeed((1, 3));
    bench.wait(ms(20));
    bench.connect(pb::Orders::default());
    let hello = &bench.hellos[1];
    assert_eq!(
        (hello.connection, names(&hello.inventory)),
        (2, vec![(1, 2), (1, 3), (1, 4), (1, 5)])
    );
    assert_eq!(bench.results(), [((1, 2), Cause::Exited), ((1, 3), Cause::Succeeded)]);
    assert_eq!((bench.started(), bench.demand.grants_seen), (vec![(1, 4)], 0));
}

#[test]
fn once_the_lease_lapses_started_tasks_finish_and_no_other_starts() {
    let mut bench = Bench::new(1);
    bench.grant(1, staged(&[0, 0]), 1..=2);
    bench.prepare_all();
    bench.happen(Event::Disconnected);
    bench.wait(TIMEOUT);
    bench.succeed((1, 1));
    bench.succeed((1, 1));
    assert!(bench.running.is_empty() && bench.preparing.is_empty());
    bench.connect(pb::Orders::default());
    bench.prepare_all();
    assert_eq!(bench.running(), [(1, 2)]);
}

#[test]
fn an_agent_that_was_frozen_starts_nothing_until_it_is_answered() {
    let mut bench = Bench::new(1);
    bench.grant(1, cpus(0), 1..=2);
    bench.answers_pings = false;
    bench.now += 2 * TIMEOUT;
    bench.succeed((1, 1));
    assert!(bench.running.is_empty());
}

#[test]
fn a_silent_stream_is_dropped_and_dialled_again() {
    let mut bench = Bench::new(1);
    bench.wait(2 * TIMEOUT);
    assert_eq!(dials(&bench), 0);
    assert!((12..=16).contains(&bench.reports.len()), "an idle node reports every few seconds");
    bench.answers_pings = false;
    bench.wait(TIMEOUT + ms(5100));
    assert!(matches!(bench.others[..], [Effect::Disconnect, Effect::Connect]));
}

#[test]
fn tries_are_quick_at_first_and_never_far_apart() {
    let mut bench = Bench::new(1);
    let pauses = [0; 20].map(|_| {
        bench.happen(Event::Disconnected);
        let pause = bench.core.deadline().unwrap() - bench.now;
        bench.wait(pause);
        pause
    });
    assert_eq!(dials(&bench), 20);
    assert!(pauses[0] <= ms(20));
    assert!(pauses[10..].iter().all(|pause| (ms(2500)..=ms(5000)).contains(pause)));
    assert_ne!(pauses[18], pauses[19]);
}

#[test]
fn stopping_returns_the_queue_kills_the_rest_and_then_says_goodbye() {
    let mut bench = Bench::new(1);
    bench.grant(1, cpus(0), 1..=2);
    bench.happen(Event::StopRequested);
    bench.grant(1, cpus(0), [3]);
    assert_eq!(bench.returned(), [(1, 2), (1, 3)]);
    assert!(bench.reports.iter().all(|report| report.goodbye.is_none()));
    bench.end((1, 1), Cause::Cancelled, ms(1));
    assert_eq!(bench.results(), [((1, 1), Cause::NodeStopped)]);
    assert_eq!(bench.reports.last().unwrap().goodbye, Some(pb::Goodbye { forget: false }));
    assert!(!has_exited(&bench));
    bench.happen(Event::Disconnected);
    assert!(has_exited(&bench));
}

#[test]
fn stopping_waits_only_so_long_for_uploads_and_for_the_coordinator() {
    let mut bench = Bench::new(1);
    bench.slow_uploads = true;
    bench.grant(1, cpus(0), [1]);
    bench.succeed((1, 1));
    bench.happen(Event::StopRequested);
    bench.wait(ms(4000));
    assert_eq!(bench.results(), []);
    bench.wait(ms(5000));
    assert_eq!(bench.results(), [((1, 1), Cause::NodeStopped)]);
    assert!(has_exited(&bench));
}

#[test]
fn the_idle_timeout_counts_from_the_last_acknowledgement() {
    let mut bench = Bench::with_idle_timeout(1, Some(ms(1000)));
    bench.grant(1, cpus(0), [1]);
    bench.wait(ms(2000));
    bench.succeed((1, 1));
    bench.wait(ms(2000));
    bench.order(pb::Orders { acknowledged: vec![id((1, 1))], ..Default::default() });
    bench.wait(ms(999));
    assert!(bench.reports.iter().all(|report| report.goodbye.is_none()));
    bench.wait(ms(1));
    assert_eq!(bench.reports.last().unwrap().goodbye, Some(pb::Goodbye { forget: true }));
}
