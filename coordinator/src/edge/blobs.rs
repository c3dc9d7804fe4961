//! Requests about blobs.

use blake3::Hash;
use cluster_proto::{
    identity::{Caller, Role},
    ids::{AttemptId, JobKey, TaskId},
    limits,
    pb::{self, BlobUse},
};
use tonic::Status;

use crate::store::HoldKind;

/// Larger than any disk, and small enough that sums of sizes mean something.
const BLOB_BYTES: u64 = 1 << 50;

/// On whose behalf a blob is sent or read.
#[derive(Clone, Copy, Debug)]
pub enum BlobOwner {
    /// A user, for all of a job's tasks.
    Job(JobKey),
    /// A user, for one task.
    Task(TaskId),
    /// The agent that runs this attempt.
    Attempt(AttemptId),
}

impl BlobOwner {
    pub fn job(self) -> JobKey {
        match self {
            Self::Job(job)
            | Self::Task(TaskId { job, .. })
            | Self::Attempt(AttemptId { job, .. }) => job,
        }
    }

    fn check(wire: Option<pb::AttemptId>) -> Result<Self, Status> {
        let id = AttemptId::from(wire.unwrap_or_default());
        match (id.task, id.attempt) {
            (task, _) if task > limits::TASKS_PER_JOB => {
                Err(Status::invalid_argument("no job has that many tasks"))
            }
            (0, 0) => Ok(Self::Job(id.job)),
            (_, 0) => Ok(Self::Task(id.task_id())),
            _ => Ok(Self::Attempt(id)),
        }
    }
}

/// The blob of an upload or a download.
#[derive(Clone, Copy, Debug)]
pub struct BlobName {
    pub owner: BlobOwner,
    pub hash: Hash,
}

impl BlobName {
    pub fn check(owner: Option<pb::AttemptId>, hash: &[u8]) -> Result<Self, Status> {
        Ok(Self { owner: BlobOwner::check(owner)?, hash: check_hash(hash)? })
    }
}

/// Who may read a blob while it is still being uploaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EarlyReader {
    Node(String),
    /// Any user, since each may read all that a job holds.
    UserOf(JobKey),
}

impl EarlyReader {
    pub fn new(caller: &Caller, job: JobKey) -> Self {
        match caller {
            Caller::Member { name, role: Role::Agent } => Self::Node(name.clone()),
            _ => Self::UserOf(job),
        }
    }
}

#[derive(Debug)]
pub struct Reservation {
    pub owner: BlobOwner,
    /// With their sizes.
    pub blobs: Vec<(HoldKind, Hash, u64)>,
    pub wait: bool,
}

impl Reservation {
    pub fn check(request: &pb::ReserveRequest) -> Result<Self, Status> {
        let owner = BlobOwner::check(request.owner)?;
        let blobs = request.blobs.iter().map(|blob| {
            let kind = match (blob.r#use(), owner) {
                (BlobUse::Input, BlobOwner::Job(_) | BlobOwner::Task(_)) => HoldKind::Input,
                (BlobUse::Output, BlobOwner::Attempt(_)) => HoldKind::Output,
                (BlobUse::Log, BlobOwner::Attempt(_)) => HoldKind::ReservedLog,
                _ => {
                    let rule = "submitters store inputs, and agents outputs and logs";
                    return Err(Status::invalid_argument(rule));
                }
            };
            if blob.size > BLOB_BYTES {
                return Err(Status::invalid_argument("a file may have at most 1 PiB"));
            }
            Ok((kind, check_hash(&blob.hash)?, blob.size))
        });
        Ok(Self { owner, blobs: blobs.collect::<Result<_, _>>()?, wait: request.wait })
    }
}

pub(super) fn check_hash(bytes: &[u8]) -> Result<Hash, Status> {
    Hash::from_slice(bytes).map_err(|_| Status::invalid_argument("a hash has 32 bytes"))
}
