//! Reports on made-up jobs whose right answer is known exactly.

use cluster_proto::pb::job_spec::NodeLimit;

use super::{verdict::Verdict, *};
use crate::monitor::fake_tasks::{EPOCH, FakeTask};

/// A finished job, on nodes `a` and `b` of `slots` each.
fn context(slots: u32, spec: pb::JobSpec) -> JobContext {
    let node = |name: &str| (name.to_owned(), pb::Node { slots, ..<_>::default() });
    JobContext {
        job: pb::Job { finished: true, fed_unix_micros: EPOCH, ..<_>::default() },
        spec: Spec::new(spec).unwrap(),
        steps: Vec::new(),
        running: Vec::new(),
        nodes: [node("a"), node("b")].into(),
        other_jobs: Vec::new(),
        is_local: false,
        link_bits_per_second: None,
    }
}

fn plain(slots: u32) -> JobContext {
    context(slots, pb::JobSpec::default())
}

fn report(context: &JobContext, samples: impl IntoIterator<Item = FakeTask>) -> Report {
    let mut tasks: Vec<_> =
        (1..).zip(samples).map(|(number, sample)| sample.task(number)).collect();
    tasks.sort_by_key(|task| task.unix_micros);
    let mut tally = Tally::default();
    tasks.iter().for_each(|task| tally.add(task));
    Report::new(tally, context)
}

/// Tasks like `first`, one starting every `period` seconds.
fn series(count: u32, period: f64, first: FakeTask) -> impl Iterator<Item = FakeTask> {
    (0..count)
        .map(move |index| FakeTask { start: first.start + f64::from(index) * period, ..first })
}

#[track_caller]
fn assert_verdict(report: &Report, verdict: Verdict, advice: &str) {
    assert_eq!(report.judgement.verdict, Some(verdict), "{report:#?}");
    assert!(report.judgement.advice.concat().contains(advice), "{report:#?}");
    let time = &report.time;
    let sum = time.cpu + time.waiting + time.network + time.stragglers + time.input + time.other;
    assert!((sum - 1.0).abs() < 1e-6, "{time:?}");
}

#[test]
fn a_gigabyte_each_way_a_minute_lets_a_gigabit_link_feed_three_nodes() {
    let minute =
        FakeTask { bytes: 1_000_000_000, download: 8.0, upload: 8.0, ..FakeTask::at(8.0, 60.0) };
    let measured = report(&plain(1), series(10, 76.0, minute));
    assert_eq!(measured.network.link_bits_per_second, Some(1e9));
    assert_eq!(measured.useful_nodes, Some(3));

    let on_loopback = FakeTask { download: 0.5, upload: 0.5, ..minute };
    let stated = JobContext { link_bits_per_second: Some(1e9), ..plain(1) };
    let stated = report(&stated, series(10, 60.0, on_loopback));
    assert_eq!(stated.useful_nodes, Some(3));
    assert_verdict(&stated, Verdict::Cpu, "up to about 3");
}

#[test]
fn a_full_link_feeds_the_nodes_that_it_kept_busy_and_gets_no_higher_jobs_limit() {
    let task =
        FakeTask { bytes: 1 << 30, download: 1.0, upload: 1.0, cpu: 0.0, ..FakeTask::at(1.0, 0.9) };
    let both = || series(50, 1.0, task).chain(series(50, 1.0, FakeTask { node: "b", ..task }));
    let measured = report(&plain(1), both());
    assert_eq!(measured.useful_nodes, Some(2));
    assert_verdict(&measured, Verdict::Waiting, "faster link");

    let stated = JobContext { link_bits_per_second: Some(1e9), ..plain(1) };
    assert_eq!(report(&stated, both()).useful_nodes, Some(1));
}

#[test]
fn a_jobs_own_cap_is_named_only_if_it_set_the_pace() {
    for (max_running, delay_micros, cpu, verdict, advice) in [
        (1, 0, 0.0, Verdict::Waiting, "Raise --max-running"),
        (1, 1_000, 1.0, Verdict::Cpu, "Raise --max-running"),
        (5, 1_000_000, 0.0, Verdict::Waiting, "Lower --delay"),
        (5, 1_000, 0.0, Verdict::Waiting, "try -j 8"),
    ] {
        let context = context(1, pb::JobSpec { max_running, delay_micros, ..<_>::default() });
        let report = report(&context, series(10, 1.0, FakeTask { cpu, ..FakeTask::at(0.0, 1.0) }));
        assert_verdict(&report, verdict, advice);
        assert_eq!(report.judgement.advice.len(), 1, "{report:#?}");
    }
}

#[test]
fn a_long_wait_before_the_first_task_comes_first() {
    for (queued, dominates) in [(5, false), (60, true)] {
        let mut context = plain(1);
        context.job.submitted_unix_micros = EPOCH - queued * 1_000_000;
        context.job.started_unix_micros = EPOCH;
        let report = report(&context, series(10, 1.0, FakeTask::at(0.0, 1.0)));
        assert_eq!(report.queued_seconds, queued as f64);
        assert_eq!(report.judgement.explanation.contains("queued"), dominates);
        assert_eq!(report.judgement.advice[0].contains("--priority"), dominates);
    }
}

#[test]
fn a_long_wait_for_earlier_jobs_is_put_down_to_after() {
    for (also_after_jobs, advice) in [(vec![], "the job before"), (vec![8], "the jobs before")] {
        let spec = pb::JobSpec { after_job: 7, also_after_jobs, ..<_>::default() };
        let mut context = context(1, spec);
        context.job.submitted_unix_micros = EPOCH - 60_000_000;
        context.job.started_unix_micros = EPOCH;
        let report = report(&context, series(10, 1.0, FakeTask::at(0.0, 1.0)));
        assert!(report.judgement.advice[0].contains(advice), "{report:#?}");
    }
}

#[test]
fn failures_come_first_if_they_are_most_and_repeats_are_mentioned() {
    for (failed, leads) in [(5, false), (6, true)] {
        let mut tally = Tally::default();
        for (number, sample) in (1..).zip(series(10, 1.0, FakeTask::at(0.0, 1.0))) {
            let task = FakeTask { exit_code: i32::from(number <= failed), ..sample }.task(number);
            tally.add(&pb::Task { attempts: 3, ..task });
        }
        let judgement = Report::new(tally, &plain(1)).judgement;
        assert_eq!(judgement.explanation.starts_with("6 of 10 tasks failed"), leads);
        assert_eq!(judgement.advice.concat().contains("More nodes"), !leads);
        assert!(judgement.explanation.contains("tried again 20 times"));
    }
}

#[test]
fn a_job_whose_tasks_all_still_run_says_so() {
    let mut context = plain(1);
    (context.job.finished, context.job.now_unix_micros) = (false, EPOCH + 5_000_000);
    context.running = vec![pb::Task { node: "a".into(), unix_micros: EPOCH, ..<_>::default() }];
    let report = report(&context, []);
    assert!(report.judgement.explanation.contains("no task has ended yet"));
    assert!(report.nodes[0].wall_seconds.is_sign_positive());
}

#[test]
fn waiting_for_the_spool_is_blamed_on_the_submitter_and_not_on_the_link() {
    let task =
        FakeTask { bytes: 125_000_000, download: 1.0, upload: 1.0, ..FakeTask::at(1.0, 4.0) };
    let report = report(&plain(1), series(20, 26.0, FakeTask { spool_wait: 20.0, ..task }));
    assert_verdict(&report, Verdict::Input, "spool");
    assert_eq!(report.network.link_bits_per_second, Some(1e9));
}

#[test]
fn slots_that_idle_during_transfers_blame_the_network() {
    let task = FakeTask { bytes: 1 << 30, download: 10.0, upload: 10.0, ..FakeTask::at(10.0, 2.0) };
    let report = report(&plain(1), series(20, 20.0, task));
    assert_verdict(&report, Verdict::Network, "fewer bytes");
    assert_eq!(report.useful_nodes, Some(1));
}

#[test]
fn transfers_hidden_behind_computing_do_not_hide_a_straggler() {
    let task = FakeTask { bytes: 1 << 20, download: 0.5, upload: 0.5, ..FakeTask::at(0.5, 1.0) };
    let second_slot = series(50, 1.0, FakeTask { slot: 2, ..task });
    let straggler = FakeTask { start: 50.5, wall: 100.0, ..task };
    let report = report(&plain(2), series(50, 1.0, task).chain(second_slot).chain([straggler]));
    assert_verdict(&report, Verdict::Stragglers, "longest items first");
    assert_eq!(report.slowest[0].task, 101);
}

#[test]
fn too_few_even_tasks_are_not_stragglers() {
    let tasks = (1..=4).map(|slot| FakeTask { slot, ..FakeTask::at(0.0, 10.0) });
    assert_verdict(&report(&plain(16), tasks), Verdict::Cpu, "too few tasks");
}

#[test]
fn a_task_that_still_runs_can_be_the_straggler() {
    let mut context = plain(2);
    (context.job.finished, context.job.now_unix_micros) = (false, EPOCH + 100_000_000);
    context.running =
        vec![pb::Task { number: 99, node: "a".into(), unix_micros: EPOCH, ..<_>::default() }];
    let report = report(&context, series(10, 1.0, FakeTask::at(0.0, 1.0)));
    assert_verdict(&report, Verdict::Stragglers, "--timeout");
    assert!(report.judgement.explanation.contains("Task 99"));
}

#[test]
fn little_cpu_time_means_waiting_unless_tasks_were_preempted() {
    let sleeper = FakeTask { cpu: 0.1, preemptions: 1, ..FakeTask::at(0.0, 1.0) };
    assert_verdict(&report(&plain(1), series(10, 1.0, sleeper)), Verdict::Waiting, "-j 8");
    let starved = FakeTask { preemptions: 30, ..sleeper };
    assert_verdict(&report(&plain(1), series(10, 1.0, starved)), Verdict::Cpu, "lower --slots");
}

#[test]
fn a_low_jobs_limit_is_named_and_its_idle_slots_are_not_blamed_on_input() {
    let spec = pb::JobSpec { node_limit: Some(NodeLimit::TasksPerNode(1)), ..<_>::default() };
    let report = report(&context(16, spec), series(10, 1.0, FakeTask::at(0.0, 1.0)));
    assert_verdict(&report, Verdict::Cpu, "-j left");
}

#[test]
fn gaps_are_blamed_on_input_only_while_it_arrives_and_nothing_else_explains_them() {
    let sparse = || series(10, 5.0, FakeTask::at(0.0, 1.0));
    assert_verdict(&report(&plain(1), sparse()), Verdict::Waiting, "cluster nodes");

    let fed_late = |mut context: JobContext| {
        context.job.fed_unix_micros = EPOCH + 45_000_000;
        context
    };
    assert_verdict(&report(&fed_late(plain(1)), sparse()), Verdict::Input, "produces the items");

    let paced = context(1, pb::JobSpec { delay_micros: 5_000_000, ..<_>::default() });
    assert_verdict(&report(&fed_late(paced), sparse()), Verdict::Waiting, "--delay");

    let mut shared = fed_late(plain(1));
    shared.other_jobs = vec![pb::Job {
        finished: true,
        started_unix_micros: EPOCH,
        finished_unix_micros: EPOCH + 50_000_000,
        wall_micros: 80_000_000,
        ..<_>::default()
    }];
    assert_verdict(&report(&shared, sparse()), Verdict::Waiting, "--priority");
}

#[test]
fn neither_the_time_before_a_retry_nor_before_a_node_joined_counts_as_idle() {
    let mut retried = plain(1);
    retried.job.round = 1;
    let tasks = series(10, 1.0, FakeTask::at(0.0, 1.0)).chain([FakeTask::at(9_000.0, 1.0)]);
    let retried = report(&retried, tasks);
    assert_verdict(&retried, Verdict::Cpu, "More nodes");
    assert_eq!(retried.elapsed_seconds, 11.0);

    let late = series(10, 1.0, FakeTask { node: "b", ..FakeTask::at(90.0, 1.0) });
    let joined = report(&plain(1), series(100, 1.0, FakeTask::at(0.0, 1.0)).chain(late));
    assert!(joined.time.cpu > 0.999, "{joined:#?}");
}

#[test]
fn a_short_or_empty_job_gets_no_verdict_and_no_estimate() {
    for tasks in [0, 2] {
        let task = FakeTask { bytes: 1 << 30, download: 1.0, ..FakeTask::at(1.0, 1.0) };
        let report = report(&plain(1), series(tasks, 2.0, task));
        assert_eq!((report.judgement.verdict, report.useful_nodes), (None, None));
        assert!(report.judgement.explanation.starts_with("Too little to judge"));
    }
}

#[test]
fn the_tally_keeps_nothing_for_each_task() {
    let mut tally = Tally::default();
    let failing =
        FakeTask { exit_code: 3, bytes: 1 << 20, download: 0.1, ..FakeTask::at(1.0, 1.0) };
    (1..)
        .zip(series(20_000, 2.0, failing))
        .for_each(|(number, task)| tally.add(&task.task(number)));
    assert!(tally.tail.len() <= 1 && tally.slowest.len() <= 5);
    let report = Report::new(tally, &plain(1));
    assert_eq!(
        (report.failures[0].count, &report.failures[0].tasks),
        (20_000, &vec![1, 2, 3, 4, 5])
    );
}
