//! `cluster remove`: deletes finished jobs.

use cluster_client::JobHandle;

use super::Globals;
use crate::{
    client,
    error::{Exit, Result},
    render::{count, notice},
};

/// Delete a finished job's records and data
///
/// That includes its tasks' output, --out files that nobody has collected, and the directories
/// that nodes kept for it. Files that were delivered stay.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  cluster remove last\n  cluster remove 7 8 9")]
pub struct Args {
    /// Jobs' ids or names, or `last`
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let client = client::connect(globals).await?;
    // All are found first, since each removal changes what `last` and a name mean.
    let mut found = Vec::new();
    for selector in &args.jobs {
        found.push(client.find_job(selector).await?);
    }
    for job in found {
        let (id, uncollected) = (job.id, job.uncollected);
        JobHandle::new(&client, job).remove().await?;
        let also = match uncollected {
            0 => String::new(),
            tasks => format!(", with the uncollected outputs of {}", count(tasks, "task")),
        };
        notice(globals.quiet, format_args!("removed job {id}{also}"));
    }
    Ok(Exit::Success)
}
