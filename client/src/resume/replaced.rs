//! Finds, once a job has ended, the objects that it replaced though they stood for skipped tasks.
//!
//! Skipping leaves no mark in a bucket, so no node can know. The history of this home does.

use std::collections::BTreeMap;

use cluster_proto::{
    ids::{JobId, JobKey, TaskNumber},
    pb,
    spec::BUCKETS,
};
use cluster_task::layout::AtPath;

use super::standing::versions;
use crate::{
    Client, Conflict, Error, Notice, Result,
    history::History,
    record::path_map::{PathHash, PathMap, hash_path},
};

/// A skipped task's job and number, when that job started, and the start of the object's version.
type Owner = [[u8; 8]; 4];

/// Fails for a task of the job itself, which a folder or glob can bring about. Warns of a newer job's.
pub async fn check_objects(client: &Client, spec: &pb::JobSpec, ended: &pb::Job) -> Result<()> {
    if !spec.needs_capability(BUCKETS) || ended.tasks.is_none_or(|tasks| tasks.succeeded == 0) {
        return Ok(());
    }
    let Some(owners) = owners(&History::of(client), ended)? else { return Ok(()) };
    let states = vec![pb::TaskState::Succeeded.into()];
    let mut pages = client.pages(pb::ListTasksRequest { job: ended.key, states, ..<_>::default() });
    let mut has_warned = false;
    while let Some(tasks) = pages.next().await? {
        for task in tasks {
            let objects = task.result.iter().flat_map(|result| &result.objects);
            for (object, version) in objects.flat_map(|all| versions(&all.written)) {
                let owner = owners.get(&hash_path(&object)).at(&object);
                let Some(owner) = owner.map_err(Error::HistoryUnreadable)? else { continue };
                let [job, skipped, started, found]: Owner =
                    std::array::from_fn(|nth| owner.as_chunks().0[nth]);
                let [job, skipped] = [job, skipped].map(u64::from_le_bytes);
                if job == ended.id && skipped != task.number {
                    let skipped = TaskNumber(skipped);
                    let conflict = Conflict::ReplacedObjectOfSkippedTask { object, skipped };
                    return Err(Error::Conflict { task: TaskNumber(task.number), conflict });
                }
                let came_later = task.unix_micros > i64::from_le_bytes(started);
                if job != ended.id && came_later && !version.starts_with(&found) && !has_warned {
                    client.notify(Notice::NewerJobsObjectReplaced { object, job: JobId(job) });
                    has_warned = true;
                }
            }
        }
    }
    Ok(())
}

/// What this job and newer ones have skipped, unless that is nothing. The job's own come last.
fn owners(history: &History, own: &pb::Job) -> Result<Option<PathMap<32>>> {
    let Some(entry) = history.find_job(|entry| entry.key == own.key)? else { return Ok(None) };
    let (since, cluster, mut newer) = (entry.started_unix_micros, entry.cluster, BTreeMap::new());
    history.read_jobs(&mut history.offset_before(since), |entry| {
        if entry.started_unix_micros > since && entry.cluster == cluster && entry.id != 0 {
            newer.insert(entry.id, entry.key);
        }
    })?;
    let mut owners: Option<PathMap<32>> = None;
    for (id, key) in newer.into_iter().chain([(own.id, own.key)]) {
        history.read_deliveries(JobKey(key), &mut 0, |entry| {
            for file in entry.files.iter().filter(|_| entry.only_files_count) {
                let place = PathHash::try_from(&file.place[..]).ok();
                let Some((place, version)) = place.zip(file.hash.first_chunk()) else { continue };
                let started = entry.started_unix_micros.to_le_bytes();
                let owner: Owner = [id.to_le_bytes(), entry.task.to_le_bytes(), started, *version];
                let packed = std::array::from_fn(|at| owner.as_flattened()[at]);
                owners.get_or_insert_default().insert(place, packed)?;
            }
            Ok(())
        })?;
    }
    Ok(owners)
}
