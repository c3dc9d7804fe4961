//! `cluster revoke`: shuts an identity out of the fleet.

use cluster_client::Home;
use cluster_proto::pb;

use super::{Globals, token};
use crate::{
    error::{Exit, Result},
    render,
};

/// Shut an agent, user or admin out of the fleet, at once and for good
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// As `cluster certs` shows it
    name: String,
}

const EXAMPLES: &str = "\
Examples:
  cluster revoke node7

An agent's tasks move to other nodes. A user's jobs go on until they are cancelled. An admin's
tokens stop working. The name is free for whoever joins next.";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    globals.refuse_local()?;
    let mut identities = token::connect(&Home::locate()?).await?;
    let revoked = identities.revoke(pb::RevokeRequest { name: args.name }).await?.into_inner();
    let pb::Identity { name, role, .. } = revoked.identity.unwrap_or_default();
    render::notice(globals.quiet, format_args!("revoked the {} {name}", token::role_name(role)));
    if let Some(pb::TokenRecord { id, .. }) = revoked.live_token {
        let warning = format_args!(
            "warning: the token that it joined with still works; `cluster token revoke {id}` ends that"
        );
        render::notice(globals.quiet, warning);
    }
    Ok(Exit::Success)
}
