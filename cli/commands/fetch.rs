//! `cluster fetch`: collects the outputs of a job that nobody is waiting for.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
use cluster_client::Fetched;
use cluster_proto::pb;

use super::Globals;
use crate::{
    client,
    error::{Error, Exit, Result},
    follow::Interrupts,
    local_folder::local_folder,
    render::{self, notice, printable},
};

/// Collect the --out and --log files of a job's finished tasks
///
/// Files return to their true paths if this home submitted the job, and otherwise land under the
/// current directory. Each is collected once: the coordinator then frees it. So an admin who
/// fetches another user's outputs takes them from that user. What cannot be written stays there.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A job's id or name, or `last`
    job: String,
    /// Put the files under this folder, with the paths that they had in the task's directory
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    #[arg(value_parser = PathBufValueParser::new().try_map(local_folder))]
    to: Option<PathBuf>,
}

const EXAMPLES: &str = "\
Examples:
  cluster submit --detach --in {} --out {}.gz -c 'gzip -k {}' *.log
  cluster fetch last                  Collect what is ready, without waiting
  cluster fetch 7 --to results        Put job 7's files under results/

Exit status: 0 unless the job or a task has failed, or an output could not be written.
3 while a `submit` or `wait` is collecting the same job.";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let client = client::connect(globals).await?;
    let job = client.find_job(&args.job).await?;
    check_has_files(&job)?;
    // A signal must not end the process before its temporary files are deleted.
    let fetching = async { Ok(cluster_client::fetch(&client, &job, args.to).await?) };
    let Fetched { delivered, undelivered } = Interrupts::listen()?.guard(fetching).await?;
    for pb::Undelivered { task, detail } in &undelivered {
        Error::failure(format!("task {task}: {}", printable(detail.as_bytes()))).report();
    }

    let (id, job) = (job.id, client.find_job(&job.id.to_string()).await?);
    let tasks = job.tasks.unwrap_or_default();
    let text = match (delivered, tasks.succeeded) {
        (0, 0) => format!("job {id} has no outputs to fetch"),
        (0, _) => format!("nothing new: the outputs of job {id} were collected before"),
        (1, _) => format!("fetched the outputs of 1 task of job {id}"),
        (count, _) => format!("fetched the outputs of {count} tasks of job {id}"),
    };
    if undelivered.is_empty() || delivered > 0 {
        notice(globals.quiet, &text);
    }
    if !job.finished {
        let text = format!("job {id} has not finished: `cluster wait {id}` delivers the rest");
        notice(globals.quiet, &text);
    }
    if !undelivered.is_empty() {
        let kept = render::count(undelivered.len() as u64, "task");
        return Err(Error::failure(format!("the outputs of {kept} are still on the coordinator"))
            .hint("mend that and fetch them again, or choose another folder with --to"));
    }
    match tasks.failed + tasks.lost + tasks.cancelled {
        0 if job.finished && job.state() != pb::JobState::Succeeded => {
            let reason = printable(job.reason.as_bytes());
            Err(Error::failure(format!("job {id} did not get all its items: {reason}"))
                .hint(format!("submit it again with `--resume {id}` to run the rest")))
        }
        0 => Ok(Exit::Success),
        count => Err(Error::failure(format!("{count} of {} tasks did not succeed", tasks.total))
            .hint(format!("`cluster tasks {id}` lists them"))),
    }
}

fn check_has_files(job: &pb::Job) -> Result<()> {
    let (id, spec) = (job.id, job.spec.as_ref());
    if spec.is_some_and(|spec| spec.pipe) {
        return Err(Error::usage(format!(
            "job {id} used --pipe, so its result is standard output"
        ))
        .hint(format!("`cluster wait {id}` prints it, and delivers any files")));
    }
    if !spec.is_some_and(cluster_client::steps::has_outputs) {
        return Err(Error::usage(format!("job {id} has no --out files"))
            .hint(format!("`cluster logs {id}` prints what its tasks printed")));
    }
    Ok(())
}
