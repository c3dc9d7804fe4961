//! `cluster tasks`: a job's tasks, with how each ended and what it used.

use cluster_proto::pb::{self, Cause, TaskState};

use crate::{
    client::{Globals, connect},
    error::{Exit, Result},
    render::{self, Table, TaskViews, excerpt, micros, notice, size},
};

/// List a job's tasks, with how each ended and what it used
///
/// TIME is how long a task ran, CPU the processor time that it used, and MEMORY its peak. Jobs
/// that move data also show the time spent on that. --json has these for each stage.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A job's id or name, or `last`
    job: String,
    /// Only tasks in these states
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    state: Vec<State>,
    /// Print a line of JSON for each task
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  cluster tasks last
  cluster tasks 7 --state failed,lost
  cluster tasks 7 --state failed --json | jq -r .command";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum State {
    Pending = TaskState::Pending as isize,
    Running = TaskState::Running as isize,
    Succeeded = TaskState::Succeeded as isize,
    Failed = TaskState::Failed as isize,
    Cancelled = TaskState::Cancelled as isize,
    Lost = TaskState::Lost as isize,
    Skipped = TaskState::Skipped as isize,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let client = connect(globals).await?;
    let job = client.find_job(&args.job).await?;
    let views = TaskViews::new(&job);
    let moves_data = job.bytes_in + job.bytes_out > 0;
    let mut headings = vec!["TASK", "LINE", "STATE", "NODE", "TRIES", "TIME", "CPU", "MEMORY"];
    headings.extend(moves_data.then_some("TRANSFER"));
    headings.extend(["COMMAND", "RESULT"]);
    let mut table = Table::new(&headings);

    let states = args.state.iter().map(|&state| state as i32).collect();
    let request = pb::ListTasksRequest { job: job.key, states, ..Default::default() };
    let mut pages = client.pages(request).without_waiting();
    while let Some(tasks) = pages.next().await? {
        match args.json {
            true => render::print_json_lines(tasks.iter().map(|task| views.json(task)))?,
            false => table.print(tasks.iter().map(|task| row(&job, &views, task, moves_data)))?,
        }
    }
    if table.is_empty() && !args.json {
        let counts = render::describe_counts(&job.tasks.unwrap_or_default());
        notice(globals.quiet, format_args!("nothing to list: job {} has {counts}", job.id));
    }
    Ok(Exit::Success)
}

fn row(job: &pb::Job, views: &TaskViews, task: &pb::Task, moves_data: bool) -> Vec<String> {
    let usage = render::usage(task);
    let line = task.item.as_ref().map(|item| item.line).filter(|line| *line > 0);
    let mut cells = vec![
        Some(task.number.to_string()),
        line.map(|line| line.to_string()),
        Some(render::task_state(task.state()).to_owned()),
        Some(task.node.clone()),
        Some(task.attempts.to_string()),
        views.micros(task).map(micros),
        usage.map(|result| micros(result.cpu_micros())),
        render::peak_memory(task).map(size),
    ];
    if moves_data {
        cells.push(
            usage.map(|used| micros(used.download_micros.saturating_add(used.upload_micros))),
        );
    }
    cells.extend([Some(excerpt(&views.command(task), 48)), failure(job, task)]);
    cells.into_iter().map(Option::unwrap_or_default).collect()
}

fn failure(job: &pb::Job, task: &pb::Task) -> Option<String> {
    let outcome = task.result.as_ref()?.outcome.as_ref()?;
    if matches!(outcome.cause(), Cause::Succeeded | Cause::Skipped | Cause::Cancelled) {
        return None;
    }
    let description = render::describe_outcome(outcome);
    let staged = job.spec.as_ref().filter(|spec| spec.stages.len() > 1);
    Some(match staged.filter(|_| outcome.exit_code.or(outcome.signal).is_some()) {
        Some(spec) => {
            format!("stage {}: {description}", render::stage_name(spec, outcome.stage as usize))
        }
        None => description,
    })
}
