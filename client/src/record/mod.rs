//! What a home remembers of a job with files: where it was submitted, its paths, and its items.
//!
//! The coordinator's word never decides which of the user's files are read or replaced. A record is
//! a folder with these files:
//!
//! - `spec`: an encoded `JobSpec` with the templates, and the submitter's directory
//! - `items`: a fingerprint of each item, in task order
//! - `values`: each item after its length, in a job with inputs. `items` vouches for them
//! - `shared`: the digest of the shared files, as they were provided
//! - `pages`: see [`run`]
//! - `claims`: see [`claims`]
//! - `partials`: see [`partials`]
//! - `cluster`: whose job it is, since a home may join one fleet after another

pub mod claims;
pub mod partials;
pub mod path_map;
pub mod run;

use std::{
    fs::{self, File, OpenOptions},
    io::{self, BufReader, ErrorKind, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use cluster_proto::{ids::JobKey, pb};
use cluster_task::{
    layout::{AtPath, TaskLayout, as_path, path_bytes},
    template::Templates,
};
use prost::Message;

use crate::{
    Client, Error, Result,
    home::{create_private_dir, host_name},
};

const FINGERPRINT_BYTES: usize = 16;
/// How long a record rests before the coordinator is asked whether it is still needed.
const REVIEW_AFTER: Duration = Duration::from_secs(3600);
/// More than the one record that a submit adds, so that they cannot pile up.
const REVIEWED_PER_SUBMIT: usize = 4;

/// A job's paths, as this home recorded them.
pub struct Record {
    /// What relative paths start from.
    pub directory: PathBuf,
    pub files: pb::Files,
    templates: Templates,
    items: File,
    folder: PathBuf,
}

impl Record {
    /// `None` if the job was submitted from another home.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join("spec");
        let encoded = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            encoded => encoded.at(&path).map_err(Error::RecordDamaged)?,
        };
        let spec = pb::JobSpec::decode(&encoded[..]).at(&path).map_err(Error::RecordDamaged)?;
        let templates = Templates::parse(&spec).at(&path).map_err(Error::RecordDamaged)?;
        let directory = as_path(&spec.surroundings.unwrap_or_default().directory).to_owned();
        let items = folder.join("items");
        let items = File::open(&items).at(&items).map_err(Error::RecordDamaged)?;
        Ok(Some(Self {
            directory,
            files: spec.files.unwrap_or_default(),
            templates,
            items,
            folder: folder.to_owned(),
        }))
    }

    /// Whether this home submitted `item` as that task.
    pub fn has_item(&self, task: u64, item: &pb::Item) -> bool {
        let mut recorded = [0; FINGERPRINT_BYTES];
        let read = self.items.read_exact_at(&mut recorded, item_offset(task));
        read.is_ok() && recorded == fingerprint(item)
    }

    pub fn item_list(&self) -> Option<BufReader<File>> {
        File::open(self.folder.join("values")).ok().map(BufReader::new)
    }

    /// A task's paths, if its item is the one that this home submitted.
    pub fn layout(&self, task: &pb::Task) -> Result<TaskLayout, String> {
        match &task.item {
            Some(item) if self.has_item(task.number, item) => {
                TaskLayout::new(&self.templates, task.number, &item.values)
            }
            _ => Err("its item is not the one that this home submitted".to_owned()),
        }
    }
}

/// Records a job's paths, which start from `directory`. Call it before `Submit`.
pub async fn record_submission(
    client: &Client,
    job: JobKey,
    spec: &pb::JobSpec,
    directory: &Path,
) -> Result<()> {
    match declared(spec) {
        Some(_) => write_submission(client, job, spec, directory).await,
        None => Ok(()),
    }
}

async fn write_submission(
    client: &Client,
    job: JobKey,
    spec: &pb::JobSpec,
    directory: &Path,
) -> Result<()> {
    let surroundings = pb::Surroundings { directory: path_bytes(directory), ..Default::default() };
    let recorded = pb::JobSpec { surroundings: Some(surroundings), ..spec.clone() };
    let folder = record_folder(client, job);
    create_private_dir(&folder)?;
    write_record(&folder, &recorded).at(&folder).map_err(Error::RecordUnwritable)?;
    let cluster = folder.join("cluster");
    fs::write(&cluster, client.cluster_name()).at(&cluster).map_err(Error::RecordUnwritable)?;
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
    let Some(files) = declared(spec).filter(|_| !items.is_empty()) else { return Ok(()) };
    if !files.inputs.is_empty() || !files.shared.is_empty() {
        let path = record_folder(client, job).join("values");
        append_values(&path, items).at(&path).map_err(Error::RecordUnwritable)?;
    }
    let path = record_folder(client, job).join("items");
    let fingerprints: Vec<u8> = items.iter().flat_map(fingerprint).collect();
    let written = OpenOptions::new().write(true).open(&path).and_then(|file| {
        file.write_all_at(&fingerprints, item_offset(first_task))?;
        file.sync_data()
    });
    written.at(&path).map_err(Error::RecordUnwritable)
}

/// Not synced: the coordinator has the items too, for a list that a crash cut short.
fn append_values(path: &Path, items: &[pb::Item]) -> io::Result<()> {
    let mut encoded = Vec::new();
    for item in items {
        let stdin = item.stdin.as_ref().map(|block| {
            let hash = block.blob().unwrap_or_else(|| blake3::hash(&block.inline));
            pb::Content::from_blob(hash, block.size).into()
        });
        let item = pb::Item { values: item.values.clone(), stdin, ..Default::default() };
        encoded.extend((item.encoded_len() as u32).to_le_bytes());
        item.encode(&mut encoded)?;
    }
    OpenOptions::new().append(true).open(path)?.write_all(&encoded)
}

/// Deletes the record of a job that will never again read or deliver a file.
pub fn forget_submission(client: &Client, job: JobKey) {
    partials::delete(&record_folder(client, job));
    // Most jobs have none, and one that stays is reviewed later.
    let _ = fs::remove_dir_all(record_folder(client, job));
}

/// Whether a job has no more use for its record.
pub fn is_settled(job: &pb::Job) -> bool {
    job.finished && job.state() == pb::JobState::Succeeded && job.uncollected == 0
}

/// Whether this home submitted the job. `fetch` makes a folder for any job, but no `spec`.
pub fn is_recorded(client: &Client, job: JobKey) -> bool {
    record_folder(client, job).join("spec").exists()
}

/// Whether this home has another job that may yet deliver a file.
pub fn has_others(client: &Client, job: JobKey) -> bool {
    let mut records = fs::read_dir(records_folder(client)).into_iter().flatten().flatten();
    records.any(|record| record.path() != record_folder(client, job))
}

pub fn record_folder(client: &Client, job: JobKey) -> PathBuf {
    records_folder(client).join(job.to_string())
}

fn records_folder(client: &Client) -> PathBuf {
    let cluster = if client.is_local() { format!("local-{}", host_name()) } else { "fleet".into() };
    client.home().submissions_dir().join(cluster)
}

pub fn declared(spec: &pb::JobSpec) -> Option<&pb::Files> {
    let has_paths = |files: &&pb::Files| {
        [&files.inputs, &files.outputs, &files.shared].iter().any(|paths| !paths.is_empty())
    };
    spec.files.as_ref().filter(has_paths)
}

fn write_record(folder: &Path, spec: &pb::JobSpec) -> io::Result<()> {
    File::create(folder.join("items"))?;
    File::create(folder.join("values"))?;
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
    // Only a job's own cluster can say that it is gone.
    let is_ours = |job| match fs::read_to_string(record_folder(client, job).join("cluster")) {
        Ok(cluster) => cluster == client.cluster_name(),
        Err(_) => client.is_local() || !is_recorded(client, job),
    };
    for (_, job) in due.into_iter().rev().take(REVIEWED_PER_SUBMIT) {
        match client
            .jobs()
            .get_job(pb::GetJobRequest { job: Some(pb::get_job_request::Job::Key(job.0)) })
            .await
        {
            Ok(found) if is_settled(found.get_ref()) => forget_submission(client, job),
            Err(status) if status.code() == tonic::Code::NotFound && is_ours(job) => {
                forget_submission(client, job)
            }
            _ => {
                let folder = File::open(record_folder(client, job));
                let _ = folder.and_then(|folder| folder.set_modified(SystemTime::now()));
            }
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

#[cfg(test)]
pub fn recorded_for_test(folder: &Path, spec: &pb::JobSpec, items: &[pb::Item]) -> Record {
    write_record(folder, spec).unwrap();
    fs::write(folder.join("items"), items.iter().flat_map(fingerprint).collect::<Vec<u8>>())
        .unwrap();
    Record::load(folder).unwrap().unwrap()
}
