//! The last words about a job: what failed, where and why, and what to do next.

use std::collections::BTreeSet;

use cluster_client::{Client, EarlierJob, steps};
use cluster_proto::pb::{self, Cause, JobState, TaskState};
use cluster_task::template::{Templates, Values};

use super::advice::next_steps;
use crate::{
    client,
    error::{Exit, Result},
    render::{self, TaskViews, excerpt, notice, printable},
};

pub const FAILURES_NAMED: usize = 10;
const PROCESSES_NAMED: usize = 8;
const COMMAND_CHARACTERS: usize = 100;
const VALUE_CHARACTERS: usize = 40;
const NOT_FOUND: i32 = 127;
const BROKEN_PIPE: i32 = 141;

/// What the last words need, beyond the job itself.
#[derive(Default)]
pub struct Summary {
    /// The job that `--resume` named.
    pub resumed_job: Option<EarlierJob>,
    /// Of the tasks that left processes running: how many, the first, and the processes' names.
    killing_tasks: u64,
    first_killing_task: u64,
    killed: BTreeSet<String>,
}

impl Summary {
    pub fn add(&mut self, tasks: &[pb::Task]) {
        for (task, result) in tasks.iter().filter_map(|task| Some((task, task.result.as_ref()?))) {
            if !result.killed_processes.is_empty() {
                if self.killing_tasks == 0 {
                    self.first_killing_task = task.number;
                }
                self.killing_tasks += 1;
                let room = PROCESSES_NAMED.saturating_sub(self.killed.len());
                self.killed.extend(result.killed_processes.iter().take(room).cloned());
            }
        }
    }

    fn mention(&self, job: &pb::Job, cluster: &str, quiet: bool) {
        if self.killing_tasks > 0 {
            let names = Vec::from_iter(self.killed.iter().map(|name| printable(name.as_bytes())));
            let others = match self.killing_tasks - 1 {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            let (task, names) = (self.first_killing_task, names.join(", "));
            let text = format!(
                "warning: task {task}{others} left processes running, which were killed: {names}; \
                 end a command with `wait` to let them finish"
            );
            notice(false, text);
        }
        // A run's results are its files.
        if let (skipped @ 1.., []) = (job.tasks.unwrap_or_default().skipped, &job.steps[..]) {
            let place = match self.resumed_job {
                Some(EarlierJob { id, is_removed: true, .. }) => {
                    format!("it went with job {id}, which has been removed")
                }
                Some(EarlierJob { id, is_in_series: true, .. }) => {
                    format!("it is in the job that ran it, which may not be job {id}")
                }
                Some(EarlierJob { id, .. }) => format!("it is in job {id}: `{cluster} logs {id}`"),
                None => "it is in the job that this one resumed".to_owned(),
            };
            let skipped = render::count(skipped, "skipped task");
            let is_missed = self.resumed_job.is_some_and(|earlier| earlier.has_printed);
            notice(
                quiet && !is_missed,
                format!("the output of {skipped} is not printed again; {place}"),
            );
        }
    }
}

pub async fn conclude(
    client: &Client,
    job: &pb::Job,
    spec: &pb::JobSpec,
    summary: &Summary,
    quiet: bool,
) -> Result<Exit> {
    let (id, counts) = (job.id, job.tasks.unwrap_or_default());
    let cluster = client::program(client);
    summary.mention(job, cluster, quiet);
    if job.discarding_tasks > 0 {
        let key = if steps::is_run(spec) { "their step's `out`" } else { "--out" };
        let tasks = render::count(job.discarding_tasks, "task");
        notice(
            quiet,
            format!(
                "{tasks} left new or changed files, which were discarded: name them with {key}"
            ),
        );
    }
    let time = render::micros(render::job_micros(job));
    let tally = format!("job {id}: {} in {time}", render::describe_counts(&counts));
    if job.state() == JobState::Succeeded {
        notice(quiet || spec.broadcast, tally);
        return Ok(Exit::Success);
    }
    // Every node matters to a broadcast.
    let most = if spec.broadcast { usize::MAX } else { FAILURES_NAMED };
    let failures = failures(client, job, spec, most).await?;
    let views = TaskViews::new(&pb::Job { spec: Some(spec.clone()), ..Default::default() });
    let mut lines: Vec<String> = failures.iter().map(|task| describe(task, spec, &views)).collect();
    if let unnamed @ 1.. = (counts.failed + counts.lost).saturating_sub(failures.len() as u64) {
        lines.push(format!("and {unnamed} more: `{cluster} tasks {id} --state failed` lists them"));
    }
    if steps::is_run(spec) && job.reason.is_empty() && counts.cancelled > 0 && !failures.is_empty()
    {
        lines.push("what depends on a failed task has not run, and counts as cancelled".to_owned());
    }
    match if spec.broadcast { "" } else { job.reason.as_str() } {
        "" => lines.push(tally),
        reason => lines.push(format!("{tally}; {}", printable(reason.as_bytes()))),
    }
    let not_found = |task: &pb::Task| outcome(task).exit_code == Some(NOT_FOUND);
    if !client.is_local() && failures.iter().any(not_found) {
        let sending = if job.steps.is_empty() { "--env PATH" } else { "env = [\"PATH\"]" };
        lines.push(format!(
            "hint: exit code {NOT_FOUND} means that a command was not found on that node; \
             tasks have the agent's PATH, unless you send yours with {sending}"
        ));
    }
    let is_broken_pipe = |task: &pb::Task| {
        outcome(task).exit_code == Some(BROKEN_PIPE)
            && views.templates(task).is_some_and(Templates::use_pipefail)
    };
    if failures.iter().any(is_broken_pipe) {
        lines.push(format!(
            "hint: under pipefail, exit code {BROKEN_PIPE} means that a reader such as `head` left \
             early; `awk 'NR <= 10'` reads on to the end"
        ));
    }
    let advice = next_steps(client, job, spec, &failures).await?;
    lines.extend(advice.iter().map(|step| format!("hint: {step}")));
    notice(false, lines.join("\n"));
    Ok(Exit::Failure)
}

/// For a broadcast that nobody will wait for any longer.
pub async fn name_failed_nodes(client: &Client, job: &pb::Job) -> Result<()> {
    let spec = job.spec.clone().unwrap_or_default();
    for task in failures(client, job, &spec, usize::MAX).await? {
        notice(false, describe(&task, &spec, &TaskViews::new(job)));
    }
    Ok(())
}

pub async fn failures(
    client: &Client,
    job: &pb::Job,
    spec: &pb::JobSpec,
    most: usize,
) -> Result<Vec<pb::Task>> {
    let mut states = vec![TaskState::Failed.into(), TaskState::Lost.into()];
    if spec.broadcast {
        states.extend([TaskState::Cancelled, TaskState::Running].map(i32::from));
    }
    let limit = most.try_into().unwrap_or(0);
    let mut pages =
        client.pages(pb::ListTasksRequest { job: job.key, states, limit, ..Default::default() });
    let mut found = Vec::new();
    while found.len() < most
        && let Some(tasks) = pages.next().await?
    {
        found.extend(tasks.into_iter().take(most - found.len()));
    }
    Ok(found)
}

fn describe(task: &pb::Task, spec: &pb::JobSpec, views: &TaskViews) -> String {
    let (spec, templates) = (steps::spec_of(spec, task), views.templates(task));
    let (item, outcome) = (task.item.clone().unwrap_or_default(), outcome(task));
    let mut why = render::describe_outcome(&outcome);
    if spec.broadcast {
        let verdict = match task.state() {
            TaskState::Failed => format!("failed: {why}"),
            _ => "did not answer".to_owned(),
        };
        return format!("node {} {verdict}", printable(item.node.as_bytes()));
    }
    let mut text = format!("task {}", task.number);
    if let Some(step) = views.step(task) {
        let values = views.values(task).0.first().map(|value| excerpt(value, VALUE_CHARACTERS));
        let values = values.map(|first| format!(", for {first}")).unwrap_or_default();
        text += &format!(" (step {}{values})", printable(step.as_bytes()));
    }
    match spec.sources.get(item.source as usize).filter(|name| !name.is_empty()) {
        _ if item.line == 0 => {}
        Some(source) => text += &format!(" ({}, line {})", printable(source), item.line),
        None => text += &format!(" (line {})", item.line),
    }
    text += if task.state() == TaskState::Lost { " was lost" } else { " failed" };
    let result = task.result.clone().unwrap_or_default();
    let stage = outcome.stage as usize;
    let in_stage = outcome.cause().fault() == Some(cluster_proto::outcome::Fault::Task)
        && outcome.cause() != Cause::MissingOutput;
    if spec.stages.len() > 1 && in_stage {
        text += &format!(" in stage {}", render::stage_name(spec, stage));
    }
    if !task.node.is_empty() {
        text += &format!(" on {}", printable(task.node.as_bytes()));
    }
    if task.attempts > 1 {
        why += &format!(", after {} attempts", task.attempts);
    }
    text += &format!(": {why}");
    let slot = result.stages.last().map_or(0, |stage| stage.slot);
    let values = Values { values: &item.values, task: task.number, slot };
    if let Some(command) = templates.and_then(|templates| templates.expand(stage, &values).ok()) {
        text += &format!("\n    {}", excerpt(&command, COMMAND_CHARACTERS));
    }
    if spec.files.as_ref().is_some_and(|files| files.keep_failed)
        && !result.kept_directory.is_empty()
    {
        text += &format!("\n    its folder is kept at {}", printable(&result.kept_directory));
    }
    text
}

pub fn outcome(task: &pb::Task) -> pb::Outcome {
    task.result.as_ref().and_then(|result| result.outcome.clone()).unwrap_or_default()
}
