//! Connects a command to its cluster.

use cluster_client::{Client, Home, Options};
use cluster_proto::pb;
use futures_util::FutureExt;

use crate::{
    error::{Error, Result},
    local,
    render::{ClientNotices, describe_conflict},
};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// Use the local cluster, even if this home belongs to a fleet
    #[arg(long, global = true)]
    pub local: bool,
    /// Run tasks on the nodes of this Slurm allocation; or, anywhere, use the jobs that ran so
    #[arg(long, global = true, conflicts_with = "local")]
    pub slurm: bool,
    /// The way to the private fleet that `--slurm` has opened.
    #[arg(skip)]
    pub private_home: Option<Home>,
    /// Print only errors and failures on standard error
    #[arg(long, global = true)]
    pub quiet: bool,
}

impl Globals {
    /// For the commands that mean nothing on the local cluster.
    pub fn refuse_local(&self) -> Result<()> {
        if self.local {
            return Err(Error::usage("this command is for a fleet, and cannot take --local")
                .hint("the local cluster starts by itself when it is needed"));
        }
        Ok(())
    }
}

/// Connects to the home's fleet or else to the local cluster, which it starts if need be.
pub async fn connect(globals: &Globals) -> Result<Client> {
    let home = globals.private_home.clone().map_or_else(Home::locate, Ok)?;
    connect_with(home, globals).await
}

pub async fn connect_to(home: Home, quiet: bool) -> Result<Client> {
    connect_with(home, &Globals { quiet, ..Globals::default() }).await
}

async fn connect_with(home: Home, globals: &Globals) -> Result<Client> {
    let notices = ClientNotices::new(globals.quiet);
    let start = async |home: Home| {
        let started = local::connect(&home).await;
        started.map_err(|error| cluster_client::Error::LocalCluster(error.into()))
    };
    let options = Options {
        home,
        directory: std::env::current_dir(),
        force_local: globals.local,
        local_cluster: Box::new(move |home| start(home).boxed()),
        on_notice: Box::new(move |notice| notices.print(notice)),
        wording: describe_conflict,
    };
    Ok(Client::connect(options).await?)
}

/// How a hint spells the program, so that it leads to the same cluster.
pub fn program(client: &Client) -> &'static str {
    match client.home() {
        home if home.is_private() => "cluster --slurm",
        home if client.is_local() && home.has_fleet() => "cluster --local",
        _ => "cluster",
    }
}

/// Sees to it that the local cluster has a node for a job that is about to go on.
pub async fn ensure_agent_for(client: &Client, job: &pb::Job) -> Result<()> {
    match &job.spec {
        Some(spec) if client.is_local() => local::ensure_agent_for(client, spec).await,
        _ => Ok(()),
    }
}
