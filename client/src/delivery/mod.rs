//! Brings finished tasks' outputs to disk, and only then tells the coordinator to free them.

mod collector;
mod destination;
mod download;
mod early;
mod in_place;
mod landing;
mod newer_jobs;
mod skipped_results;
mod writer;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use cluster_proto::{
    ids::{JobId, JobKey, TaskNumber},
    pb::{self, Cause, TaskState},
    tls::Credentials,
};
use tokio::task::JoinSet;

use self::{collector::Collector, skipped_results::NewerRuns, writer::FileWriter};
pub use self::{collector::Turn, skipped_results::record_skips_of};
use crate::{Client, Error, Notice, Result, history::History, record, steps::has_outputs};

/// A group of tasks is collected together, so this much at most waits for the slowest download.
const GROUP_BYTES: u64 = 32 << 20;
/// Keeps a group of empty files small in memory too.
const GROUP_FILES: usize = 1024;

pub struct Delivery {
    client: Client,
    job: JobKey,
    id: JobId,
    /// Whether standard output is to be collected.
    pipe: bool,
    /// Whether the job has files that are this client's to take.
    has_files: bool,
    /// Absent if there are no files left to deliver.
    writer: Option<Arc<FileWriter>>,
    newer_runs: NewerRuns,
    collector: Option<Collector>,
    early_downloads: JoinSet<()>,
    /// Whether a task fails if its outputs cannot be put in place.
    fails_tasks: bool,
    /// The job depends on this client, which therefore never stops for a bad destination.
    pub started_job: bool,
    delivered: u64,
    /// Tasks that this home has delivered, and how much of its history that covers.
    in_history: (HashSet<u64>, u64),
    /// Tasks whose files somebody else has taken.
    taken: HashSet<u64>,
}

/// What [`fetch`] did.
pub struct Fetched {
    /// How many tasks' outputs it put in place.
    pub delivered: u64,
    /// The coordinator still holds these.
    pub undelivered: Vec<pb::Undelivered>,
}

/// Delivers the files that a job holds now, whoever owns it, and fails no task.
///
/// They go under `to` if it is given, to their true paths if this home submitted the job, and
/// otherwise under the client's directory.
pub async fn fetch(client: &Client, job: &pb::Job, to: Option<PathBuf>) -> Result<Fetched> {
    let mut delivery = Delivery { fails_tasks: false, ..Delivery::open(client, job, true, to)? };
    let undelivered = delivery.deliver_rest().await?;
    Ok(Fetched { delivered: delivery.delivered, undelivered })
}

impl Delivery {
    /// It leaves somebody else's outputs for them to collect.
    pub fn new(client: &Client, job: &pb::Job) -> Result<Self> {
        let is_own = is_own(client, job);
        let has_files_due = |spec: &pb::JobSpec| has_outputs(spec) && !spec.pipe;
        if !is_own && !record::is_settled(job) && job.spec.as_ref().is_some_and(has_files_due) {
            client.notify(Notice::OutputsLeft { job: JobId(job.id), owner: job.owner.clone() });
        }
        Self::open(client, job, is_own, None)
    }

    fn open(client: &Client, job: &pb::Job, collects: bool, to: Option<PathBuf>) -> Result<Self> {
        let spec = job.spec.as_ref().filter(|_| collects);
        let due = spec.filter(|_| !record::is_settled(job));
        let writer = due.filter(|spec| has_outputs(spec));
        let writer = writer.map(|spec| FileWriter::open(client, job, spec, to)).transpose()?;
        Ok(Self {
            client: client.clone(),
            job: JobKey(job.key),
            id: JobId(job.id),
            pipe: due.is_some_and(|spec| spec.pipe),
            has_files: spec.is_some_and(has_outputs),
            newer_runs: NewerRuns::new(writer.as_ref().map(FileWriter::entry)),
            writer: writer.map(Arc::new),
            collector: None,
            early_downloads: JoinSet::new(),
            fails_tasks: true,
            started_job: false,
            delivered: 0,
            in_history: Default::default(),
            taken: HashSet::new(),
        })
    }

    pub fn has_files(&self) -> bool {
        self.has_files
    }

    /// Of the tasks that it has been given, how many had their files taken by `fetch` to another
    /// folder, or from another home.
    pub fn taken(&self) -> u64 {
        self.taken.len() as u64
    }

    /// Asks to be the job's collector. `None` if there is nothing to collect.
    pub fn turn(&mut self) -> Result<Option<Turn>> {
        if self.collector.is_none() && (self.pipe || self.writer.is_some()) {
            let turn =
                self.collector.insert(Collector::start(&self.client, self.job)?).turn.clone();
            if let Some(writer) = &self.writer {
                let early = writer.early.clone();
                self.early_downloads.spawn(early.run(self.client.clone(), self.job, turn));
            }
        }
        Ok(self.collector.as_ref().map(|collector| collector.turn.clone()))
    }

    pub fn end_turn(&mut self) {
        self.collector = None;
        self.early_downloads = JoinSet::new();
    }

    /// Delivers and collects those of `tasks` that wait for it, and returns the ones that failed.
    /// In a job of blocks that also frees their standard output.
    pub async fn deliver(&mut self, tasks: Vec<pb::Task>) -> Result<Vec<pb::Undelivered>> {
        let mut undelivered = Vec::new();
        let has_results = |task: &&pb::Task| !has_failed(task) && !outputs(task).is_empty();
        for task in tasks.iter().filter(|task| task.collected).filter(has_results) {
            self.note_collected(task.number)?;
        }
        let Some(mut turn) = self.turn()? else { return Ok(undelivered) };
        let mut waiting = tasks.into_iter().filter(awaits_collection).peekable();
        while waiting.peek().is_some() {
            let (mut group, mut bytes, mut files) = (Vec::new(), 0_u64, 0);
            while let Some(task) = waiting.next_if(|_| bytes < GROUP_BYTES && files < GROUP_FILES) {
                bytes = outputs(&task).iter().map(pb::File::size).fold(bytes, u64::saturating_add);
                files += outputs(&task).len();
                group.push(task);
            }
            turn.claim().await?;
            undelivered.extend(self.deliver_group(group).await?);
        }
        Ok(undelivered)
    }

    /// Delivers all that the job holds now. It leaves a job of blocks alone.
    pub async fn deliver_rest(&mut self) -> Result<Vec<pb::Undelivered>> {
        let mut undelivered = Vec::new();
        let Some(mut turn) = (if self.pipe { None } else { self.turn()? }) else {
            return Ok(undelivered);
        };
        turn.claim().await?;
        let mut pages = self.client.pages(pb::ListTasksRequest {
            job: self.job.0,
            states: [TaskState::Succeeded, TaskState::Failed, TaskState::Skipped]
                .map(i32::from)
                .into(),
            with_content: true,
            ..Default::default()
        });
        while let Some(mut tasks) = pages.next().await? {
            tasks.retain(awaits_collection);
            undelivered.extend(self.deliver(tasks).await?);
        }
        Ok(undelivered)
    }

    async fn deliver_group(&mut self, tasks: Vec<pb::Task>) -> Result<Vec<pb::Undelivered>> {
        let failed = tasks.iter().filter(|task| has_failed(task));
        let failed: HashSet<u64> = failed.map(|task| task.number).collect();
        let sequences: HashMap<u64, u64> =
            tasks.iter().map(|task| (task.number, task.sequence)).collect();
        let verdicts = match self.writer.clone() {
            Some(writer) => {
                self.newer_runs.record_skips(&self.client).await?;
                writer.write(tasks).await?
            }
            None => tasks.iter().map(|task| (task.number, Ok(()))).collect(),
        };
        let collector = self.collector.as_ref().map_or(0, |collector| collector.id);
        let mut request = pb::CollectRequest { job: self.job.0, collector, ..Default::default() };
        let mut undelivered = Vec::new();
        for (task, verdict) in verdicts {
            match verdict {
                Ok(()) => {
                    request.tasks.push(task);
                    request.sequences.push(sequences[&task]);
                }
                Err(detail) if failed.contains(&task) => {
                    // It cannot fail again, so nothing else would tell of this.
                    if self.fails_tasks {
                        let (job, task, detail) = (self.id, TaskNumber(task), detail.clone());
                        self.client.notify(Notice::LogUndelivered { job, task, detail });
                    }
                    undelivered.push(pb::Undelivered { task, detail });
                }
                Err(_) if self.is_collected(task).await? => self.note_collected(task)?,
                Err(detail) => undelivered.push(pb::Undelivered { task, detail }),
            }
        }
        // Outputs may go elsewhere than the base, so it is blamed only if nothing lands at all.
        if let Some(writer) = &self.writer
            && !self.started_job
            && (self.delivered == 0 && request.tasks.is_empty() && !undelivered.is_empty())
        {
            writer.check_base()?;
        }
        if self.fails_tasks {
            request.undelivered.clone_from(&undelivered);
        }
        let sent = &request;
        let collect = |client: Client| async move { client.jobs().collect(sent.clone()).await };
        let job = self.client.persist(collect).await.map_err(|error| match error {
            Error::Call(status) if status.code() == tonic::Code::AlreadyExists => {
                Error::OtherCollector(status.message().to_owned())
            }
            error => error,
        })?;
        if record::is_settled(&job) {
            record::forget_submission(&self.client, self.job);
        }
        self.delivered += request.tasks.len() as u64;
        Ok(undelivered)
    }

    /// During an outage, or under an older coordinator, another collector may have been quicker.
    async fn is_collected(&self, task: u64) -> Result<bool> {
        let now = self.client.find_task(self.job.0, task, false).await?;
        Ok(now.collected && now.state().is_done())
    }

    fn note_collected(&mut self, task: u64) -> Result<()> {
        let (tasks, read) = &mut self.in_history;
        if self.has_files && !self.pipe && !tasks.contains(&task) {
            History::of(&self.client).read_successes(self.job, read, |success| {
                tasks.extend((!success.inherited && !success.redirected).then_some(success.task));
                Ok(())
            })?;
            self.taken.extend((!tasks.contains(&task)).then_some(task));
        }
        Ok(())
    }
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
    !task.collected && (!has_failed(task) || !outputs(task).is_empty())
}

/// Whether the task's commands did not succeed, so that any files of it are logs.
fn has_failed(task: &pb::Task) -> bool {
    let cause = task.result.as_ref().map(pb::TaskResult::cause);
    match cause {
        Some(Cause::Succeeded | Cause::Undelivered) => false,
        // A run delivers again a result that is missing here.
        Some(Cause::Skipped) => outputs(task).is_empty(),
        _ => true,
    }
}

fn outputs(task: &pb::Task) -> &[pb::File] {
    task.result.as_ref().map_or(&[], |result| &result.outputs)
}
