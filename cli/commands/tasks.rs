//! `cluster tasks`: a job's tasks, with how each ended and what it used.

use cluster_proto::pb::{self, TaskState};
use serde::Serialize;

use crate::{
    client::{Globals, connect},
    error::{Exit, Result},
    monitor::{
        history::{AttemptHistory, AttemptJson, AttemptRow},
        queries, rows,
    },
    render::{self, Table, TaskView, TaskViews, excerpt, micros, notice, size},
};

/// List a job's tasks, with how each ended and what it used
///
/// TIME is how long a task ran, CPU the processor time that it used, and MEMORY its peak. Jobs
/// that move data also show the time spent on that. --json has these for each stage.
///
/// With TASK, each of its attempts follows: where and when it ran, how it ended, and the end of
/// its standard error.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A job's id or name, or `last`
    job: String,
    /// Only this task, with its attempts
    #[arg(value_parser = clap::value_parser!(u64).range(1..), conflicts_with = "state")]
    task: Option<u64>,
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
  cluster tasks 7 42                      Why did task 42 run twice?
  cluster tasks 7 --state failed --json | jq -r .command";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum State {
    Pending = TaskState::Pending as isize,
    Running = TaskState::Running as isize,
    Succeeded = TaskState::Succeeded as isize,
    Failed = TaskState::Failed as isize,
    Cancelled = TaskState::Cancelled as isize,
    Lost = TaskState::Lost as isize,
    Skipped = TaskState::Skipped as isize,
}

#[derive(Serialize)]
struct TaskWithHistory<'a> {
    #[serde(flatten)]
    task: TaskView<'a>,
    earlier_attempts: Vec<AttemptJson>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let client = connect(globals).await?;
    let job = client.find_job(&args.job).await?;
    let views = TaskViews::new(&job);
    let moves_data = job.bytes_in + job.bytes_out > 0;
    let origin = if job.steps.is_empty() { "LINE" } else { "STEP" };
    let mut headings = vec!["TASK", origin, "STATE", "NODE", "TRIES", "TIME", "CPU", "MEMORY"];
    headings.extend(moves_data.then_some("TRANSFER"));
    headings.extend(["COMMAND", "RESULT"]);
    let mut table = Table::new(&headings);

    if let Some(number) = args.task {
        let task = queries::task_in_full(&client, &job, number).await?;
        if args.json {
            let earlier_attempts = task.earlier_attempts.iter().map(AttemptJson::new).collect();
            render::print_json(&TaskWithHistory { task: views.json(&task), earlier_attempts })?;
        } else {
            table.print([row(&job, &views, &task, moves_data)])?;
            render::print(describe_attempts(&job, &task))?;
        }
        return Ok(Exit::Success);
    }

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
        views.step(task).map(str::to_owned).or(line.map(|line| line.to_string())),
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
    // A task that succeeded may have had processes killed.
    let detail = || Some(excerpt(task.result.as_ref()?.outcome.as_ref()?.detail.as_bytes(), 100));
    cells.extend([
        Some(excerpt(&views.command(task), 48)),
        rows::failure(job, task).or_else(detail),
    ]);
    cells.into_iter().map(Option::unwrap_or_default).collect()
}

fn describe_attempts(job: &pb::Job, task: &pb::Task) -> String {
    let AttemptHistory { attempts, note } = AttemptHistory::new(job, task);
    let mut text = if note.is_empty() { note } else { format!("\n{note}\n") };
    for attempt in attempts.into_iter().chain(AttemptRow::of_result(job, task)) {
        text += &format!("\n{}\n", attempt.summary());
        text.extend(attempt.stderr_end.iter().map(|line| format!("    {line}\n")));
    }
    text.extend(AttemptRow::summary_without_times(job, task).map(|line| format!("\n{line}\n")));
    text
}
