//! Jobs, tasks and nodes as `--json` shows them. Scripts rely on these names.

mod settings;

use bytes::Bytes;
use cluster_client::steps::{self, ByStep, Step, spec_of, step_of};
use cluster_proto::pb::{self, TaskState};
use cluster_task::template::{Templates, Values};
use serde::Serialize;
use serde_json::{Value, json};

use self::settings::settings_json;
pub use self::settings::{describe_settings, exact_duration, exact_size, submit_line};
use super::{
    ItemView, cause_name, job_micros, job_state, node_state, seconds, stage_name, task_state,
    timestamp,
};

pub fn job_json(job: &pb::Job) -> Value {
    // Without its items, it would read standard input instead.
    let is_whole =
        |spec: &&pb::JobSpec| spec.command_line.as_ref().is_some_and(|of| !of.arguments_omitted);
    let steps = Vec::from_iter(steps::of(job));
    let step_json = |step: &Step| {
        let after = step.after.iter().filter_map(|earlier| steps.get(*earlier as usize));
        json!({
            "name": step.name,
            "after": Vec::from_iter(after.map(|earlier| earlier.name)),
            "open": step.is_open,
            "tasks": counts_json(step.tasks),
        })
    };
    json!({
        "id": job.id,
        "name": job.spec.as_ref().and_then(|spec| unless_empty(&spec.name)),
        "owner": job.owner,
        "state": job_state(job.state()),
        "finished": job.finished,
        "open": job.open,
        "stuck": job.stuck,
        "reason": unless_empty(&job.reason),
        "hint": unless_empty(&job.hint),
        "notices": job.notices,
        "tasks": counts_json(job.tasks.unwrap_or_default()),
        "steps": (!steps.is_empty()).then(|| Vec::from_iter(steps.iter().map(step_json))),
        "uncollected": job.uncollected,
        "submitted_at": timestamp(job.submitted_unix_micros),
        "started_at": timestamp(job.started_unix_micros),
        "finished_at": timestamp(job.finished_unix_micros),
        "seconds": seconds(job_micros(job)),
        "task_seconds": seconds(job.wall_micros),
        "cpu_seconds": seconds(job.cpu_micros),
        "bytes_in": job.bytes_in,
        "bytes_out": job.bytes_out,
        "settings": job.spec.as_ref().map(settings_json),
        "command_line": job.spec.as_ref().filter(is_whole).and_then(|spec| submit_line(spec, "cluster")),
    })
}

fn counts_json(tasks: pb::TaskCounts) -> Value {
    json!({
        "total": tasks.total,
        "pending": tasks.pending,
        "running": tasks.running,
        "succeeded": tasks.succeeded,
        "failed": tasks.failed,
        "cancelled": tasks.cancelled,
        "lost": tasks.lost,
        "skipped": tasks.skipped,
    })
}

pub fn node_json(node: &pb::Node) -> Value {
    let capacity = node.capacity.clone().unwrap_or_default();
    let rounded = |fraction: f32| (f64::from(fraction) * 1e3).round() / 1e3;
    json!({
        "name": node.name,
        "state": node_state(node.state()),
        "reason": unless_empty(&node.reason),
        "connected": node.connected,
        "silent_seconds": seconds(node.silent_micros),
        "version": node.version,
        "slots": node.slots,
        "idle_slots": node.idle_slots,
        "memory_bytes": capacity.memory_bytes,
        "resources": capacity.named,
        "labels": node.labels,
        "running": node.running_tasks,
        "queued": node.queued_tasks,
        "succeeded": node.succeeded,
        "failed": node.failed,
        "load": node.load.map(|load| json!({
            "cpu": rounded(load.cpu),
            "io_wait": rounded(load.io_wait),
            "memory_used_bytes": load.memory_used_bytes,
            "memory_total_bytes": load.memory_total_bytes,
            "disk_free_bytes": load.disk_free_bytes,
            "disk_total_bytes": load.disk_total_bytes,
            "disk_read_bytes_per_second": load.disk_read_bytes,
            "disk_written_bytes_per_second": load.disk_written_bytes,
            "network_received_bytes_per_second": load.network_received_bytes,
            "network_sent_bytes_per_second": load.network_sent_bytes,
        })),
    })
}

/// Describes the tasks of one job.
pub struct TaskViews {
    spec: pb::JobSpec,
    /// Absent if a newer version wrote them in a way that this one cannot read.
    templates: ByStep<Option<Templates>>,
    now_unix_micros: i64,
}

/// A struct, unlike the others, since there may be millions to print.
#[derive(Serialize)]
pub struct TaskView<'a> {
    task: u64,
    step: Option<String>,
    line: Option<u64>,
    command: String,
    state: &'static str,
    node: Option<&'a str>,
    attempts: u32,
    exit_code: Option<i32>,
    signal: Option<i32>,
    seconds: Option<f64>,
    cause: Option<&'static str>,
    detail: Option<&'a str>,
    cpu_seconds: Option<f64>,
    peak_memory_bytes: Option<u64>,
    queued_seconds: Option<f64>,
    download_seconds: Option<f64>,
    upload_seconds: Option<f64>,
    bytes_in: Option<u64>,
    bytes_out: Option<u64>,
    peer_bytes_in: Option<u64>,
    kept_directory: Option<String>,
    stages: Vec<StageView>,
}

#[derive(Serialize)]
struct StageView {
    name: String,
    wait_seconds: f64,
    seconds: f64,
    cpu_seconds: f64,
    peak_memory_bytes: u64,
}

impl TaskViews {
    pub fn new(job: &pb::Job) -> Self {
        let spec = job.spec.clone().unwrap_or_default();
        let templates = ByStep::new(&spec, |spec| Templates::parse(spec).ok());
        Self { templates, spec, now_unix_micros: job.now_unix_micros }
    }

    pub fn templates(&self, task: &pb::Task) -> Option<&Templates> {
        self.templates.of(task)?.as_ref()
    }

    /// The name of its step, in a run.
    pub fn step(&self, task: &pb::Task) -> Option<&str> {
        self.spec.steps.get(step_of(task)).map(|step| step.name.as_str())
    }

    /// Its item's values, and their names. In a run, those are of its lists, without its paths.
    pub fn values<'a>(&'a self, task: &'a pb::Task) -> (&'a [Bytes], &'a [Bytes]) {
        let values = task.item.as_ref().map_or(&[][..], |item| &item.values);
        let options = spec_of(&self.spec, task).template_options.as_ref();
        let names = options.map_or(&[][..], |options| &options.column_names);
        (
            if self.spec.steps.is_empty() {
                values
            } else {
                &values[..names.len().min(values.len())]
            },
            names,
        )
    }

    pub fn item<'a>(&'a self, task: &'a pb::Task) -> ItemView<'a> {
        let (values, names) = self.values(task);
        ItemView::new(values, names)
    }

    /// A line for each stage, or the bare item if it does not fit the templates.
    pub fn command(&self, task: &pb::Task) -> Vec<u8> {
        let values = task.item.as_ref().map_or(&[][..], |item| &item.values);
        let first_stage = task.result.as_ref().and_then(|result| result.stages.first());
        let slot = first_stage.map_or(1, |stage| stage.slot);
        let filled = Values { values, task: task.number, slot };
        let command = self.templates(task).and_then(|templates| templates.display(&filled).ok());
        command.unwrap_or_else(|| values.join(&b' '))
    }

    /// How long it ran, or has run so far.
    pub fn micros(&self, task: &pb::Task) -> Option<u64> {
        let so_far = self.now_unix_micros.saturating_sub(task.unix_micros).max(0);
        match task.state() {
            TaskState::Running if task.unix_micros != 0 => Some(so_far.unsigned_abs()),
            _ => usage(task).map(pb::TaskResult::wall_micros),
        }
    }

    pub fn json<'a>(&self, task: &'a pb::Task) -> TaskView<'a> {
        let result = task.result.as_ref();
        let outcome = result.and_then(|result| result.outcome.as_ref());
        let stage = |(index, stage): (usize, &pb::StageUsage)| StageView {
            name: stage_name(spec_of(&self.spec, task), index),
            wait_seconds: seconds(stage.wait_micros),
            seconds: seconds(stage.wall_micros),
            cpu_seconds: seconds(stage.cpu_micros),
            peak_memory_bytes: stage.peak_memory_bytes,
        };
        let kept = result.map(|result| &result.kept_directory).filter(|path| !path.is_empty());
        TaskView {
            task: task.number,
            step: self.step(task).map(str::to_owned),
            line: task.item.as_ref().map(|item| item.line).filter(|line| *line > 0),
            command: String::from_utf8_lossy(&self.command(task)).into_owned(),
            state: task_state(task.state()),
            node: unless_empty(&task.node),
            attempts: task.attempts,
            exit_code: outcome.and_then(|outcome| outcome.exit_code),
            signal: outcome.and_then(|outcome| outcome.signal),
            seconds: self.micros(task).map(seconds),
            cause: outcome.map(|outcome| cause_name(outcome.cause())),
            detail: outcome.and_then(|outcome| unless_empty(&outcome.detail)),
            cpu_seconds: usage(task).map(|result| seconds(result.cpu_micros())),
            peak_memory_bytes: peak_memory(task),
            queued_seconds: result.map(|result| seconds(result.queued_micros)),
            download_seconds: result.map(|result| seconds(result.download_micros)),
            upload_seconds: result.map(|result| seconds(result.upload_micros)),
            bytes_in: result.map(|result| result.bytes_in),
            bytes_out: result.map(|result| result.bytes_out),
            peer_bytes_in: result.map(|result| result.peer_bytes_in),
            kept_directory: kept.map(|path| String::from_utf8_lossy(path).into_owned()),
            stages: result
                .iter()
                .flat_map(|result| &result.stages)
                .enumerate()
                .map(stage)
                .collect(),
        }
    }
}

/// A task's result, if anything ran.
pub fn usage(task: &pb::Task) -> Option<&pb::TaskResult> {
    task.result.as_ref().filter(|result| !result.stages.is_empty())
}

pub fn peak_memory(task: &pb::Task) -> Option<u64> {
    usage(task)?.stages.iter().map(|stage| stage.peak_memory_bytes).max()
}

fn unless_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
