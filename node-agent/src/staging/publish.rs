//! Writes a task's outputs to their buckets, unless the attempt is no longer the task's own.
//!
//! For each object it looks at what is there, asks the coordinator whether the attempt still
//! counts, and writes on condition that nothing has changed since it looked. So however long a node
//! sleeps between two of those steps, it cannot replace what a later attempt or job wrote.
//! Nor does it replace what a newer job wrote before it looked.

use std::{fs::File, path::PathBuf};

use cluster_proto::{
    bucket::{BucketError, Object, ObjectName, Occupant, Problem, Upload},
    ids::AttemptId,
    pb::{self, Cause},
    transfer::{blocking, hash_file},
};
use cluster_task::layout::{TaskLayout, scratch_name};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Staging, bad_input, objects::JobBuckets};

/// One task's objects that are written at once.
const AT_ONCE: usize = 8;
/// How often to look again, because somebody else wrote in between.
const TRIES: usize = 4;

/// A file in scratch that goes to a bucket.
pub(super) struct Outgoing {
    pub(super) name: ObjectName,
    pub(super) path: PathBuf,
    pub(super) size: u64,
}

impl Staging {
    pub(super) async fn publish(
        &self,
        job: &JobBuckets,
        attempt: AttemptId,
        layout: &TaskLayout,
        files: Vec<Outgoing>,
    ) -> Result<Vec<pb::Object>, pb::Outcome> {
        let shared = TaskLayout::of_shared(&job.files.shared).map_err(bad_input)?;
        for name in files.iter().map(|file| scratch_name(&file.name)) {
            let apart = layout.check_not_read(&name).and_then(|()| shared.check_not_read(&name));
            apart.map_err(|error| pb::Outcome::new(Cause::BadInput, format!("output {error}")))?;
        }
        // An attempt's number may be used again, as by a restored backup.
        let (AttemptId { job: key, task, .. }, started) = (attempt, job.started_unix_micros);
        let writer = &format!("{key}/{task}/{started}/{:x}", fastrand::u64(..));
        let begin = |Outgoing { name, path, size }| {
            job.buckets.begin_upload(name, (path, size), writer, &self.0.part_memory)
        };
        let begun = stream::iter(files).map(begin).buffer_unordered(AT_ONCE).try_collect().await;
        let uploads: Vec<Upload> = begun.map_err(|error| job.fault("output", error))?;
        let publish = |upload| self.publish_one(job, attempt, writer, upload);
        stream::iter(uploads).map(publish).buffer_unordered(AT_ONCE).try_collect().await
    }

    async fn publish_one(
        &self,
        job: &JobBuckets,
        attempt: AttemptId,
        own: &str,
        mut upload: Upload,
    ) -> Result<pb::Object, pb::Outcome> {
        let fault = |error| job.fault("output", error);
        for _ in 0..TRIES {
            let occupant = job.buckets.occupant(&upload.name).await.map_err(fault)?;
            if let Occupant::Object { object, writer: Some(writer) } = &occupant {
                // The write worked, and only its answer was lost.
                if writer == own {
                    return Ok(upload.as_written(object.etag.clone()));
                }
                let refuse = |why: &str| {
                    Err(pb::Outcome::new(Cause::BadInput, format!("output {}: {why}", upload.name)))
                };
                match rival(writer, attempt, job.started_unix_micros) {
                    Some(Rival::Task(task)) => {
                        return refuse(&format!("task {task} has written it too"));
                    }
                    Some(Rival::NewerJob) if self.is_copy(job, object, &upload).await? => {
                        return Ok(upload.as_written(object.etag.clone()));
                    }
                    Some(Rival::NewerJob) => {
                        return refuse("a newer job has written it since; `retry` makes it anew");
                    }
                    None => {}
                }
            }
            // Only a task's current attempt may reserve, even nothing.
            self.0.transfers.store(attempt.into(), &[], true).await.map_err(|error| {
                pb::Outcome::new(Cause::NodeFault, format!("output {}: {error}", upload.name))
            })?;
            match job.buckets.publish(&mut upload, &occupant).await {
                Err(BucketError { problem: Problem::Changed, .. }) => {}
                published => return published.map_err(fault),
            }
        }
        Err(fault(Problem::Changed.at(&upload.name)))
    }

    async fn is_copy(
        &self,
        job: &JobBuckets,
        object: &Object,
        upload: &Upload,
    ) -> Result<bool, pb::Outcome> {
        let (path, size) = (upload.path.clone(), upload.size);
        if object.size != size {
            return Ok(false);
        }
        let own = blocking(move || hash_file(&File::open(path)?, size)).await;
        let own =
            own.map_err(|error| job.fault("output", Problem::from(error).at(&upload.name)))?;
        Ok(own == self.hash_object(job, object.clone()).await?)
    }
}

/// A writer whose object must stay.
enum Rival {
    /// Another one of the same job.
    Task(u64),
    NewerJob,
}

fn rival(writer: &str, attempt: AttemptId, started_unix_micros: i64) -> Option<Rival> {
    let [job, task, started, _] = Vec::from_iter(writer.split('/'))[..] else { return None };
    if job == attempt.job.to_string() {
        return task.parse().ok().filter(|task| *task != attempt.task).map(Rival::Task);
    }
    (started.parse::<i64>().ok()? > started_unix_micros).then_some(Rival::NewerJob)
}
