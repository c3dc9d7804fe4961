//! Why a client could not do what it was asked.

use std::{io, path::PathBuf};

use cluster_proto::transport::DialError;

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
}
