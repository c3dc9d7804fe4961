//! `cluster wait`: follows a job that was detached, or whose submitter is gone.

use cluster_client::JobHandle;

use super::Globals;
use crate::{
    client,
    error::{Exit, Result},
    follow::{Follow, Interrupts, OutputArgs},
};

/// Follow a job to its end, printing its output and delivering its files
///
/// It prints the output of every task, also of those that ended earlier, and exits as `submit`
/// would. Ctrl-C stops only the waiting.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A job's id or name, or `last`
    job: String,
    #[command(flatten, next_help_heading = "Output")]
    output: OutputArgs,
}

const EXAMPLES: &str = "\
Examples:
  cluster submit --detach --name nightly jobs.txt
  cluster wait nightly
  cluster wait -k last >results.txt       In the order of the input";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let client = client::connect(globals).await?;
    let handle = JobHandle::new(&client, client.find_job(&args.job).await?);
    if !handle.job().finished {
        client::ensure_agent_for(&client, handle.job()).await?;
    }
    let feeding = async { Ok(handle.provide_inputs().await?) };
    Follow::new(&args.output, globals.quiet)?.run(&handle, Interrupts::listen()?, feeding).await
}
