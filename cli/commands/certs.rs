//! `cluster certs`: lists a fleet's identities.

use cluster_client::Home;
use cluster_proto::pb::{self, IdentityState};
use serde_json::{Value, json};

use super::{
    Globals,
    token::{self, date, role_name},
};
use crate::{
    client,
    error::{Exit, Result},
    render::{self, Table},
};

/// List the fleet's agents, users and admins, and their certificates
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  cluster certs
  cluster certs --json | jq -r 'select(.role == \"admin\") | .name'

An expired certificate is renewed when its holder next connects. A lapsed one has been expired for
too long, and its holder needs a new token.";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    globals.refuse_local()?;
    token::require_fleet(&Home::locate()?)?;
    let client = client::connect(globals).await?;
    let mut table = Table::new(&["NAME", "ROLE", "STATE", "EXPIRES", "ENROLLED", "INVITED BY"]);
    let mut pages = client.pages(pb::ListIdentitiesRequest::default()).without_waiting();
    while let Some(identities) = pages.next().await? {
        if args.json {
            render::print_json_lines(identities.iter().map(to_json))?;
        } else {
            table.print(identities.into_iter().map(to_row))?;
        }
    }
    Ok(Exit::Success)
}

fn to_row(identity: pb::Identity) -> Vec<String> {
    let (role, state) =
        (role_name(identity.role).to_owned(), state_name(identity.state()).to_owned());
    let (expires, enrolled) =
        (date(identity.expires_unix_micros), date(identity.enrolled_unix_micros));
    vec![identity.name, role, state, expires, enrolled, identity.invited_by]
}

fn to_json(identity: &pb::Identity) -> Value {
    let unless_empty = |text: &String| (!text.is_empty()).then(|| text.clone());
    json!({
        "name": identity.name,
        "role": role_name(identity.role),
        "state": state_name(identity.state()),
        "enrolled": render::timestamp(identity.enrolled_unix_micros),
        "expires": render::timestamp(identity.expires_unix_micros),
        "token": unless_empty(&identity.token_id),
        "invited_by": unless_empty(&identity.invited_by),
        "revoked": render::timestamp(identity.revoked_unix_micros),
        "revoked_by": unless_empty(&identity.revoked_by),
    })
}

fn state_name(state: IdentityState) -> &'static str {
    match state {
        IdentityState::Unspecified => "unknown",
        IdentityState::Valid => "valid",
        IdentityState::Expired => "expired",
        IdentityState::Lapsed => "lapsed",
        IdentityState::Revoked => "revoked",
    }
}
