//! A task's earlier attempts, which tell why it ran more than once.

use cluster_proto::pb;
use serde::Serialize;

use super::{
    output::printable_lines,
    rows::describe_failure,
    spans::{AttemptSpans, Span},
    units::time,
};
use crate::render::{self, count, printable};

/// For people. All text is safe for a terminal.
#[derive(Clone, Debug, Default, Serialize)]
pub struct AttemptHistory {
    /// Oldest first.
    pub attempts: Vec<AttemptRow>,
    /// Says how many are not recorded, if any.
    pub note: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct AttemptRow {
    pub attempt: u32,
    pub node: String,
    pub started: String,
    pub seconds: f64,
    pub outcome: String,
    pub stderr_end: Vec<String>,
}

impl AttemptHistory {
    pub fn new(job: &pb::Job, task: &pb::Task) -> Self {
        // The coordinator keeps only the latest few, and an older version kept none.
        let first_known = task.earlier_attempts.first().map_or(task.attempts, |kept| kept.attempt);
        Self {
            attempts: task
                .earlier_attempts
                .iter()
                .map(|kept| AttemptRow::new(job, task, kept))
                .collect(),
            note: match first_known.saturating_sub(1) {
                0 => String::new(),
                missing => format!("no record of {} before", count(missing.into(), "attempt")),
            },
        }
    }
}

impl AttemptRow {
    fn new(job: &pb::Job, task: &pb::Task, attempt: &pb::EarlierAttempt) -> Self {
        Self {
            attempt: attempt.attempt,
            node: printable(attempt.node.as_bytes()),
            started: render::local_time(attempt.started_unix_micros),
            seconds: span(attempt).seconds(),
            outcome: describe_failure(job, task, &attempt.outcome.clone().unwrap_or_default()),
            stderr_end: printable_lines(&attempt.stderr_end),
        }
    }

    /// The attempt that gave a task's result, if anything ran. The task must come with content.
    pub fn of_result(job: &pb::Job, task: &pb::Task) -> Option<Self> {
        let AttemptSpans { result, whole, .. } = AttemptSpans::of(task)?;
        let attempt = pb::EarlierAttempt {
            attempt: task.attempts,
            node: task.node.clone(),
            started_unix_micros: whole.start,
            ended_unix_micros: whole.end,
            outcome: result.outcome.clone(),
            stderr_end: result.last_of_stderr(),
            ..<_>::default()
        };
        Some(Self::new(job, task, &attempt))
    }

    /// A line for a task's latest attempt if that has no times: it runs, or its node vanished.
    pub fn summary_without_times(job: &pb::Job, task: &pb::Task) -> Option<String> {
        let is_listed = task.earlier_attempts.iter().any(|kept| kept.attempt == task.attempts);
        if is_listed || task.node.is_empty() || AttemptSpans::of(task).is_some() {
            return None;
        }
        let (node, at) = (printable(task.node.as_bytes()), render::local_time(task.unix_micros));
        let course = match task.result.as_ref().and_then(|result| result.outcome.as_ref()) {
            Some(outcome) => format!("until {at}: {}", describe_failure(job, task, outcome)),
            None if task.state() == pb::TaskState::Running => format!("from {at}: running"),
            None => return None,
        };
        Some(format!("attempt {} on {node}, {course}", task.attempts))
    }

    /// All but its standard error, on one line.
    pub fn summary(&self) -> String {
        let Self { attempt, node, started, seconds, outcome, .. } = self;
        format!("attempt {attempt} on {node}, from {started} for {}: {outcome}", time(*seconds))
    }
}

/// An earlier attempt as `--json` shows it. Scripts rely on these names.
#[derive(Serialize)]
pub struct AttemptJson {
    attempt: u32,
    round: u32,
    node: String,
    started_at: Option<String>,
    ended_at: Option<String>,
    seconds: f64,
    cause: &'static str,
    exit_code: Option<i32>,
    signal: Option<i32>,
    detail: Option<String>,
    stderr_end: String,
}

impl AttemptJson {
    pub fn new(attempt: &pb::EarlierAttempt) -> Self {
        let outcome = attempt.outcome.clone().unwrap_or_default();
        Self {
            attempt: attempt.attempt,
            round: attempt.round,
            node: attempt.node.clone(),
            started_at: render::timestamp(attempt.started_unix_micros),
            ended_at: render::timestamp(attempt.ended_unix_micros),
            seconds: span(attempt).seconds(),
            cause: render::cause_name(outcome.cause()),
            exit_code: outcome.exit_code,
            signal: outcome.signal,
            detail: Some(outcome.detail).filter(|detail| !detail.is_empty()),
            stderr_end: String::from_utf8_lossy(&attempt.stderr_end).into_owned(),
        }
    }
}

fn span(attempt: &pb::EarlierAttempt) -> Span {
    Span { start: attempt.started_unix_micros, end: attempt.ended_unix_micros }
}
