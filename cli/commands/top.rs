//! `cluster top`: a live view in the terminal.

use std::io::{self, IsTerminal};

use crate::{
    client::{Globals, connect},
    error::{Error, Exit, Result},
    monitor::top,
};

/// Watch nodes, jobs and failures live, in the terminal
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Open this job at once: an id, a name, or `last`
    job: Option<String>,
}

const EXAMPLES: &str = "\
Examples:
  cluster top
  cluster top last

Keys: arrows or j and k move, Tab changes list, Enter opens a job or a task's output, Esc goes
back, f filters a job's tasks by state, / searches their items, q quits.";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    if !io::stdout().is_terminal() {
        return Err(Error::usage("`cluster top` needs a terminal")
            .hint("in a script, use `cluster status --json` and `cluster nodes --json`"));
    }
    // A notice would tear the screen, which has its own line for an outage.
    let client = connect(&Globals { quiet: true, ..globals.clone() }).await?;
    let job = match &args.job {
        Some(selector) => Some(client.find_job(selector).await?.id),
        None => None,
    };
    top::run(&client, job).await
}
