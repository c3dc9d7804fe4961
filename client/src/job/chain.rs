//! The jobs that one job runs after, which need somebody to send their inputs and collect their
//! outputs before it can start.

use std::collections::HashSet;

use cluster_proto::{ids::JobKey, pb};
use futures_util::future::try_join_all;
use tokio::sync::OnceCell;

use super::{EventsWanted, JobHandle};
use crate::{Client, Error, Result, inputs, provide::provide, record};

/// A job of the chain that has yet to finish or to be collected.
pub(super) struct Link {
    handle: JobHandle,
    collected: OnceCell<()>,
}

impl JobHandle {
    /// Sends and collects for the jobs before this one, until they have ended.
    pub async fn tend_chain(&self) -> Result<()> {
        let chain = self.chain().await?;
        let tend = async |link: &Link| {
            let JobHandle { client, job, options, .. } = &link.handle;
            let providing = async {
                try_join_all(awaited_by(job, chain).map(Link::collect)).await?;
                unless_removed(provide(client, job, options).await)
            };
            tokio::try_join!(providing, link.collect())
        };
        try_join_all(chain.iter().map(tend)).await.map(drop)
    }

    /// The job that follows a failure may end before the failed one's outputs are in place.
    pub async fn deliver_rest_of_chain(&self) -> Result<()> {
        for Link { handle, .. } in self.chain().await? {
            if find(&handle.client, handle.key()).await?.is_some_and(|job| job.uncollected > 0) {
                match handle.deliver_rest().await {
                    Err(Error::OtherCollector(_)) => {}
                    delivered => delivered?,
                }
            }
        }
        Ok(())
    }

    /// The jobs whose files must be collected before this one's inputs are read.
    pub(super) async fn awaited_links(&self) -> Result<Vec<&Link>> {
        match reads_after_failure(&self.job) {
            true => Ok(awaited_by(&self.job, self.chain().await?).collect()),
            false => Ok(Vec::new()),
        }
    }

    async fn chain(&self) -> Result<&[Link]> {
        Ok(self.chain.get_or_try_init(|| self.find_chain()).await?)
    }

    /// The same owner's jobs, however far back. The outputs of one that another home submitted
    /// belong there, where the next job may read them.
    async fn find_chain(&self) -> Result<Vec<Link>> {
        let (mut due, mut seen) = (earlier_jobs(&self.job), HashSet::new());
        let mut links = Vec::new();
        while let Some(key) = due.pop() {
            if seen.insert(key)
                && let Some(job) = find(&self.client, key).await?
                && !record::is_settled(&job)
            {
                due.extend(earlier_jobs(&job));
                let is_ours = job.owner == self.job.owner
                    && (!has_outputs(&job) || record::is_recorded(&self.client, key));
                if is_ours && (!job.finished || job.uncollected > 0) {
                    let handle = Self::new(&self.client, job);
                    links.push(Link { handle, collected: OnceCell::new() });
                }
            }
        }
        Ok(links)
    }
}

impl Link {
    /// Returns once the job has ended and its files are in place.
    pub(super) async fn collect(&self) -> Result<()> {
        // Collecting blocks would free a result that nobody has seen.
        if self.handle.is_pipe() {
            return Ok(());
        }
        let follow = async { self.handle.events(EventsWanted::default()).await?.finish().await };
        let collect = async || unless_removed(follow.await).map(drop);
        self.collected.get_or_try_init(collect).await.copied()
    }
}

/// The coordinator holds a job back for the outputs of a success, but not for those of a failure,
/// which may be that they cannot be put in place.
fn awaited_by<'a>(job: &pb::Job, chain: &'a [Link]) -> impl Iterator<Item = &'a Link> + use<'a> {
    let before = if reads_after_failure(job) { job.id } else { 0 };
    chain.iter().filter(move |link| link.handle.job.id < before && has_outputs(&link.handle.job))
}

fn reads_after_failure(job: &pb::Job) -> bool {
    let reads = |spec: &pb::JobSpec| spec.after_failed_job != 0 && inputs::are_declared(spec);
    !job.finished && job.spec.as_ref().is_some_and(reads)
}

fn has_outputs(job: &pb::Job) -> bool {
    job.spec.as_ref().is_some_and(crate::steps::has_outputs)
}

fn earlier_jobs(job: &pb::Job) -> Vec<JobKey> {
    job.spec.iter().flat_map(pb::JobSpec::earlier_jobs).collect()
}

async fn find(client: &Client, key: JobKey) -> Result<Option<pb::Job>> {
    unless_removed(client.get_job(key).await)
}

fn unless_removed<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Call(status)) if status.code() == tonic::Code::NotFound => Ok(None),
        result => result.map(Some),
    }
}
