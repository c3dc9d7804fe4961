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
/// would. It also sends and collects the files of your jobs that this one runs after. Ctrl-C stops
/// only the waiting.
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
  cluster wait -k last >results.txt       In the order of the input
  cluster wait --json last >table.jsonl   A line for each task, with its item and output";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let client = client::connect(globals).await?;
    let handle = JobHandle::new(&client, client.find_job(&args.job).await?);
    if !handle.job().finished {
        client::ensure_agent_for(&client, handle.job()).await?;
    }
    let follow = Follow::new(&args.output, globals.quiet)?;
    let feeding = async { Ok(handle.provide_inputs().await?) };
    follow_with_chain(follow, &handle, Interrupts::listen()?, feeding).await
}

/// Follows a job, and meanwhile sends and collects for those before it.
pub async fn follow_with_chain(
    follow: Follow,
    handle: &JobHandle,
    interrupts: Interrupts,
    feeding: impl Future<Output = Result<()>>,
) -> Result<Exit> {
    let tending = async { Ok(handle.tend_chain().await?) };
    let feeding = async { tokio::try_join!(feeding, tending).map(drop) };
    let exit = follow.run(handle, interrupts, feeding).await?;
    let has_chain = handle.job().spec.iter().any(|spec| spec.earlier_jobs().next().is_some());
    if has_chain && matches!(exit, Exit::Success | Exit::Failure) {
        let delivering = async { Ok(handle.deliver_rest_of_chain().await?) };
        Interrupts::listen()?.guard(delivering).await?;
    }
    Ok(exit)
}
