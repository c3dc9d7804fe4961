//! `cluster web`: a live view in the browser.

use crate::{
    client::{Globals, connect},
    error::{Exit, Result},
    monitor::web::WebServer,
    render,
};

/// Watch nodes, jobs, timelines and logs in a browser
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Listen on this port of 127.0.0.1, instead of any free one
    #[arg(long)]
    port: Option<u16>,
}

const EXAMPLES: &str = "\
Examples:
  cluster web                              Prints the address to open
  ssh -t -L 8447:127.0.0.1:8447 head cluster web --port 8447

The page is read-only and served only on this machine's loopback. Its address holds a secret, which
lets whoever has it read every job's commands and output until this command stops.";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    // The page tells of an outage; a notice for each of its requests would only fill the terminal.
    let client = connect(&Globals { quiet: true, ..globals.clone() }).await?;
    let server = WebServer::bind(args.port.unwrap_or(0)).await?;
    render::print(format!("{}\n", server.url()))?;
    render::notice(globals.quiet, "open this address in a browser; Ctrl-C stops serving it");
    server.serve(client).await?;
    Ok(Exit::Success)
}
