//! What a home remembers after its jobs are gone: which it started, and which files they delivered.
//!
//! The folder `history` has a file `jobs`, and a file by the key of each job with outputs. Each
//! line of either is a message in base64. They only grow, are read with no lock, and are not synced:
//! a line that is lost or torn means at worst that a task runs again.

use std::{
    collections::BTreeSet,
    fs::{File, OpenOptions},
    io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use cluster_proto::{ids::JobKey, pb};
use cluster_task::{
    key::{Environment, TaskKey},
    layout::AtPath,
};
use prost::Message;

use crate::{Client, Error, Result, home::create_private_dir};

/// The end of `jobs`, which has the last few hundred.
const RECENT_BYTES: u64 = 64 << 10;

/// A job that this home submitted or retried. Its latest entry counts.
#[derive(Clone, Message)]
pub struct JobEntry {
    /// 0 until the coordinator has given it one, and for a job that has no outputs.
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(string, tag = 2)]
    pub name: String,
    /// As in [`Client::cluster_name`].
    #[prost(string, tag = 3)]
    pub cluster: String,
    /// By this home's clock.
    #[prost(int64, tag = 4)]
    pub submitted_unix_micros: i64,
    /// When it was submitted, or last retried.
    #[prost(int64, tag = 5)]
    pub started_unix_micros: i64,
    #[prost(bytes = "vec", tag = 6)]
    pub environment: Vec<u8>,
    #[prost(bool, tag = 7)]
    pub environment_names_task_number: bool,
    /// The key of the job that this one resumes, or of the first of a series of such jobs.
    #[prost(fixed64, optional, tag = 8)]
    pub first_of_series: Option<u64>,
    /// Tasks that it may skip printed something in an earlier job.
    #[prost(bool, tag = 9)]
    pub leaves_out_output: bool,
    /// It inherited the successes of all jobs of its name, as they were when it was submitted.
    #[prost(bool, tag = 10)]
    pub covers_namesakes: bool,
    /// The folder of a run's workflow.
    #[prost(bytes = "vec", tag = 11)]
    pub workflow: Vec<u8>,
    /// How many tasks a run had skipped when their files were last recorded, and its sequence then.
    #[prost(uint64, tag = 12)]
    pub recorded_skips: u64,
    #[prost(uint64, tag = 13)]
    pub recorded_sequence: u64,
    /// `Keys::summary`, which tells an edit from its namesakes once the job has been removed.
    #[prost(bytes = "vec", tag = 14)]
    pub summary: Vec<u8>,
    /// Last but for what may be lost, so that a torn entry belongs to no job.
    #[prost(fixed64, tag = 15)]
    pub key: u64,
    /// The run had finished when its skipped tasks' files were last recorded.
    #[prost(bool, tag = 16)]
    pub has_recorded_end: bool,
}

/// A task that succeeded. It is written before the files land, and proves nothing without them.
#[derive(Clone, Message)]
pub struct Success {
    #[prost(uint64, tag = 1)]
    pub task: u64,
    #[prost(message, repeated, tag = 2)]
    pub files: Vec<DeliveredFile>,
    /// `Inputs.digest`.
    #[prost(bytes = "bytes", tag = 3)]
    pub input_digest: Bytes,
    /// Of the round that ran it.
    #[prost(int64, tag = 4)]
    pub started_unix_micros: i64,
    /// Taken over from a job that this one resumes.
    #[prost(bool, tag = 5)]
    pub inherited: bool,
    /// The files went to a folder that the collector chose.
    #[prost(bool, tag = 6)]
    pub redirected: bool,
    /// Its job only skipped it, and did not record its files.
    #[prost(bool, tag = 7)]
    pub files_unknown: bool,
    /// `TaskResult.objects`.
    #[prost(message, optional, boxed, tag = 14)]
    pub objects: Option<Box<pb::Objects>>,
    /// Last, so that a torn entry has none.
    #[prost(bytes = "vec", tag = 15)]
    pub key: Vec<u8>,
    /// In place of a key: the task failed, printed a block, or was skipped.
    #[prost(bool, tag = 16)]
    pub only_files_count: bool,
}

#[derive(Clone, Message)]
pub struct DeliveredFile {
    /// In scratch.
    #[prost(bytes = "bytes", tag = 1)]
    pub name: Bytes,
    /// Absent for a folder.
    #[prost(uint64, optional, tag = 2)]
    pub size: Option<u64>,
    /// Empty for a small file that was collected with no record.
    #[prost(bytes = "vec", tag = 3)]
    pub hash: Vec<u8>,
    #[prost(int64, tag = 4)]
    pub modified_unix_nanos: i64,
    /// The hash of its canonical path, if that is known.
    #[prost(bytes = "vec", tag = 5)]
    pub place: Vec<u8>,
}

impl JobEntry {
    pub fn new(client: &Client, job: JobKey, name: &str, environment: Environment) -> Self {
        let now = now_unix_micros();
        Self {
            id: 0,
            name: name.to_owned(),
            cluster: client.cluster_name(),
            submitted_unix_micros: now,
            started_unix_micros: now,
            environment: environment.digest.into(),
            environment_names_task_number: environment.names_task_number,
            key: job.0,
            ..Self::default()
        }
    }

    /// The same for all jobs that resume one another.
    pub fn series(&self) -> JobKey {
        JobKey(self.first_of_series.unwrap_or(self.key))
    }

    pub fn environment(&self) -> Option<Environment> {
        let digest = self.environment[..].try_into().ok()?;
        Some(Environment { digest, names_task_number: self.environment_names_task_number })
    }
}

impl Success {
    pub fn of_files(task: u64, started_unix_micros: i64, files: Vec<DeliveredFile>) -> Self {
        Self { task, files, started_unix_micros, only_files_count: true, ..Self::default() }
    }

    pub fn key(&self) -> Option<TaskKey> {
        TaskKey::from_bytes(&self.key)
    }
}

impl DeliveredFile {
    /// What a job found up to date, and so did not deliver.
    pub fn standing(place: impl Into<Vec<u8>>, hash: Vec<u8>) -> Self {
        Self { place: place.into(), hash, ..Self::default() }
    }
}

/// For [`Success::objects`].
pub fn objects_of(task: &pb::Task) -> Option<Box<pb::Objects>> {
    let pb::Objects { input_digest, written, .. } = task.result.as_ref()?.objects.clone()?;
    // A slice would keep its whole message in memory.
    let input_digest = Bytes::copy_from_slice(&input_digest);
    Some(Box::new(pb::Objects { input_digest, written, ..Default::default() }))
}

impl From<&pb::File> for DeliveredFile {
    fn from(file: &pb::File) -> Self {
        let hash = file.content.as_ref().and_then(|content| {
            let is_inline = content.inline.len() as u64 == content.size;
            content.blob().or_else(|| is_inline.then(|| blake3::hash(&content.inline)))
        });
        Self {
            // A slice would keep its whole message in memory.
            name: Bytes::copy_from_slice(&file.path),
            size: file.content.as_ref().map(|content| content.size),
            hash: hash.map_or(Vec::new(), |hash| hash.as_bytes().into()),
            modified_unix_nanos: file.modified_unix_nanos,
            place: Vec::new(),
        }
    }
}

#[derive(Clone)]
pub struct History {
    folder: PathBuf,
}

impl History {
    pub fn of(client: &Client) -> Self {
        Self { folder: client.home().history_dir() }
    }

    #[cfg(test)]
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned() }
    }

    pub fn add_job(&self, entry: &JobEntry) -> Result<()> {
        self.append("jobs", [entry])
    }

    pub fn add_successes<'a>(
        &self,
        job: JobKey,
        all: impl IntoIterator<Item = &'a Success>,
    ) -> Result<()> {
        self.append(&job.to_string(), all)
    }

    /// The latest entry that is `wanted`. A recent one costs the same however long the history is.
    pub fn find_job(&self, wanted: impl Fn(&JobEntry) -> bool) -> Result<Option<JobEntry>> {
        let mut found = None;
        for mut offset in self.recent_offset().into_iter().chain([0]) {
            self.read_jobs(&mut offset, |entry| {
                if wanted(&entry) {
                    found = Some(entry);
                }
            })?;
            if found.is_some() {
                break;
            }
        }
        Ok(found)
    }

    /// Where to read `jobs` from, to find all that have started since then.
    pub fn offset_before(&self, unix_micros: i64) -> u64 {
        let (recent, mut first) = (self.recent_offset().unwrap_or(0), None);
        if recent > 0 {
            let note = |entry: JobEntry| first = first.or(Some(entry.started_unix_micros));
            self.read_jobs(&mut recent.clone(), note).ok();
        }
        if first.is_some_and(|first| first < unix_micros) { recent } else { 0 }
    }

    /// The start of a line near the end of `jobs`, if that is long.
    fn recent_offset(&self) -> Option<u64> {
        let mut file = File::open(self.folder.join("jobs")).ok()?;
        let offset = file.metadata().ok()?.len().checked_sub(RECENT_BYTES)?;
        file.seek(SeekFrom::Start(offset)).ok()?;
        Some(offset + BufReader::new(file).skip_until(b'\n').ok()? as u64)
    }

    /// Adds what the other jobs of `job`'s series ran themselves, and puts the oldest first.
    pub fn add_rest_of_series(
        &self,
        series: JobKey,
        job: JobKey,
        successes: &mut Vec<Success>,
    ) -> Result<()> {
        let mut others = BTreeSet::new();
        self.read_jobs(&mut 0, |entry| {
            others.extend((entry.series() == series && entry.key != job.0).then_some(entry.key));
        })?;
        for other in others {
            self.read_successes(JobKey(other), &mut 0, |success| {
                successes.extend((!success.inherited).then_some(success));
                Ok(())
            })?;
        }
        successes.sort_by_key(|success| success.started_unix_micros);
        Ok(())
    }

    /// Like the one below, it reads on from `offset`, and moves that.
    pub fn read_jobs(&self, offset: &mut u64, mut visit: impl FnMut(JobEntry)) -> Result<()> {
        self.read("jobs", offset, |entry: JobEntry| {
            if entry.key != 0 {
                visit(entry);
            }
            Ok(())
        })
    }

    pub fn read_successes(
        &self,
        job: JobKey,
        offset: &mut u64,
        mut visit: impl FnMut(Success) -> io::Result<()>,
    ) -> Result<()> {
        self.read_deliveries(job, offset, |entry| {
            if entry.only_files_count { Ok(()) } else { visit(entry) }
        })
    }

    /// Like `read_successes`, with the logs of tasks that failed and the files of those skipped.
    pub fn read_deliveries(
        &self,
        job: JobKey,
        offset: &mut u64,
        mut visit: impl FnMut(Success) -> io::Result<()>,
    ) -> Result<()> {
        let is_whole = |entry: &Success| entry.only_files_count || entry.key().is_some();
        let whole = |entry: Success| if is_whole(&entry) { visit(entry) } else { Ok(()) };
        self.read(&job.to_string(), offset, whole)
    }

    fn append<'a, M: Message + 'a>(
        &self,
        name: &str,
        all: impl IntoIterator<Item = &'a M>,
    ) -> Result<()> {
        // The first newline ends whatever a full disk has cut short.
        let mut lines = String::from("\n");
        for message in all {
            BASE64_STANDARD.encode_string(message.encode_to_vec(), &mut lines);
            lines.push('\n');
        }
        if lines.len() == 1 {
            return Ok(());
        }
        create_private_dir(&self.folder)?;
        let path = self.folder.join(name);
        let file = OpenOptions::new().append(true).create(true).open(&path);
        let written = file.and_then(|mut file| {
            // Over NFS, hosts that append with no lock overwrite each other's lines.
            file.lock().ok();
            file.write_all(lines.as_bytes())
        });
        written.at(path).map_err(Error::RecordUnwritable)
    }

    fn read<M: Message + Default>(
        &self,
        name: &str,
        offset: &mut u64,
        visit: impl FnMut(M) -> io::Result<()>,
    ) -> Result<()> {
        let path = self.folder.join(name);
        read_lines(&path, offset, visit).at(path).map_err(Error::HistoryUnreadable)
    }
}

pub fn now_unix_micros() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64)
}

fn read_lines<M: Message + Default>(
    path: &Path,
    offset: &mut u64,
    mut visit: impl FnMut(M) -> io::Result<()>,
) -> io::Result<()> {
    let mut reader = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        file => BufReader::new(file?),
    };
    reader.seek(SeekFrom::Start(*offset))?;
    loop {
        let mut line = Vec::new();
        reader.read_until(b'\n', &mut line)?;
        let Some(text) = line.strip_suffix(b"\n") else { return Ok(()) };
        let encoded = BASE64_STANDARD.decode(text).ok();
        if let Some(message) = encoded.and_then(|encoded| M::decode(&encoded[..]).ok()) {
            visit(message)?;
        }
        *offset += line.len() as u64;
    }
}

#[cfg(test)]
mod tests;
