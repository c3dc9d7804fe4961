//! Uploads a run's source files: those that its tasks wait for, or all before it is left alone.

use std::fs;

use cluster_proto::{
    ids::{JobId, JobKey},
    pb,
    transfer::{Blob, Source, StoreError, TransferError},
};
use cluster_task::layout::{PathError, Stamp, as_path};

use crate::{
    Client, Error, Notice, Result,
    inputs::{self, has_ended, owner},
    record::{record_folder, run::RunRecord},
};

/// Of one reservation.
const BLOBS_AT_ONCE: usize = 1024;

pub async fn send_all_sources(client: &Client, job: JobKey) -> Result<()> {
    let Some(record) = RunRecord::load(&record_folder(client, job))? else { return Ok(()) };
    for files in Vec::from_iter(record.blob_sources()).chunks(BLOBS_AT_ONCE) {
        send(client, job, &record, files, false).await?;
    }
    Ok(())
}

/// Returns when the run has ended, or can need nothing from this home. `next` gives the job each
/// time that it changes.
pub async fn send_wanted_sources(
    client: &Client,
    key: JobKey,
    mut next: impl AsyncFnMut() -> Result<pb::Job>,
) -> Result<()> {
    let record = RunRecord::load(&record_folder(client, key))?;
    if record.as_ref().is_some_and(|record| record.blob_sources().next().is_none()) {
        return Ok(());
    }
    loop {
        let job = next().await?;
        if job.finished {
            return Ok(());
        }
        if job.wanted_sources.is_empty() {
            continue;
        }
        // The coordinator's word never decides which of the user's files are read.
        let own = record.as_ref().and_then(|record| {
            let own =
                job.wanted_sources.iter().map(|file| record.source_with(file.content.as_ref()?));
            Some((record, own.collect::<Option<Vec<_>>>()?))
        });
        let Some((record, files)) = own else {
            client.notify(Notice::InputsElsewhere { job: JobId(job.id) });
            return Ok(());
        };
        send(client, key, record, &files, true).await?;
    }
}

async fn send(
    client: &Client,
    job: JobKey,
    record: &RunRecord,
    files: &[&pb::File],
    wait: bool,
) -> Result<()> {
    let path = |file: &pb::File| record.directory.join(as_path(&file.path));
    let blob = |file: &&pb::File| {
        let (hash, source) = (file.content.as_ref()?.blob()?, Source::File(path(file)));
        Some(Blob { hash, size: file.size(), usage: pb::BlobUse::Input, source })
    };
    let blobs = Vec::from_iter(files.iter().filter_map(blob));
    let (file, error) = match inputs::store(client, owner(job, 0), &blobs, wait).await? {
        Ok(()) => return Ok(()),
        Err(error) if has_ended(&error) => return Ok(()),
        Err(StoreError::SpoolFull(reason)) => return Err(Error::SpoolFull(reason)),
        Err(StoreError::Reserve(TransferError::Peer(status))) => return Err(status.into()),
        Err(StoreError::Reserve(error)) => (files[0], error),
        Err(StoreError::Upload { index, error }) => (files[index], error),
    };
    let is_changed =
        |now: Stamp| (now.size, now.modified_unix_nanos) != (file.size(), file.modified_unix_nanos);
    let problem = match fs::metadata(path(file)) {
        Ok(now) if is_changed(Stamp::from(&now)) => "it has changed since the run began".to_owned(),
        _ => error.to_string(),
    };
    Err(Error::SourceNotStored(PathError::new(as_path(&file.path), problem)))
}
