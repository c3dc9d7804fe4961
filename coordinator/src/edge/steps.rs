//! Checks a run's steps, and makes a job's specification of each.

use std::collections::BTreeSet;

use cluster_proto::{
    pb,
    spec::{self, InvalidSpec, Spec},
};

/// Refuses a run with a step that could not be made a job, or with a setting that would be ignored.
pub fn check_steps(run: &pb::JobSpec) -> Result<(), InvalidSpec> {
    if run.steps.is_empty() {
        return Ok(());
    }
    if run.max_running > 0 || run.delay_micros > 0 || run.broadcast || run.pipe {
        let rule = "a run has no --max-running, --delay or --pipe, and is no broadcast";
        return Err(InvalidSpec(rule.to_owned()));
    }
    (0..run.steps.len()).try_for_each(|step| step_spec(run, step, 0).map(drop))
}

/// What agents are sent for a step.
pub fn step_spec(
    run: &pb::JobSpec,
    step: usize,
    learned_memory_bytes: u64,
) -> Result<Spec, InvalidSpec> {
    let mut spec = run.steps[step].clone();
    let name = std::mem::take(&mut spec.name);
    let of_whole_jobs = spec.broadcast
        || spec.pipe
        || spec.tied
        || spec.halt.is_some()
        || spec.max_time_micros > 0
        || spec.earlier_jobs().next().is_some()
        || !spec.steps.is_empty()
        || spec.files.as_ref().is_some_and(|files| files.keep_failed || !files.shared.is_empty());
    if of_whole_jobs {
        return Err(InvalidSpec(format!(
            "step {name} has a setting that only a whole job can have"
        )));
    }
    (spec.step, spec.priority) = (None, run.priority);
    spec.learned_memory_bytes = learned_memory_bytes;
    spec.required_labels.extend_from_slice(&run.required_labels);
    if spec.nodes.is_empty() {
        spec.nodes.clone_from(&run.nodes);
    }
    spec.surroundings = Some(surroundings(run, spec.surroundings.take()));
    spec.require(spec::KEPT_FILES);
    Spec::new(spec).map_err(|InvalidSpec(why)| InvalidSpec(format!("step {name}: {why}")))
}

/// The run's, with the step's own variables in place of any of the same name.
fn surroundings(run: &pb::JobSpec, step: Option<pb::Surroundings>) -> pb::Surroundings {
    let (mut all, own) = (run.surroundings.clone().unwrap_or_default(), step.unwrap_or_default());
    fn name(entry: &[u8]) -> Option<&[u8]> {
        entry.split(|byte| *byte == b'=').next()
    }
    let replaced: BTreeSet<_> = own.environment.iter().map(|entry| name(entry)).collect();
    all.environment.retain(|entry| !replaced.contains(&name(entry)));
    all.environment.extend_from_slice(&own.environment);
    all
}
