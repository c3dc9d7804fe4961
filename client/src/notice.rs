//! What a client has to say that stops nothing.

use std::path::PathBuf;

use cluster_proto::{
    bucket::BucketError,
    ids::{JobId, TaskNumber},
};
use cluster_task::key::Part;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Calls have failed for a while, and are being repeated.
    CoordinatorLost {
        address: String,
    },
    CoordinatorBack,
    /// Only the home that submitted the job can send its inputs.
    InputsElsewhere {
        job: JobId,
    },
    /// The inputs of a detached job cannot be read until the job before it has delivered.
    InputsDeferred {
        job: JobId,
    },
    /// The job is somebody else's, so its outputs are not collected.
    OutputsLeft {
        job: JobId,
        owner: String,
    },
    /// With the coordinator's words for the other collector.
    WaitingToCollect {
        who: String,
    },
    /// For another process of this home.
    WaitingToDeliver,
    /// These tasks' files were fetched to another folder, or from another home.
    OutputsTaken {
        tasks: u64,
    },
    /// The task had failed already. The coordinator keeps its logs.
    LogUndelivered {
        job: JobId,
        task: TaskNumber,
        detail: String,
    },
    /// A later job will know less of what this one did.
    HistoryNotWritten {
        cause: String,
    },
    /// The job to be resumed is taken to have had the new job's variables.
    EnvironmentUnrecorded {
        job: JobId,
    },
    /// Nobody recorded the files of these tasks, so they need only be there.
    OutputsUnrecorded {
        job: JobId,
        tasks: u64,
    },
    TaskRunsAgain {
        task: TaskNumber,
        reason: RerunReason,
    },
    /// The task is skipped, though this later job lacked its line, and may have run an edit of it.
    LineIsBack {
        task: TaskNumber,
        job: JobId,
    },
    /// The first of the objects that a job has replaced since this newer one found them up to date.
    NewerJobsObjectReplaced {
        object: PathBuf,
        job: JobId,
    },
    /// The same, but the later job has been removed, so its lines are not known.
    LinesRemoved,
    /// This newer run of the workflow has been removed before this home learnt what it skipped.
    SkipsUnrecorded {
        job: JobId,
    },
    /// A retry runs with other shared files than these tasks had.
    SharedFilesChanged {
        job: JobId,
        tasks: u64,
    },
    /// The job to be resumed has not ended, so both may run what it has left.
    ResumedJobUnfinished {
        job: JobId,
    },
    /// Their output was not kept, so these blocks run again.
    PrintedBlocksRunAgain {
        blocks: u64,
    },
}

/// Why a task that has succeeded must run again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RerunReason {
    Changed(Part),
    /// A later job of its name differed, and is no longer there to say what it ran.
    EditRemoved,
    OutputGone(PathBuf),
    OutputChanged(PathBuf),
    /// Another input has changed, and this one holds the task's earlier result.
    InputChangedBeside(PathBuf),
    /// This client cannot tell whether an object has changed.
    ObjectUnchecked(BucketError),
    /// Nobody recorded which versions of its objects the task had.
    ObjectsUnrecorded,
}

/// Why a task may not read or write a path. It fails that task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Conflict {
    OutputIsInput,
    InputIsOutput,
    OutputWrittenBy {
        task: TaskNumber,
    },
    InputWrittenBy {
        task: TaskNumber,
    },
    NewerJobDelivered {
        job: Option<JobId>,
    },
    ObjectOfSkippedTask {
        object: PathBuf,
        skipped: TaskNumber,
    },
    /// The same, found too late. It fails the command that follows the job.
    ReplacedObjectOfSkippedTask {
        object: PathBuf,
        skipped: TaskNumber,
    },
    /// An earlier run changed the task's input in place, and has lost this other output.
    HalfDone {
        lost: PathBuf,
    },
    /// An earlier run replaced some of the task's inputs, and this one is as it was before.
    PartlyReplaced {
        left: PathBuf,
    },
    /// The input that an output is to replace is no longer what the task read.
    InputChangedSince,
}

/// The caller's words for a conflict, which the coordinator keeps as the task's `detail`.
pub type Wording = fn(Conflict) -> String;
