//! Finds what applies to a task: its step's specification in a run, and otherwise its job's.

use cluster_proto::pb;

/// Something for each step of a run, or one for all the tasks of any other job.
#[derive(Clone)]
pub struct ByStep<T>(Vec<T>);

impl<T> ByStep<T> {
    pub fn new(spec: &pb::JobSpec, make: impl FnMut(&pb::JobSpec) -> T) -> Self {
        Self(parts(spec).iter().map(make).collect())
    }

    pub fn try_new<E>(
        spec: &pb::JobSpec,
        make: impl FnMut(&pb::JobSpec) -> Result<T, E>,
    ) -> Result<Self, E> {
        parts(spec).iter().map(make).collect::<Result<_, _>>().map(Self)
    }

    /// `None` for a step that the job does not have.
    pub fn of(&self, task: &pb::Task) -> Option<&T> {
        self.0.get(step_of(task))
    }
}

/// From 0, which is also what a task that is of no run has.
pub fn step_of(task: &pb::Task) -> usize {
    task.item.as_ref().map_or(0, |item| item.step as usize)
}

pub fn spec_of<'a>(spec: &'a pb::JobSpec, task: &pb::Task) -> &'a pb::JobSpec {
    spec.steps.get(step_of(task)).unwrap_or(spec)
}

pub fn is_run(spec: &pb::JobSpec) -> bool {
    !spec.steps.is_empty()
}

/// A step of a run, as far as it has come.
pub struct Step<'a> {
    pub name: &'a str,
    /// The earlier steps whose files it may read, from 0.
    pub after: &'a [u32],
    /// Its tasks are not known yet.
    pub is_open: bool,
    pub tasks: pb::TaskCounts,
}

/// None unless the job is a run, and has come with its specification.
pub fn of(job: &pb::Job) -> impl Iterator<Item = Step<'_>> {
    let specs = job.spec.iter().flat_map(|spec| &spec.steps);
    specs.enumerate().map(|(index, spec)| Step {
        name: &spec.name,
        after: spec.step.as_ref().map_or(&[], |options| &options.after),
        is_open: job.steps.get(index).is_none_or(|step| step.open),
        tasks: job.steps.get(index).and_then(|step| step.tasks).unwrap_or_default(),
    })
}

/// Whether any of the job's files may come home.
pub fn has_outputs(spec: &pb::JobSpec) -> bool {
    parts(spec).iter().flat_map(|part| &part.files).any(|files| !files.outputs.is_empty())
}

fn parts(spec: &pb::JobSpec) -> &[pb::JobSpec] {
    if is_run(spec) { &spec.steps } else { std::slice::from_ref(spec) }
}
