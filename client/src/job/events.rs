//! A job's events up to its end, while its outputs are delivered and collected.

use std::{
    mem,
    sync::{Arc, PoisonError},
};

use cluster_proto::pb;
use futures_util::{FutureExt, future::FusedFuture};
use tokio::sync::{Mutex, oneshot};

use super::{Event, JobHandle, Watch};
use crate::{Result, delivery::Delivery};

#[derive(Clone, Copy, Debug, Default)]
pub struct EventsWanted {
    /// Give tasks by number, each when all before it have ended.
    pub in_task_order: bool,
    /// Give the output of running tasks too.
    pub live_output: bool,
}

pub struct Events<'a> {
    handle: &'a JobHandle,
    watch: Watch,
    delivery: Arc<Mutex<Delivery>>,
    /// How the delivery of files ended, unless there is none or that has been seen.
    delivered: futures_util::future::Fuse<oneshot::Receiver<Result<()>>>,
    /// Blocks that the caller has been given, and has dealt with once it asks for more.
    blocks_given: Vec<pb::Task>,
    finished: Option<pb::Job>,
}

impl JobHandle {
    /// Files are delivered from now on, however slowly the events are read.
    pub async fn events(&self, wanted: EventsWanted) -> Result<Events<'_>> {
        // After a retry, blocks that nobody has read yet are still part of the result.
        let is_retry = self.started_job && !self.is_pipe();
        let after_sequence = if is_retry { self.job.round_sequence } else { 0 };
        let as_ended = pb::WatchRequest { job: self.job.key, after_sequence, ..Default::default() };
        let keeps_order = self.job.spec.as_ref().is_some_and(|spec| spec.keep_order);
        let watch = |position, live| {
            Watch::new(&self.client, position, live).outlasting_absence(self.adding.clone())
        };
        let delivery = self.delivery().await?.clone();
        let mut delivered = futures_util::future::Fuse::terminated();
        if !self.is_pipe() && delivery.lock().await.has_files() {
            let (sender, receiver) = oneshot::channel();
            let files = deliver_files(watch(as_ended, false), delivery.clone());
            let mut delivering = self.delivering.lock().unwrap_or_else(PoisonError::into_inner);
            delivering.spawn(files.map(|result| drop(sender.send(result))));
            delivered = receiver.fuse();
        }
        let in_task_order = wanted.in_task_order || keeps_order;
        let watch = watch(pb::WatchRequest { in_task_order, ..as_ended }, wanted.live_output);
        let blocks_given = Vec::new();
        Ok(Events { handle: self, watch, delivery, delivered, blocks_given, finished: None })
    }
}

impl Events<'_> {
    /// `None` once every task has been given. In a job of blocks, each call frees the standard
    /// output of the tasks given before.
    pub async fn next(&mut self) -> Result<Option<Event>> {
        if !self.blocks_given.is_empty() {
            self.delivery.lock().await.deliver(mem::take(&mut self.blocks_given)).await?;
        }
        if self.finished.is_some() {
            return Ok(None);
        }
        let event = tokio::select! {
            biased;
            Ok(Err(error)) = &mut self.delivered => return Err(error),
            event = self.watch.next() => event?,
        };
        if let Event::Progress { job, ended } = &event {
            if self.handle.is_pipe() {
                self.blocks_given.clone_from(ended);
            }
            self.finished = job.finished.then(|| job.clone());
        }
        Ok(Some(event))
    }

    /// See [`Watch::replay_output`].
    pub fn replay_output(&mut self) {
        self.watch.replay_output();
    }

    /// Passes over any events that are left, and gives the finished job once its files are on disk.
    pub async fn finish(mut self) -> Result<pb::Job> {
        while self.next().await?.is_some() {}
        let has_files = self.delivery.lock().await.has_files();
        if !self.delivered.is_terminated() {
            // Without an answer, `JobHandle::deliver_rest` has taken over.
            self.delivered.await.unwrap_or(Ok(()))?;
        }
        match self.finished {
            Some(job) if !has_files => Ok(job),
            // An output that could not be put in place has failed its task.
            _ => self.handle.client.get_job(self.handle.key()).await,
        }
    }
}

async fn deliver_files(mut watch: Watch, delivery: Arc<Mutex<Delivery>>) -> Result<()> {
    loop {
        if let Event::Progress { job, ended } = watch.next().await? {
            delivery.lock().await.deliver(ended).await?;
            if job.finished {
                return Ok(());
            }
        }
    }
}
