//! Puts in the history the results that runs have found up to date, so that no older job replaces them.
//!
//! A run skips tasks with no client, so only its coordinator knows. An older job therefore asks
//! before it delivers, and whoever follows or removes a run asks at its end, since it may be gone by then.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use cluster_proto::{
    ids::{JobId, JobKey},
    pb,
};
use cluster_task::layout::{as_path, checked_name};

use crate::{
    Client, Error, Notice, Result,
    history::{DeliveredFile, History, JobEntry, Success},
    record::{self, path_map::hash_path},
};

/// This home's runs that began after a job, and that may have more to tell.
pub struct NewerRuns {
    own_submitted_unix_micros: i64,
    own_workflow: Vec<u8>,
    jobs_read: Option<u64>,
    runs: HashMap<u64, JobEntry>,
}

impl NewerRuns {
    pub fn new(own: Option<&JobEntry>) -> Self {
        Self {
            own_submitted_unix_micros: own.map_or(0, |own| own.submitted_unix_micros),
            own_workflow: own.map(|own| own.workflow.clone()).unwrap_or_default(),
            jobs_read: None,
            runs: HashMap::new(),
        }
    }

    pub async fn record_skips(&mut self, client: &Client) -> Result<()> {
        let (history, since) = (History::of(client), self.own_submitted_unix_micros);
        let read = self.jobs_read.get_or_insert_with(|| history.offset_before(since));
        // Delivery says so if the history cannot be read, and replaces nothing.
        let _ = history.read_jobs(read, |entry| {
            if !entry.workflow.is_empty()
                && entry.submitted_unix_micros > since
                && entry.cluster == client.cluster_name()
            {
                self.runs.insert(entry.key, entry);
            }
        });
        for (key, mut entry) in std::mem::take(&mut self.runs) {
            match record_skips(client, &mut entry).await? {
                Skips::MayGrow => drop(self.runs.insert(key, entry)),
                Skips::Gone if !entry.has_recorded_end && entry.workflow == self.own_workflow => {
                    client.notify(Notice::SkipsUnrecorded { job: JobId(entry.id) });
                }
                Skips::Gone | Skips::Final => {}
            }
        }
        Ok(())
    }
}

/// For a run that has ended. It costs nothing unless this home has another job with files to come.
pub async fn record_skips_of(client: &Client, run: JobKey) -> Result<()> {
    if record::has_others(client, run)
        && let Ok(Some(mut entry)) = History::of(client).find_job(|entry| entry.key == run.0)
    {
        record_skips(client, &mut entry).await?;
    }
    Ok(())
}

enum Skips {
    MayGrow,
    Final,
    /// The run has been removed.
    Gone,
}

async fn record_skips(client: &Client, entry: &mut JobEntry) -> Result<Skips> {
    match copy_to_history(client, entry).await {
        Err(Error::Call(status)) if status.code() == tonic::Code::NotFound => Ok(Skips::Gone),
        Err(error @ Error::RecordUnwritable(_)) => {
            client.notify(Notice::HistoryNotWritten { cause: error.to_string() });
            Ok(Skips::Final)
        }
        copied => copied,
    }
}

async fn copy_to_history(client: &Client, entry: &mut JobEntry) -> Result<Skips> {
    let (key, history) = (JobKey(entry.key), History::of(client));
    let job = client.get_job(key).await?;
    let skipped = job.tasks.map_or(0, |tasks| tasks.skipped);
    // A task that is no longer skipped may hide from the count one that now is.
    let may_hide_some = job.finished && skipped > 0 && job.sequence != entry.recorded_sequence;
    if skipped != entry.recorded_skips || may_hide_some || job.finished != entry.has_recorded_end {
        let states = vec![pb::TaskState::Skipped.into()];
        let mut pages = client.pages(pb::ListTasksRequest { job: key.0, states, ..<_>::default() });
        while let Some(mut tasks) = pages.next().await? {
            tasks.retain(|task| task.sequence > entry.recorded_sequence);
            history.add_successes(key, &standing_files(entry, &tasks))?;
        }
        (entry.recorded_skips, entry.recorded_sequence) = (skipped, job.sequence);
        entry.has_recorded_end = job.finished;
        history.add_job(entry)?;
    }
    Ok(if job.finished { Skips::Final } else { Skips::MayGrow })
}

fn standing_files(run: &JobEntry, tasks: &[pb::Task]) -> Vec<Success> {
    let mut folders: HashMap<PathBuf, Option<PathBuf>> = HashMap::new();
    let mut placed = |file: &pb::File| {
        let name = checked_name(&file.path).ok()?;
        let canonical = |folder: &Path| fs::canonicalize(as_path(&run.workflow).join(folder)).ok();
        let folder = folders.entry(name.parent()?.into()).or_insert_with_key(|it| canonical(it));
        let place = hash_path(&folder.as_ref()?.join(name.file_name()?));
        Some(DeliveredFile::standing(place, DeliveredFile::from(file).hash))
    };
    let standing = tasks.iter().filter_map(|task| {
        let files = Vec::from_iter(task.result.as_ref()?.present.iter().filter_map(&mut placed));
        (!files.is_empty()).then(|| Success::of_files(task.number, run.started_unix_micros, files))
    });
    standing.collect()
}
