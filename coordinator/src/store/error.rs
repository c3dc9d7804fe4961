//! What can go wrong with the store, in words that say what to do.

use std::path::{Path, PathBuf};

use cluster_proto::tls::Fingerprint;
use rusqlite::ErrorCode;
use tonic::Status;

use super::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another coordinator is using {}", path.display())]
    InUse { path: PathBuf },
    #[error(
        "{} has format version {found}, and cluster {} reads up to version {FORMAT_VERSION}: upgrade cluster",
        path.display(), cluster_proto::VERSION
    )]
    TooNew { path: PathBuf, found: u32 },
    #[error(
        "{} is damaged ({detail}): restore its folder from a backup, or move the folder away to start with no jobs",
        path.display()
    )]
    Damaged { path: PathBuf, detail: String },
    #[error(
        "{0} has lost {loss}, because cluster.db-wal was damaged or deleted, or the database was replaced: restore its folder from a backup, or delete {1} to go on without them; tasks whose results are lost then run again",
        path.display(), count_file.display()
    )]
    LostCommits { path: PathBuf, loss: String, count_file: PathBuf },
    #[error("cannot write to {}: its disk is full", path.display())]
    Full { path: PathBuf },
    #[error("cannot use {}: {detail}", path.display())]
    Unusable { path: PathBuf, detail: String },
    #[error("{database} is not available: {detail}")]
    Unavailable { database: String, detail: String },
    #[error("cannot connect to {database}: {detail}")]
    Refused { database: String, detail: String },
    #[error(
        "{database} belongs to another cluster: its authority is {owner}, and this home's is {authority}; use another database, or copy coordinator/authority from that cluster's coordinator"
    )]
    OtherCluster { database: String, owner: String, authority: Fingerprint },
    #[error("another coordinator has taken over {database}")]
    Deposed { database: String },
    #[error(
        "{database} has lost commits, as when a replica that lagged is promoted; it counts as a restored backup, so tasks whose results are lost run again"
    )]
    WentBack { database: String },
    /// The rest do not know the file yet: see [`Self::in_file`].
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error("{0}")]
    Record(String),
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

impl StoreError {
    /// Whether the database is only away.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }

    /// What to tell a caller whose call it failed.
    pub(crate) fn status(&self) -> Status {
        match self {
            Self::Unavailable { .. } | Self::Deposed { .. } | Self::WentBack { .. } => {
                Status::unavailable(self.to_string())
            }
            _ => Status::data_loss(self.to_string()),
        }
    }

    pub fn in_file(self, path: &Path) -> Self {
        let path = path.to_owned();
        match self {
            _ if self.is_damaged_row() => Self::Damaged { path, detail: self.to_string() },
            Self::Sql(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DatabaseBusy) => Self::InUse { path },
                Some(ErrorCode::DiskFull) => Self::Full { path },
                Some(ErrorCode::NotADatabase) => Self::Damaged { path, detail: error.to_string() },
                _ => Self::Unusable { path, detail: error.to_string() },
            },
            named => named,
        }
    }

    pub(crate) fn unusable(path: &Path, error: impl ToString) -> Self {
        Self::Unusable { path: path.to_owned(), detail: error.to_string() }
    }

    /// Whether what was being read is damaged, and the rest of the store may be sound.
    pub(crate) fn is_damaged_row(&self) -> bool {
        use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType};
        match self {
            Self::Record(_) | Self::Sql(FromSqlConversionFailure(..) | InvalidColumnType(..)) => {
                true
            }
            Self::Sql(error) => error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt),
            _ => false,
        }
    }
}

impl From<prost::DecodeError> for StoreError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Record(error.to_string())
    }
}
