//! `cluster agent`: runs this host's agent in the foreground.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
    time::{Duration, Instant},
};

use cluster_client::Home;
use cluster_coordinator::authority::Authority;
use cluster_deploy::identity::{self, AgentIdentity};
use cluster_node_agent::{Agent, AgentError, Config, Departure, host, staging};
use cluster_proto::{
    tls::{self, Credentials},
    transport::{self, Dialer},
};

use super::{Globals, block_on, join, submit::positive_duration};
use crate::{
    error::{Error, Exit, Result},
    logging,
    settings::AgentFlags,
    systemd::daemon,
    units::parse_duration,
};

/// Run an agent in the foreground, making this host a node
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Enrol with this token, unless already enrolled; `-` reads it from standard input
    #[arg(long, value_name = "TOKEN", env = "CLUSTER_AGENT_JOIN", hide_env_values = true)]
    pub join: Option<String>,
    /// Give up if it cannot enrol within this long [default: the idle timeout, or never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub join_timeout: Option<Duration>,
    /// Be gone within this long, and take no task whose --timeout would outlast that
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    pub lifetime: Option<Duration>,
    /// Enrol only until it leaves, and keep nothing afterwards [default: with --lifetime]
    #[arg(long)]
    pub temporary: bool,
    /// Exit once enrolled. `service` runs this as a system unit's user.
    #[arg(long, hide = true)]
    enrol_only: bool,
    #[command(flatten)]
    pub settings: AgentFlags,
}

const EXAMPLES: &str = "\
Examples:
  cluster agent                                 In an admin's home, or one that has joined
  cluster agent --join TOKEN --slots 4 --nice 10 --label ssd
  cluster agent --join - --idle-timeout 5m --work-dir $TMPDIR <token.txt
  cluster agent --join TOKEN --lifetime 4h      On a machine that is lent for that long

SIGUSR1 makes it take no more tasks, and leave once those that run have ended. SIGTERM makes it
hand them back and leave now. Neither spends a task's retries.

A setting such as --cache-limit may also come from CLUSTER_AGENT_CACHE_LIMIT, or from
`cache-limit` under [agent] in config.toml in the cluster's home.";

pub fn run(args: Args, globals: &Globals) -> Result<Exit> {
    globals.refuse_local()?;
    logging::init();
    daemon::finish(block_on(serve(args)))
}

async fn serve(args: Args) -> Result<Exit> {
    let lifetime = args.lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime));
    let departure = Departure { deadline: lifetime, notice: daemon::notice_on_signal()? };
    let home = Home::locate()?;
    // Otherwise a home that is away for a moment would look like one with no identity.
    if let Some(error) = fs::read_dir(home.agents_dir()).err().filter(transport::may_pass) {
        return Err(Error::failure(format!("cannot read {}: {error}", home.root().display())));
    }
    let settings = args.settings.resolve(&home)?;
    let token = join::read_agent_token(args.join.as_deref())?;
    let mut identity = AgentIdentity::choose(&home, settings.name.clone(), token)?;
    if args.temporary || args.lifetime.is_some() {
        identity = identity.temporarily();
    }
    let patience = args.join_timeout.or(settings.idle_timeout);
    if args.enrol_only {
        return Ok(identity.enrol(patience).await.map(|_| Exit::Success)?);
    }

    let stop = daemon::stop_on_signal()?;
    let prepare = |name: &str| {
        let config = settings.config(name.to_owned(), identity.work_dir());
        Agent::new(Config { departure: departure.clone(), ..config }).map_err(explain_start_failure)
    };
    // This locks the folder, and shows its faults, before the wait for the coordinator.
    let provisional = prepare(identity.requested_name())?;
    warn_of_readable_keys(&home);

    let work = async {
        let patience = patience.into_iter().chain(args.lifetime).min();
        let credentials = tokio::select! {
            enrolled = identity.enrol(patience) => enrolled?,
            () = stop.cancelled() => return Ok(Exit::Success),
            () = departure.notice.cancelled() => return Ok(Exit::Success),
        };
        drop(provisional);
        let agent = prepare(credentials.name())?;
        let (name, address) = (credentials.name(), credentials.address());
        tracing::info!("agent {name} {} works for {address}", cluster_proto::VERSION);
        tokio::spawn(tls::keep_renewed(identity.dir()));
        let accepted = agent.accepted();
        tokio::spawn(async {
            accepted.await;
            daemon::notify_accepted();
        });
        match agent.run(Dialer::tls(identity.dir()), stop.clone()).await {
            Ok(()) => {
                if credentials.certificate().is_temporary {
                    leave(&identity).await;
                }
                Ok(Exit::Success)
            }
            Err(AgentError::Refused { reason, remedy }) => {
                Err(Error { hint: remedy, ..Error::cluster(reason) })
            }
            Err(AgentError::Failed(error)) => Err(error.into()),
        }
    };
    // All of the agent runs on this thread, so getting a turn proves that it is not stuck.
    tokio::select! {
        biased;
        never = daemon::supervise(async || true) => never,
        result = work => result,
    }
}

/// Removes all that a temporary member had, apart from what jobs keep on its node.
pub async fn leave(identity: &AgentIdentity) {
    if let Err(error) = identity.leave().await {
        tracing::warn!("its identity stays until it lapses or is revoked: {error}");
    }
    staging::clear(&identity.work_dir());
    // That fails unless the folder is empty.
    identity.dir().parent().map(fs::remove_dir);
}

/// A supervisor starts the agent again after a failure, but not after bad usage.
fn explain_start_failure(error: anyhow::Error) -> Error {
    match error.downcast_ref::<io::Error>() {
        Some(cause) if transport::may_pass(cause) => Error::failure(error),
        Some(cause) => {
            Error { hint: host::remedy_for_lock(cause).map(String::from), ..Error::usage(&error) }
        }
        None => Error::usage(error).hint("each agent on a host needs a --name of its own"),
    }
}

fn warn_of_readable_keys(home: &Home) {
    if let Some(key) = readable_key(home) {
        tracing::warn!(
            "tasks on this node can read {}, so roles protect nothing here; to keep them apart, \
             run the agent as another user, as `cluster service start agent` does for root",
            key.display()
        );
    }
}

/// The authority's key or an admin's, if this process, and so any task, can read it.
pub fn readable_key(home: &Home) -> Option<PathBuf> {
    let admin = identity::is_admin(home).then(|| Credentials::key_file(&home.identity_dir()));
    let authority = Authority::key_file(&home.coordinator_dir());
    [authority].into_iter().chain(admin).find(|key| File::open(key).is_ok())
}
