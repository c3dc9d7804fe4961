//! Sends a job and its items to the coordinator, while earlier ones already run.

use std::{
    mem,
    path::PathBuf,
    pin::pin,
    sync::{Arc, Mutex, PoisonError, atomic::Ordering},
};

use cluster_proto::{
    bucket::is_bucket_path,
    ids::{JobKey, TaskNumber},
    limits::INLINE_BYTES,
    paths::as_path,
    pb,
    spec::{BUCKETS, EMPTY_INPUTS, LOGS, Spec},
    transfer::blocking,
};
use cluster_task::{
    key::{Environment, Keys},
    layout::names_bucket,
    template::Templates,
};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::JobHandle;
use crate::{
    Client, Error, Notice, Result, Resume,
    history::{History, JobEntry},
    inputs::{self, SharedFiles},
    provide::ProvideOptions,
    record,
    resume::{Verdict, wording},
};

/// Blocks upload side by side, up to this many and this much, so that each one's round trips and
/// disk syncs hide behind the others' data.
const BLOCKS_AT_ONCE: u64 = 4;
const BLOCK_BYTES_AT_ONCE: u64 = 16 << 20;
/// Stored blocks that may wait to be added as items.
const STORED_BLOCKS: usize = 64;

#[derive(Default)]
pub struct Batch {
    pub items: Vec<pb::Item>,
    /// No items come after these.
    pub last: bool,
}

/// A job that is yet to be submitted.
pub struct NewJob {
    /// It makes it safe to repeat the call when its reply is lost.
    pub key: JobKey,
    pub spec: Spec,
    /// What the paths of its files start from.
    pub directory: PathBuf,
    /// The variables that the user named, which a later job compares with its own.
    pub environment: Environment,
    /// All its input must be stored now, because the submitter will not stay.
    pub detach: bool,
    pub resume: Option<Resume>,
}

impl NewJob {
    pub fn new(spec: Spec, directory: PathBuf) -> Result<Self> {
        let key = JobKey::random().map_err(|error| Error::NoRandomBytes(error.to_string()))?;
        Ok(Self {
            key,
            spec,
            directory,
            environment: Environment::default(),
            detach: false,
            resume: None,
        })
    }

    /// Creates the job. If `first` is all the input, one call does everything. Large blocks can
    /// be stored only for a job that exists, so they stay in `first`, for [`JobHandle::add_blocks`].
    pub async fn submit(mut self, client: &Client, first: &mut Batch) -> Result<JobHandle> {
        self.check_paths()?;
        let history = History::of(client);
        // Otherwise this client does so when it comes to read the inputs.
        if self.detach || !inputs::are_declared(self.spec.wire()) {
            inputs::mention_outputs_elsewhere(client, self.spec.wire())?;
        }
        let earlier = self.resume.as_ref().and_then(Resume::earlier);
        if let Some(earlier) = earlier {
            record::partials::delete_abandoned(&record::record_folder(client, earlier.key));
        }
        let entry = JobEntry {
            first_of_series: earlier.map(|earlier| earlier.series.0),
            leaves_out_output: earlier.is_some_and(|earlier| earlier.has_printed),
            covers_namesakes: self.resume.as_ref().is_some_and(|resume| resume.covers_namesakes),
            ..JobEntry::new(client, self.key, &self.spec.wire().name, self.environment)
        };
        let handed_on = self.resume.as_mut().map_or(Ok(()), |resume| resume.hand_on(&entry));
        if let Err(error) = handed_on.and_then(|()| history.add_job(&entry))
            && (self.spec.has_outputs() || self.environment != Environment::default())
        {
            client.notify(Notice::HistoryNotWritten { cause: error.to_string() });
        }
        let spec = &self.spec_for(&first.items)?;
        let has_large = first.items.iter().any(|item| block_bytes(item) > INLINE_BYTES as u64);
        let items = if has_large { Vec::new() } else { mem::take(&mut first.items) };
        let resume = self.resume.map(|resume| Arc::new(Mutex::new(resume)));
        let options = ProvideOptions { detach: self.detach, resume };
        record::record_submission(client, self.key, spec, &self.directory).await?;
        let items = mark_done(&options, spec, 1, items).await?;
        record::record_items(client, self.key, spec, 1, &items)?;
        let open = !first.last || has_large;
        let request = &pb::SubmitRequest { key: self.key.0, spec: Some(spec.clone()), items, open };
        let call = |client: Client| async move { client.jobs().submit(request.clone()).await };
        let handle = JobHandle::new(client, client.persist(call).await?);
        let wire = self.spec.wire();
        if self.spec.has_outputs() || !wire.name.is_empty() {
            let id = if self.spec.has_outputs() { handle.job.id } else { 0 };
            let keys = Keys::new(wire, Some(self.environment));
            let summary = keys.map_or(Vec::new(), |keys| keys.summary(&wording(wire)).concat());
            // Without these, it can still be resumed until it is removed.
            let _ = history.add_job(&JobEntry { id, summary, ..entry });
        }
        Ok(JobHandle { started_job: true, options, adding: Arc::new(open.into()), ..handle })
    }

    /// Keeps the job from agents that would lose its logs, fail a task for an empty cell, or know
    /// nothing of buckets. Globs, excludes and links are settled here, and ask nothing of an agent.
    fn spec_for(&self, items: &[pb::Item]) -> Result<pb::JobSpec> {
        let mut spec = self.spec.wire().clone();
        if self.spec.has_logs() {
            spec.require(LOGS);
        }
        if self.spec.has_inputs() {
            let templates = Templates::parse(&spec)?;
            if items.iter().any(|item| templates.has_empty_input(&item.values)) {
                spec.require(EMPTY_INPUTS);
            }
        }
        let paths =
            spec.files.iter().flat_map(|files| [&files.inputs, &files.outputs, &files.shared]);
        if paths.flatten().any(|path| is_bucket_path(path))
            || first_in_bucket(&spec, items)?.is_some()
        {
            spec.require(BUCKETS);
        }
        Ok(spec)
    }

    fn check_paths(&self) -> Result<()> {
        let Some(files) = &self.spec.wire().files else { return Ok(()) };
        if let Some(path) = files.outputs.iter().find(|path| files.inputs.contains(path))
            && !files.in_place
        {
            return Err(Error::OutputIsInput(as_path(path).to_owned()));
        }
        // An earlier job may be what makes them.
        if self.spec.earlier_jobs().next().is_none() {
            SharedFiles::list(&self.directory, files).map_err(Error::SharedUnreadable)?;
        }
        Ok(())
    }
}

impl JobHandle {
    /// Says whether the job takes more items: it may have been halted or cancelled meanwhile.
    /// With `hold_back` it waits while very many tasks are pending, unless the job is detached.
    pub async fn add(&self, Batch { items, last }: Batch, hold_back: bool) -> Result<bool> {
        let mut added = self.added.lock().await;
        let (first_task, spec) = (*added + 1, self.job.spec.as_ref());
        let spec = spec.ok_or_else(|| tonic::Status::internal("the job came without its spec"))?;
        if let Some(at) = first_in_bucket(spec, &items)? {
            return Err(Error::BucketTooLate(first_task + at as u64));
        }
        let items = mark_done(&self.options, spec, first_task, items).await?;
        record::record_items(&self.client, self.key(), spec, first_task, &items)?;
        *added += items.len() as u64;
        let hold_back = hold_back && !self.options.detach && !last;
        let request =
            &pb::AddItemsRequest { job: self.job.key, first_task, items, open: !last, hold_back };
        let call = |client: Client| async move { client.jobs().add_items(request.clone()).await };
        let open = self.client.persist(call).await?.open && !last;
        self.adding.store(open, Ordering::Relaxed);
        Ok(open)
    }

    /// Says that no more items will come.
    pub async fn close(&self) -> Result<()> {
        self.add(Batch { items: Vec::new(), last: true }, false).await.map(drop)
    }

    /// Stores and adds all the items of a job of blocks, and closes it.
    ///
    /// Blocks are added in order while later ones upload. A full spool admits only the oldest
    /// unfinished task, so adding must never wait for an upload that comes after it.
    pub async fn add_blocks<E: From<Error>>(
        &self,
        first: Vec<pb::Item>,
        later: impl Stream<Item = Result<Vec<pb::Item>, E>>,
        hold_back: bool,
    ) -> Result<(), E> {
        let largest = first.iter().map(block_bytes).max().unwrap_or(0).max(1);
        let at_once = (BLOCK_BYTES_AT_ONCE / largest).clamp(1, BLOCKS_AT_ONCE);
        let each = |items: Vec<pb::Item>| stream::iter(items).map(Ok::<_, E>);
        let stored = each(first)
            .chain(later.map_ok(each).try_flatten())
            .zip(stream::iter(*self.added.lock().await + 1..))
            .map(|(item, task)| async move { Ok::<_, E>(self.store(task, item?).await?) })
            .buffered(at_once as usize);

        let (queue, waiting) = mpsc::channel(STORED_BLOCKS);
        let uploading = async move {
            let mut stored = pin!(stored);
            while let Some(item) = stored.try_next().await? {
                if queue.send(item).await.is_err() {
                    break;
                }
            }
            Ok::<_, E>(())
        };
        let adding = async {
            let mut chunks = ReceiverStream::new(waiting).ready_chunks(STORED_BLOCKS);
            while let Some(items) = chunks.next().await {
                if !self.add(Batch { items, last: false }, hold_back).await? {
                    return Ok(());
                }
            }
            Ok(())
        };
        tokio::try_join!(uploading, adding)?;
        Ok(self.close().await?)
    }

    async fn store(&self, task: u64, mut item: pb::Item) -> Result<pb::Item> {
        if let Some(stdin) = &mut item.stdin {
            let block = mem::take(&mut stdin.inline);
            **stdin =
                inputs::store_block(&self.client, self.key(), task, block, !self.options.detach)
                    .await?;
        }
        Ok(item)
    }
}

/// The first item that an agent could not run, unless the job is kept to those that know buckets.
fn first_in_bucket(spec: &pb::JobSpec, items: &[pb::Item]) -> Result<Option<usize>> {
    if record::declared(spec).is_none() || spec.needs_capability(BUCKETS) {
        return Ok(None);
    }
    let templates = Templates::parse(spec)?;
    Ok(items.iter().position(|item| names_bucket(&templates, &item.values)))
}

/// A task with input files is judged later, once they have been read.
async fn mark_done(
    options: &ProvideOptions,
    spec: &pb::JobSpec,
    first_task: u64,
    mut items: Vec<pb::Item>,
) -> Result<Vec<pb::Item>> {
    let Some(resume) = options.resume.clone().filter(|_| !inputs::are_declared(spec)) else {
        return Ok(items);
    };
    blocking(move || {
        let mut resume = resume.lock().unwrap_or_else(PoisonError::into_inner);
        for (task, item) in (first_task..).zip(&mut items) {
            item.skip = match resume.judge(task, item, &[]) {
                // Only with its inputs can a submitter fail one task.
                Verdict::Barred(conflict) => {
                    return Err(Error::Conflict { task: TaskNumber(task), conflict });
                }
                verdict => verdict == Verdict::Done,
            };
        }
        Ok(items)
    })
    .await
}

fn block_bytes(item: &pb::Item) -> u64 {
    item.stdin.as_ref().map_or(0, |block| block.size)
}
