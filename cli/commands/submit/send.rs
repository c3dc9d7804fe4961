//! Sends a job and its items to the coordinator, while earlier ones already run.

use std::{
    cell::{Cell, RefCell},
    pin::pin,
};

use cluster_proto::{ids::JobKey, limits::INLINE_BYTES, pb, spec::Spec};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::plan::Pace;
use crate::{
    client::Client,
    error::{Error, Result},
    files::{self, ProvideOptions},
    input::{
        feed::{Batch, Feed},
        resume::Resume,
    },
};

/// Combinations past this many are held back, like a stream's items.
const EAGER_COMBINATIONS: u64 = 10_000_000;
/// Blocks upload side by side, up to this many and this much, so that each one's round trips and
/// disk syncs hide behind the others' data.
const BLOCKS_AT_ONCE: u64 = 4;
const BLOCK_BYTES_AT_ONCE: u64 = 16 << 20;
/// Stored blocks that may wait to be added as items.
const STORED_BLOCKS: usize = 64;

pub struct Sender {
    client: Client,
    key: JobKey,
    spec: Spec,
    resume: Option<RefCell<Resume>>,
    pace: Pace,
    detach: bool,
    /// How many items the coordinator has.
    sent: Cell<u64>,
}

/// What remains to be sent after the job is created.
pub struct Rest {
    batch: Batch,
    feed: Feed,
}

impl Sender {
    pub fn new(
        client: Client,
        spec: pb::JobSpec,
        resume: Option<Resume>,
        pace: Pace,
        detach: bool,
    ) -> Result<Self> {
        let (key, spec) = (new_key()?, Spec::new(spec).map_err(Error::usage)?);
        Ok(Self {
            client,
            key,
            spec,
            resume: resume.map(RefCell::new),
            pace,
            detach,
            sent: 0.into(),
        })
    }

    pub fn key(&self) -> JobKey {
        self.key
    }

    /// Creates the job. If `first` is all the input, one call does everything.
    pub async fn submit(&self, mut first: Batch, feed: Feed) -> Result<(pb::Job, Rest)> {
        // A block can be stored only for a job that exists.
        let mut batch = Batch { items: Vec::new(), last: first.last };
        if first.items.iter().any(|item| block_bytes(item) > INLINE_BYTES as u64) {
            batch.items = std::mem::take(&mut first.items);
        }
        let open = !batch.last || !batch.items.is_empty();
        let spec = self.spec.wire();
        self.mark_done(1, &mut first.items);
        files::record_submission(&self.client, self.key, spec).await?;
        files::record_items(&self.client, self.key, spec, 1, &first.items)?;
        self.sent.set(first.items.len() as u64);
        let job = submit_job(&self.client, self.key, spec, first.items, open).await?;
        Ok((job, Rest { batch, feed }))
    }

    /// Sends the remaining items, and every task's input files.
    pub async fn finish(&self, job: &pb::Job, rest: Rest) -> Result<()> {
        let items = async {
            match (job.open, self.spec.wire().pipe) {
                (false, _) => Ok(()),
                (true, false) => self.send_rows(rest.feed).await,
                (true, true) => self.send_blocks(rest).await,
            }
        };
        let mut options = ProvideOptions { detach: self.detach, skip: None };
        if let Some(resume) = &self.resume {
            options.skip = Some(Box::new(|task, digest| {
                let claim = |item| resume.borrow_mut().claim(task.number, item, digest);
                task.item.as_ref().is_some_and(claim)
            }));
        }
        tokio::try_join!(items, files::provide_inputs(&self.client, job, options)).map(drop)
    }

    async fn send_rows(&self, mut feed: Feed) -> Result<()> {
        while self.add(feed.next().await?).await? {}
        Ok(())
    }

    /// Blocks are added in order while later ones upload. A full spool admits only the oldest
    /// unfinished task, so adding must never wait for an upload that comes after it.
    async fn send_blocks(&self, Rest { batch, feed }: Rest) -> Result<()> {
        let largest = batch.items.iter().map(block_bytes).max().unwrap_or(0).max(1);
        let at_once = (BLOCK_BYTES_AT_ONCE / largest).clamp(1, BLOCKS_AT_ONCE);
        let later = stream::try_unfold((feed, batch.last), |(mut feed, ended)| async move {
            if ended {
                return Ok::<_, Error>(None);
            }
            let Batch { items, last } = feed.next().await?;
            Ok(Some((stream::iter(items).map(Ok::<_, Error>), (feed, last))))
        });
        let blocks = stream::iter(batch.items).map(Ok).chain(later.try_flatten());
        let stored = blocks
            .zip(stream::iter(self.sent.get() + 1..))
            .map(|(item, task)| async move { self.store(task, item?).await })
            .buffered(at_once as usize);

        let (queue, waiting) = mpsc::channel(STORED_BLOCKS);
        let uploading = async move {
            let mut stored = pin!(stored);
            while let Some(item) = stored.try_next().await? {
                if queue.send(item).await.is_err() {
                    break;
                }
            }
            Ok::<_, Error>(())
        };
        let adding = async {
            let mut chunks = ReceiverStream::new(waiting).ready_chunks(STORED_BLOCKS);
            while let Some(items) = chunks.next().await {
                if !self.add(Batch { items, last: false }).await? {
                    return Ok(());
                }
            }
            Ok(())
        };
        tokio::try_join!(uploading, adding)?;
        self.add(Batch { items: Vec::new(), last: true }).await.map(drop)
    }

    async fn store(&self, task: u64, mut item: pb::Item) -> Result<pb::Item> {
        if let Some(stdin) = &mut item.stdin {
            let block = std::mem::take(&mut stdin.inline);
            **stdin = files::store_block(&self.client, self.key, task, block, !self.detach).await?;
        }
        Ok(item)
    }

    /// Says whether the job takes more items: it may have been halted or cancelled meanwhile.
    async fn add(&self, Batch { mut items, last }: Batch) -> Result<bool> {
        let first_task = self.sent.get() + 1;
        self.mark_done(first_task, &mut items);
        files::record_items(&self.client, self.key, self.spec.wire(), first_task, &items)?;
        self.sent.set(self.sent.get() + items.len() as u64);
        let may_not_end =
            self.pace.is_stream || (self.pace.is_product && first_task > EAGER_COMBINATIONS);
        let hold_back = may_not_end && !self.detach && !last;
        let request =
            &pb::AddItemsRequest { job: self.key.0, first_task, items, open: !last, hold_back };
        let call = |client: Client| async move { client.jobs().add_items(request.clone()).await };
        Ok(self.client.persist(call).await?.open && !last)
    }

    /// A task with input files is judged later, once they have been read.
    fn mark_done(&self, first_task: u64, items: &mut [pb::Item]) {
        if let Some(resume) = self.resume.as_ref().filter(|_| !self.spec.has_inputs()) {
            for (task, item) in (first_task..).zip(items) {
                item.skip = resume.borrow_mut().claim(task, item, &[]);
            }
        }
    }
}

pub fn new_key() -> Result<JobKey> {
    JobKey::random().map_err(|error| Error::failure(format!("cannot get random bytes: {error}")))
}

/// The key makes it safe to repeat the call when its reply is lost.
pub async fn submit_job(
    client: &Client,
    key: JobKey,
    spec: &pb::JobSpec,
    items: Vec<pb::Item>,
    open: bool,
) -> Result<pb::Job> {
    let request = &pb::SubmitRequest { key: key.0, spec: Some(spec.clone()), items, open };
    client.persist(|client| async move { client.jobs().submit(request.clone()).await }).await
}

fn block_bytes(item: &pb::Item) -> u64 {
    item.stdin.as_ref().map_or(0, |block| block.size)
}
