//! The words for what the client has to say.

use std::sync::atomic::{AtomicU64, Ordering};

use cluster_client::{Conflict, Notice, RerunReason};
use cluster_task::key::Part;

use super::{count, notice, printable};

const RERUNS_NAMED: u64 = 10;

pub struct ClientNotices {
    quiet: bool,
    reruns: AtomicU64,
}

impl ClientNotices {
    pub fn new(quiet: bool) -> Self {
        Self { quiet, reruns: AtomicU64::new(0) }
    }

    pub fn print(&self, said: Notice) {
        let is_warning = matches!(
            said,
            Notice::OutputsTaken { .. }
                | Notice::LogUndelivered { .. }
                | Notice::HistoryNotWritten { .. }
                | Notice::SharedFilesChanged { .. }
                | Notice::NewerJobsObjectReplaced { .. }
                | Notice::SkipsUnrecorded { .. }
                | Notice::TaskRunsAgain { reason: RerunReason::InputChangedBeside(_), .. }
        );
        let text = match said {
            Notice::CoordinatorLost { address } => {
                format!("lost the coordinator at {address}; waiting for it")
            }
            Notice::CoordinatorBack => "the coordinator is back".to_owned(),
            Notice::InputsElsewhere { job } => {
                format!("job {job} gets its inputs only from the home that submitted it")
            }
            Notice::InputsDeferred { job } => format!(
                "inputs are read once the earlier job has delivered: \
                 run `cluster wait {job}` to send them"
            ),
            Notice::OutputsLeft { job, owner } => format!(
                "job {job} belongs to {owner}, so its outputs are left for them; \
                 an admin can take them with `cluster fetch {job}`"
            ),
            Notice::WaitingToCollect { who } => format!("{who}; waiting for it to finish"),
            Notice::WaitingToDeliver => {
                "waiting for another command that is delivering this job's outputs".to_owned()
            }
            Notice::OutputsTaken { tasks } => format!(
                "warning: the outputs of {} are not delivered here: \
                 `fetch --to`, or another home, has taken them",
                count(tasks, "task")
            ),
            Notice::LogUndelivered { job, task, detail } => format!(
                "warning: the log of task {task} is still on the coordinator: {detail}; \
                 `cluster fetch {job} --to DIR` gets it"
            ),
            Notice::HistoryNotWritten { cause } => {
                format!("warning: {cause}; --resume will know less of this job")
            }
            Notice::SharedFilesChanged { job, tasks } => format!(
                "warning: a --shared file has changed since {} succeeded with it; \
                 to run all with the new one, submit it again with `--resume {job}`",
                count(tasks, "task")
            ),
            Notice::LineIsBack { task, job } => format!(
                "task {task} is skipped, though job {job} did not have its line: if that ran an edit \
                 of it, the files are the edit's, and a job without --incremental puts them right"
            ),
            Notice::NewerJobsObjectReplaced { object, job } => format!(
                "warning: this job has replaced {}, which the newer job {job} had found up to date; \
                 submit that again with `--resume {job}`",
                object.display()
            ),
            Notice::LinesRemoved => {
                "the last job of this name has been removed: if it ran an edit of a line that is now \
                 skipped, the files are the edit's, and a job without --incremental puts them right"
                    .to_owned()
            }
            Notice::SkipsUnrecorded { job } => format!(
                "warning: the newer job {job} has gone without saying which results it found up \
                 to date, so these may replace them; `cluster run` puts that right"
            ),
            Notice::ResumedJobUnfinished { job } => format!(
                "job {job} has not ended, so both may run what it has left; \
                 `cluster cancel {job}` stops it"
            ),
            Notice::PrintedBlocksRunAgain { blocks } => format!(
                "--pipe keeps no copy of printed output, so {} that printed will not be skipped",
                count(blocks, "block")
            ),
            Notice::EnvironmentUnrecorded { job } => format!(
                "this home has no record of job {job}'s --env values, and takes them to be the same"
            ),
            Notice::OutputsUnrecorded { job, tasks } => format!(
                "job {job} skipped {} and has no record of their outputs, which need only be there",
                count(tasks, "task")
            ),
            Notice::TaskRunsAgain { task, reason } => match self
                .reruns
                .fetch_add(1, Ordering::Relaxed)
            {
                ..RERUNS_NAMED => format!("task {task} runs again: {}", describe_rerun(&reason)),
                RERUNS_NAMED => "more tasks that had succeeded run again".to_owned(),
                _ => return,
            },
        };
        notice(self.quiet && !is_warning, printable(text.as_bytes()));
    }
}

pub fn describe_conflict(conflict: Conflict) -> String {
    match conflict {
        Conflict::OutputIsInput => "it is an input, and replacing one needs --in-place".to_owned(),
        Conflict::InputIsOutput => {
            "it is also an output, and replacing an input needs --in-place; \
             --exclude keeps it out of a folder or glob"
                .to_owned()
        }
        Conflict::OutputWrittenBy { task } => format!("task {task} has already written it"),
        Conflict::InputWrittenBy { task } => {
            format!("task {task} has written it, and only --in-place lets it be an input")
        }
        Conflict::NewerJobDelivered { job } => {
            let newer = job.map_or("a newer job".to_owned(), |job| format!("the newer job {job}"));
            format!(
                "{newer} has delivered it since, or found it up to date; `fetch --to DIR` gets this one"
            )
        }
        Conflict::ObjectOfSkippedTask { object, skipped } => {
            format!("output {}: it is that of task {skipped}, which is skipped", object.display())
        }
        Conflict::ReplacedObjectOfSkippedTask { object, skipped } => {
            format!("it has replaced {} of task {skipped}, which was skipped", object.display())
        }
        Conflict::HalfDone { lost } => format!(
            "{} is gone or has changed, but the task has already changed its input in place; \
             restore the input, or `retry` runs the task on it as it is",
            lost.display()
        ),
        Conflict::PartlyReplaced { left } => format!(
            "{} is as it was, but the task has already changed other inputs in place; `wait` for \
             the earlier job delivers the rest, or `retry` runs the task on them as they are",
            left.display()
        ),
        Conflict::InputChangedSince => "it has changed since the task read it; `retry` runs the \
                                        task on it as it is, and `fetch --to DIR` gets this result"
            .to_owned(),
    }
}

fn describe_rerun(reason: &RerunReason) -> String {
    let changed = match reason {
        RerunReason::OutputGone(path) => return format!("its output {} is gone", path.display()),
        RerunReason::InputChangedBeside(path) => {
            let path = path.display();
            return format!("an input has changed, so {path} is changed in place a second time");
        }
        RerunReason::ObjectUnchecked(error) => {
            return format!("this host cannot check {}", printable(error.to_string().as_bytes()));
        }
        RerunReason::EditRemoved => {
            return "a job that has been removed may have run it in another way".to_owned();
        }
        RerunReason::ObjectsUnrecorded => {
            return "this home has no record of its objects".to_owned();
        }
        RerunReason::OutputChanged(path) => &format!("its output {}", path.display()),
        RerunReason::Changed(Part::Commands) => "a command",
        RerunReason::Changed(Part::Paths) => "an --in, --out or --log path",
        RerunReason::Changed(Part::Position) => "its position",
        RerunReason::Changed(Part::Block) => "its block",
        RerunReason::Changed(Part::Image) => "the image",
        RerunReason::Changed(Part::Shell) => "the shell",
        RerunReason::Changed(Part::Directory) => "the working folder",
        RerunReason::Changed(Part::Environment) => "--env",
        RerunReason::Changed(Part::Inputs) => "an input",
    };
    format!("{changed} has changed")
}
