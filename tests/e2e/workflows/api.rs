//! A run that a program submits over gRPC, as docs/api.md shows.

use cluster_proto::{
    pb::{self, jobs_client::JobsClient},
    transport::Dialer,
};
use tonic::{Code, transport::Channel};

use super::site::*;
use crate::harness::*;

fn step(name: &str, command: &str, inputs: &[&str], output: &str) -> pb::JobSpec {
    let bytes = |text: &str| text.to_owned().into();
    let (inputs, outputs) = (inputs.iter().copied().map(bytes).collect(), vec![bytes(output)]);
    let environment = vec!["SECRET=hidden".into()];
    pb::JobSpec {
        name: name.to_owned(),
        stages: vec![pb::Stage { template: bytes(command), ..Default::default() }],
        files: Some(pb::Files { inputs, outputs, ..Default::default() }),
        surroundings: Some(pb::Surroundings { environment, ..Default::default() }),
        template_options: Some(pb::TemplateOptions { step_paths: true, ..Default::default() }),
        capabilities: vec!["step-paths".to_owned()],
        ..Default::default()
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_run_takes_each_page_once_hides_its_variables_and_names_only_results() {
    let fleet = Fleet::with_agents(&[1]);
    let channel = Dialer::tls(fleet.home().join("identity")).connect().await.unwrap();
    let mut jobs = JobsClient::new(channel);
    let spec = pb::JobSpec {
        steps: vec![
            step("sort", "sort words >sorted", &["words"], "sorted"),
            step("join", "paste -s sorted >line", &["sorted"], "line"),
        ],
        workflow: Some(pb::Workflow { directory: "/project".into(), ..Default::default() }),
        capabilities: vec!["workflow".to_owned()],
        ..Default::default()
    };
    let submit = pb::SubmitRequest { key: 7, spec: Some(spec), items: Vec::new(), open: true };
    let shown = jobs.submit(submit).await.unwrap().into_inner().spec.unwrap();
    assert!(shown.steps.iter().all(|step| step.surroundings == Some(Default::default())));

    let content = Some(pb::Content::from_inline("b\na\n".into()));
    let sources = vec![pb::File { path: "words".into(), content, ..Default::default() }];
    let page = Some(pb::WorkflowPage { sources, ..Default::default() });
    let add = |number| pb::AddToRunRequest { job: 7, number, page: page.clone(), last: true };
    assert_eq!(jobs.add_to_run(add(1)).await.unwrap_err().code(), Code::FailedPrecondition);
    jobs.add_to_run(add(0)).await.unwrap();
    jobs.add_to_run(add(0)).await.unwrap();
    assert_eq!(jobs.add_to_run(add(1)).await.unwrap_err().code(), Code::FailedPrecondition);

    let watch = pb::WatchRequest { job: 7, ..Default::default() };
    let (mut updates, mut tasks) = (jobs.watch(watch).await.unwrap().into_inner(), Vec::new());
    while let Some(update) = updates.message().await.unwrap() {
        tasks.extend(update.tasks);
    }
    let outputs = |task: usize| &tasks[task].result.as_ref().unwrap().outputs;
    assert_eq!((tasks.len(), tasks[1].after, outputs(0).len()), (2, 1, 0));
    assert_eq!(outputs(1)[0].content.as_ref().unwrap().inline, "a\tb\n");

    let stale =
        pb::CollectRequest { job: 7, tasks: vec![2], sequences: vec![1], ..Default::default() };
    assert_eq!(jobs.collect(stale.clone()).await.unwrap().into_inner().uncollected, 1);
    let latest = pb::CollectRequest { sequences: vec![tasks[1].sequence], ..stale };
    assert_eq!(jobs.collect(latest).await.unwrap().into_inner().uncollected, 0);
}

/// `held` and `other` start at once, and `later` follows `held`.
async fn start_three_steps(fleet: &Fleet, run: pb::JobSpec) -> JobsClient<Channel> {
    let channel = Dialer::tls(fleet.home().join("identity")).connect().await.unwrap();
    let mut jobs = JobsClient::new(channel);
    let note = fleet.path("note.sh").display().to_string();
    let step = |name: &str, inputs: &[&str]| {
        step(name, &format!("sh {note} {name} it && touch {name}"), inputs, name)
    };
    let spec = pb::JobSpec {
        steps: vec![step("held", &[]), step("other", &[]), step("later", &["held"])],
        workflow: Some(pb::Workflow { directory: "/project".into(), ..Default::default() }),
        capabilities: vec!["workflow".to_owned()],
        ..run
    };
    let submit = pb::SubmitRequest { key: 7, spec: Some(spec), items: Vec::new(), open: true };
    jobs.submit(submit).await.unwrap();
    let page = pb::AddToRunRequest { job: 7, number: 0, page: None, last: true };
    jobs.add_to_run(page).await.unwrap();
    jobs
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_failure_in_one_step_halts_the_whole_run() {
    for now in [false, true] {
        let fleet = fleet_with_held_steps();
        let halt = Some(pb::Halt { now, threshold: Some(pb::halt::Threshold::Failures(1)) });
        start_three_steps(&fleet, pb::JobSpec { halt, ..Default::default() }).await;
        fleet.await_starts(2);
        fleet.save("fail-other-it", "");
        fleet.delete("hold-other");
        eventually("the task has failed", || fleet.tally("1")[2] == 1);
        if !now {
            fleet.delete("hold-held");
        }
        fleet.exits(1, "wait 1");
        assert_eq!(fleet.tally("1"), if now { [0, 0, 1, 2] } else { [1, 0, 1, 1] });
        assert_eq!(fleet.started_items(), ["held-it", "other-it"]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_tied_run_is_cancelled_with_all_its_steps_once_nobody_attends() {
    let fleet = fleet_with_held_steps();
    let mut jobs = start_three_steps(&fleet, pb::JobSpec { tied: true, ..<_>::default() }).await;
    let attendance = jobs.attend(pb::AttendRequest { job: 7, ..Default::default() }).await.unwrap();
    let starts = fleet.await_starts(2);
    assert_eq!(fleet.job("1")["state"], "running");
    drop(attendance);
    eventually("it has ended", || fleet.job("1")["finished"] == true);
    assert_eq!(fleet.job("1")["state"], "cancelled");
    assert!(starts.iter().all(|start| !is_alive(start.pid)));
}

fn fleet_with_held_steps() -> Fleet {
    let fleet = Fleet::with_agents(&[2]);
    fleet.save_workflow("");
    ["hold-held", "hold-other"].iter().for_each(|name| fleet.save(name, ""));
    fleet
}
