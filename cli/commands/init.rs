//! `cluster init`: creates a fleet's authority, and makes this home its admin.

use std::{env, time::Duration};

use cluster_client::{Home, home::create_private_dir};
use cluster_coordinator::{
    authority::{Authority, Terms},
    store::Store,
};
use cluster_proto::{
    identity::{Role, name_from, parse_name},
    tls::{Address, Credentials},
};

use super::Globals;
use crate::{
    error::{Error, Exit, Result},
    render,
    units::parse_duration,
};

/// Create a fleet, with this home as its coordinator's and its admin's
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where other hosts reach this one; the port is 7447 unless given
    #[arg(long, value_name = "HOST:PORT")]
    address: Address,
    /// The admin's name [default: your user name]
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// How long a certificate lasts; each renews itself after a third of that [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
    cert_lifetime: Option<Duration>,
    /// How long after its expiry a certificate can still be renewed [default: 90d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    cert_grace: Option<Duration>,
}

const EXAMPLES: &str = "\
Examples:
  cluster init --address head:7447
  cluster service start coordinator
  cluster deploy node1 node2";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    globals.refuse_local()?;
    let home = Home::locate()?;
    let (dir, root) = (home.coordinator_dir(), home.root().display());
    if Authority::exists(&dir) || Credentials::exists(&home.identity_dir()) {
        return Err(Error::usage(format!("{root} already belongs to a fleet"))
            .hint("to create another, set CLUSTER_HOME to a new folder"));
    }
    create_private_dir(&dir)?;
    let store = Store::open(&dir).map_err(Error::failure)?;
    let mut terms = Terms::new(args.address);
    terms.lifetime = args.cert_lifetime.unwrap_or(terms.lifetime);
    terms.grace = args.cert_grace.unwrap_or(terms.grace);
    let authority = Authority::create(&dir, &terms)?;
    let name = args.name.unwrap_or_else(user_name);
    let admin = authority.issue_into(&name, Role::Admin, &home.identity_dir())?;
    authority.change_offline(store, |registry| registry.adopt(admin.certificate()))?;
    render::notice(
        globals.quiet,
        format_args!(
            "created a fleet at {} in {root}, with {name} as its admin\n\
             next: `cluster service start coordinator`, or `cluster coordinator` in the foreground",
            terms.address
        ),
    );
    Ok(Exit::Success)
}

/// The name that a person gets unless they choose one.
pub fn user_name() -> String {
    let login = ["USER", "LOGNAME"].into_iter().flat_map(env::var).find(|name| !name.is_empty());
    name_from(&login.unwrap_or_else(|| format!("uid{}", rustix::process::geteuid().as_raw())))
}

fn parse_lifetime(text: &str) -> Result<Duration, String> {
    let (lifetime, shortest) = (parse_duration(text)?, Terms::SHORTEST_LIFETIME);
    (lifetime >= shortest).then_some(lifetime).ok_or_else(|| format!("the least is {shortest:?}"))
}
