//! Reads an ended task's output piece by piece, across any outage.

use std::path::PathBuf;

use bytes::Bytes;
use cluster_client::Client;
use cluster_proto::{pb, transport};
use futures_util::{TryStreamExt, stream::BoxStream};
use tonic::Status;

use crate::error::{Error, Result};

/// The output of one job's tasks.
pub struct Contents {
    pub client: Client,
    job: u64,
}

pub struct Pieces<'a> {
    contents: &'a Contents,
    task: u64,
    content: &'a pb::Content,
    offset: u64,
    open: Option<BoxStream<'static, Result<Bytes, Status>>>,
}

impl Contents {
    pub fn new(client: &Client, job: &pb::Job) -> Self {
        Self { client: client.clone(), job: job.key }
    }

    pub fn read<'a>(&'a self, task: u64, content: &'a pb::Content, offset: u64) -> Pieces<'a> {
        Pieces { contents: self, task, content, offset: offset.min(content.size), open: None }
    }

    /// Where this host has the bytes in a file, as it does on the local cluster.
    pub async fn local_path(&self, task: u64, content: &pb::Content) -> Result<Option<PathBuf>> {
        let Some(hash) = content.blob() else { return Ok(None) };
        loop {
            match self.client.transfers().local_path(self.owner(task), hash).await {
                Ok(path) => return Ok(path),
                Err(error) => self.outlast(task, error.into()).await?,
            }
        }
    }

    /// None at all if the job has no such task.
    pub async fn values_of(&self, task: u64) -> Result<Vec<Bytes>> {
        match self.client.find_task(self.job, task, false).await {
            Err(cluster_client::Error::NoSuchTask(_)) => Ok(Vec::new()),
            found => Ok(found?.item.unwrap_or_default().values),
        }
    }

    fn owner(&self, task: u64) -> pb::AttemptId {
        pb::AttemptId { job: self.job, task, attempt: 0 }
    }

    /// Returns once it is worth trying again.
    async fn outlast(&self, task: u64, status: Status) -> Result<()> {
        if !transport::is_transient(&status) {
            let why = status.message();
            return Err(Error::cluster(format!("cannot read task {task}'s output: {why}")));
        }
        Ok(self.client.reach().await.map(drop)?)
    }
}

impl Pieces<'_> {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let Self { contents, task, content, .. } = *self;
        loop {
            let open =
                || contents.client.transfers().open(contents.owner(task), content, self.offset);
            match self.open.get_or_insert_with(open).try_next().await {
                Ok(piece) => {
                    self.offset += piece.as_ref().map_or(0, |piece| piece.len() as u64);
                    return Ok(piece);
                }
                Err(status) => {
                    self.open = None;
                    contents.outlast(task, status).await?;
                }
            }
        }
    }
}
