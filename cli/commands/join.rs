//! `cluster join`: trades a token for an identity in this home.

use std::io::{self, Read};

use cluster_client::{
    Home,
    home::{create_private_dir, host_name},
};
use cluster_proto::{
    identity::{Role, name_from, parse_name},
    tls::{self, Address, Credentials, Naming, Token},
};

use super::{Globals, init};
use crate::{
    error::{Error, Exit, Result},
    render,
};

/// Far more than any token, whatever its host's name.
const TOKEN_BYTES: u64 = 4_096;

/// Enrol this home in a fleet
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// From `cluster token create`; `-` reads it from standard input, where `ps` does not show it
    token: String,
    /// The name to have in the fleet [default: your user name, or for an agent the host's]
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Reach the coordinator here from now on, as through a tunnel [default: the token's address]
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<Address>,
    /// Replace the identity that this home already has
    #[arg(long)]
    force: bool,
}

const EXAMPLES: &str = "\
Examples:
  cluster join cluster1_AgX9...
  ssh head cluster token create --role user | cluster join -";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    globals.refuse_local()?;
    let (token, home) = (read_token(&args.token)?, Home::locate()?);
    let token = args.address.into_iter().fold(token, Token::with_address);
    let is_agent = token.role() == Role::Agent;
    let naming = match args.name {
        Some(name) => Naming::Exactly(name),
        None if is_agent => Naming::Preferably(name_from(&host_name())),
        None => Naming::Preferably(init::user_name()),
    };
    let dir = if is_agent {
        cluster_deploy::identity::identity_dir(&home, naming.name())
    } else {
        home.identity_dir()
    };
    create_private_dir(home.root())?;
    let own = if args.force {
        tls::enrol(&token, &naming, &dir).await?
    } else {
        tls::ensure_enrolled(&token, &naming, &dir).await?
    };
    let (address, name, role) = (own.address(), own.name(), own.role());
    if !tls::came_from(&token, &dir) {
        let held = Credentials::key_file(&dir);
        return Err(Error::usage(format!("{} already holds the {role} {name}", held.display()))
            .hint("the token is unspent; add --force to replace that identity"));
    }
    render::notice(
        globals.quiet,
        format_args!("joined the fleet at {address} as the {role} {name}"),
    );
    if is_agent {
        let next = "next: `cluster service start agent`, or `cluster agent` in the foreground";
        render::notice(globals.quiet, next);
    }
    Ok(Exit::Success)
}

/// Parses a token, or with `-` the one on standard input.
pub fn read_token(text: &str) -> Result<Token> {
    let mut piped = String::new();
    if text == "-" {
        // PowerShell saves text as UTF-16, with a mark that says so.
        encoding_rs_io::DecodeReaderBytes::new(io::stdin().take(TOKEN_BYTES))
            .read_to_string(&mut piped)
            .map_err(|error| {
                Error::usage(format!("cannot read a token from standard input: {error}"))
            })?;
    }
    let token = if text == "-" { piped.parse() } else { text.parse() };
    token.map_err(|why| Error::usage(why).hint("an admin makes one with `cluster token create`"))
}

/// Reads the value of `--join`. An empty one is an empty variable, and counts as none.
pub fn read_agent_token(text: Option<&str>) -> Result<Option<Token>> {
    match text.filter(|text| !text.is_empty()).map(read_token).transpose()? {
        Some(token) if token.role() != Role::Agent => {
            Err(Error::usage(format!("that token has the role {}, not agent", token.role()))
                .hint("make one with `cluster token create --role agent`"))
        }
        token => Ok(token),
    }
}
