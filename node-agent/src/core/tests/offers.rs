//! Stages that are queued ahead for the workers, and the races with whoever takes them.

use super::*;

impl Bench {
    /// Tasks 1 and 2 of job 1 run, and 3 and 4 are on offer.
    fn offering(spec: pb::JobSpec) -> Self {
        let mut bench = Self::new(2);
        bench.grant(1, spec, 1..=6);
        assert_eq!(bench.offered(), [3, 4]);
        bench
    }

    fn offered(&self) -> Vec<u64> {
        self.offers.iter().map(|launch| launch.attempt.task).collect()
    }

    /// The worker of this task takes the oldest offer. The event is for the test to deliver.
    fn take_offer(&mut self, name: Name) -> Event {
        let (before, launch) = (self.running.remove(&name).unwrap(), self.offers.remove(0));
        let (run, after) = (launch.run, before.run);
        let launch = Launch { slot: before.slot, gpus: before.gpus, ..launch };
        self.running.insert((name.0, launch.attempt.task), launch);
        Event::OfferTaken { run, after, usage: pb::StageUsage::default() }
    }
}

#[test]
fn a_taken_offer_has_the_slot_and_gpu_of_the_task_before_it() {
    let named = [(GPUS.to_owned(), 1)].into();
    let mut bench = Bench::offering(needing(pb::Needs { named, ..Default::default() }));
    let taken = bench.take_offer((1, 2));
    bench.happen(taken);
    assert_eq!(bench.offered(), [4, 5]);
    bench.end((1, 1), Cause::Exited, ms(1));
    let place = |task| (bench.running[&(1, task)].slot, bench.running[&(1, task)].gpus.clone());
    assert_eq!([place(3), place(4)], [(2, vec![1]), (1, vec![0])]);
    assert_eq!(bench.results(), [((1, 2), Cause::Succeeded), ((1, 1), Cause::Exited)]);
}

#[test]
fn a_recall_returns_the_offers_that_no_worker_has_taken() {
    let mut bench = Bench::offering(cpus(1));
    let taken = bench.take_offer((1, 1));
    bench.order(pb::Orders { recall: vec![id((1, 3)), id((1, 4))], ..Default::default() });
    assert_eq!(bench.returned(), [(1, 4)]);
    bench.happen(taken);
    assert_eq!(bench.returned(), [(1, 4)]);
    assert!(bench.started().contains(&(1, 3)));
}

#[test]
fn an_offer_that_was_taken_as_it_was_cancelled_discarded_or_stopped_is_killed() {
    let both = || vec![id((1, 3)), id((1, 4))];
    for event in [
        Event::OrdersArrived(pb::Orders { cancel: both(), ..Default::default() }),
        Event::OrdersArrived(pb::Orders { discard: both(), ..Default::default() }),
        Event::StopRequested,
    ] {
        let mut bench = Bench::offering(cpus(1));
        let taken = bench.take_offer((1, 1));
        bench.happen(event);
        bench.happen(taken);
        let run = bench.running[&(1, 3)].run;
        assert_eq!(bench.count(|effect| matches!(effect, Effect::Kill(it) if *it == run)), 1);
        assert!(!bench.offered().contains(&4) && !bench.running().contains(&(1, 4)));
    }
}

#[test]
fn another_job_a_shortage_or_a_lent_slot_withdraws_the_offers() {
    let mut bench = Bench::offering(cpus(1));
    bench.grant(2, pb::JobSpec { priority: 1, ..cpus(1) }, [1]);
    assert_eq!(bench.offered(), [0; 0]);
    bench.succeed((1, 1));
    assert_eq!(bench.running(), [(1, 2), (2, 1)]);

    let mut bench = Bench::offering(cpus(1));
    bench.order(pb::Orders { lend: vec![id((1, 1))], ..Default::default() });
    assert_eq!((bench.offered(), bench.running().len()), (vec![], 3));
    bench.order(pb::Orders { stop_lending: vec![id((1, 1))], ..Default::default() });
    assert_eq!(bench.offered(), [0; 0]);

    let mut bench = Bench::offering(cpus(1));
    bench.core.sampling = true;
    bench.happen(Event::LoadSampled { load: Default::default(), shortage: Some("memory".into()) });
    assert_eq!(bench.offered(), [0; 0]);
}

#[test]
fn nothing_is_offered_whose_start_the_coordinator_or_a_failure_may_forbid() {
    let halt = pb::Halt { threshold: Some(pb::halt::Threshold::Failures(1)), ..Default::default() };
    for spec in [
        pb::JobSpec { halt: Some(halt), ..cpus(1) },
        pb::JobSpec { at_most_once: true, ..cpus(1) },
        pb::JobSpec { max_running: 9, ..cpus(1) },
        staged(&[0, 0]),
    ] {
        let mut bench = Bench::new(2);
        bench.grant(1, spec, 1..=6);
        bench.prepare_all();
        assert_eq!((bench.offered(), bench.running().len()), (vec![], 2));
    }
}
