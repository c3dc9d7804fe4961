//! What to do next about a job that did not succeed.

use std::collections::BTreeSet;

use cluster_client::{Client, Error};
use cluster_proto::{
    ids::JobKey,
    pb::{self, Cause, JobState},
};

use super::summary::{FAILURES_NAMED, failures, outcome};
use crate::{client, error::Result, render};

/// What to do about a finished job that did not succeed.
pub async fn advise(client: &Client, job: &pb::Job) -> Result<Vec<String>> {
    let spec = job.spec.clone().unwrap_or_default();
    let failures = failures(client, job, &spec, FAILURES_NAMED).await?;
    next_steps(client, job, &spec, &failures).await
}

pub async fn next_steps(
    client: &Client,
    job: &pb::Job,
    spec: &pb::JobSpec,
    failures: &[pb::Task],
) -> Result<Vec<String>> {
    if !spec.steps.is_empty() {
        return Ok(vec![about_run(client, job)]);
    }
    if job.out_of_step {
        let hint =
            "have the resident print all but its answers to standard error, and submit it again";
        return Ok(vec![hint.to_owned()]);
    }
    // Its limits may have changed since the caller began to follow it.
    let has_met_limit =
        |task| matches!(outcome(task).cause(), Cause::TimedOut | Cause::OutOfMemory);
    let latest = match failures.iter().any(has_met_limit) {
        true => client.get_job(JobKey(job.key)).await?.spec,
        false => None,
    };
    let (spec, cluster) = (latest.as_ref().unwrap_or(spec), client::program(client));
    let (id, mut lines) = (job.id, Vec::new());
    let limits: BTreeSet<Limit> =
        failures.iter().filter_map(|task| limit_reached(task, spec)).collect();
    let of_stages = Vec::from_iter(limits.iter().filter_map(Limit::of_stage)).join(" and ");
    let flags: String = limits.iter().filter_map(|limit| limit.raised(spec)).collect();
    let only_stage_limits = !of_stages.is_empty()
        && flags.is_empty()
        && failures.iter().all(|task| limit_reached(task, spec).is_some());
    if !of_stages.is_empty() {
        lines.push(format!(
            "submit it again with `--resume {id}` and a higher {of_stages} for the stage"
        ));
    }
    if let Some(hint) = about_earlier_job(client, job, spec).await? {
        lines.push(hint);
    } else if spec.pipe && spec.keep_order {
        lines.push(
            "the output has gaps, and printed blocks are not kept: submit it again".to_owned(),
        );
    } else if job.cut_short {
        lines.push(format!("submit it again with `--resume {id}` to run the rest"));
    } else if !(spec.broadcast || only_stage_limits) {
        let how = if flags.is_empty() { "" } else { ", with twice the limit" };
        lines.push(format!("`{cluster} retry {id}{flags}` runs again what did not succeed{how}"));
    }
    Ok(lines)
}

fn about_run(client: &Client, job: &pb::Job) -> String {
    let (id, cluster) = (job.id, client::program(client));
    match job.cut_short {
        true => format!("`{cluster} run` starts it anew"),
        false => format!(
            "`{cluster} retry {id}` goes on as it was; after an edit, `{cluster} run` does what is not done"
        ),
    }
}

/// A setting that ended a task, and that a plain retry would meet again.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    Timeout,
    Memory,
    StageTimeout,
    StageMemory,
}

impl Limit {
    /// Its key in the pipeline's file, if no flag raises it.
    fn of_stage(&self) -> Option<&'static str> {
        match self {
            Self::StageTimeout => Some("`timeout`"),
            Self::StageMemory => Some("`mem`"),
            Self::Timeout | Self::Memory => None,
        }
    }

    /// The flag that doubles it, after a space.
    fn raised(&self, spec: &pb::JobSpec) -> Option<String> {
        let timeout = render::exact_duration(spec.timeout_micros.saturating_mul(2));
        let most = spec.task_memory_bytes().max(spec.max_memory_bytes);
        let memory = render::exact_size(most.saturating_mul(2));
        match self {
            Self::Timeout => Some(format!(" --timeout {timeout}")),
            Self::Memory if spec.max_memory_bytes > 0 => Some(format!(" --max-mem {memory}")),
            Self::Memory => Some(format!(" --mem {memory}")),
            Self::StageTimeout | Self::StageMemory => None,
        }
    }
}

fn limit_reached(task: &pb::Task, spec: &pb::JobSpec) -> Option<Limit> {
    let outcome = outcome(task);
    let stage = outcome.stage as usize;
    let own = spec.stages.get(stage).map_or(0, |stage| stage.timeout_micros);
    let usage = task.result.iter().flat_map(|result| &result.stages).take(stage);
    let spent = usage.map(|before| before.wall_micros).fold(0, u64::saturating_add);
    let own_is_nearer =
        own > 0 && (spec.timeout_micros == 0 || own <= spec.timeout_micros.saturating_sub(spent));
    match outcome.cause() {
        Cause::TimedOut if own_is_nearer => Some(Limit::StageTimeout),
        Cause::TimedOut if spec.timeout_micros > 0 => Some(Limit::Timeout),
        Cause::OutOfMemory if spec.stage_has_own_memory(stage) => Some(Limit::StageMemory),
        Cause::OutOfMemory if spec.task_memory_bytes() > 0 => Some(Limit::Memory),
        _ => None,
    }
}

/// The job that an `--after` names, and that got this one cancelled.
pub enum Blocker {
    Removed,
    Present(Box<pb::Job>),
}

pub async fn blocker(client: &Client, job: &pb::Job) -> Result<Option<Blocker>> {
    if job.state() != JobState::Cancelled || job.earlier_job_id == 0 {
        return Ok(None);
    }
    match client.find_job(&job.earlier_job_id.to_string()).await {
        Err(Error::Call(status)) if status.code() == tonic::Code::NotFound => {
            Ok(Some(Blocker::Removed))
        }
        found => Ok(Some(Blocker::Present(found?.into()))),
    }
}

async fn about_earlier_job(
    client: &Client,
    job: &pb::Job,
    spec: &pb::JobSpec,
) -> Result<Option<String>> {
    let (id, earlier, cluster) = (job.id, job.earlier_job_id, client::program(client));
    let is_for_its_failure = |found: &pb::Job| spec.after_failed_job == found.key;
    let Some(nearest) = blocker(client, job).await? else { return Ok(None) };
    Ok(Some(match nearest {
        Blocker::Removed => {
            format!(
                "job {earlier} has been removed; `{cluster} retry {id}` runs this one without it"
            )
        }
        Blocker::Present(found) if is_for_its_failure(&found) => {
            format!("this job was to run only if job {earlier} did not succeed")
        }
        Blocker::Present(found) if found.cut_short => format!(
            "job {earlier} was cut short: submit it again with `--resume {earlier}`, and this one after that"
        ),
        Blocker::Present(found) if !has_failed(&found) => {
            format!(
                "job {earlier} has been retried since; `{cluster} retry {id}` runs this one after it"
            )
        }
        Blocker::Present(mut first) => {
            // A retry of any later one would only be cancelled again.
            while let Some(Blocker::Present(before)) = blocker(client, &first).await?
                && has_failed(&before)
            {
                first = before;
            }
            // Unlike `wait`, this also runs a job that the first retry did not revive.
            let first = first.id;
            format!(
                "job {first} must succeed first: `{cluster} retry {first}`, then `{cluster} retry {id}`"
            )
        }
    }))
}

fn has_failed(job: &pb::Job) -> bool {
    job.finished && job.state() != JobState::Succeeded
}
