//! Takes one group of tasks' files to disk: plans their places, records them, and lands them.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use cluster_proto::{
    ids::{JobId, JobKey},
    pb,
    transfer::blocking,
};
use cluster_task::{
    key::Keys,
    layout::{AtPath, Excludes, PathError},
    template::Templates,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::{fs::Access, io::Errno};

use super::{
    destination::{Destinations, Folders, PathSource, Target},
    download::{DOWNLOADS_AT_ONCE, download_all},
    early::EarlyDownloads,
    has_failed,
    landing::{self, Disks, TaskOutputs},
    newer_jobs::NewerJobs,
    outputs,
};
use crate::{
    Client, Error, Notice, Result,
    history::{History, JobEntry, Success, objects_of},
    home::create_private_dir,
    inputs::{digest, owner},
    record::{self, Record, claims::Claims, partials, run::RunRecord},
    resume::has_printed,
    steps::{self, ByStep},
};

/// A task's number, and what has become of its outputs so far.
pub type Progress<T> = (u64, Result<T, String>);

pub struct FileWriter {
    pub early: EarlyDownloads,
    client: Client,
    /// As it was when the writer was opened.
    job: pb::Job,
    entry: JobEntry,
    keys: ByStep<Keys>,
    destinations: Mutex<Destinations>,
    /// What messages name paths from.
    base: PathBuf,
    redirected: bool,
    /// The job's record.
    folder: PathBuf,
    /// Sets temporary names apart from any other home's or job's.
    label: String,
    said_unrecorded: AtomicBool,
}

impl FileWriter {
    pub fn open(
        client: &Client,
        job: &pb::Job,
        spec: &pb::JobSpec,
        to: Option<PathBuf>,
    ) -> Result<Self> {
        let (key, history, redirected) = (JobKey(job.key), History::of(client), to.is_some());
        let folder = record::record_folder(client, key);
        let entry = history.find_job(|entry| entry.key == job.key)?.unwrap_or(JobEntry {
            submitted_unix_micros: job.submitted_unix_micros,
            started_unix_micros: job.submitted_unix_micros,
            ..JobEntry::default()
        });
        let keys = ByStep::try_new(spec, |spec| Keys::new(spec, entry.environment()))?;
        let recorded = match steps::is_run(spec) {
            true => RunRecord::load(&folder)?.map(PathSource::HomeRun),
            false => Record::load(&folder)?.map(PathSource::Home),
        };
        let path_source = match recorded {
            Some(recorded) => recorded,
            None => PathSource::Coordinator(ByStep::try_new(spec, Templates::parse)?),
        };
        let (base, true_paths) = match (to, &path_source) {
            (Some(to), _) => (client.absolute(&to).and_then(possible_folder).at(to), false),
            (
                None,
                PathSource::Home(Record { directory, .. })
                | PathSource::HomeRun(RunRecord { directory, .. }),
            ) => (fs::canonicalize(directory).at(directory), true),
            (None, PathSource::Coordinator(_)) => (client.absolute(Path::new(".")).at("."), false),
        };
        let base = base.map_err(|cause| Error::BadDestination { job: JobId(job.id), cause })?;
        create_private_dir(&folder)?;
        let excludes = match &path_source {
            PathSource::Home(record) if true_paths => Excludes::new(&base, &record.files),
            _ => Excludes::default(),
        };
        let destinations = Destinations {
            path_source,
            excludes,
            base: base.clone(),
            true_paths,
            claims: Claims::open(&folder).map_err(Error::RecordUnwritable)?,
            newer_jobs: NewerJobs::new(history, key, entry.submitted_unix_micros),
            wording: client.wording(),
        };
        Ok(Self {
            early: EarlyDownloads::new(base.clone()),
            client: client.clone(),
            job: job.clone(),
            entry,
            keys,
            destinations: Mutex::new(destinations),
            base,
            redirected,
            label: blake3::hash(folder.as_os_str().as_encoded_bytes()).to_hex()[..12].to_owned(),
            folder,
            said_unrecorded: AtomicBool::new(false),
        })
    }

    pub fn entry(&self) -> &JobEntry {
        &self.entry
    }

    /// Fails if the folder that outputs go under is there and cannot be written to.
    pub fn check_base(&self) -> Result<()> {
        match rustix::fs::access(&self.base, Access::WRITE_OK) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(Error::BadDestination {
                job: JobId(self.job.id),
                cause: PathError::new(&self.base, error),
            }),
        }
    }

    /// Gives a verdict for each task. One without an error has its files in place, durably.
    pub async fn write(self: Arc<Self>, tasks: Vec<pb::Task>) -> Result<Vec<Progress<()>>> {
        let writer = self.clone();
        let (lock, begun, disks, folders) = blocking(move || {
            let lock = writer.lock();
            let mut disks = Disks::new(tasks.iter().map(|task| outputs(task).len()).sum());
            let mut folders = Folders::default();
            (lock, writer.begin(tasks, &mut disks, &mut folders), disks, folders)
        })
        .await;
        let downloads = stream::iter(begun).map(|begun| self.download(begun));
        let downloaded: Vec<_> = downloads.buffered(DOWNLOADS_AT_ONCE).try_collect().await?;
        Ok(blocking(move || {
            let (mut verdicts, mut numbers, mut complete) = (Vec::new(), Vec::new(), Vec::new());
            for (task, outputs) in downloaded {
                match outputs {
                    Ok(outputs) => {
                        numbers.push(task);
                        complete.push(outputs);
                    }
                    Err(detail) => verdicts.push((task, Err(detail))),
                }
            }
            let committed = landing::commit(complete, &disks, &folders.made).into_iter();
            let committed = committed.map(|verdict| verdict.map_err(|error| self.describe(error)));
            verdicts.extend(numbers.into_iter().zip(committed));
            partials::forget(&self.folder);
            drop(lock);
            verdicts
        })
        .await)
    }

    async fn download(
        &self,
        (task, begun): Progress<TaskOutputs>,
    ) -> Result<Progress<TaskOutputs>> {
        let downloaded = match begun {
            Ok(begun) => {
                download_all(&self.client, &self.early, owner(JobKey(self.job.key), task), begun)
                    .await?
            }
            Err(detail) => return Ok((task, Err(detail))),
        };
        Ok((task, downloaded.map_err(|error| self.describe(error))))
    }

    /// Processes of one home use the same temporary names, and an older coordinator lets several
    /// collect. Without a lock, as on a full or lockless filesystem, one alone is still safe.
    fn lock(&self) -> Option<File> {
        let file = File::create(self.folder.join(partials::LOCK)).ok()?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            self.client.notify(Notice::WaitingToDeliver);
            file.lock().ok()?;
        }
        Some(file)
    }

    fn begin(
        &self,
        tasks: Vec<pb::Task>,
        disks: &mut Disks,
        folders: &mut Folders,
    ) -> Vec<Progress<TaskOutputs>> {
        let mut destinations = self.destinations.lock().unwrap_or_else(PoisonError::into_inner);
        let refreshed = destinations.refresh();
        let mut successes = Vec::new();
        let plan = |task: pb::Task| {
            let started = match task.sequence > self.job.round_sequence {
                true => self.entry.started_unix_micros,
                false => self.entry.submitted_unix_micros,
            };
            let outputs =
                refreshed.clone().and_then(|()| destinations.plan(&task, started, folders));
            let outputs = outputs.map(|targets| {
                successes.extend(self.success(&task, started, &targets));
                TaskOutputs::new(targets, &format!("{}-{}", self.label, task.number), disks)
            });
            (task.number, outputs)
        };
        let planned: Vec<Progress<TaskOutputs>> = tasks.into_iter().map(plan).collect();
        // They still hold in this process, and the next group tries again.
        let _ = destinations.claims.save();
        // Before any file lands, or one that replaced its input could be changed a second time.
        let recorded = History::of(&self.client).add_successes(JobKey(self.job.key), &successes);
        if let Err(error) = recorded
            && !self.said_unrecorded.swap(true, Ordering::Relaxed)
        {
            self.client.notify(Notice::HistoryNotWritten { cause: error.to_string() });
        }
        let all = planned.iter().flat_map(|(_, outputs)| outputs);
        partials::replace(&self.folder, all.flat_map(TaskOutputs::temporary_paths));
        let write = |outputs: TaskOutputs| {
            outputs.write_inline().map(|()| outputs).map_err(|error| self.describe(error))
        };
        planned.into_iter().map(|(task, outputs)| (task, outputs.and_then(write))).collect()
    }

    fn success(
        &self,
        task: &pb::Task,
        started_unix_micros: i64,
        targets: &[Target],
    ) -> Option<Success> {
        let files = targets.iter().map(Target::as_delivered).collect();
        let delivered = Success { task: task.number, files, started_unix_micros, ..<_>::default() };
        // What a block printed is not kept, so it always runs again.
        if has_failed(task) || (self.job.spec.as_ref()?.pipe && has_printed(task)) {
            return Some(Success { only_files_count: true, ..delivered });
        }
        let inputs = digest::whole(&task.input_digest);
        let key = self.keys.of(task)?.of(task.number, task.item.as_ref()?, inputs).ok()?;
        Some(Success {
            input_digest: task.input_digest.clone(),
            objects: objects_of(task),
            redirected: self.redirected,
            key: key.as_bytes().into(),
            ..delivered
        })
    }

    fn describe(&self, error: PathError) -> String {
        super::destination::describe(error, &self.base)
    }
}

/// Checks, without changing anything, that a path is a folder or can be made one.
fn possible_folder(path: PathBuf) -> io::Result<PathBuf> {
    let is_absent =
        |above: &&Path| fs::metadata(above).is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let nearest = path.ancestors().find(|above| !is_absent(above)).unwrap_or(&path);
    if !fs::metadata(nearest)?.is_dir() {
        return Err(ErrorKind::NotADirectory.into());
    }
    if nearest != path {
        rustix::fs::access(nearest, Access::WRITE_OK)?;
    }
    Ok(path)
}
