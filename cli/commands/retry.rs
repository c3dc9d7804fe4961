//! `cluster retry`: runs again what did not succeed.

use std::{collections::BTreeSet, time::Duration};

use cluster_client::JobHandle;
use tokio::time::Instant;

use super::{Globals, change::SettingsArgs, wait};
use crate::{
    client,
    error::{Exit, Result},
    follow::{self, Blocker, Follow, Interrupts, OutputArgs},
    render,
};

/// Run again the tasks of a finished job that did not succeed, and wait
///
/// They run in the same job, so `logs` is whole afterwards. Jobs that were cancelled only because
/// of this one wait for it again. Input files are read afresh, except by a workflow: after an
/// edit, use `cluster run`. Ctrl-C cancels the job again.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub struct Args {
    /// A job's id or name, or `last`
    job: String,
    /// Run only the tasks with these numbers
    #[arg(value_name = "TASK")]
    tasks: Vec<u64>,
    #[command(flatten, next_help_heading = "Settings, which the job keeps")]
    settings: SettingsArgs,
    #[command(flatten, next_help_heading = "Output")]
    output: OutputArgs,
}

const EXAMPLES: &str = "\
Examples:
  cluster retry last
  cluster retry 7 --timeout 2h --mem 8G   With higher limits
  cluster retry 7 12 13                   Only tasks 12 and 13
  cluster retry 7 --joblog +jobs.log

To change the commands first, edit the input and use `cluster submit --resume JOB`.";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let client = client::connect(globals).await?;
    let mut handle = JobHandle::new(&client, client.find_job(&args.job).await?);
    let settings = args.settings.resolve(handle.job())?;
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
    let (mut interrupts, round) = (Interrupts::listen()?, handle.job().round);
    interrupts.guard(async { Ok(handle.retry(args.tasks.clone(), settings).await?) }).await?;

    let job = handle.job();
    let (spec, tasks) = (job.spec.clone().unwrap_or_default(), job.tasks.unwrap_or_default());
    let again = render::count(
        match BTreeSet::from_iter(args.tasks).len() as u64 {
            0 => tasks.total - tasks.succeeded - tasks.skipped,
            named => named,
        },
        "task",
    );
    render::notice(globals.quiet, format_args!("job {}: {again} to run again", job.id));
    for id in job.revived_job_ids.iter().filter(|_| job.round != round) {
        let cluster = client::program(&client);
        let text = format!("job {id} waits for it again: `{cluster} wait {id}` follows that one");
        render::notice(globals.quiet, text);
    }
    follow.deadline = (spec.max_time_micros > 0)
        .then(|| Instant::now() + Duration::from_micros(spec.max_time_micros));
    let feeding = async { Ok(handle.provide_inputs().await?) };
    wait::follow_with_chain(follow, &handle, interrupts, feeding).await
}
