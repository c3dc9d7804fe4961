//! `cluster retry`: runs again what did not succeed.

use std::time::Duration;

use cluster_proto::{ids::JobKey, pb};
use tokio::time::Instant;

use super::Globals;
use crate::{
    client::Client,
    error::{Exit, Result},
    files::{Delivery, ProvideOptions, provide_inputs},
    follow::{Follow, Interrupts, OutputArgs},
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
    let client = Client::connect(globals).await?;
    let mut before = client.find_job(&args.job).await?;
    let mut follow = Follow::new(&args.output)?;
    // A task whose outputs only waited for delivery need not run again.
    if before.finished && before.uncollected > 0 {
        Delivery::new(&client, &before)?.deliver_rest().await?;
        before = client.get_job(JobKey(before.key)).await?;
    }
    let mut interrupts = Interrupts::listen()?;
    let request = pb::RetryRequest { job: before.key, round: before.round };
    let call = |client: Client| async move { client.jobs().retry(request).await };
    let job = interrupts.guard(client.persist(call)).await?;

    let (spec, tasks) = (job.spec.clone().unwrap_or_default(), job.tasks.unwrap_or_default());
    let again = render::count(tasks.total - tasks.succeeded - tasks.skipped, "task");
    render::notice(globals.quiet, format_args!("job {}: {again} to run again", job.id));
    follow.owns_job = true;
    // Blocks that nobody has printed yet are part of the result.
    follow.after_sequence = if spec.pipe { 0 } else { before.sequence };
    follow.deadline = (spec.max_time_micros > 0)
        .then(|| Instant::now() + Duration::from_micros(spec.max_time_micros));
    let feeding = provide_inputs(&client, &job, ProvideOptions::default());
    follow.run(&client, &job, interrupts, feeding).await
}
