//! `cluster token`: makes, lists and revokes the tokens that let a host join.

use std::{num::NonZeroU32, time::Duration};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use cluster_client::Home;
use cluster_coordinator::{
    StoreError,
    authority::{Authority, registry::Registry},
    engine, shared_mark,
    store::Store,
};
use cluster_proto::{
    identity::Role,
    pb::{self, identities_client::IdentitiesClient},
    tls::Credentials,
    transport::Dialer,
};
use serde_json::json;
use tonic::transport::Channel;

use super::Globals;
use crate::{
    error::{Error, Exit, Result},
    render,
    units::parse_duration,
};

/// Make, list or revoke the tokens that let a host or a person join the fleet
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Print a new token, and nothing else
    #[command(after_help = EXAMPLES)]
    Create {
        /// An agent runs tasks, a user submits them, and an admin also manages the fleet
        #[arg(long, value_parser = PossibleValuesParser::new(["agent", "user", "admin"]).try_map(|role| role.parse::<Role>()))]
        role: Role,
        /// How many may join with it
        #[arg(long, value_name = "N", default_value = "1")]
        uses: NonZeroU32,
        /// How long it works
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
        ttl: Duration,
    },
    /// List the tokens that still work
    #[command(after_help = EXAMPLES)]
    List {
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Stop a token from working; those who joined with it stay
    #[command(after_help = EXAMPLES)]
    Revoke {
        /// As `cluster token list` shows it
        id: String,
    },
}

const EXAMPLES: &str = "\
Examples:
  cluster token create --role user
  cluster token create --role agent --uses 200 --ttl 7d
  cluster token list
  cluster token revoke 3f9a01c2b7de";

/// Where the tokens are kept.
enum TokenStore {
    Coordinator(IdentitiesClient<Channel>),
    /// This home's own store, while no coordinator has it.
    Offline(Box<(Authority, Store)>),
}

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    globals.refuse_local()?;
    let home = Home::locate()?;
    let store = find_store(&home).await?;
    match args.action {
        Action::Create { role, uses, ttl } => {
            let (uses, ttl_micros) = (uses.get(), ttl.as_micros() as u64);
            let token = match store {
                TokenStore::Coordinator(mut identities) => {
                    let request = pb::CreateTokenRequest { role: role.to_wire(), uses, ttl_micros };
                    identities.create_token(request).await?.into_inner().token
                }
                TokenStore::Offline(own) => {
                    let admin = Credentials::load(&home.identity_dir());
                    let by = admin.as_ref().map_or("(authority)", Credentials::name);
                    offline(*own, |registry| registry.create_token(role, uses, ttl, by))?
                        .to_string()
                }
            };
            render::print(token + "\n")?;
        }
        Action::List { json } => {
            let tokens = match store {
                TokenStore::Coordinator(mut identities) => {
                    identities.list_tokens(pb::ListTokensRequest {}).await?.into_inner().tokens
                }
                TokenStore::Offline(own) => offline(*own, |registry| registry.usable_tokens())?,
            };
            print_tokens(&tokens, json, globals.quiet)?;
        }
        Action::Revoke { id } => {
            match store {
                TokenStore::Coordinator(mut identities) => {
                    identities.revoke_token(pb::RevokeTokenRequest { id: id.clone() }).await?;
                }
                TokenStore::Offline(own) => offline(*own, |registry| registry.revoke_token(&id))?,
            }
            render::notice(globals.quiet, format_args!("revoked the token {id}"));
        }
    }
    Ok(Exit::Success)
}

/// Connects to the fleet of this home, which the local cluster cannot stand in for.
pub async fn connect(home: &Home) -> Result<IdentitiesClient<Channel>> {
    require_fleet(home)?;
    Ok(IdentitiesClient::new(Dialer::tls(home.identity_dir()).connect().await?))
}

pub fn require_fleet(home: &Home) -> Result<()> {
    if !Credentials::exists(&home.identity_dir()) {
        return Err(Error::usage(format!(
            "{} is no admin's or user's home in a fleet",
            home.root().display()
        ))
        .hint("create one with `cluster init --address HOST:PORT`, or run `cluster join TOKEN`"));
    }
    Ok(())
}

async fn find_store(home: &Home) -> Result<TokenStore> {
    let dir = home.coordinator_dir();
    // What is left here of a store that was migrated is no longer the cluster's.
    let has_store = || Authority::exists(&dir) && matches!(shared_mark::read(&dir), Ok(None));
    match connect(home).await {
        Err(_) if has_store() => match Store::open(&dir) {
            Ok(store) => Ok(TokenStore::Offline(Box::new((Authority::load(&dir)?, store)))),
            // It may have been starting.
            Err(StoreError::InUse { .. }) => {
                connect(home).await.map(TokenStore::Coordinator).map_err(|error| {
                    error.hint("while the coordinator is stopped, this home can do it alone")
                })
            }
            Err(error) => Err(Error::failure(error)),
        },
        connected => connected.map(TokenStore::Coordinator),
    }
}

fn offline<T>(
    (authority, store): (Authority, Store),
    change: impl FnOnce(&Registry) -> engine::Result<T>,
) -> Result<T> {
    Ok(authority.change_offline(store, change)?)
}

fn print_tokens(tokens: &[pb::TokenRecord], json: bool, quiet: bool) -> Result<()> {
    if json {
        return render::print_json_lines(tokens.iter().map(|token| {
            json!({
                "id": token.id,
                "role": role_name(token.role),
                "uses": token.uses,
                "used": token.used,
                "expires": render::timestamp(token.expires_unix_micros),
                "created_by": token.created_by,
            })
        }));
    }
    if tokens.is_empty() {
        render::notice(quiet, "no token works now");
    }
    let rows = tokens.iter().map(|token| {
        let (used, expires) =
            (format!("{}/{}", token.used, token.uses), date(token.expires_unix_micros));
        vec![
            token.id.clone(),
            role_name(token.role).to_owned(),
            used,
            expires,
            token.created_by.clone(),
        ]
    });
    render::table(&["ID", "ROLE", "USED", "EXPIRES", "CREATED BY"], rows)
}

pub fn role_name(wire: i32) -> &'static str {
    Role::from_wire(wire).map_or("unknown", Role::as_str)
}

/// To the second, in UTC.
pub fn date(unix_micros: i64) -> String {
    render::timestamp(unix_micros - unix_micros % 1_000_000).unwrap_or_default()
}
