//! A run that a program submits over gRPC, as docs/api.md shows.

use cluster_proto::{
    pb::{self, jobs_client::JobsClient},
    transport::Dialer,
};
use tonic::Code;

use crate::harness::*;

fn step(
    name: &str,
    command: &'static str,
    input: &'static str,
    output: &'static str,
) -> pb::JobSpec {
    let (inputs, outputs) = (vec![input.into()], vec![output.into()]);
    let environment = vec!["SECRET=hidden".into()];
    pb::JobSpec {
        name: name.to_owned(),
        stages: vec![pb::Stage { template: command.into(), ..Default::default() }],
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
            step("sort", "sort words >sorted", "words", "sorted"),
            step("join", "paste -s sorted >line", "sorted", "line"),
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
