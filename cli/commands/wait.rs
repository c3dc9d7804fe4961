//! `cluster wait`: follows a job that was detached, or whose submitter is gone.

use super::Globals;
use crate::{
    client::Client,
    error::{Exit, Result},
    files::{ProvideOptions, provide_inputs},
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
    let client = Client::connect(globals).await?;
    let job = client.find_job(&args.job).await?;
    let feeding = provide_inputs(&client, &job, ProvideOptions::default());
    Follow::new(&args.output)?.run(&client, &job, Interrupts::listen()?, feeding).await
}
