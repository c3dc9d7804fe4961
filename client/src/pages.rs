//! Reads a listing of jobs, tasks, nodes or identities, a page at a time.

use cluster_proto::pb;
use tonic::{Response, Status};

use crate::{Client, Result};

/// A request whose answer comes in pages.
pub trait Listing: Clone + Send + Sync {
    type Page: Send;
    type Entry;

    fn call(
        self,
        client: Client,
    ) -> impl Future<Output = Result<Response<Self::Page>, Status>> + Send;

    /// Moves the request past `page`. Gives its entries, and whether more may follow.
    fn advance(&mut self, page: Self::Page) -> (Vec<Self::Entry>, bool);
}

pub struct Pages<L> {
    client: Client,
    /// For the next page. It says how far the listing has got, and may be changed between pages.
    pub request: L,
    more: bool,
    waits_out_outages: bool,
}

impl Client {
    /// Each page waits for the coordinator, however long it is away.
    pub fn pages<L: Listing>(&self, request: L) -> Pages<L> {
        Pages { client: self.clone(), request, more: true, waits_out_outages: true }
    }
}

impl<L: Listing> Pages<L> {
    /// Fails if the coordinator is away, instead of waiting for it.
    pub fn without_waiting(self) -> Self {
        Self { waits_out_outages: false, ..self }
    }

    pub fn has_more(&self) -> bool {
        self.more
    }

    /// `None` after the last page. A page may be empty before that.
    pub async fn next(&mut self) -> Result<Option<Vec<L::Entry>>> {
        if !self.more {
            return Ok(None);
        }
        let request = &self.request;
        let page = match self.waits_out_outages {
            true => self.client.persist(|client| request.clone().call(client)).await?,
            false => request.clone().call(self.client.clone()).await?.into_inner(),
        };
        let entries;
        (entries, self.more) = self.request.advance(page);
        Ok(Some(entries))
    }

    pub async fn all(mut self) -> Result<Vec<L::Entry>> {
        let mut entries = Vec::new();
        while let Some(page) = self.next().await? {
            entries.extend(page);
        }
        Ok(entries)
    }
}

impl Listing for pb::ListJobsRequest {
    type Page = pb::ListJobsResponse;
    type Entry = pb::Job;

    async fn call(self, client: Client) -> Result<Response<Self::Page>, Status> {
        client.jobs().list_jobs(self).await
    }

    fn advance(&mut self, page: Self::Page) -> (Vec<pb::Job>, bool) {
        self.before_id = page.before_id;
        (page.jobs, page.before_id != 0)
    }
}

impl Listing for pb::ListTasksRequest {
    type Page = pb::ListTasksResponse;
    type Entry = pb::Task;

    async fn call(self, client: Client) -> Result<Response<Self::Page>, Status> {
        client.jobs().list_tasks(self).await
    }

    fn advance(&mut self, page: Self::Page) -> (Vec<pb::Task>, bool) {
        self.after_task = page.after_task;
        (page.tasks, page.more)
    }
}

impl Listing for pb::ListNodesRequest {
    type Page = pb::ListNodesResponse;
    type Entry = pb::Node;

    async fn call(self, client: Client) -> Result<Response<Self::Page>, Status> {
        client.nodes().list_nodes(self).await
    }

    fn advance(&mut self, page: Self::Page) -> (Vec<pb::Node>, bool) {
        if let Some(last) = page.nodes.last() {
            self.after_name.clone_from(&last.name);
        }
        (page.nodes, page.more)
    }
}

impl Listing for pb::ListIdentitiesRequest {
    type Page = pb::ListIdentitiesResponse;
    type Entry = pb::Identity;

    async fn call(self, client: Client) -> Result<Response<Self::Page>, Status> {
        client.identities().list_identities(self).await
    }

    fn advance(&mut self, page: Self::Page) -> (Vec<pb::Identity>, bool) {
        self.cursor = page.cursor;
        (page.identities, page.cursor != 0)
    }
}
