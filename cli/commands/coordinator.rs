//! `cluster coordinator`: runs a fleet's coordinator in the foreground.

use std::{fs, net::SocketAddr, thread};

use anyhow::Context;
use cluster_client::Home;
use cluster_coordinator::{
    Coordinator, StoreError,
    authority::Authority,
    candidate::{Announcements, Candidate},
    metrics, server,
};
use cluster_proto::transport::may_pass;
use tokio::{net::TcpListener, runtime, task::JoinSet};
use tokio_util::sync::CancellationToken;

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
  cluster coordinator --store postgres://db/cluster --blobs s3://bucket/prefix --advertise head2:7447

Of the coordinators that share a --store, one leads and the others stand by. Each needs a copy of
coordinator/authority in its home. Passwords come from the PG* and AWS_* settings.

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
    let authority = load_authority(&home)?;
    let address = settings.advertise.as_ref().unwrap_or(authority.address());
    let stop = daemon::stop_on_signal()?;
    let (announcements, mut servers) = (Announcements::default(), JoinSet::new());
    let mut listen = async || {
        let listener = match settings.listen {
            Some(chosen) => bind(chosen).await?,
            None => listen::bind(address.host(), address.port()).await?,
        };
        if let Some(chosen) = settings.metrics {
            let listener = bind(chosen).await?;
            let bound = listener.local_addr().context("cannot find the metrics port")?;
            tracing::info!("serving metrics at http://{bound}/metrics");
            let leadership = settings.shared.as_ref().map(|_| announcements.leadership.subscribe());
            let handle = announcements.handle.subscribe();
            servers.spawn(metrics::serve(handle, leadership, listener, stop.clone()));
        }
        let bound = listener.local_addr().context("cannot find the listening port")?;
        tracing::info!("coordinator {} for {address} listening on {bound}", cluster_proto::VERSION);
        Result::<_>::Ok(listener)
    };

    let outcome = if let Some(shared) = settings.shared.clone() {
        let config = settings.config(home.coordinator_dir());
        let admitted = Candidate::admit(config, shared, address.clone(), &authority);
        let Some(candidate) = stop.run_until_cancelled(admitted).await.transpose()? else {
            return Ok(Exit::Success);
        };
        let served = candidate.run(listen().await?, &announcements, stop.clone());
        supervise(served, &announcements, &mut servers, &stop).await
    } else {
        let mut coordinator = open(&home, &settings)?;
        let (handle, listener) = (coordinator.handle(), listen().await?);
        announcements.handle.send_replace(Some(handle.clone()));
        let served = async {
            tokio::select! {
                error = coordinator.failed() => Err(error),
                served = server::serve_tls(handle, home.coordinator_dir(), listener, stop.clone()) => served,
            }
        };
        let outcome = supervise(served, &announcements, &mut servers, &stop).await;
        coordinator.stop();
        outcome
    };
    Ok(outcome.map(|()| Exit::Success)?)
}

async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| unusable(address, error))
}

/// Gives signs of life until `served` ends. The end of any server stops the others.
async fn supervise(
    served: impl Future<Output = anyhow::Result<()>>,
    announcements: &Announcements,
    servers: &mut JoinSet<anyhow::Result<()>>,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let is_alive = async || {
        let leading = announcements.handle.borrow().clone();
        let Some(handle) = leading else { return true };
        handle.cluster().await.is_ok()
    };
    let own = async {
        let _stops = stop.drop_guard_ref();
        tokio::select! {
            never = daemon::supervise(is_alive) => never,
            ended = served => ended,
        }
    };
    let others = async {
        let Some(ended) = servers.join_next().await else { return Ok(()) };
        stop.cancel();
        ended.context("a server crashed").flatten()
    };
    let (own, others) = tokio::join!(own, others);
    own.and(others)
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
        .hint(
            "run `cluster init --address HOST:PORT`, or set CLUSTER_HOME to where it was run; \
             a standby needs a copy of coordinator/authority from there",
        ));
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
