//! `cluster coordinator`: runs a fleet's coordinator in the foreground.

use std::{fs, thread};

use anyhow::Context;
use cluster_client::Home;
use cluster_coordinator::{Coordinator, StoreError, authority::Authority, metrics, server};
use cluster_proto::transport::may_pass;
use tokio::{net::TcpListener, runtime, task::JoinSet};

use super::Globals;
use crate::{
    error::{Error, Exit, Result},
    listen::{self, unusable},
    logging,
    settings::{CoordinatorFlags, CoordinatorSettings},
    systemd::daemon,
};

/// More would only wait for the one driver thread.
const MOST_THREADS: usize = 8;

/// Run a fleet's coordinator in the foreground
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    pub settings: CoordinatorFlags,
}

const EXAMPLES: &str = "\
Examples:
  cluster init --address head:7447 && cluster coordinator
  cluster coordinator --metrics 127.0.0.1:9447 --spool-limit 200G

A setting such as --spool-limit may also come from CLUSTER_COORDINATOR_SPOOL_LIMIT, or from
`spool-limit` under [coordinator] in config.toml in the cluster's home.";

pub fn run(args: Args, globals: &Globals) -> Result<Exit> {
    globals.refuse_local()?;
    logging::init();
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    let runtime = if cpus > 2 {
        runtime::Builder::new_multi_thread()
            .worker_threads(cpus.min(MOST_THREADS))
            .enable_all()
            .build()
    } else {
        runtime::Builder::new_current_thread().enable_all().build()
    };
    daemon::finish(runtime.context("cannot start the async runtime")?.block_on(serve(args)))
}

async fn serve(args: Args) -> Result<Exit> {
    let home = Home::locate()?;
    let settings = args.settings.resolve(&home)?;
    let address = load_authority(&home)?.address().clone();
    let stop = daemon::stop_on_signal()?;
    let mut coordinator = open(&home, &settings)?;
    let handle = coordinator.handle();

    let mut servers = JoinSet::new();
    let listener = match settings.listen {
        Some(chosen) => TcpListener::bind(chosen).await.map_err(|error| unusable(chosen, error))?,
        None => listen::bind(address.host(), address.port()).await?,
    };
    if let Some(chosen) = settings.metrics {
        let listener = TcpListener::bind(chosen).await.map_err(|error| unusable(chosen, error))?;
        let bound = listener.local_addr().context("cannot find the metrics port")?;
        tracing::info!("serving metrics at http://{bound}/metrics");
        let leading = tokio::sync::watch::channel(Some(handle.clone())).1;
        servers.spawn(metrics::serve(leading, None, listener, stop.clone()));
    }
    let bound = listener.local_addr().context("cannot find the listening port")?;
    servers.spawn(server::serve_tls(
        handle.clone(),
        home.coordinator_dir(),
        listener,
        stop.clone(),
    ));
    tracing::info!("coordinator {} for {address} listening on {bound}", cluster_proto::VERSION);

    let outcome = tokio::select! {
        never = daemon::supervise(async || handle.cluster().await.is_ok()) => never,
        error = coordinator.failed() => Err(error),
        Some(ended) = servers.join_next() => ended.context("a server crashed").flatten(),
    };
    stop.cancel();
    while servers.join_next().await.is_some() {}
    coordinator.stop();
    Ok(outcome.map(|()| Exit::Success)?)
}

pub fn load_authority(home: &Home) -> Result<Authority> {
    let dir = home.coordinator_dir();
    let key = Authority::key_file(&dir);
    // systemd starts it again after a failure, but not after bad usage.
    if let Some(error) = fs::read(&key).err().filter(may_pass) {
        return Err(Error::failure(format!("cannot read {}: {error}", key.display())));
    }
    if !Authority::exists(&dir) {
        return Err(Error::usage(format!(
            "{} holds no cluster to coordinate",
            home.root().display()
        ))
        .hint("run `cluster init --address HOST:PORT`, or set CLUSTER_HOME to where it was run"));
    }
    Authority::load(&dir).map_err(Error::usage)
}

/// Opens the store, which only one coordinator may have.
pub fn open(home: &Home, settings: &CoordinatorSettings) -> Result<Coordinator> {
    Coordinator::start(settings.config(home.coordinator_dir())).map_err(|error| match error {
        StoreError::InUse { .. } => {
            Error::failure(error).hint("stop it first; `cluster service status` shows a service")
        }
        _ => Error::failure(error),
    })
}
