//! `cluster retry`: runs again what did not succeed.

use std::time::Duration;

use cluster_client::JobHandle;
use tokio::time::Instant;

use super::Globals;
use crate::{
    client,
    error::{Exit, Result},
    follow::{self, Blocker, Follow, Interrupts, OutputArgs},
    render,
};

/// Run again the tasks of a finished job that did not succeed, and wait
///
/// Input files are read afresh. Ctrl-C cancels the job again.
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
  cluster retry last
  cluster retry 7 --joblog +jobs.log

To change the commands first, edit the input and use `cluster submit --resume JOB`.";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let client = client::connect(globals).await?;
    let mut handle = JobHandle::new(&client, client.find_job(&args.job).await?);
    let mut follow = Follow::new(&args.output, globals.quiet)?;
    // A task whose outputs only waited for delivery need not run again.
    if handle.job().finished && handle.job().uncollected > 0 {
        handle.deliver_rest().await?;
    }
    client::ensure_agent_for(&client, handle.job()).await?;
    if let Some(Blocker::Removed) = follow::blocker(&client, handle.job()).await? {
        let earlier = handle.job().earlier_job_id;
        let text = format!("warning: job {earlier} was to come first, and has been removed");
        render::notice(false, text);
    }
    let mut interrupts = Interrupts::listen()?;
    interrupts.guard(async { Ok(handle.retry().await?) }).await?;

    let job = handle.job();
    let (spec, tasks) = (job.spec.clone().unwrap_or_default(), job.tasks.unwrap_or_default());
    let again = render::count(tasks.total - tasks.succeeded - tasks.skipped, "task");
    render::notice(globals.quiet, format_args!("job {}: {again} to run again", job.id));
    follow.deadline = (spec.max_time_micros > 0)
        .then(|| Instant::now() + Duration::from_micros(spec.max_time_micros));
    let feeding = async { Ok(handle.provide_inputs().await?) };
    follow.run(&handle, interrupts, feeding).await
}
