//! The settings of the coordinator and the agent, resolved once.
//!
//! Each has one name in three places, and the first that is set wins: the flag `--cache-limit`,
//! the variable `CLUSTER_AGENT_CACHE_LIMIT`, and `cache-limit` under `[agent]` in `config.toml`.

mod sources;

use std::{
    collections::BTreeMap,
    net::{SocketAddr, ToSocketAddrs},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

use cluster_client::Home;
use cluster_coordinator::{candidate::Shared, ledger::parse_bucket, store::Database};
use cluster_node_agent::PeerListen;
use cluster_proto::{identity::parse_name, limits, spec::check_name, tls::Address};

use self::sources::Sources;
pub use self::sources::{Given, config_path};
use crate::{
    error::{Error, Result},
    units::{parse_duration, parse_size},
};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct CoordinatorFlags {
    /// Where to accept connections [default: every interface, on the port given to --advertise or `init`]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Move a node's tasks once it has been silent for this long [default: 30s]
    #[arg(long, value_name = "DURATION")]
    agent_timeout: Option<String>,
    /// Serve Prometheus metrics here, over plain HTTP
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,
    /// Disk space for inputs on their way to nodes, and as much again for outputs [default: 16G]
    #[arg(long, value_name = "SIZE")]
    spool_limit: Option<String>,
    /// Delete finished jobs after this long [default: 30d]
    #[arg(long, value_name = "DURATION")]
    retention_age: Option<String>,
    /// Delete the oldest finished jobs when they hold more than this [default: 10G]
    #[arg(long, value_name = "SIZE")]
    retention_size: Option<String>,
    /// Keep the state in PostgreSQL, where standbys share it; it needs --blobs [default: SQLite, in the home]
    #[arg(long, value_name = "postgres://HOST/DATABASE")]
    store: Option<String>,
    /// With --store: keep files and large output in this bucket
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    blobs: Option<String>,
    /// With --store: where members reach this coordinator, if not at the address given to `init`
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
}

/// What is `None` was not set, and keeps the coordinator's own default.
#[derive(Debug)]
pub struct CoordinatorSettings {
    pub listen: Option<SocketAddr>,
    pub agent_timeout: Option<Duration>,
    pub metrics: Option<SocketAddr>,
    pub spool_limit: Option<u64>,
    pub retention_age: Option<Duration>,
    pub retention_size: Option<u64>,
    pub shared: Option<Shared>,
    pub advertise: Option<Address>,
    pub given: Vec<Given>,
}

impl CoordinatorSettings {
    pub fn config(&self, dir: PathBuf) -> cluster_coordinator::Config {
        let default = cluster_coordinator::Config::new(dir);
        cluster_coordinator::Config {
            agent_timeout: self.agent_timeout.unwrap_or(default.agent_timeout),
            spool_limit: self.spool_limit.unwrap_or(default.spool_limit),
            retention_age: self.retention_age.unwrap_or(default.retention_age),
            retention_size: self.retention_size.unwrap_or(default.retention_size),
            ..default
        }
    }
}

impl CoordinatorFlags {
    pub fn resolve(self, home: &Home) -> Result<CoordinatorSettings> {
        let mut sources = Sources::open(home, "coordinator")?;
        let database = sources.one_unquoted("store", self.store, parse_database)?;
        let blobs = sources.one_unquoted("blobs", self.blobs, parse_bucket)?;
        let advertise = sources.one("advertise", self.advertise, str::parse)?;
        let shared = match (database, blobs) {
            (Some(database), Some(blobs)) => Some(Shared { database, blobs }),
            (Some(_), None) => {
                return Err(Error::usage("--store needs --blobs")
                    .hint("a standby must find the files too: add --blobs s3://BUCKET/PREFIX"));
            }
            (None, None) if advertise.is_none() => None,
            (None, blobs) => {
                let flag = if blobs.is_some() { "--blobs" } else { "--advertise" };
                return Err(Error::usage(format!("{flag} needs --store"))
                    .hint("standbys share a database: add --store postgres://HOST/DATABASE"));
            }
        };
        Ok(CoordinatorSettings {
            shared,
            advertise,
            listen: sources.one("listen", self.listen, parse_address)?,
            agent_timeout: sources.one("agent-timeout", self.agent_timeout, parse_period)?,
            metrics: sources.one("metrics", self.metrics, parse_address)?,
            spool_limit: sources.one("spool-limit", self.spool_limit, parse_budget)?,
            retention_age: sources.one("retention-age", self.retention_age, parse_duration)?,
            retention_size: sources.one("retention-size", self.retention_size, parse_size)?,
            given: sources.finish()?,
        })
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct AgentFlags {
    /// The node's name [default: the host's name]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// How many CPUs to offer [default: all that it may use]
    #[arg(long, value_name = "N")]
    slots: Option<String>,
    /// How much memory to offer; under systemd, a hard limit for the agent and all its tasks
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// A label that jobs can ask for with --require; repeatable, or several with commas
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    label: Vec<String>,
    /// Something countable that tasks can hold, such as gpus=2; repeatable
    #[arg(long, value_name = "NAME=N")]
    resource: Vec<String>,
    /// Keep scratch and the cache under this folder, such as a local disk [default: the home]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<String>,
    /// Disk space for cached inputs [default: 10G]
    #[arg(long, value_name = "SIZE")]
    cache_limit: Option<String>,
    /// Where to serve files to other nodes, or `off` [default: a free port, on the address by which it reaches the coordinator]
    #[arg(long, value_name = "HOST:PORT|off")]
    peer_listen: Option<String>,
    /// Add this to every task's niceness, from 0 to 19
    #[arg(long, value_name = "N")]
    nice: Option<String>,
    /// Leave the cluster and exit after this long without work
    #[arg(long, value_name = "DURATION")]
    idle_timeout: Option<String>,
}

/// What is `None` was not set, and keeps the agent's own default.
#[derive(Debug)]
pub struct AgentSettings {
    pub name: Option<String>,
    pub slots: Option<u32>,
    pub memory: Option<u64>,
    pub labels: Vec<String>,
    pub resources: BTreeMap<String, u64>,
    pub work_dir: Option<PathBuf>,
    pub cache_limit: Option<u64>,
    pub peer_listen: Option<PeerListen>,
    pub nice: Option<u32>,
    pub idle_timeout: Option<Duration>,
    pub given: Vec<Given>,
}

impl AgentSettings {
    pub fn config(&self, name: String, dir: PathBuf) -> cluster_node_agent::Config {
        let default = cluster_node_agent::Config::new(name, dir);
        cluster_node_agent::Config {
            slots: self.slots,
            memory: self.memory,
            labels: self.labels.clone(),
            resources: self.resources.clone(),
            work_dir: self.work_dir.clone(),
            cache_limit: self.cache_limit.unwrap_or(default.cache_limit),
            peer_listen: self.peer_listen.unwrap_or(default.peer_listen),
            nice: self.nice.unwrap_or(default.nice),
            idle_timeout: self.idle_timeout,
            ..default
        }
    }
}

impl AgentFlags {
    pub fn resolve(self, home: &Home) -> Result<AgentSettings> {
        let mut sources = Sources::open(home, "agent")?;
        let parse_slots = |text: &str| parse_number(text, 1..=limits::TASKS_PER_NODE);
        Ok(AgentSettings {
            name: sources.one("name", self.name, parse_name)?,
            slots: sources.one("slots", self.slots, parse_slots)?,
            memory: sources.one("memory", self.memory, parse_memory)?,
            labels: sources.many("label", self.label, parse_label)?,
            resources: BTreeMap::from_iter(sources.many(
                "resource",
                self.resource,
                parse_resource,
            )?),
            work_dir: sources.one("work-dir", self.work_dir, parse_folder)?,
            cache_limit: sources.one("cache-limit", self.cache_limit, parse_size)?,
            peer_listen: sources.one("peer-listen", self.peer_listen, parse_peer_listen)?,
            nice: sources.one("nice", self.nice, |text| parse_number(text, 0..=19))?,
            idle_timeout: sources.one("idle-timeout", self.idle_timeout, parse_period)?,
            given: sources.finish()?,
        })
    }
}

pub fn parse_database(url: &str) -> Result<Database, String> {
    url.parse::<Database>().map_err(|error| error.to_string())
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let expected = "expected HOST:PORT, such as 0.0.0.0:7447";
    let mut addresses = text.to_socket_addrs().map_err(|error| format!("{error}; {expected}"))?;
    addresses.next().ok_or_else(|| expected.to_owned())
}

fn parse_peer_listen(text: &str) -> Result<PeerListen, String> {
    match text {
        "off" => Ok(PeerListen::Off),
        _ => parse_address(text).map(PeerListen::At).map_err(|error| format!("{error}, or off")),
    }
}

/// A service, or an agent on another host, does not start where the setting was typed.
fn parse_folder(text: &str) -> Result<PathBuf, String> {
    let is_valid = text.starts_with('/') && !text.contains(char::is_control);
    is_valid
        .then(|| text.into())
        .ok_or_else(|| "expected an absolute path, such as /scratch".into())
}

fn parse_period(text: &str) -> Result<Duration, String> {
    let period = parse_duration(text)?;
    if period.is_zero() { Err("it must be longer than 0".to_owned()) } else { Ok(period) }
}

fn parse_budget(text: &str) -> Result<u64, String> {
    let bytes = parse_size(text)?;
    if bytes == 0 { Err("it must be more than 0".to_owned()) } else { Ok(bytes) }
}

/// A small number is a forgotten unit, and as a hard limit it would kill the agent itself.
pub fn parse_memory(text: &str) -> Result<u64, String> {
    let bytes = parse_size(text)?;
    if bytes < 16 << 20 { Err("expected 16M or more, such as 8G".to_owned()) } else { Ok(bytes) }
}

fn parse_number(text: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    text.parse()
        .ok()
        .filter(|number| range.contains(number))
        .ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
}

fn parse_word(text: &str) -> Result<String, String> {
    check_name("name", text).map(|()| text.to_owned()).map_err(|error| error.to_string())
}

/// Commas part labels in a flag and a variable, so no label can have one.
pub fn parse_label(text: &str) -> Result<String, String> {
    if text.contains(',') {
        return Err(r#"give several labels as an array, such as ["a", "b"]"#.to_owned());
    }
    parse_word(text)
}

fn parse_resource(text: &str) -> Result<(String, u64), String> {
    let expected = || "expected NAME=N, such as gpus=2".to_owned();
    let (name, amount) = text.split_once('=').ok_or_else(expected)?;
    Ok((parse_word(name)?, amount.parse().map_err(|_| expected())?))
}
