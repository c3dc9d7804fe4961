//! What to do next about a job that did not succeed.

use std::collections::BTreeSet;

use cluster_client::{Client, Error};
use cluster_proto::pb::{self, Cause, JobState};

use super::summary::{FAILURES_NAMED, failures, outcome};
use crate::{client, error::Result};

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
    let cluster = client::program(client);
    let (id, mut lines) = (job.id, Vec::new());
    let limits: BTreeSet<&str> =
        failures.iter().filter_map(|task| limit_reached(task, spec)).collect();
    let only_limits = failures.iter().all(|task| limit_reached(task, spec).is_some());
    let raises_limit = !limits.is_empty() && !spec.broadcast;
    if raises_limit {
        let limits = Vec::from_iter(limits).join(" and ");
        lines.push(format!("submit it again with `--resume {id}` and a higher {limits}"));
    }
    if let Some(hint) = about_earlier_job(client, job).await? {
        lines.push(hint);
    } else if spec.pipe && spec.keep_order {
        lines.push(
            "the output has gaps, and printed blocks are not kept: submit it again".to_owned(),
        );
    } else if job.cut_short {
        lines.push(format!("submit it again with `--resume {id}` to run the rest"));
    } else if !(spec.broadcast || (raises_limit && only_limits)) {
        lines.push(format!("`{cluster} retry {id}` runs again what did not succeed"));
    }
    Ok(lines)
}

/// The setting that ended a task. A retry would meet it again.
fn limit_reached(task: &pb::Task, spec: &pb::JobSpec) -> Option<&'static str> {
    let outcome = outcome(task);
    let stage = spec.stages.get(outcome.stage as usize).cloned().unwrap_or_default();
    let has_memory =
        |needs: &Option<pb::Needs>| needs.as_ref().is_some_and(|needs| needs.memory_bytes > 0);
    match outcome.cause() {
        Cause::TimedOut if stage.timeout_micros == 0 => Some("--timeout"),
        Cause::TimedOut if spec.timeout_micros == 0 => Some("`timeout` for the stage"),
        Cause::TimedOut => Some("--timeout, or `timeout` for the stage"),
        Cause::OutOfMemory if has_memory(&stage.needs) => Some("`mem` for the stage"),
        Cause::OutOfMemory if has_memory(&spec.needs) => Some("--mem"),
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

async fn about_earlier_job(client: &Client, job: &pb::Job) -> Result<Option<String>> {
    let (id, earlier, cluster) = (job.id, job.earlier_job_id, client::program(client));
    Ok(blocker(client, job).await?.map(|blocker| match blocker {
        Blocker::Removed => {
            format!("job {earlier} has been removed; `{cluster} retry {id}` runs this one without it")
        }
        Blocker::Present(found) if found.cut_short => format!(
            "job {earlier} was cut short: submit it again with `--resume {earlier}`, and this one after that"
        ),
        Blocker::Present(_) => format!(
            "job {earlier} must succeed first: `{cluster} retry {earlier}`, then `{cluster} retry {id}`"
        ),
    }))
}
