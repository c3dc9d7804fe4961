//! Connects a command to its cluster.

use std::ops::Deref;

use cluster_client::{Home, Options};
use cluster_proto::pb;
use futures_util::FutureExt;
use tonic::{Response, Status};

use crate::{
    error::Result,
    local,
    render::{ClientNotices, describe_conflict},
};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// Use the local cluster, even if this home belongs to a fleet
    #[arg(long, global = true)]
    pub local: bool,
    /// Print only errors and failures on standard error
    #[arg(long, global = true)]
    pub quiet: bool,
}

/// Connects to the home's fleet or else to the local cluster, which it starts if need be.
pub async fn connect(globals: &Globals) -> Result<cluster_client::Client> {
    let notices = ClientNotices::new(globals.quiet);
    let start = async |home: Home| {
        let started = local::connect(&home.into()).await;
        started.map_err(|error| cluster_client::Error::LocalCluster(error.into()))
    };
    let options = Options {
        home: Home::locate()?,
        force_local: globals.local,
        local_cluster: Box::new(move |home| start(home).boxed()),
        on_notice: Box::new(move |notice| notices.print(notice)),
        wording: describe_conflict,
    };
    Ok(cluster_client::Client::connect(options).await?)
}

/// How a hint spells the program, so that it leads to the same cluster.
pub fn program(client: &cluster_client::Client) -> &'static str {
    if client.is_local() && client.home().has_fleet() { "cluster --local" } else { "cluster" }
}

/// For callers that have yet to move to [`connect`].
#[derive(Clone)]
pub struct Client(cluster_client::Client, bool);

impl Deref for Client {
    type Target = cluster_client::Client;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[allow(dead_code, reason = "its callers are moving away")]
impl Client {
    pub async fn connect(globals: &Globals) -> Result<Self> {
        Ok(Self(connect(globals).await?, globals.quiet))
    }

    pub fn program(&self) -> &'static str {
        program(self)
    }

    pub fn quiet(&self) -> bool {
        self.1
    }

    pub async fn persist<T, F>(&self, mut call: impl FnMut(Self) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        Ok(self.0.persist(|client| call(Self(client, self.1))).await?)
    }

    pub async fn find_job(&self, selector: &str) -> Result<pb::Job> {
        Ok(self.0.find_job(selector).await?)
    }

    pub async fn get_job(&self, key: cluster_proto::ids::JobKey) -> Result<pb::Job> {
        Ok(self.0.get_job(key).await?)
    }

    pub async fn list_tasks(&self, page: &pb::ListTasksRequest) -> Result<pb::ListTasksResponse> {
        self.persist(|client| async move { client.jobs().list_tasks(page.clone()).await }).await
    }

    pub async fn all_nodes(&self) -> Result<Vec<pb::Node>> {
        Ok(self.0.all_nodes().await?)
    }
}
