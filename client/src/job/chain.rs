//! The jobs that one job runs after, which need somebody to send their inputs and collect their
//! outputs before it can start.

use std::collections::HashSet;

use cluster_proto::{ids::JobKey, pb};
use futures_util::future::try_join_all;

use super::{EventsWanted, JobHandle};
use crate::{Client, Error, Result, record};

pub struct Chain(Vec<JobHandle>);

impl JobHandle {
    /// The jobs of the same owner that come before this one, however far back, and have yet to
    /// finish or to be collected.
    pub async fn chain(&self) -> Result<Chain> {
        let (mut due, mut seen) = (earlier_jobs(&self.job), HashSet::new());
        let mut handles = Vec::new();
        while let Some(key) = due.pop() {
            if seen.insert(key)
                && let Some(job) = find(&self.client, key).await?
                && !record::is_settled(&job)
            {
                due.extend(earlier_jobs(&job));
                if job.owner == self.job.owner && (!job.finished || job.uncollected > 0) {
                    handles.push(Self::new(&self.client, job));
                }
            }
        }
        Ok(Chain(handles))
    }

    async fn tend(&self) -> Result<()> {
        let collecting = async {
            // Collecting blocks would free a result that nobody has seen.
            if !self.is_pipe() {
                self.events(EventsWanted::default()).await?.finish().await?;
            }
            Ok(())
        };
        tokio::try_join!(self.provide_inputs(), collecting).map(drop)
    }
}

impl Chain {
    /// Sends and collects for all its jobs, until they have ended.
    pub async fn tend(&self) -> Result<()> {
        try_join_all(self.0.iter().map(async |handle| unless_removed(handle.tend().await))).await?;
        Ok(())
    }

    /// The job that follows a failure may end before the failed one's outputs are in place.
    pub async fn deliver_rest(&self) -> Result<()> {
        for handle in &self.0 {
            if find(&handle.client, handle.key()).await?.is_some_and(|job| job.uncollected > 0) {
                match handle.deliver_rest().await {
                    Err(Error::OtherCollector(_)) => {}
                    delivered => delivered?,
                }
            }
        }
        Ok(())
    }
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
