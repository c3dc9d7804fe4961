//! The report as people read it: the verdict first, then the figures behind it.

use super::figures::{FailureGroup, Report};
use crate::{
    error::Result,
    monitor::units::{percent, time},
    render::{self, count, size},
};

const WIDTH: usize = 88;
const LABEL_WIDTH: usize = 11;
/// More rows than this are left to `--json`.
const ROWS: usize = 32;
const NOTABLE_QUEUED_SECONDS: f64 = 0.1;

pub fn print(report: &Report) -> Result<()> {
    render::print(summary(report))?;
    let stages = report.stages.iter().chain(&report.steps).map(|stage| {
        let seconds = stage.seconds.as_ref();
        vec![
            stage.name.clone(),
            stage.runs.to_string(),
            seconds.map(|seconds| time(seconds.p50)).unwrap_or_default(),
            seconds.map(|seconds| time(seconds.max)).unwrap_or_default(),
            time(stage.wall_seconds),
            time(stage.cpu_seconds),
            time(stage.wait_seconds),
            size(stage.peak_memory_bytes),
        ]
    });
    let part = if report.steps.is_empty() { "STAGE" } else { "STEP" };
    let headings = [part, "RUNS", "MEDIAN", "MAX", "WALL", "CPU", "WAITED", "PEAK MEMORY"];
    section(&headings, Vec::from_iter(stages).into_iter())?;
    let path = report.critical_path.iter().map(|link| {
        let (task, command) =
            (format!("task {}", link.task), render::excerpt(link.command.as_bytes(), 40));
        vec![
            task,
            link.step.clone(),
            time(link.wait_seconds),
            time(link.seconds),
            link.node.clone(),
            command,
        ]
    });
    section(&["CRITICAL PATH", "STEP", "WAITED", "TIME", "NODE", "COMMAND"], path)?;
    let nodes = report.nodes.iter().map(|node| {
        vec![
            node.name.clone(),
            node.tasks.to_string(),
            node.failed.to_string(),
            percent(node.busy),
            time(node.wall_seconds),
            time(node.cpu_seconds),
            time(node.transfer_seconds),
            size(node.bytes_in),
            size(node.bytes_out),
        ]
    });
    section(&["NODE", "TASKS", "FAILED", "BUSY", "WALL", "CPU", "TRANSFER", "IN", "OUT"], nodes)?;
    let slowest = report.slowest.iter().map(|slow| {
        let command = render::excerpt(slow.command.as_bytes(), 60);
        vec![format!("task {}", slow.task), time(slow.seconds), slow.node.clone(), command]
    });
    section(&["SLOWEST", "TIME", "NODE", "COMMAND"], slowest)?;
    section(&["FAILED", "CAUSE", "TASKS", "NODES"], report.failures.iter().map(failure_row))
}

fn summary(report: &Report) -> String {
    let name = report.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let mut text = format!(
        "Job {}{}, {}: {} in {}, on {} with {}\n\n",
        report.id,
        render::printable(name.as_bytes()),
        report.state,
        match report.measured_tasks {
            0 => "no task ended".to_owned(),
            tasks => count(tasks, "task"),
        },
        time(report.elapsed_seconds),
        count(report.nodes.len() as u64, "node"),
        count(report.slots, "slot"),
    );
    let judgement = &report.judgement;
    text += &paragraph("Verdict", judgement.verdict.map_or("none", Into::into));
    text += &paragraph("", &judgement.explanation);
    for (index, advice) in judgement.advice.iter().enumerate() {
        text += &paragraph(if index == 0 { "To change" } else { "" }, advice);
    }
    if judgement.verdict.is_some() {
        text += &paragraph("Network", &report.network.explanation);
        let shares = &report.time;
        let parts = [
            (shares.cpu, "computing"),
            (shares.waiting, "running without a CPU"),
            (shares.network, "idle for transfers"),
            (shares.stragglers, "idle behind stragglers"),
            (shares.input, "idle for input"),
            (shares.other, "otherwise idle"),
        ];
        let shown = parts.into_iter().filter(|(share, _)| *share >= 0.005);
        let parts: Vec<_> =
            shown.map(|(share, what)| format!("{} {what}", percent(share))).collect();
        text += &paragraph("Slot time", &parts.join(", "));
    }
    if let Some(seconds) = &report.seconds {
        let [min, p50, p90, p99, max] =
            [seconds.min, seconds.p50, seconds.p90, seconds.p99, seconds.max].map(time);
        let line = format!("min {min}, p50 {p50}, p90 {p90}, p99 {p99}, max {max}");
        text += &paragraph("Durations", &line);
    }
    if !report.critical_path.is_empty() {
        let path = || report.critical_path.iter();
        let line = format!(
            "The critical path has {}, which ran for {} and waited for {}. More nodes can shorten \
             only the wait.",
            count(path().len() as u64, "task"),
            time(path().map(|link| link.seconds).sum()),
            time(path().map(|link| link.wait_seconds).sum()),
        );
        text += &paragraph("Path", &line);
    }
    if report.queued_seconds >= NOTABLE_QUEUED_SECONDS {
        text +=
            &paragraph("Queued", &format!("{} before any task ran", time(report.queued_seconds)));
    }
    text
}

/// Wraps `body` in a column beside its label.
fn paragraph(label: &str, body: &str) -> String {
    let mut text = format!("{label:width$}", width = LABEL_WIDTH - 1);
    let mut column = text.len();
    for word in render::printable(body.as_bytes()).split(' ') {
        if column + 1 + word.len() > WIDTH && column > LABEL_WIDTH {
            column = LABEL_WIDTH - 1;
            text += &format!("\n{:column$}", "");
        }
        text += &format!(" {word}");
        column += 1 + word.len();
    }
    text + "\n"
}

fn section(headings: &[&str], rows: impl ExactSizeIterator<Item = Vec<String>>) -> Result<()> {
    let total = rows.len();
    if total > 0 {
        render::print("\n")?;
        render::table(headings, rows.take(ROWS))?;
    }
    if total > ROWS {
        render::print(format!("and {} more, which --json lists\n", total - ROWS))?;
    }
    Ok(())
}

fn failure_row(group: &FailureGroup) -> Vec<String> {
    let stage = group.stage.as_ref().map(|stage| format!("stage {stage}: "));
    let stage =
        stage.or(group.step.as_ref().map(|step| format!("step {step}: "))).unwrap_or_default();
    let mut tasks: Vec<_> = group.tasks.iter().map(u64::to_string).collect();
    if group.count > tasks.len() as u64 {
        tasks.push("…".to_owned());
    }
    let nodes = group.nodes.iter().map(|node| format!("{} ({})", node.name, node.count));
    vec![
        group.count.to_string(),
        stage + &render::excerpt(group.description.as_bytes(), 60),
        tasks.join(", "),
        nodes.collect::<Vec<_>>().join(", "),
    ]
}
