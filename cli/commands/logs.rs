//! `cluster logs`: prints what a job's tasks printed.

use cluster_client::{Client, Event, JobHandle, Watch};
use cluster_proto::pb::{self, TaskState};

use super::{Globals, tasks::State};
use crate::{
    client,
    error::{Error, Exit, Result},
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
    /// Only tasks that ended in these states
    #[arg(long, value_delimiter = ',', ignore_case = true, conflicts_with = "task")]
    state: Vec<State>,
    /// Print a line of JSON for each ended task, with its values, columns, stdout and stderr
    #[arg(long, conflicts_with = "tag")]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  cluster logs last
  cluster logs 7 42 -f                    Watch task 42 of job 7 run
  cluster logs 7 --tag 2>&1 | grep -i warning
  cluster logs 7 --state failed --json | jq '{values, stderr}'";

impl Args {
    fn states(&self) -> Vec<i32> {
        use State::*;
        let mut states = self.state.clone();
        if states.is_empty() {
            states.extend([Succeeded, Failed, Cancelled, Lost]);
            // A skipped task has a line of JSON, but no output.
            states.extend(self.json.then_some(Skipped));
        }
        states.into_iter().map(|state| state as i32).collect()
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    if args.state.iter().any(|state| matches!(state, State::Pending | State::Running)) {
        return Err(Error::usage("--state chooses among tasks that have ended")
            .hint("`cluster logs JOB TASK -f` shows a running task's output"));
    }
    let client = client::connect(globals).await?;
    let handle = JobHandle::new(&client, client.find_job(&args.job).await?);
    tokio::select! {
        printed = print(&client, handle.job(), &args, globals) => printed,
        error = attend(&handle) => Err(error),
    }
}

async fn print(client: &Client, job: &pb::Job, args: &Args, globals: &Globals) -> Result<Exit> {
    let tag = if args.tag { Tag::Item } else { Tag::Nothing };
    let mut printer = Printer::new(client, job, tag).in_json(job, args.json);
    let task = match args.task {
        Some(number) => Some(client.find_task(job.key, number, true).await?),
        None => None,
    };
    let unended = match task {
        Some(task) if !args.follow || task.result.is_some() => {
            let is_unended = matches!(task.state(), TaskState::Pending | TaskState::Running);
            if !is_unended {
                printer.print_ended(&[task]).await?;
            }
            u64::from(is_unended)
        }
        _ if args.follow => follow(client, job, args, &mut printer).await.map(|()| 0)?,
        _ => print_all(client, job, args, &mut printer).await?,
    };
    if unended > 0 {
        let tasks = render::count(unended, "task");
        render::notice(globals.quiet, format!("{tasks} yet to end; -f shows output as it comes"));
    }
    Ok(Exit::Success)
}

/// Returns how many tasks it left out because they had not ended.
async fn print_all(
    client: &Client,
    job: &pb::Job,
    args: &Args,
    printer: &mut Printer,
) -> Result<u64> {
    let mut pages = client.pages(pb::ListTasksRequest {
        job: job.key,
        states: args.states(),
        with_content: true,
        ..Default::default()
    });
    while let Some(tasks) = pages.next().await? {
        printer.print_ended(&tasks).await?;
    }
    Ok(job.tasks.map_or(0, |tasks| tasks.pending + tasks.running))
}

async fn follow(client: &Client, job: &pb::Job, args: &Args, printer: &mut Printer) -> Result<()> {
    let (only, states) = (args.task, args.states());
    let after_task = only.map_or(0, |task| task - 1);
    let position =
        pb::WatchRequest { job: job.key, in_task_order: true, after_task, ..Default::default() };
    // How a running task will end is not known yet.
    let mut watch = Watch::new(client, position, !args.json && args.state.is_empty());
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
                ended.retain(|task| states.contains(&task.state));
                printer.print_ended(&ended).await?;
                if is_over {
                    return Ok(());
                }
            }
        }
    }
}
