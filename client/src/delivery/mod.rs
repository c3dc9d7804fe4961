//! Brings finished tasks' outputs to disk, and only then tells the coordinator to free them.

mod destination;
mod landing;

use std::{
    env,
    fs::{self, File, TryLockError},
    path::{self, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use cluster_proto::{
    ids::JobKey,
    pb::{self, Cause, TaskState},
    tls::Credentials,
    transfer::{TransferError, blocking},
};
use cluster_task::{
    layout::{AtPath, PathError},
    template::Templates,
};
use futures_util::{StreamExt, TryStreamExt, stream};

use self::{
    destination::{Authority, Destinations, Folders},
    landing::{Disks, Partial, TaskOutputs},
};
use crate::{
    Client, Error, Notice, Result,
    home::create_private_dir,
    inputs::owner,
    record::{self, Record, claims::Claims},
};

/// A group of tasks is collected together, so this much at most waits for the slowest download.
const GROUP_BYTES: u64 = 32 << 20;
const DOWNLOADS_AT_ONCE: usize = 16;
/// A larger file is written back while it arrives.
const LARGE_BYTES: u64 = 4 << 20;

pub struct Delivery {
    client: Client,
    job: JobKey,
    /// Whether standard output is to be collected.
    pipe: bool,
    /// Absent if there are no files to deliver.
    placement: Option<Arc<Placement>>,
    delivered: u64,
}

struct Placement {
    destinations: Mutex<Destinations>,
    /// Locked during each group, since processes of one home use the same temporary names.
    lock_file: PathBuf,
    /// Sets those names apart from any other home's or job's.
    label: String,
}

/// A task's number, and what has become of its outputs so far.
type Progress<T> = (u64, Result<T, String>);

impl Delivery {
    /// Like [`Self::for_any_owner`], but it leaves somebody else's outputs for them to collect.
    pub fn new(client: &Client, job: &pb::Job) -> Result<Self> {
        if is_own(client, job) {
            return Self::for_any_owner(client, job, None);
        }
        if spec_with_files_due(job).is_some_and(|spec| !spec.pipe) {
            client.notify(Notice::OutputsLeft { job: job.id, owner: job.owner.clone() });
        }
        let (client, job) = (client.clone(), JobKey(job.key));
        Ok(Self { client, job, pipe: false, placement: None, delivered: 0 })
    }

    /// Outputs go under `to` if it is given, to their true paths if this home submitted the job,
    /// and otherwise under the current directory.
    pub fn for_any_owner(client: &Client, job: &pb::Job, to: Option<PathBuf>) -> Result<Self> {
        let spec = job.spec.as_ref();
        let placement = spec_with_files_due(job);
        Ok(Self {
            client: client.clone(),
            job: JobKey(job.key),
            pipe: spec.is_some_and(|spec| spec.pipe),
            placement: placement
                .map(|spec| Placement::open(client, job, spec, to))
                .transpose()?
                .map(Arc::new),
            delivered: 0,
        })
    }

    pub(crate) fn has_files(&self) -> bool {
        self.placement.is_some()
    }

    /// How many tasks' outputs it has put in place.
    pub fn delivered(&self) -> u64 {
        self.delivered
    }

    /// Delivers and collects those of `tasks` that wait for it, and returns the ones that failed.
    /// In a job of blocks that also frees their standard output.
    pub(crate) async fn deliver(&mut self, tasks: Vec<pb::Task>) -> Result<Vec<pb::Undelivered>> {
        let mut undelivered = Vec::new();
        if self.placement.is_none() && !self.pipe {
            return Ok(undelivered);
        }
        let mut waiting = tasks.into_iter().filter(awaits_collection).peekable();
        while waiting.peek().is_some() {
            let (mut group, mut bytes) = (Vec::new(), 0_u64);
            while let Some(task) = waiting.next_if(|_| bytes < GROUP_BYTES) {
                bytes = outputs(&task).iter().map(pb::File::size).fold(bytes, u64::saturating_add);
                group.push(task);
            }
            undelivered.extend(self.deliver_group(group).await?);
        }
        Ok(undelivered)
    }

    /// Delivers all that the job holds now. It leaves a job of blocks alone.
    pub async fn deliver_rest(&mut self) -> Result<Vec<pb::Undelivered>> {
        let mut undelivered = Vec::new();
        let mut pages = self.client.pages(pb::ListTasksRequest {
            job: self.job.0,
            states: vec![TaskState::Succeeded.into(), TaskState::Failed.into()],
            with_content: true,
            ..Default::default()
        });
        while self.has_files()
            && !self.pipe
            && let Some(tasks) = pages.next().await?
        {
            undelivered.extend(self.deliver(tasks).await?);
        }
        Ok(undelivered)
    }

    async fn deliver_group(&mut self, tasks: Vec<pb::Task>) -> Result<Vec<pb::Undelivered>> {
        let verdicts = match self.placement.clone() {
            Some(placement) => self.land(placement, tasks).await?,
            None => tasks.iter().map(|task| (task.number, Ok(()))).collect(),
        };
        let mut request = pb::CollectRequest { job: self.job.0, ..Default::default() };
        for (task, verdict) in verdicts {
            match verdict {
                Ok(()) => request.tasks.push(task),
                Err(_) if self.is_collected(task).await? => {}
                Err(detail) => request.undelivered.push(pb::Undelivered { task, detail }),
            }
        }
        let sent = &request;
        let collect = |client: Client| async move { client.jobs().collect(sent.clone()).await };
        if record::is_settled(&self.client.persist(collect).await?) {
            record::forget_submission(&self.client, self.job);
        }
        self.delivered += request.tasks.len() as u64;
        Ok(request.undelivered)
    }

    /// Another `wait` or `fetch` may have been quicker, and its `Collect` freed the blobs.
    async fn is_collected(&self, task: u64) -> Result<bool> {
        let now = self.client.find_task(self.job.0, task, false).await?;
        Ok(now.collected && now.state().is_done())
    }

    async fn land(
        &self,
        placement: Arc<Placement>,
        tasks: Vec<pb::Task>,
    ) -> Result<Vec<Progress<()>>> {
        let (planner, client) = (placement.clone(), self.client.clone());
        let (turn, tasks, disks, folders) = blocking(move || {
            let turn = planner.take_turn(&client);
            let mut disks = Disks::new(tasks.iter().map(|task| outputs(task).len()).sum());
            let mut folders = Folders::default();
            let tasks = planner.begin(&tasks, &mut disks, &mut folders);
            (turn, tasks, disks, folders)
        })
        .await;
        let downloads = stream::iter(tasks).map(|(task, outputs)| {
            let placement = &placement;
            async move {
                let outputs = match outputs {
                    Ok(outputs) => self.download_all(task, outputs).await?,
                    Err(detail) => return Ok((task, Err(detail))),
                };
                Ok::<_, Error>((task, outputs.map_err(|error| placement.describe(error))))
            }
        });
        let tasks: Vec<Progress<TaskOutputs>> =
            downloads.buffered(DOWNLOADS_AT_ONCE).try_collect().await?;
        Ok(blocking(move || {
            let (mut verdicts, mut numbers, mut complete) = (Vec::new(), Vec::new(), Vec::new());
            for (task, outputs) in tasks {
                match outputs {
                    Ok(outputs) => {
                        numbers.push(task);
                        complete.push(outputs);
                    }
                    Err(detail) => verdicts.push((task, Err(detail))),
                }
            }
            let committed = landing::commit(complete, &disks, &folders.made).into_iter();
            let committed =
                committed.map(|verdict| verdict.map_err(|error| placement.describe(error)));
            verdicts.extend(numbers.into_iter().zip(committed));
            drop(turn);
            verdicts
        })
        .await)
    }

    /// The outer error is the cluster's; the inner, this task's.
    async fn download_all(
        &self,
        task: u64,
        outputs: TaskOutputs,
    ) -> Result<Result<TaskOutputs, PathError>> {
        let TaskOutputs { files, folders } = outputs;
        let downloads = stream::iter(files).map(|partial| self.download(task, partial));
        let mut downloads = downloads.buffer_unordered(DOWNLOADS_AT_ONCE);
        let mut files = Vec::new();
        while let Some(downloaded) = downloads.try_next().await? {
            match downloaded {
                Ok(partial) => files.push(partial),
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(Ok(TaskOutputs { files, folders }))
    }

    async fn download(
        &self,
        task: u64,
        mut partial: Partial,
    ) -> Result<Result<Partial, PathError>> {
        let file = &partial.target.file;
        let (size, blob) = (file.size(), file.content.as_ref().and_then(pb::Content::blob));
        let Some(hash) = blob else { return Ok(Ok(partial)) };
        loop {
            let created;
            (created, partial) = blocking(move || (partial.create(), partial)).await;
            let written = async {
                let (file, owner) = (created?, owner(self.job, task));
                let (into, large) = (file.try_clone()?, size > LARGE_BYTES);
                self.client.transfers().download(owner, hash, size, into, large).await?;
                Ok::<_, TransferError>(file)
            };
            match written.await {
                Ok(file) => {
                    let seal =
                        move || partial.seal(&file).at(&partial.target.path).map(|()| partial);
                    return Ok(blocking(seal).await);
                }
                Err(error) if error.is_transient() => drop(self.client.reach().await?),
                Err(TransferError::Peer(status)) if is_refusal(&status) => {
                    return Err(status.into());
                }
                Err(error) => return Ok(Err(PathError::new(&partial.target.path, error))),
            }
        }
    }
}

impl Placement {
    fn open(
        client: &Client,
        job: &pb::Job,
        spec: &pb::JobSpec,
        to: Option<PathBuf>,
    ) -> Result<Self> {
        let folder = record::record_folder(client, JobKey(job.key));
        let authority = match Record::load(&folder)? {
            Some(record) => Authority::Home(record),
            None => Authority::Coordinator(Templates::parse(spec)?),
        };
        let (base, true_paths) = match (to, &authority) {
            (Some(to), _) => (path::absolute(&to).at(to), false),
            (None, Authority::Home(record)) => {
                (fs::canonicalize(&record.directory).at(&record.directory), true)
            }
            (None, Authority::Coordinator(_)) => (env::current_dir().at("."), false),
        };
        let base = base.map_err(|cause| Error::BadDestination { job: job.id, cause })?;
        create_private_dir(&folder)?;
        let claims = Claims::open(&folder).map_err(Error::RecordUnwritable)?;
        let label = blake3::hash(folder.as_os_str().as_encoded_bytes()).to_hex()[..12].to_owned();
        let destinations = Mutex::new(Destinations { authority, base, true_paths, claims });
        Ok(Self { destinations, lock_file: folder.join("lock"), label })
    }

    /// Without a lock, as on a full or lockless filesystem, one process alone is still safe.
    fn take_turn(&self, client: &Client) -> Option<File> {
        let file = File::create(&self.lock_file).ok()?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            client.notify(Notice::WaitingToDeliver);
            file.lock().ok()?;
        }
        Some(file)
    }

    fn begin(
        &self,
        tasks: &[pb::Task],
        disks: &mut Disks,
        folders: &mut Folders,
    ) -> Vec<Progress<TaskOutputs>> {
        let mut destinations = self.destinations.lock().unwrap_or_else(PoisonError::into_inner);
        let refreshed = destinations.claims.refresh();
        let refreshed = refreshed.map_err(|error| format!("cannot read the job's record: {error}"));
        let begin = |task: &pb::Task| {
            let label = format!("{}-{}", self.label, task.number);
            let outputs = refreshed.clone().and_then(|()| {
                let targets = destinations.plan(task, folders)?;
                TaskOutputs::begin(targets, &label, disks)
                    .map_err(|error| destinations.describe(error))
            });
            (task.number, outputs)
        };
        let tasks = tasks.iter().map(begin).collect();
        // They still hold in this process, and the next group tries again.
        let _ = destinations.claims.save();
        tasks
    }

    fn describe(&self, error: PathError) -> String {
        self.destinations.lock().unwrap_or_else(PoisonError::into_inner).describe(error)
    }
}

/// The job's specification, if it has files that may yet need delivering.
fn spec_with_files_due(job: &pb::Job) -> Option<&pb::JobSpec> {
    let has_outputs =
        |spec: &&pb::JobSpec| spec.files.as_ref().is_some_and(|files| !files.outputs.is_empty());
    job.spec.as_ref().filter(has_outputs).filter(|_| !record::is_settled(job))
}

/// Whether this identity submitted the job, or this home did under an earlier one.
fn is_own(client: &Client, job: &pb::Job) -> bool {
    client.is_local()
        || Credentials::load(&client.home().identity_dir())
            .ok()
            .is_none_or(|own| own.name() == job.owner)
        || record::is_recorded(client, JobKey(job.key))
}

fn awaits_collection(task: &pb::Task) -> bool {
    let cause = task.result.as_ref().map(pb::TaskResult::cause);
    !task.collected && matches!(cause, Some(Cause::Succeeded | Cause::Undelivered))
}

fn outputs(task: &pb::Task) -> &[pb::File] {
    task.result.as_ref().map_or(&[], |result| &result.outputs)
}

fn is_refusal(status: &tonic::Status) -> bool {
    matches!(status.code(), tonic::Code::PermissionDenied | tonic::Code::Unauthenticated)
}
