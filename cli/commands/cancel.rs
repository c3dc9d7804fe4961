//! `cluster cancel`: stops a job, or some of its tasks.

use cluster_proto::pb;

use super::Globals;
use crate::{
    client,
    error::{Error, Exit, Result},
    render::{self, notice},
};

/// Stop a job, or some of its tasks
///
/// Returns once their processes are dead, or names the nodes that did not confirm it within ten
/// seconds. Tasks that have ended keep their results and outputs.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A job's id or name, or `last`
    job: String,
    /// Stop only the tasks with these numbers
    #[arg(value_name = "TASK")]
    tasks: Vec<u64>,
}

const EXAMPLES: &str = "\
Examples:
  cluster cancel last
  cluster cancel 7 12 13              Only tasks 12 and 13 of job 7

Exit status: 0 once nothing of it runs, 3 if a node did not confirm that.";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let client = client::connect(globals).await?;
    let before = client.find_job(&args.job).await?;
    let (id, whole) = (before.id, args.tasks.is_empty());
    let request = pb::CancelRequest { job: before.key, tasks: args.tasks };
    let reply = client.jobs().cancel(request).await?.into_inner();
    if !reply.unconfirmed_nodes.is_empty() {
        let nodes = reply.unconfirmed_nodes.join(", ");
        return Err(Error::cluster(format!("{nodes} did not confirm stopping job {id}'s tasks"))
            .hint("they are cancelled, and a node kills them as soon as it is heard from"));
    }
    let counts = render::describe_counts(&reply.job.and_then(|job| job.tasks).unwrap_or_default());
    let text = match (before.finished, whole) {
        (true, _) => format!("job {id} had already ended: {counts}"),
        (_, true) => format!("cancelled job {id}: {counts}"),
        (_, false) => format!("job {id} now has {counts}"),
    };
    notice(globals.quiet, text);
    Ok(Exit::Success)
}
