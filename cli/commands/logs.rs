//! `cluster logs`: prints what a job's tasks printed.

use cluster_client::{Client, Event, JobHandle, Watch};
use cluster_proto::pb::{self, TaskState};

use super::Globals;
use crate::{
    client,
    error::{Exit, Result},
    follow::{Printer, Tag, attend},
    render,
};

/// Print the output of a job's tasks, in task order
///
/// Standard output goes to standard output and standard error to standard error, byte for byte.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A job's id or name, or `last`
    job: String,
    /// Only this task
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    task: Option<u64>,
    /// Go on until the end, and show lines of a running task as they come
    #[arg(short, long)]
    follow: bool,
    /// Start each line with its item and a tab
    #[arg(long)]
    tag: bool,
}

const EXAMPLES: &str = "\
Examples:
  cluster logs last
  cluster logs 7 42 -f                    Watch task 42 of job 7 run
  cluster logs 7 --tag 2>&1 | grep -i warning";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let client = client::connect(globals).await?;
    let handle = JobHandle::new(&client, client.find_job(&args.job).await?);
    tokio::select! {
        printed = print(&client, handle.job(), &args, globals) => printed,
        error = attend(&handle) => Err(error),
    }
}

async fn print(client: &Client, job: &pb::Job, args: &Args, globals: &Globals) -> Result<Exit> {
    let mut printer = Printer::new(client, job, if args.tag { Tag::Item } else { Tag::Nothing });
    let task = match args.task {
        Some(number) => Some(client.find_task(job.key, number, true).await?),
        None => None,
    };
    let unended = match task {
        Some(task) if !args.follow || task.result.is_some() => {
            printer.print_ended(std::slice::from_ref(&task)).await?;
            u64::from(matches!(task.state(), TaskState::Pending | TaskState::Running))
        }
        _ if args.follow => follow(client, job, args.task, &mut printer).await.map(|()| 0)?,
        _ => print_all(client, job, &mut printer).await?,
    };
    if unended > 0 {
        let tasks = render::count(unended, "task");
        render::notice(globals.quiet, format!("{tasks} yet to end; -f shows output as it comes"));
    }
    Ok(Exit::Success)
}

/// Returns how many tasks it left out because they had not ended.
async fn print_all(client: &Client, job: &pb::Job, printer: &mut Printer) -> Result<u64> {
    let ended = [TaskState::Succeeded, TaskState::Failed, TaskState::Cancelled, TaskState::Lost];
    let mut pages = client.pages(pb::ListTasksRequest {
        job: job.key,
        states: ended.map(i32::from).into(),
        with_content: true,
        ..Default::default()
    });
    while let Some(tasks) = pages.next().await? {
        printer.print_ended(&tasks).await?;
    }
    Ok(job.tasks.map_or(0, |tasks| tasks.pending + tasks.running))
}

async fn follow(
    client: &Client,
    job: &pb::Job,
    only: Option<u64>,
    printer: &mut Printer,
) -> Result<()> {
    let after_task = only.map_or(0, |task| task - 1);
    let position =
        pb::WatchRequest { job: job.key, in_task_order: true, after_task, ..Default::default() };
    let mut watch = Watch::new(client, position, true);
    loop {
        match watch.next().await? {
            Event::Output(piece) => {
                if !printer.print_live(&piece).await? {
                    watch.replay_output();
                }
            }
            Event::Progress { job, mut ended } => {
                let is_over = job.finished || (only.is_some() && !ended.is_empty());
                ended.retain(|task| only.is_none_or(|only| task.number == only));
                printer.print_ended(&ended).await?;
                if is_over {
                    return Ok(());
                }
            }
        }
    }
}
