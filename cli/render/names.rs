//! The words for states, outcomes and tasks.

use std::borrow::Cow;

use cluster_proto::pb::{self, Cause, JobState, NodeState, TaskState};

use super::{excerpt, printable};

pub fn job_state(state: JobState) -> &'static str {
    match state {
        JobState::Unspecified => "unknown",
        JobState::Pending => "pending",
        JobState::Running => "running",
        JobState::Paused => "paused",
        JobState::Succeeded => "succeeded",
        JobState::Failed => "failed",
        JobState::Cancelled => "cancelled",
    }
}

pub fn task_state(state: TaskState) -> &'static str {
    match state {
        TaskState::Unspecified => "unknown",
        TaskState::Pending => "pending",
        TaskState::Running => "running",
        TaskState::Succeeded => "succeeded",
        TaskState::Failed => "failed",
        TaskState::Cancelled => "cancelled",
        TaskState::Lost => "lost",
        TaskState::Skipped => "skipped",
    }
}

pub fn node_state(state: NodeState) -> &'static str {
    match state {
        NodeState::Unspecified => "unknown",
        NodeState::Ready => "ready",
        NodeState::Draining => "draining",
        NodeState::Quarantined => "quarantined",
        NodeState::Lost => "lost",
    }
}

/// The name that JSON gives a cause.
pub fn cause_name(cause: Cause) -> &'static str {
    match cause {
        Cause::Unspecified => "unknown",
        Cause::Succeeded => "succeeded",
        Cause::Skipped => "skipped",
        Cause::Cancelled => "cancelled",
        Cause::Exited => "exited",
        Cause::Signalled => "signalled",
        Cause::TimedOut => "timed_out",
        Cause::OutOfMemory => "out_of_memory",
        Cause::MissingOutput => "missing_output",
        Cause::NodeFault => "node_fault",
        Cause::NodeLost => "node_lost",
        Cause::NodeStopped => "node_stopped",
        Cause::InputLost => "input_lost",
        Cause::BadInput => "bad_input",
        Cause::Undelivered => "undelivered",
    }
}

/// `SIGSEGV`, or `signal 40` for one without a name.
pub fn signal_name(signal: i32) -> Cow<'static, str> {
    macro_rules! names {
        ($($name:ident)*) => {
            match signal {
                $(libc::$name => stringify!($name).into(),)*
                _ => format!("signal {signal}").into(),
            }
        };
    }
    names!(
        SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
        SIGPIPE SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGIO SIGPWR SIGSYS
    )
}

/// How an attempt ended, such as `exit code 3` or `killed by SIGSEGV`. Safe for a terminal.
pub fn describe_outcome(outcome: &pb::Outcome) -> String {
    let summary = match (outcome.cause(), outcome.exit_code, outcome.signal) {
        (Cause::Exited, Some(code), _) => format!("exit code {code}"),
        (Cause::Signalled, _, Some(signal)) => format!("killed by {}", signal_name(signal)),
        (Cause::Unspecified, ..) => "failed".to_owned(),
        (cause, ..) => cause_name(cause).replace('_', " "),
    };
    match excerpt(outcome.detail.as_bytes(), 1000) {
        detail if detail.is_empty() => summary,
        detail if detail.starts_with(&summary) => detail,
        detail => format!("{summary}: {detail}"),
    }
}

/// A stage's name, or else its number from 1.
pub fn stage_name(spec: &pb::JobSpec, stage: usize) -> String {
    match spec.stages.get(stage) {
        Some(stage) if !stage.name.is_empty() => printable(stage.name.as_bytes()),
        _ => (stage + 1).to_string(),
    }
}

/// `3 succeeded, 1 failed`: the states that any task is in.
pub fn describe_counts(counts: &pb::TaskCounts) -> String {
    let parts: Vec<String> = [
        (counts.succeeded, TaskState::Succeeded),
        (counts.skipped, TaskState::Skipped),
        (counts.failed, TaskState::Failed),
        (counts.lost, TaskState::Lost),
        (counts.cancelled, TaskState::Cancelled),
        (counts.running, TaskState::Running),
        (counts.pending, TaskState::Pending),
    ]
    .into_iter()
    .filter(|(number, _)| *number > 0)
    .map(|(number, state)| format!("{number} {}", task_state(state)))
    .collect();
    if parts.is_empty() { "no tasks".to_owned() } else { parts.join(", ") }
}

/// The time from a job's submission to its end, or to now.
pub fn job_micros(job: &pb::Job) -> u64 {
    let end = if job.finished { job.finished_unix_micros } else { job.now_unix_micros };
    end.saturating_sub(job.submitted_unix_micros).try_into().unwrap_or(0)
}
