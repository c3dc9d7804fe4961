//! Gathers an earlier job's successes, from the home's history and from the coordinator.

use std::collections::{HashMap, HashSet};

use cluster_proto::{
    ids::{JobId, JobKey},
    pb::{self, TaskState},
    spec::BUCKETS,
};
use cluster_task::{
    key::{Environment, Keys, TaskKey},
    template::respell_line,
};

use super::{Done, EarlierJob};
use crate::{
    Client, Error, Notice, Result,
    history::{History, JobEntry, Success, objects_of},
    inputs::digest,
    record,
};

/// `environment` stands in for one that nobody recorded. Work `in_place` must not be repeated
/// whichever job of the series did it.
pub async fn what_is_done(
    client: &Client,
    selector: &str,
    environment: Environment,
    in_place: bool,
) -> Result<(EarlierJob, Done)> {
    let history = History::of(client);
    let found = client.find_job(selector).await;
    match removed_job(client, &history, selector, &found).await? {
        Some(removed) => of_removed_job(&history, &removed, environment, in_place),
        None => of_job(client, &found?, environment, in_place).await,
    }
}

pub fn of_removed_job(
    history: &History,
    removed: &JobEntry,
    environment: Environment,
    in_place: bool,
) -> Result<(EarlierJob, Done)> {
    let mut successes = recorded_successes(history, JobKey(removed.key))?;
    if in_place {
        history.add_rest_of_series(removed.series(), JobKey(removed.key), &mut successes)?;
    }
    let earlier = EarlierJob {
        id: JobId(removed.id),
        is_removed: true,
        is_in_series: removed.first_of_series.is_some(),
        has_printed: removed.leaves_out_output,
        key: JobKey(removed.key),
        series: removed.series(),
    };
    Ok((earlier, by_identity(successes, environment)))
}

fn recorded_successes(history: &History, job: JobKey) -> Result<Vec<Success>> {
    let mut successes = Vec::new();
    history.read_successes(job, &mut 0, |success| {
        successes.push(success);
        Ok(())
    })?;
    Ok(successes)
}

pub async fn of_job(
    client: &Client,
    job: &pb::Job,
    environment: Environment,
    in_place: bool,
) -> Result<(EarlierJob, Done)> {
    let history = History::of(client);
    let mut successes = recorded_successes(&history, JobKey(job.key))?;
    if !job.finished {
        client.notify(Notice::ResumedJobUnfinished { job: JobId(job.id) });
    }
    let spec = job.spec.clone().unwrap_or_default();
    let files = record::declared(&spec);
    let has_outputs = files.is_some_and(|files| !files.outputs.is_empty());
    let entry = history.find_job(|entry| entry.key == job.key)?;
    let recorded = entry.as_ref().and_then(JobEntry::environment);
    let mut earlier = EarlierJob {
        id: JobId(job.id),
        is_removed: false,
        is_in_series: job.tasks.is_some_and(|tasks| tasks.skipped > 0),
        has_printed: entry.as_ref().is_some_and(|entry| entry.leaves_out_output),
        key: JobKey(job.key),
        series: entry.as_ref().map_or(JobKey(job.key), JobEntry::series),
    };
    if recorded.is_none() && environment != Environment::default() {
        client.notify(Notice::EnvironmentUnrecorded { job: JobId(job.id) });
    }
    let keys = Keys::new(&spec, recorded.or(Some(environment)))?;

    let mut states = vec![TaskState::Succeeded.into()];
    // The history says more of what a job with outputs or objects skipped.
    let is_in_history = recorded.is_some() && (has_outputs || spec.needs_capability(BUCKETS));
    states.extend((!is_in_history).then_some(TaskState::Skipped as i32));
    let request =
        pb::ListTasksRequest { job: job.key, states, with_content: spec.pipe, ..<_>::default() };
    let mut pages = client.pages(request);
    let in_history: HashSet<u64> =
        successes.iter().filter(|one| !one.inherited).map(|one| one.task).collect();
    let (mut counts, mut printing_blocks, mut unknown_files) = (HashMap::new(), 0, 0);
    // No result of a job that is out of step is sure.
    while !job.out_of_step
        && let Some(tasks) = pages.next().await?
    {
        earlier.has_printed |= !spec.pipe && tasks.iter().any(has_printed);
        for task in
            tasks.iter().filter(|task| was_delivered(task) && !in_history.contains(&task.number))
        {
            // What a block printed is its result, and the new job's output would lack it.
            if spec.pipe && has_printed(task) {
                printing_blocks += 1;
                continue;
            }
            if ended_in_background(&spec, task) {
                continue;
            }
            let inputs = digest::whole(&task.input_digest);
            let key = task.item.as_ref().and_then(|item| keys.of(task.number, item, inputs).ok());
            match key {
                Some(key) if files.is_none() => *counts.entry(key.identity()).or_default() += 1,
                Some(key) => {
                    let files_unknown = has_outputs && task.state() == TaskState::Skipped;
                    unknown_files += u64::from(files_unknown);
                    successes.push(Success { files_unknown, ..Success::new(task, key) });
                }
                None => {}
            }
        }
    }
    if printing_blocks > 0 {
        client.notify(Notice::PrintedBlocksRunAgain { blocks: printing_blocks });
    }
    if unknown_files > 0 {
        client.notify(Notice::OutputsUnrecorded { job: JobId(job.id), tasks: unknown_files });
    }
    if in_place {
        let own = successes.len();
        history.add_rest_of_series(earlier.series, JobKey(job.key), &mut successes)?;
        earlier.is_in_series |= successes.len() > own;
    }
    let done = match files {
        None => Done::Counts(vec![(keys, counts)]),
        Some(_) => by_identity(successes, environment),
    };
    Ok((earlier, done))
}

/// Keeps each task's latest success, ready for a new job to inherit.
pub fn by_identity(successes: Vec<Success>, environment: Environment) -> Done {
    let (mut done, mut seen) = (HashMap::<_, Vec<Success>>::new(), HashSet::new());
    for success in successes.into_iter().rev() {
        let key = success.key().map(|key| key.assuming(environment));
        if let Some(key) = key.filter(|key| seen.insert((key.identity(), success.task))) {
            let success = Success { inherited: true, key: key.as_bytes().into(), ..success };
            done.entry(key.identity()).or_insert_with(|| Vec::with_capacity(1)).push(success);
        }
    }
    done.values_mut().for_each(|successes| successes.reverse());
    Done::Successes(done)
}

/// The job with outputs that `selector` would mean, if the coordinator still had it.
async fn removed_job(
    client: &Client,
    history: &History,
    selector: &str,
    found: &Result<pb::Job>,
) -> Result<Option<JobEntry>> {
    let is_gone = |job: &Result<pb::Job>| matches!(job, Err(Error::Call(status)) if status.code() == tonic::Code::NotFound);
    let (cluster, id) = (client.cluster_name(), selector.parse::<u64>().ok());
    let is_meant = |entry: &JobEntry| {
        let is_named = id.map_or(selector == "last" || selector == entry.name, |id| id == entry.id);
        is_named && entry.id != 0 && entry.cluster == cluster && !selector.is_empty()
    };
    let mut newest: Option<JobEntry> = None;
    history.read_jobs(&mut 0, |entry| {
        // A retry adds an entry, but makes a job no newer.
        let time = newest.as_ref().map_or(0, |newest| newest.submitted_unix_micros);
        if is_meant(&entry) && entry.submitted_unix_micros >= time {
            newest = Some(entry);
        }
    })?;
    Ok(match (newest, found) {
        (Some(entry), Ok(job))
            if entry.id > job.id && entry.submitted_unix_micros > job.submitted_unix_micros =>
        {
            is_gone(&client.get_job(JobKey(entry.key)).await).then_some(entry)
        }
        (newest, _) => newest.filter(|_| is_gone(found)),
    })
}

impl Success {
    pub fn new(task: &pb::Task, key: TaskKey) -> Self {
        Self {
            task: task.number,
            files: task.result.iter().flat_map(|result| &result.outputs).map(Into::into).collect(),
            input_digest: bytes::Bytes::copy_from_slice(&task.input_digest),
            objects: objects_of(task),
            key: key.as_bytes().into(),
            ..Self::default()
        }
    }
}

/// An older release killed the work of a command that ends in `&`, and called that a success.
/// Today's submitters send no such command.
fn ended_in_background(spec: &pb::JobSpec, task: &pb::Task) -> bool {
    let line = task.item.iter().flat_map(|item| &item.values).filter(|_| spec.stages.is_empty());
    let mut commands = spec.stages.iter().map(|stage| &stage.template).chain(line);
    commands.any(|command| *respell_line(command) != **command)
}

/// A file that is on disk is not a task's output if nobody ever collected that output.
fn was_delivered(task: &pb::Task) -> bool {
    task.collected || task.result.as_ref().is_none_or(|result| result.outputs.is_empty())
}

pub fn has_printed(task: &pb::Task) -> bool {
    task.result.as_ref().and_then(|result| result.stdout.as_ref()).is_some_and(|out| out.size > 0)
}
