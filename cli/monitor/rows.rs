//! Jobs, nodes and tasks as both live views list them. All text in a row is safe for a terminal.

use cluster_client::steps::spec_of;
use cluster_proto::pb::{self, Cause};
use cluster_task::template::{Templates, Values};
use serde::Serialize;

use crate::render::{self, TaskViews, excerpt, printable, seconds};

/// Of a command in a list.
const COMMAND_CHARACTERS: usize = 500;
/// An agent that is well speaks at least every five seconds.
const NOTABLE_SILENCE_MICROS: u64 = 7_000_000;

#[derive(Clone, Debug, Default, Serialize)]
pub struct JobRow {
    pub id: u64,
    /// Its name, or else its commands or the files that they came from.
    pub title: String,
    pub owner: String,
    pub state: &'static str,
    pub total: u64,
    /// Succeeded or skipped.
    pub done: u64,
    /// Failed or lost.
    pub failed: u64,
    pub cancelled: u64,
    pub running: u64,
    pub pending: u64,
    pub seconds: f64,
    pub seconds_left: Option<f64>,
    pub reason: String,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub sequence: u64,
}

impl JobRow {
    pub fn new(job: &pb::Job) -> Self {
        let tasks = job.tasks.unwrap_or_default();
        let ended = tasks.succeeded + tasks.failed + tasks.lost;
        let is_steady = job.state() == pb::JobState::Running
            && !job.open
            && job.round == 0
            && job.steps.is_empty();
        let running_seconds =
            job.now_unix_micros.saturating_sub(job.started_unix_micros) as f64 / 1e6;
        Self {
            id: job.id,
            title: job.spec.as_ref().map(title).unwrap_or_default(),
            owner: printable(job.owner.as_bytes()),
            state: render::job_state(job.state()),
            total: tasks.total,
            done: tasks.succeeded + tasks.skipped,
            failed: tasks.failed + tasks.lost,
            cancelled: tasks.cancelled,
            running: tasks.running,
            pending: tasks.pending,
            seconds: seconds(render::job_micros(job)),
            seconds_left: (is_steady && ended > 0 && tasks.pending > 0)
                .then(|| running_seconds * (tasks.pending + tasks.running) as f64 / ended as f64),
            reason: printable(job.reason.as_bytes()),
            bytes_in: job.bytes_in,
            bytes_out: job.bytes_out,
            sequence: job.sequence,
        }
    }
}

fn title(spec: &pb::JobSpec) -> String {
    let templates: Vec<_> = spec.stages.iter().map(|stage| &stage.template[..]).collect();
    let choices =
        [spec.name.clone().into_bytes(), templates.join(&b'\n'), spec.sources.join(&b' ')];
    let title = choices.into_iter().find(|title| !title.is_empty());
    title.map_or_else(|| "commands".to_owned(), |title| one_line(&title))
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct NodeRow {
    pub name: String,
    pub state: &'static str,
    pub reason: String,
    pub slots: u32,
    pub busy_slots: u32,
    pub load: Option<Load>,
}

/// Shares are from 0 to 1, and bytes are per second.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Load {
    pub cpu: f64,
    pub io_wait: f64,
    pub memory: f64,
    pub disk: f64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

impl NodeRow {
    pub fn new(node: &pb::Node) -> Self {
        let share = |used: u64, total: u64| used as f64 / total.max(1) as f64;
        let load = node.load.filter(|_| node.connected).map(|load| Load {
            cpu: load.cpu.into(),
            io_wait: load.io_wait.into(),
            memory: share(load.memory_used_bytes, load.memory_total_bytes),
            disk: share(
                load.disk_total_bytes.saturating_sub(load.disk_free_bytes),
                load.disk_total_bytes,
            ),
            received_bytes: load.network_received_bytes,
            sent_bytes: load.network_sent_bytes,
        });
        // A node that takes no work offers no idle slots, which does not make them busy.
        let busy_slots = match node.state() {
            pb::NodeState::Ready => node.slots.saturating_sub(node.idle_slots),
            _ => node.running_tasks.min(node.slots),
        };
        Self {
            name: printable(node.name.as_bytes()),
            state: render::node_state(node.state()),
            reason: match silence(node) {
                Some(silence) if node.reason.is_empty() => silence,
                _ => printable(node.reason.as_bytes()),
            },
            slots: node.slots,
            busy_slots,
            load,
        }
    }
}

/// Such as `silent for 12.0s`, for a node that has stopped answering.
pub fn silence(node: &pb::Node) -> Option<String> {
    let is_silent = !node.connected || node.silent_micros > NOTABLE_SILENCE_MICROS;
    is_silent.then(|| format!("silent for {}", render::micros(node.silent_micros)))
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TaskRow {
    pub job: u64,
    pub task: u64,
    /// Empty unless its job is a run.
    pub step: String,
    pub state: &'static str,
    pub node: String,
    pub attempts: u32,
    /// So far, if it is running.
    pub seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    pub command: String,
    /// Empty unless it failed.
    pub failure: String,
    pub unix_micros: i64,
}

pub struct TaskRows<'a> {
    job: &'a pb::Job,
    views: TaskViews,
}

impl<'a> TaskRows<'a> {
    pub fn new(job: &'a pb::Job) -> Self {
        Self { job, views: TaskViews::new(job) }
    }

    pub fn row(&self, task: &pb::Task) -> TaskRow {
        TaskRow {
            job: self.job.id,
            task: task.number,
            step: printable(self.views.step(task).unwrap_or_default().as_bytes()),
            state: render::task_state(task.state()),
            node: printable(task.node.as_bytes()),
            attempts: task.attempts,
            seconds: self.views.micros(task).map(seconds),
            cpu_seconds: render::usage(task).map(|result| seconds(result.cpu_micros())),
            peak_memory_bytes: render::peak_memory(task),
            command: one_line(&self.views.command(task)),
            failure: failure(self.job, task).unwrap_or_default(),
            unix_micros: task.unix_micros,
        }
    }

    pub fn whole_command(&self, task: &pb::Task) -> String {
        with_line_breaks(&self.views.command(task))
    }
}

/// Why a task failed, if it did.
pub fn failure(job: &pb::Job, task: &pb::Task) -> Option<String> {
    let outcome = task.result.as_ref()?.outcome.as_ref()?;
    outcome.cause().fault().map(|_| describe_failure(job, task, outcome))
}

/// Names the stage too, if the job has several and one of them is to blame.
pub fn describe_failure(job: &pb::Job, task: &pb::Task, outcome: &pb::Outcome) -> String {
    let description = render::describe_outcome(outcome);
    let is_of_a_stage = matches!(
        outcome.cause(),
        Cause::Exited | Cause::Signalled | Cause::TimedOut | Cause::OutOfMemory
    );
    match job.spec.as_ref().map(|spec| spec_of(spec, task)) {
        Some(spec) if spec.stages.len() > 1 && is_of_a_stage => {
            format!("stage {}: {description}", render::stage_name(spec, outcome.stage as usize))
        }
        _ => description,
    }
}

/// The figures are absent until the task ends, and for a stage that it did not reach.
#[derive(Clone, Debug, Serialize)]
pub struct StageRow {
    pub name: String,
    pub command: String,
    pub seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
}

impl StageRow {
    /// A row for each stage, if there are several and the item fits them.
    pub fn of_pipeline(job: &pb::Job, task: &pb::Task) -> Option<Vec<Self>> {
        let spec = Some(spec_of(job.spec.as_ref()?, task)).filter(|spec| spec.stages.len() > 1)?;
        let templates = Templates::parse(spec).ok()?;
        let values = &task.item.as_ref()?.values;
        let row = |stage: usize| {
            let usage = task.result.as_ref().and_then(|result| result.stages.get(stage));
            let slot = usage.map_or(1, |usage| usage.slot);
            let command = templates.expand(stage, &Values { values, task: task.number, slot });
            Some(Self {
                name: render::stage_name(spec, stage),
                command: with_line_breaks(&command.ok()?),
                seconds: usage.map(|usage| seconds(usage.wall_micros)),
                cpu_seconds: usage.map(|usage| seconds(usage.cpu_micros)),
                peak_memory_bytes: usage.map(|usage| usage.peak_memory_bytes),
            })
        };
        (0..spec.stages.len()).map(row).collect()
    }
}

fn with_line_breaks(command: &[u8]) -> String {
    command.split(|&byte| byte == b'\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// A command of several stages or lines, with a mark where each ends.
fn one_line(command: &[u8]) -> String {
    let lines: Vec<_> = command.split(|&byte| byte == b'\n').take(COMMAND_CHARACTERS).collect();
    excerpt(&lines.join(" ↵ ".as_bytes()), COMMAND_CHARACTERS)
}
