//! `cluster wait`: follows a job that was detached, or whose submitter is gone.

use cluster_client::JobHandle;
use tokio::sync::OnceCell;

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
    follow_with_chain(follow, &handle, Interrupts::listen()?).await
}

/// Follows a job, and meanwhile sends and collects for those before it.
pub async fn follow_with_chain(
    follow: Follow,
    handle: &JobHandle,
    interrupts: Interrupts,
) -> Result<Exit> {
    let chain = OnceCell::new();
    let found = || chain.get_or_try_init(|| handle.chain());
    let tending = async { found().await?.tend().await };
    let feeding = async { Ok(tokio::try_join!(handle.provide_inputs(), tending).map(drop)?) };
    let exit = follow.run(handle, interrupts, feeding).await?;
    if matches!(exit, Exit::Success | Exit::Failure) {
        let delivering = async { Ok(found().await?.deliver_rest().await?) };
        Interrupts::listen()?.guard(delivering).await?;
    }
    Ok(exit)
}
