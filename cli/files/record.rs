//! What a home remembers of a job with files: where it was submitted, its paths, and its items.
//!
//! The coordinator's word never decides which of the user's files are read or replaced. A record is
//! a folder with these files:
//!
//! - `spec`: an encoded `JobSpec` with the templates, and the submitter's directory
//! - `items`: a fingerprint of each item, in task order
//! - `shared`: the digest of the shared files, as they were provided
//! - `claims`: see [`super::claims`]

use std::{
    env,
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use cluster_proto::{ids::JobKey, pb};
use cluster_task::{
    layout::{AtPath, PathError, Placed, TaskLayout, as_path, path_bytes},
    template::Templates,
};
use memchr::memmem;
use prost::Message;

use super::scan::SharedFiles;
use crate::{
    client::Client,
    error::{Error, Result},
    home::{create_private_dir, host_name},
    render::{notice, printable},
};

const FINGERPRINT_BYTES: usize = 16;
/// How long a record rests before the coordinator is asked whether it is still needed.
const REVIEW_AFTER: Duration = Duration::from_secs(3600);
/// More than the one record that a submit adds, so that they cannot pile up.
const REVIEWED_PER_SUBMIT: usize = 4;

/// A job's paths, as this home recorded them.
pub(super) struct Record {
    /// What relative paths start from.
    pub(super) directory: PathBuf,
    pub(super) files: pb::Files,
    templates: Templates,
    items: File,
}

impl Record {
    /// `None` if the job was submitted from another home.
    pub(super) fn load(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join("spec");
        let encoded = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            encoded => encoded.at(&path).map_err(damaged)?,
        };
        let spec = pb::JobSpec::decode(&encoded[..]).at(&path).map_err(damaged)?;
        let templates = Templates::parse(&spec).at(&path).map_err(damaged)?;
        let directory = as_path(&spec.surroundings.unwrap_or_default().directory).to_owned();
        let items = folder.join("items");
        let items = File::open(&items).at(&items).map_err(damaged)?;
        Ok(Some(Self { directory, files: spec.files.unwrap_or_default(), templates, items }))
    }

    /// A task's paths, if its item is the one that this home submitted.
    pub(super) fn layout(&self, task: &pb::Task) -> Result<TaskLayout, String> {
        let mut recorded = [0; FINGERPRINT_BYTES];
        let read = self.items.read_exact_at(&mut recorded, item_offset(task.number));
        match &task.item {
            Some(item) if read.is_ok() && recorded == fingerprint(item) => {
                TaskLayout::new(&self.templates, task.number, &item.values)
            }
            _ => Err("its item is not the one that this home submitted".to_owned()),
        }
    }
}

/// Checks a job's paths and records them. Call it before `Submit`.
pub async fn record_submission(client: &Client, job: JobKey, spec: &pb::JobSpec) -> Result<()> {
    let Some(files) = declared(spec) else { return Ok(()) };
    let directory = env::current_dir()
        .map_err(|error| Error::usage(format!("cannot find the current directory: {error}")))?;
    if let Some(path) = files.outputs.iter().find(|path| files.inputs.contains(path))
        && !files.in_place
    {
        let message = format!("--out {} would replace an input", printable(path));
        return Err(Error::usage(message).hint("add --in-place if that is what you want"));
    }
    // Under --after, the earlier job may be what makes them.
    if spec.after_job == 0 {
        SharedFiles::list(&directory, files).map_err(super::scan::bad_shared)?;
    }
    warn_of_moved_paths(client, spec, files);

    let surroundings = pb::Surroundings { directory: path_bytes(&directory), ..Default::default() };
    let recorded = pb::JobSpec { surroundings: Some(surroundings), ..spec.clone() };
    let folder = record_folder(client, job);
    create_private_dir(&folder)?;
    write_record(&folder, &recorded).at(&folder).map_err(cannot_record)?;
    review_old_records(client).await;
    Ok(())
}

/// Vouches for items, the first of which is task `first_task`. Call it before they are sent.
pub fn record_items(
    client: &Client,
    job: JobKey,
    spec: &pb::JobSpec,
    first_task: u64,
    items: &[pb::Item],
) -> Result<()> {
    if declared(spec).is_none() || items.is_empty() {
        return Ok(());
    }
    let path = record_folder(client, job).join("items");
    let fingerprints: Vec<u8> = items.iter().flat_map(fingerprint).collect();
    let written = OpenOptions::new().write(true).open(&path).and_then(|file| {
        file.write_all_at(&fingerprints, item_offset(first_task))?;
        file.sync_data()
    });
    written.at(&path).map_err(cannot_record)
}

/// Deletes the record of a job that will never again read or deliver a file.
pub fn forget_submission(client: &Client, job: JobKey) {
    // Most jobs have none, and one that stays is reviewed later.
    let _ = fs::remove_dir_all(record_folder(client, job));
}

/// Whether a job has no more use for its record.
pub(super) fn is_settled(job: &pb::Job) -> bool {
    job.finished && job.state() == pb::JobState::Succeeded && job.uncollected == 0
}

/// Whether this home submitted the job. `fetch` makes a folder for any job, but no `spec`.
pub(super) fn is_recorded(client: &Client, job: JobKey) -> bool {
    record_folder(client, job).join("spec").exists()
}

pub(super) fn record_folder(client: &Client, job: JobKey) -> PathBuf {
    records_folder(client).join(job.to_string())
}

/// Each cluster's records are kept apart, since only it can say which of its jobs are gone.
fn records_folder(client: &Client) -> PathBuf {
    let cluster = if client.is_local() { format!("local-{}", host_name()) } else { "fleet".into() };
    client.home().submissions_dir().join(cluster)
}

pub(super) fn declared(spec: &pb::JobSpec) -> Option<&pb::Files> {
    let has_paths = |files: &&pb::Files| {
        [&files.inputs, &files.outputs, &files.shared].iter().any(|paths| !paths.is_empty())
    };
    spec.files.as_ref().filter(has_paths)
}

fn write_record(folder: &Path, spec: &pb::JobSpec) -> io::Result<()> {
    File::create(folder.join("items"))?;
    let mut file = File::create(folder.join("spec"))?;
    file.write_all(&spec.encode_to_vec())?;
    file.sync_all()?;
    folder.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
}

/// Retention and other homes remove jobs without telling this one.
async fn review_old_records(client: &Client) {
    let entries = fs::read_dir(records_folder(client)).into_iter().flatten().flatten();
    let due = entries.filter_map(|entry| {
        let key = JobKey(u64::from_str_radix(entry.file_name().to_str()?, 16).ok()?);
        let age = entry.metadata().ok()?.modified().ok()?.elapsed().ok()?;
        (age > REVIEW_AFTER).then_some((age, key))
    });
    let mut due: Vec<(Duration, JobKey)> = due.collect();
    due.sort_unstable();
    for (_, job) in due.into_iter().rev().take(REVIEWED_PER_SUBMIT) {
        match client
            .jobs()
            .get_job(pb::GetJobRequest { job: Some(pb::get_job_request::Job::Key(job.0)) })
            .await
        {
            Ok(found) if is_settled(found.get_ref()) => forget_submission(client, job),
            Err(status) if status.code() == tonic::Code::NotFound => forget_submission(client, job),
            _ => {
                let folder = File::open(record_folder(client, job));
                let _ = folder.and_then(|folder| folder.set_modified(SystemTime::now()));
            }
        }
    }
}

/// A command that spells out such a path would miss the copy in scratch.
fn warn_of_moved_paths(client: &Client, spec: &pb::JobSpec, files: &pb::Files) {
    for path in files.inputs.iter().chain(&files.outputs).chain(&files.shared) {
        let Ok(Placed { origin, scratch }) = Placed::fixed(as_path(path)) else { continue };
        let spelling = path_bytes(&origin);
        let spelt =
            spec.stages.iter().any(|stage| memmem::find(&stage.template, &spelling).is_some());
        if origin != scratch && spelt {
            let (path, name) = (printable(&spelling), printable(&path_bytes(&scratch)));
            let text = format!("a command names {path}, but in a task's directory that is {name}");
            notice(client.quiet(), &text);
        }
    }
}

fn item_offset(task: u64) -> u64 {
    task.wrapping_sub(1).saturating_mul(FINGERPRINT_BYTES as u64)
}

fn fingerprint(item: &pb::Item) -> [u8; FINGERPRINT_BYTES] {
    let mut hasher = blake3::Hasher::new();
    for value in &item.values {
        hasher.update(&(value.len() as u64).to_le_bytes()).update(value);
    }
    let mut fingerprint = [0; FINGERPRINT_BYTES];
    hasher.finalize_xof().fill(&mut fingerprint);
    fingerprint
}

pub(super) fn cannot_record(error: PathError) -> Error {
    Error::failure(format!("cannot record the job in {error}"))
}

fn damaged(error: PathError) -> Error {
    Error::failure(format!("cannot read the job's record {error}"))
        .hint("delete that folder, and collect the outputs with `cluster fetch --to DIR`")
}

#[cfg(test)]
pub(super) fn recorded_for_test(folder: &Path, spec: &pb::JobSpec, items: &[pb::Item]) -> Record {
    write_record(folder, spec).unwrap();
    fs::write(folder.join("items"), items.iter().flat_map(fingerprint).collect::<Vec<u8>>())
        .unwrap();
    Record::load(folder).unwrap().unwrap()
}
