//! A job's events up to its end, while its outputs are delivered and collected.

use std::{
    mem,
    sync::{Arc, PoisonError},
};

use cluster_proto::{ids::JobId, pb};
use futures_util::{
    FutureExt,
    future::{Fuse, FusedFuture},
};
use tokio::sync::{Mutex, oneshot};

use super::{Event, JobHandle, Watch};
use crate::{
    Client, Error, Notice, Result,
    delivery::{Delivery, record_skips_of},
    history::History,
    resume::{check_objects, has_printed},
    steps,
};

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
    delivered: Fuse<oneshot::Receiver<Result<()>>>,
    /// Blocks that the caller has been given, and has dealt with once it asks for more.
    blocks_given: Vec<pb::Task>,
    finished: Option<pb::Job>,
}

impl JobHandle {
    /// Files are delivered from now on, however slowly the events are read. In a job of blocks,
    /// this waits until nobody else is reading them.
    pub async fn events(&self, wanted: EventsWanted) -> Result<Events<'_>> {
        // After a retry, blocks that nobody has read yet are still part of the result.
        let after_sequence = if self.is_pipe() { 0 } else { self.earlier_sequence };
        let as_ended = pb::WatchRequest { job: self.job.key, after_sequence, ..Default::default() };
        let keeps_order = self.job.spec.as_ref().is_some_and(|spec| spec.keep_order);
        let (client, adding) = (self.client.clone(), self.adding.clone());
        let watch = move |position, live| {
            Watch::new(&client, position, live).outlasting_absence(adding.clone())
        };
        let position =
            pb::WatchRequest { in_task_order: wanted.in_task_order || keeps_order, ..as_ended };
        let own_watch = watch(position, wanted.live_output);
        let delivery = self.delivery().await?.clone();
        let mut delivered = Fuse::terminated();
        if self.is_pipe() {
            wait_for_turn(&delivery).await?;
        } else if delivery.lock().await.has_files() {
            let (sender, receiver) = oneshot::channel();
            let files = deliver_files(move || watch(as_ended, false), delivery.clone());
            let mut delivering = self.delivering.lock().unwrap_or_else(PoisonError::into_inner);
            delivering.spawn(files.map(|result| drop(sender.send(result))));
            delivered = receiver.fuse();
        }
        let blocks_given = Vec::new();
        Ok(Events {
            handle: self,
            watch: own_watch,
            delivery,
            delivered,
            blocks_given,
            finished: None,
        })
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
                let JobHandle { job: began, earlier_sequence, .. } = self.handle;
                let is_taken = |task: &pb::Task| {
                    task.collected && task.sequence > *earlier_sequence && has_printed(task)
                };
                if self.handle.started_job && ended.iter().any(is_taken) {
                    return Err(Error::OutputTaken { job: JobId(began.id) });
                }
                self.blocks_given.clone_from(ended);
            }
            if job.obstacle() == pb::Obstacle::PausedAtStart {
                let request = pb::SetPausedRequest { job: job.key, paused: false };
                let unpause =
                    |client: Client| async move { client.jobs().set_paused(request).await };
                self.handle.client.persist(unpause).await?;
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
        if !self.delivered.is_terminated() {
            // Without an answer, `JobHandle::deliver_rest` has taken over.
            self.delivered.await.unwrap_or(Ok(()))?;
        }
        let JobHandle { client, job: began, started_job, .. } = self.handle;
        let (has_files, taken) = {
            let mut delivery = self.delivery.lock().await;
            delivery.end_turn();
            (delivery.has_files(), delivery.taken())
        };
        if taken > 0 && *started_job {
            return Err(Error::OutputTaken { job: JobId(began.id) });
        }
        // An older release delivered files without a trace in the history.
        if taken > 0 && History::of(client).find_job(|entry| entry.key == began.key)?.is_some() {
            client.notify(Notice::OutputsTaken { tasks: taken });
        }
        if let Some((spec, ended)) = began.spec.as_ref().zip(self.finished.as_ref()) {
            if steps::is_run(spec) {
                record_skips_of(client, self.handle.key()).await?;
            }
            check_objects(client, spec, ended).await?;
        }
        match self.finished {
            Some(job) if !has_files => Ok(job),
            // An output that could not be put in place has failed its task.
            _ => client.get_job(self.handle.key()).await,
        }
    }
}

/// Leaves `delivery` unlocked while it waits.
async fn wait_for_turn(delivery: &Mutex<Delivery>) -> Result<()> {
    let turn = delivery.lock().await.turn()?;
    match turn {
        Some(mut turn) => turn.wait().await,
        None => Ok(()),
    }
}

async fn deliver_files(watch: impl Fn() -> Watch, delivery: Arc<Mutex<Delivery>>) -> Result<()> {
    'turn: loop {
        wait_for_turn(&delivery).await?;
        let mut watch = watch();
        loop {
            let Event::Progress { job, ended } = watch.next().await? else { continue };
            let mut delivery = delivery.lock().await;
            match delivery.deliver(ended).await {
                // It lost its place during an outage.
                Err(Error::OtherCollector(_)) => continue 'turn,
                delivered => drop(delivered?),
            }
            if job.finished {
                delivery.end_turn();
                return Ok(());
            }
        }
    }
}
