//! Starts a run of a workflow, and sends it what it needs from this disk.

use std::sync::{Arc, atomic::Ordering};

use cluster_proto::{ids::JobKey, pb, spec::WORKFLOW};
use cluster_task::{key::Environment, layout::path_bytes};

use super::{Event, JobHandle, Watch};
use crate::{
    Client, Error, Notice, Result,
    history::{History, JobEntry},
    record::run::record_run,
    workflow::{self, NewRun},
};

impl NewRun {
    /// Creates the job, which starts once [`JobHandle::add_pages`] has been given this run. With
    /// `detach`, it will need no file of the user's after that.
    pub async fn submit(
        &mut self,
        client: &Client,
        key: JobKey,
        detach: bool,
    ) -> Result<JobHandle> {
        client.require(WORKFLOW).await?;
        if client.is_local() && !detach {
            self.refer_to_sources();
        }
        let directory = workflow::directory(&self.spec);
        record_run(client, key, &self.spec, directory, &self.pages, &self.originals).await?;
        let spec = Some(self.spec.clone());
        let request = &pb::SubmitRequest { key: key.0, spec, items: Vec::new(), open: true };
        let entry = JobEntry {
            workflow: path_bytes(directory).into(),
            ..JobEntry::new(client, key, &self.spec.name, Environment::default())
        };
        let call = |client: Client| async move { client.jobs().submit(request.clone()).await };
        let mut handle = JobHandle::new(client, client.persist(call).await?);
        if let Err(error) = History::of(client).add_job(&JobEntry { id: handle.job.id, ..entry }) {
            client.notify(Notice::HistoryNotWritten { cause: error.to_string() });
        }
        handle.options.detach = detach;
        Ok(JobHandle { started_job: true, adding: Arc::new(true.into()), ..handle })
    }
}

impl JobHandle {
    pub async fn add_pages(&self, NewRun { mut pages, .. }: NewRun) -> Result<()> {
        // Before the last page, so that a run whose sources are not all stored is cut short.
        if self.options.detach {
            workflow::send_all_sources(&self.client, self.key()).await?;
        }
        pages.resize_with(pages.len().max(1), Default::default);
        let count = pages.len();
        for (number, page) in (0..).zip(pages) {
            let (job, page, last) = (self.job.key, Some(page), number as usize + 1 == count);
            let request = &pb::AddToRunRequest { job, number, page, last };
            let call =
                |client: Client| async move { client.jobs().add_to_run(request.clone()).await };
            if self.client.persist(call).await?.finished {
                break;
            }
        }
        self.adding.store(false, Ordering::Relaxed);
        Ok(())
    }

    pub(super) async fn provide_sources(&self) -> Result<(), Error> {
        if self.options.detach || self.job.finished {
            return Ok(());
        }
        let position =
            pb::WatchRequest { job: self.job.key, progress_only: true, ..<_>::default() };
        let mut watch = Watch::new(&self.client, position, false);
        let next = async || loop {
            if let Event::Progress { job, .. } = watch.next().await? {
                return Ok(job);
            }
        };
        workflow::send_wanted_sources(&self.client, self.key(), next).await
    }
}
