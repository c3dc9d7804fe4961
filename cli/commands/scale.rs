//! `cluster scale`: asks Slurm or Kubernetes for nodes while there is work for them.

use std::{env, time::Duration};

use anyhow::Context;
use cluster_client::Home;
use cluster_deploy::{
    identity::is_admin,
    kubernetes::{Kubernetes, Toleration},
    scale::{Limits, Machine, Preview, Provider, Scaler},
    slurm::Slurm,
};
use cluster_proto::{limits::TASKS_PER_NODE, transport::Dialer};

use super::{Globals, block_on, submit::positive_duration};
use crate::{
    client,
    error::{Error, Exit, Result},
    logging,
    render::{self, count},
    settings::{parse_label, parse_memory},
    systemd::daemon,
};

const MOST_NODES: i64 = 10_000;
const DIAL_INTERVAL: Duration = Duration::from_secs(1);
const ONE_NODE: &str = "each request is for one node, and --max-nodes says how many";
const SET_BY_SCALE: &str = "`scale` sets it, to find and tend its requests";
const OTHER_CLUSTER: &str = "set SLURM_CLUSTERS instead, which squeue and scancel heed too";
/// Options of sbatch that would make a request something other than what is counted and tended.
const REFUSED: &[(&str, Option<&str>, &str)] = &[
    ("--nodes", Some("-N"), ONE_NODE),
    ("--ntasks", Some("-n"), ONE_NODE),
    ("--array", Some("-a"), ONE_NODE),
    ("--clusters", Some("-M"), OTHER_CLUSTER),
    ("--cluster", None, OTHER_CLUSTER),
    ("--cpus-per-task", Some("-c"), "give --cpus before the `--`, so that agents know it"),
    ("--mem", None, "give --mem before the `--`, so that agents know it"),
    ("--time", Some("-t"), "give --time before the `--`, so that agents know it"),
    ("--job-name", Some("-J"), SET_BY_SCALE),
    ("--output", Some("-o"), SET_BY_SCALE),
    ("--dependency", Some("-d"), SET_BY_SCALE),
    ("--wait", Some("-W"), SET_BY_SCALE),
    ("--wrap", None, SET_BY_SCALE),
];

/// Ask Slurm or Kubernetes for nodes while there is work for them, and give them back
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    source: Source,
}

const EXAMPLES: &str = "\
Examples:
  cluster scale slurm --max-nodes 20 --cpus 32 --mem 120G --time 4h -- --partition=batch
  cluster scale kubernetes --max-nodes 20 --cpus 8 --mem 16G --image IMAGE --namespace batch
  cluster service start scale -- slurm --max-nodes 20 --cpus 32       In the background

It runs in an admin's home, until it is stopped. Then it gives back every machine.";

#[derive(Debug, clap::Subcommand)]
enum Source {
    /// A batch job for each node, through your sbatch. Nodes must see this home and this program
    #[command(after_help = "Examples:\n  cluster scale slurm --max-nodes 4 --cpus 8 -- -p short")]
    Slurm {
        #[command(flatten)]
        pool: PoolArgs,
        /// Further options for sbatch, such as --partition or --account
        #[arg(last = true, value_name = "ARGS")]
        arguments: Vec<String>,
    },
    /// A Pod for each node, through your kubectl
    #[command(after_help = "Examples:\n  cluster scale kubernetes --max-nodes 4 --image IMAGE")]
    Kubernetes {
        #[command(flatten)]
        pool: PoolArgs,
        /// An image that has `cluster` on its PATH, and the tasks' programs
        #[arg(long)]
        image: String,
        /// Where to make the Pods [default: kubectl's own]
        #[arg(long)]
        namespace: Option<String>,
        /// Make Pods only on nodes with this label; repeatable
        #[arg(long, value_name = "KEY=VALUE", value_parser = parse_selector)]
        node_selector: Vec<(String, String)>,
        /// Let Pods onto nodes with this taint; repeatable
        #[arg(long, value_name = "KEY[=VALUE][:EFFECT]", value_parser = parse_toleration)]
        toleration: Vec<Toleration>,
        /// Further options for kubectl, such as --context
        #[arg(last = true, value_name = "ARGS")]
        arguments: Vec<String>,
    },
}

#[derive(Debug, clap::Args)]
struct PoolArgs {
    /// Never have more nodes than this, counting those that are asked for
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_NODES))]
    max_nodes: u32,
    /// Keep this many even without work
    #[arg(long, value_name = "N", default_value_t = 0)]
    min_nodes: u32,
    /// Each node's CPUs
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(TASKS_PER_NODE)))]
    cpus: u32,
    /// Each node's memory [default: the provider's]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    mem: Option<u64>,
    /// Each node's GPUs
    #[arg(long, value_name = "N", default_value_t = 0)]
    gpus: u64,
    /// Keep each node for at most this long [default: the provider's limit]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    time: Option<Duration>,
    /// A label that jobs can ask for with --require; repeatable, or several with commas
    #[arg(long, value_name = "LABEL", value_delimiter = ',', value_parser = parse_label)]
    label: Vec<String>,
    /// A node leaves after this long without work
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = positive_duration)]
    idle_timeout: Duration,
    /// Give up on one call of sbatch, squeue, scancel or kubectl after this long
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = positive_duration)]
    call_timeout: Duration,
    /// Have the request checked, print it, say how many would be made now, and exit
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    /// Finds every mistake that can be found without a cluster.
    pub fn check(&self, home: &Home) -> Result<()> {
        let (Source::Slurm { pool, .. } | Source::Kubernetes { pool, .. }) = &self.source;
        if pool.min_nodes > pool.max_nodes {
            return Err(Error::usage("--min-nodes is more than --max-nodes"));
        }
        if let Source::Slurm { arguments, .. } = &self.source {
            check_sbatch_arguments(arguments)?;
        }
        if !is_admin(home) {
            let home = home.root().display();
            return Err(Error::usage(format!("{home} is not the home of a fleet's admin")).hint(
                "`cluster init` makes a fleet; inside one allocation, `cluster submit --slurm` needs none",
            ));
        }
        Ok(())
    }

    pub fn is_dry_run(&self) -> bool {
        let (Source::Slurm { pool, .. } | Source::Kubernetes { pool, .. }) = &self.source;
        pool.dry_run
    }
}

fn check_sbatch_arguments(words: &[String]) -> Result<()> {
    if env::var_os("SBATCH_CLUSTERS").is_some() {
        return Err(Error::usage("SBATCH_CLUSTERS is set").hint(OTHER_CLUSTER));
    }
    for word in words {
        for (long, short, hint) in REFUSED {
            let is_short = short.is_some_and(|short| word.starts_with(short));
            if is_short || word.split('=').next() == Some(*long) {
                return Err(Error::usage(format!("scale cannot give sbatch {long}")).hint(hint));
            }
        }
    }
    Ok(())
}

fn parse_selector(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as pool=batch")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn parse_toleration(text: &str) -> Result<Toleration, String> {
    let split = |text: &str, at: char| match text.split_once(at) {
        Some((first, second)) => (first.to_owned(), Some(second.to_owned())),
        None => (text.to_owned(), None),
    };
    let (taint, effect) = split(text, ':');
    let (key, value) = split(&taint, '=');
    if key.is_empty() {
        return Err("expected a taint, such as dedicated=batch:NoSchedule".to_owned());
    }
    Ok(Toleration { key, value, effect })
}

pub fn run(args: Args, globals: &Globals) -> Result<Exit> {
    globals.refuse_local()?;
    logging::init();
    let home = Home::locate()?;
    args.check(&home)?;
    daemon::finish(match args.source {
        Source::Slurm { pool, arguments: sbatch_arguments } => {
            let program = env::current_exe().context("cannot find this program's own file")?;
            let provider =
                Slurm { home, program, sbatch_arguments, call_timeout: pool.call_timeout };
            block_on(scale(provider, pool, globals))
        }
        Source::Kubernetes { pool, image, namespace, node_selector, toleration, arguments } => {
            let provider = Kubernetes {
                image,
                namespace,
                node_selector: node_selector.into_iter().collect(),
                tolerations: toleration,
                kubectl_arguments: arguments,
                call_timeout: pool.call_timeout,
            };
            block_on(async { scale(provider.in_present_context().await, pool, globals).await })
        }
    })
}

async fn scale(provider: impl Provider, args: PoolArgs, globals: &Globals) -> Result<Exit> {
    let PoolArgs { cpus, mem: memory, gpus, time, label: labels, idle_timeout, .. } = args;
    let machine = Machine { cpus, memory, gpus, labels, time };
    let limits = Limits { least: args.min_nodes, most: args.max_nodes };
    let connect = async || -> Result<_> {
        Ok(Scaler::new(client::connect(globals).await?, provider, machine, limits, idle_timeout)?)
    };
    if args.dry_run {
        let Preview { tasks, nodes, request } = connect().await?.preview().await?;
        render::print(request + "\n")?;
        let (tasks, nodes) = (count(tasks, "task"), count(nodes as u64, "node"));
        render::notice(globals.quiet, format!("{tasks} could start: it would ask for {nodes}"));
        return Ok(Exit::Success);
    }
    let stop = daemon::stop_on_signal()?;
    daemon::stop_on_hangup(stop.clone())?;
    let work = async {
        if stop.run_until_cancelled(await_coordinator(Home::locate()?)).await.is_some() {
            connect().await?.run(stop.clone()).await?;
        }
        Ok(Exit::Success)
    };
    tokio::select! {
        biased;
        never = daemon::supervise(async || true) => never,
        result = work => result,
    }
}

/// At boot it may start before the coordinator does.
async fn await_coordinator(home: Home) {
    let (dialer, mut has_said) = (Dialer::tls(home.identity_dir()), false);
    while let Some(error) = dialer.connect().await.err().filter(|error| error.is_transient()) {
        if !std::mem::replace(&mut has_said, true) {
            tracing::warn!("waiting for the coordinator: {error}");
        }
        tokio::time::sleep(DIAL_INTERVAL).await;
    }
}
