//! What happens to a task before its turn to be provided: reading, judging, and an early upload.

use std::sync::{Mutex, PoisonError};

use cluster_proto::{
    ids::JobKey,
    pb::{self, Cause},
    transfer::Transfers,
};
use tokio::task::JoinSet;

use crate::{
    Resume,
    inputs::{Manifest, Scanner, owner},
    record::Record,
    resume::Verdict,
};

pub struct Scanned {
    pub task: pb::Task,
    pub manifest: Manifest,
    /// Ends the task without running it.
    pub outcome: Option<pb::Outcome>,
}

/// It blocks.
pub fn scan(
    scanner: &mut Scanner,
    record: &Record,
    task: pb::Task,
    resume: Option<&Mutex<Resume>>,
    is_retry: bool,
) -> Scanned {
    let read = record
        .layout(&task)
        .and_then(|layout| scanner.read_task(&layout).map_err(|error| format!("input {error}")));
    let judged = read.and_then(|manifest| {
        let verdict = resume.zip(task.item.as_ref()).map(|(resume, item)| {
            let mut resume = resume.lock().unwrap_or_else(PoisonError::into_inner);
            resume.judge(task.number, item, &manifest.digest)
        });
        match verdict {
            Some(Verdict::Done) => {
                let skipped = pb::Outcome::new(Cause::Skipped, "");
                Ok((Manifest { digest: manifest.digest, ..Manifest::default() }, Some(skipped)))
            }
            Some(Verdict::Barred(conflict)) => Err((scanner.wording)(conflict)),
            // Whoever retries has been told, and has chosen.
            Some(Verdict::HalfDone(conflict)) if !is_retry => Err((scanner.wording)(conflict)),
            _ => Ok((manifest, None)),
        }
    });
    let bad_input = |detail| (Manifest::default(), Some(pb::Outcome::new(Cause::BadInput, detail)));
    let (manifest, outcome) = judged.unwrap_or_else(bad_input);
    Scanned { task, manifest, outcome }
}

/// If it `is_allowed`, tries to store a task's blobs without waiting for room. Says whether they
/// are stored.
///
/// It is spawned, since it must go on while the provider itself waits on the coordinator.
pub fn upload_early(
    transfers: &Transfers,
    job: JobKey,
    scanned: Scanned,
    is_allowed: bool,
) -> impl Future<Output = (Scanned, bool)> + use<> {
    let mut upload = JoinSet::new();
    if is_allowed {
        let (transfers, blobs) = (transfers.clone(), scanned.manifest.blobs.clone());
        let owner = owner(job, scanned.task.number);
        upload.spawn(async move { transfers.store(owner, &blobs, false).await.is_ok() });
    }
    async move {
        let uploaded = matches!(upload.join_next().await, Some(Ok(true)));
        let is_stored = uploaded || scanned.manifest.blobs.is_empty();
        (scanned, is_stored)
    }
}
