//! Why a client could not do what it was asked.

use std::{io, path::PathBuf};

use cluster_proto::{
    ids::{JobId, TaskNumber},
    transfer::StoreError,
    transport::DialError,
};
use cluster_task::{layout::PathError, template::TemplateError};

use crate::Conflict;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The text of each states the fact. What to do about it is for the caller to say.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find a home folder")]
    NoHome,
    #[error("cannot find {}: {cause}", path.display())]
    NoSuchFolder { path: PathBuf, cause: io::Error },
    #[error("cannot create {}: {cause}", path.display())]
    HomeUnwritable { path: PathBuf, cause: io::Error },
    #[error("{} joined a cluster as an agent, which may only run tasks", home.display())]
    AgentOnly { home: PathBuf },
    /// Whatever [`crate::LocalCluster`] failed with.
    #[error(transparent)]
    LocalCluster(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("{}", .0.message())]
    Call(#[from] tonic::Status),
    #[error("no job has an id or a name of {0} bytes")]
    SelectorTooLong(usize),
    #[error("the job has no task {0}")]
    NoSuchTask(u64),
    #[error("the coordinator is version {version}, which is too old for this")]
    CoordinatorTooOld { version: String },
    #[error("the coordinator did not answer")]
    NoAnswer,
    #[error("cannot get random bytes: {0}")]
    NoRandomBytes(String),
    #[error(transparent)]
    Template(#[from] TemplateError),

    #[error("the output {} would replace an input", .0.display())]
    OutputIsInput(PathBuf),
    #[error("task {task} has an output of another task")]
    Conflict { task: TaskNumber, conflict: Conflict },
    #[error("task {0} has a path in a bucket, but the job began with none")]
    BucketTooLate(u64),
    #[error("cannot read the shared file {0}")]
    SharedUnreadable(PathError),
    #[error("shared {0}")]
    SharedNotStored(PathError),
    #[error("cannot send {0}")]
    SourceNotStored(PathError),
    #[error("cannot store block {block}: {cause}")]
    BlockNotStored { block: u64, cause: StoreError },
    /// With the coordinator's reason.
    #[error("the job's input does not fit on the coordinator: {0}")]
    SpoolFull(String),
    #[error("the job's input needs {needed} bytes, and the spool has room for {room}")]
    SpoolTooSmall { needed: u64, room: u64 },

    #[error("cannot record the job in {0}")]
    RecordUnwritable(PathError),
    #[error("cannot read the job's record {0}")]
    RecordDamaged(PathError),
    #[error("cannot read {0}")]
    HistoryUnreadable(PathError),
    /// With the coordinator's words, which name the other's host.
    #[error("{0}")]
    OtherCollector(String),
    #[error("another client took output of job {job}, so what this one got has gaps")]
    OutputTaken { job: JobId },
    #[error("cannot deliver outputs to {cause}")]
    BadDestination { job: JobId, cause: PathError },
}
