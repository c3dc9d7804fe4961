//! A handle on one job: add items, close, cancel, and read its events.

mod attachments;
mod attendance;
mod chain;
mod events;
mod run;
mod submit;
mod watch;

use std::{
    sync::{Arc, Mutex, PoisonError, atomic::AtomicBool},
    time::Duration,
};

use cluster_proto::{
    ids::{JobId, JobKey},
    pb, spec,
};
use futures_util::future::try_join_all;
use tokio::{sync::OnceCell, task::JoinSet, time::timeout};

use self::chain::Link;
pub use self::{
    attachments::Attachments,
    attendance::ParentTask,
    events::{Events, EventsWanted},
    submit::{Batch, NewJob},
    watch::{Event, Watch},
};
use crate::{
    Client, Error, Notice, Result,
    delivery::{Delivery, record_skips_of},
    history::{self, History, JobEntry},
    provide::{ProvideOptions, provide},
    record, steps,
};

/// The coordinator itself waits ten seconds for its nodes.
const CANCEL_WAIT: Duration = Duration::from_secs(15);

pub struct JobHandle {
    client: Client,
    job: pb::Job,
    /// This handle submitted the job, or retried it.
    started_job: bool,
    /// `Job.sequence` before this handle retried the job.
    earlier_sequence: u64,
    options: ProvideOptions,
    /// How many items the coordinator has. Held while adding, which keeps them in order.
    added: tokio::sync::Mutex<u64>,
    /// This handle has yet to close the job, and reopens it if it is cut short meanwhile.
    adding: Arc<AtomicBool>,
    delivery: OnceCell<Arc<tokio::sync::Mutex<Delivery>>>,
    /// Delivers files, whether or not anybody reads the events.
    delivering: Mutex<JoinSet<()>>,
    chain: OnceCell<Vec<Link>>,
}

impl JobHandle {
    /// For a job that exists.
    pub fn new(client: &Client, job: pb::Job) -> Self {
        Self {
            client: client.clone(),
            added: job.tasks.map_or(0, |tasks| tasks.total).into(),
            job,
            started_job: false,
            earlier_sequence: 0,
            options: ProvideOptions::default(),
            adding: Arc::default(),
            delivery: OnceCell::new(),
            delivering: Mutex::default(),
            chain: OnceCell::new(),
        }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The job as it was when the handle was made, or retried it.
    pub fn job(&self) -> &pb::Job {
        &self.job
    }

    pub fn key(&self) -> JobKey {
        JobKey(self.job.key)
    }

    /// Whether this handle set the job going.
    pub fn started_job(&self) -> bool {
        self.started_job
    }

    /// Returns once the job is closed and all its tasks have their inputs, or it has been stopped.
    /// A job that is cut short meanwhile may reopen, so drop this future once that is ruled out.
    pub async fn provide_inputs(&self) -> Result<()> {
        if self.job.spec.as_ref().is_some_and(steps::is_run) {
            return self.provide_sources().await;
        }
        let awaited = self.awaited_links().await?;
        if self.options.detach && !awaited.is_empty() {
            self.client.notify(Notice::InputsDeferred { job: JobId(self.job.id) });
            return Ok(());
        }
        try_join_all(awaited.into_iter().map(Link::collect)).await?;
        provide(&self.client, &self.job, &self.options).await
    }

    pub async fn cancel(&self) -> Result<pb::CancelResponse> {
        self.client.cancel(self.key()).await
    }

    /// Gives the tasks that have not started other settings.
    pub async fn change(&mut self, settings: pb::Settings) -> Result<()> {
        self.client.require(spec::CHANGE).await?;
        let request = pb::ChangeRequest { job: self.job.key, settings: Some(settings) };
        let call = |client: Client| async move { client.jobs().change(request).await };
        self.job = self.client.persist(call).await?;
        Ok(())
    }

    /// Starts a new round for these tasks, or with none for all that did not succeed.
    pub async fn retry(&mut self, tasks: Vec<u64>, settings: pb::Settings) -> Result<()> {
        if !tasks.is_empty() || settings != pb::Settings::default() {
            self.client.require(spec::CHANGE).await?;
        }
        let pb::Job { key: job, round, sequence, finished, .. } = self.job;
        let request = &pb::RetryRequest { job, round, tasks, settings: Some(settings) };
        let call = |client: Client| async move { client.jobs().retry(request.clone()).await };
        self.job = self.client.persist(call).await?;
        // The retry of an earlier job may have begun the round that was asked for.
        let was_revived = self.job.revived && self.job.round == round;
        // If that round has ended too, somebody else may well have read its output.
        self.started_job = !(was_revived && finished);
        self.earlier_sequence = if was_revived { self.job.round_sequence } else { sequence };
        self.delivery = OnceCell::new();
        // Without this, the new round's outputs count as old as the job. A run's are, since it
        // goes on with its sources as they were.
        let history = History::of(&self.client);
        if !self.job.spec.as_ref().is_some_and(steps::is_run)
            && let Ok(Some(entry)) = history.find_job(|entry| entry.key == self.job.key)
        {
            let _ = history
                .add_job(&JobEntry { started_unix_micros: history::now_unix_micros(), ..entry });
        }
        Ok(())
    }

    /// Delivers all the files that the job holds now. Events end no later.
    pub async fn deliver_rest(&self) -> Result<()> {
        if self.is_pipe() {
            return Ok(());
        }
        let mut delivery = self.delivery().await?.lock().await;
        self.delivering.lock().unwrap_or_else(PoisonError::into_inner).abort_all();
        let delivered = delivery.deliver_rest().await;
        delivery.end_turn();
        delivered.map(drop)
    }

    /// Deletes a finished job, and this home's record of it.
    pub async fn remove(self) -> Result<()> {
        if self.job.finished && self.job.spec.as_ref().is_some_and(steps::is_run) {
            record_skips_of(&self.client, self.key()).await?;
        }
        self.client.jobs().remove(pb::RemoveRequest { job: self.job.key }).await?;
        record::forget_submission(&self.client, self.key());
        Ok(())
    }

    fn is_pipe(&self) -> bool {
        self.job.spec.as_ref().is_some_and(|spec| spec.pipe)
    }

    async fn delivery(&self) -> Result<&Arc<tokio::sync::Mutex<Delivery>>> {
        let open = async || {
            let mut delivery = Delivery::new(&self.client, &self.job)?;
            delivery.started_job = self.started_job;
            Ok(Arc::new(delivery.into()))
        };
        self.delivery.get_or_try_init(open).await
    }
}

impl Client {
    /// An older coordinator would ignore part of what it is asked.
    pub(crate) async fn require(&self, capability: &str) -> Result<()> {
        let pb::Cluster { capabilities, version, .. } = self.reach().await?;
        match capabilities.iter().any(|name| name == capability) {
            true => Ok(()),
            false => Err(Error::CoordinatorTooOld { version }),
        }
    }

    /// Returns once the job's processes are dead, or names the nodes that did not say so.
    pub async fn cancel(&self, job: JobKey) -> Result<pb::CancelResponse> {
        let request = &pb::CancelRequest { job: job.0, tasks: Vec::new() };
        let call = |client: Client| async move { client.jobs().cancel(request.clone()).await };
        timeout(CANCEL_WAIT, self.persist(call)).await.map_err(|_| Error::NoAnswer)?
    }
}
