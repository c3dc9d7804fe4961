//! When a node with idle slots starts nothing, and when it starts again.

use super::*;

fn postpone(bench: &mut Bench, name: Name) {
    let Launch { run, values, .. } = bench.running.remove(&name).expect("the task runs");
    let outcome = pb::Outcome::new(Cause::NodeFault, "no more processes");
    bench.happen(Event::StagePostponed { run, values, outcome });
}

#[test]
fn a_failure_that_may_halt_its_job_pauses_it_until_the_answer() {
    let mut bench = Bench::new(1);
    let halt = Some(pb::Halt { now: true, threshold: Some(pb::halt::Threshold::Failures(2)) });
    bench.grant(1, pb::JobSpec { halt, ..Default::default() }, 1..=2);
    bench.end((1, 1), Cause::Exited, ms(1));
    assert_eq!((bench.running(), bench.idle_slots()), (vec![], 0.0));
    bench.order(pb::Orders { acknowledged: vec![id((1, 1))], ..Default::default() });
    assert_eq!(bench.running(), [(1, 2)]);
}

#[test]
fn a_task_that_is_granted_again_waits_for_its_discarded_run_to_die() {
    let mut bench = Bench::new(2);
    bench.grant(1, pb::JobSpec::default(), [1]);
    let old = bench.running.remove(&(1, 1)).unwrap().run;
    bench.order(pb::Orders { discard: vec![id((1, 1))], ..Default::default() });
    bench.grant(1, pb::JobSpec::default(), [1]);
    assert_eq!(bench.running(), []);
    let outcome = pb::Outcome::new(Cause::Cancelled, "");
    bench.happen(Event::StageEnded { run: old, outcome, usage: Default::default() });
    assert_eq!(bench.running(), [(1, 1)]);
}

#[test]
fn a_shortage_lowers_the_number_of_tasks_until_it_is_over() {
    let mut bench = Bench::new(4);
    bench.grant(1, pb::JobSpec::default(), 1..=4);
    postpone(&mut bench, (1, 4));
    postpone(&mut bench, (1, 3));
    bench.wait(ms(100));
    assert_eq!(bench.running(), [(1, 1), (1, 2)]);
    assert!(bench.demand.withheld.contains("no more processes"));
    bench.wait(ms(3000));
    assert_eq!((bench.running().len(), bench.results()), (4, vec![]));
    assert_eq!(bench.demand.withheld, "");
}

#[test]
fn a_task_that_cannot_start_even_alone_is_the_nodes_fault() {
    let mut bench = Bench::new(1);
    bench.grant(1, pb::JobSpec::default(), [1]);
    for _ in 0..3 {
        postpone(&mut bench, (1, 1));
        bench.wait(ms(1000));
    }
    assert_eq!(bench.results(), [((1, 1), Cause::NodeFault)]);
}

#[test]
fn on_a_full_disk_tasks_run_one_at_a_time() {
    let mut bench = Bench::new(2);
    let sampled = |disk_free_bytes| {
        let load =
            pb::HostLoad { disk_free_bytes, disk_total_bytes: 1 << 40, ..Default::default() };
        Event::LoadSampled { load, shortage: None }
    };
    bench.happen(sampled(0));
    bench.grant(1, pb::JobSpec::default(), 1..=2);
    bench.wait(ms(20));
    assert_eq!(bench.running(), [(1, 1)]);
    assert!(bench.demand.withheld.contains("disk is full"));
    bench.happen(sampled(1 << 30));
    assert_eq!(bench.running().len(), 2);
}
