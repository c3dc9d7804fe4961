//! A new job's place among others: those that it runs after, and any that has its name.

use cluster_client::{Client, JobHandle};
use cluster_proto::{ids::JobKey, pb, spec::AFTER_FAILURE};

use super::{Args, Globals};
use crate::{
    client,
    error::{Error, Result},
    render,
};

/// The coordinator has the last word. This one comes before any input is read, and before the
/// job log, which the other job may be writing, is emptied.
pub async fn refuse_namesake(args: &Args, globals: &Globals) -> Result<()> {
    let Some(name) = args.name.as_ref().filter(|_| args.singleton) else { return Ok(()) };
    let is_named = |job: &pb::Job| job.spec.as_ref().is_some_and(|spec| spec.name == *name);
    match find(&client::connect(globals).await?, name).await? {
        Some(job) if !job.finished && is_named(&job) => Err(Error::cluster(format!(
            "job {} is named {name:?} too, and has not finished",
            job.id
        ))),
        _ => Ok(()),
    }
}

pub async fn resolve(
    client: &Client,
    args: &Args,
    spec: &mut pb::JobSpec,
    quiet: bool,
) -> Result<()> {
    for text in &args.after {
        for earlier in find_all(client, text).await? {
            spec.run_after(JobKey(earlier.key));
            note("--after", &earlier, args, spec, quiet);
        }
    }
    for text in &args.after_failure {
        for earlier in find_all(client, text).await? {
            if ![0, earlier.key].contains(&spec.after_failed_job) {
                return Err(Error::usage("--after-failure takes one job")
                    .hint("name the last of a chain: any failure before it cancels that one too"));
            }
            spec.after_failed_job = earlier.key;
            spec.require(AFTER_FAILURE);
            note("--after-failure", &earlier, args, spec, quiet);
        }
    }
    Ok(())
}

/// The end of an earlier job may have cancelled this one, which then took no more items.
pub async fn check_stored(handle: &JobHandle, quiet: bool) -> Result<()> {
    let job = handle.client().get_job(handle.key()).await?;
    let (id, reason) = (job.id, &job.reason);
    if job.state() != pb::JobState::Cancelled || job.earlier_job_id == 0 {
        return Ok(());
    }
    if job.lacks_items {
        let message = format!("job {id} was cancelled before all its input was stored: {reason}");
        return Err(Error::failure(message).hint("no retry revives it: submit it again"));
    }
    render::notice(quiet, format!("job {id} is cancelled already: {reason}"));
    Ok(())
}

/// Adds the job to the command line by its id, since `last` or a name will mean another.
fn note(flag: &'static str, earlier: &pb::Job, args: &Args, spec: &mut pb::JobSpec, quiet: bool) {
    let id = earlier.id;
    spec.command_line.get_or_insert_default().options.extend([flag.into(), id.to_string().into()]);
    let reads_data = spec.pipe || args.sources.iter().any(|word| word == "::::");
    if reads_data && (!earlier.finished || earlier.uncollected > 0) {
        let advice = format!("if that job makes it, run `cluster wait {id}` first");
        render::notice(quiet, format!("the input is read now, and not after job {id}; {advice}"));
    }
}

/// The job with this very name, or else those between its commas.
async fn find_all(client: &Client, text: &str) -> Result<Vec<pb::Job>> {
    if text.contains(',')
        && let Some(job) = find(client, text).await?
    {
        return Ok(vec![job]);
    }
    let mut jobs = Vec::new();
    for selector in text.split(',') {
        jobs.push(client.find_job(selector).await?);
    }
    Ok(jobs)
}

async fn find(client: &Client, selector: &str) -> Result<Option<pb::Job>> {
    use cluster_client::Error::{Call, SelectorTooLong};
    match client.find_job(selector).await {
        Err(Call(status)) if status.code() == tonic::Code::NotFound => Ok(None),
        Err(SelectorTooLong(_)) => Ok(None),
        found => Ok(Some(found?)),
    }
}
