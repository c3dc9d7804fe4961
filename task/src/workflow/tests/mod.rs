//! Writes small workflows for the tests of the planner.

mod cluster;
mod mistakes;
mod model;
mod planning;
mod scale;

use bytes::Bytes;
use cluster_proto::pb;

use super::name_values;

/// A step's name, and its `for`, `in`, `out` and `run`. All but the last are cut at spaces.
type StepText<'a> = [&'a str; 5];

#[derive(Clone)]
struct Text {
    spec: pb::JobSpec,
    rows: Vec<pb::ListRows>,
}

fn words(text: &str) -> Vec<Bytes> {
    text.split_whitespace().map(|word| Bytes::from(word.to_owned())).collect()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

/// A list is `NAME=VALUE VALUE` or `NAME~GLOB`.
fn workflow(lists: &[&str], steps: &[StepText]) -> Text {
    let mut workflow = pb::Workflow { directory: "/project".into(), ..Default::default() };
    let mut rows = Vec::new();
    for (at, list) in (0..).zip(lists) {
        let (name, rest) = list.split_once(['=', '~']).unwrap();
        let is_files = list[name.len()..].starts_with('~');
        let files = if is_files { rest.to_owned().into() } else { Bytes::new() };
        workflow.lists.push(pb::List {
            name: name.into(),
            columns: words(name),
            files,
            ..Default::default()
        });
        rows.extend((!is_files).then(|| pb::ListRows { list: at, values: words(rest) }));
    }
    let place = |name: &str| workflow.lists.iter().position(|it| it.name == name).unwrap() as u32;
    let step = |[name, lists, inputs, outputs, run]: &StepText| pb::JobSpec {
        name: name.to_string(),
        stages: vec![pb::Stage { template: run.to_string().into(), ..Default::default() }],
        files: Some(pb::Files { inputs: words(inputs), outputs: words(outputs), ..<_>::default() }),
        step: Some(pb::StepOptions {
            lists: lists.split_whitespace().map(place).collect(),
            ..Default::default()
        }),
        ..Default::default()
    };
    let steps = steps.iter().map(step).collect();
    Text { spec: pb::JobSpec { steps, workflow: Some(workflow), ..Default::default() }, rows }
}

impl Text {
    fn results(mut self, results: &str) -> Self {
        self.spec.workflow.as_mut().unwrap().results = words(results);
        self
    }

    fn get(mut self, results: &str) -> Self {
        self.spec.workflow.as_mut().unwrap().also_results = words(results);
        self
    }

    fn with(mut self, step: usize, change: impl FnOnce(&mut pb::StepOptions)) -> Self {
        change(self.spec.steps[step].step.as_mut().unwrap());
        self
    }

    fn named(&self) -> Result<pb::JobSpec, super::Mistake> {
        let mut spec = self.spec.clone();
        name_values(&mut spec).map(|()| spec)
    }
}
