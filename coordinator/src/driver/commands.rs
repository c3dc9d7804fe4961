//! All that the rest of the process can ask of the driver. Every reply follows the turn's commit.

use std::{sync::Arc, time::Duration};

use blake3::Hash;
use cluster_proto::{
    identity::{Caller, Role},
    ids::{JobKey, TaskNumber},
    pb,
    tls::{Certificate, PublicKey, Token},
};
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, broadcast, mpsc, oneshot, watch};
use tonic::Status;

use super::PeerCommand;
use crate::{
    authority::{
        Authority,
        registry::{Application, Enrolment},
    },
    edge::{BlobName, EarlyReader, Hello, Report, Reservation},
    ledger::Admission,
    listing::{JobListing, TaskListing, WatchPage},
    store::{Member, Reader},
};

pub type Reply<T> = oneshot::Sender<Result<T, Status>>;
/// Wakes after each commit that changes a job. Retention spares the job meanwhile.
pub type Changes = watch::Receiver<()>;

/// A call that stays open, and whose end the driver must hear of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId(pub u64);

pub enum Command {
    Submit {
        caller: Caller,
        key: JobKey,
        request: Box<pb::SubmitRequest>,
        reply: Reply<pb::Job>,
    },
    ChangeJob {
        caller: Caller,
        key: JobKey,
        change: JobChange,
        reply: Reply<pb::Job>,
    },
    /// With no tasks, of the whole job. The reply names the nodes that were running them.
    Cancel {
        caller: Caller,
        key: JobKey,
        tasks: Arc<[TaskNumber]>,
        reply: Reply<Vec<String>>,
    },
    Remove {
        caller: Caller,
        key: JobKey,
        reply: Reply<()>,
    },
    NoteFollowed(JobKey, Reply<()>),

    Attend {
        call: CallId,
        caller: Caller,
        request: pb::AttendRequest,
        reply: Reply<Changes>,
    },
    BeCollector {
        call: CallId,
        caller: Caller,
        request: pb::BeCollectorRequest,
        reply: Reply<Changes>,
    },
    Tail {
        call: CallId,
        key: JobKey,
        only: Option<TaskNumber>,
        reply: Reply<broadcast::Receiver<pb::LiveOutput>>,
    },
    Hello {
        call: CallId,
        hello: Box<Hello>,
        orders: mpsc::Sender<Box<pb::Orders>>,
        reply: Reply<()>,
    },
    /// The permit is the agent's share of the driver's queue.
    Reports(CallId, Vec<Report>, OwnedSemaphorePermit),
    CallEnded(CallId),

    SetDrained(pb::SetDrainedRequest, Reply<pb::Node>),
    Scale(Box<pb::ScaleRequest>, Reply<pb::ScaleResponse>),
    EvictNode(String, Reply<()>),

    Reserve(Arc<(Caller, Reservation)>, Reply<Admission>),
    BeginUpload {
        caller: Caller,
        blob: BlobName,
        size: u64,
        reply: Reply<Option<EarlyReader>>,
    },
    BlobStored(Hash),
    Peer(PeerCommand),

    Member(Arc<Authority>, MemberCommand),
    Ask(Question),
    Stop,
}

pub enum JobChange {
    AddItems(pb::AddItemsRequest),
    Provide(pb::ProvideRequest),
    AddToRun(pb::AddToRunRequest),
    Collect(pb::CollectRequest),
    SetPaused(bool),
    Settings(pb::Settings),
    Retry(pb::RetryRequest),
}

/// Changes nothing.
pub enum Question {
    Job(Caller, pb::GetJobRequest, Reply<pb::Job>),
    Backlog(JobKey, Reply<Backlog>),
    /// Which of the nodes that were running these tasks may still be.
    Cancellation {
        key: JobKey,
        tasks: Arc<[TaskNumber]>,
        nodes: Vec<String>,
        reply: Reply<Cancellation>,
    },
    /// The first page of a watch has the job's specification.
    FirstPage(pb::WatchRequest, Reply<(WatchPage, pb::WatchRequest, Changes)>),
    NextPage(pb::WatchRequest, Reply<(WatchPage, pb::WatchRequest)>),
    ListJobs(pb::ListJobsRequest, ReaderTurn, Reply<(JobListing, Snapshot)>),
    ListTasks(pb::ListTasksRequest, ReaderTurn, Reply<(TaskListing, Snapshot)>),
    Nodes {
        after_name: String,
        limit: usize,
        reply: Reply<pb::ListNodesResponse>,
    },
    Cluster(Reply<pb::Cluster>),
    IsBusy(Reply<bool>),
    /// A connection to the store for the caller alone.
    Reader(Reply<Reader>),
    /// Whether the cluster is thought to have a blob of this size.
    MayHave(Hash, u64, Reply<bool>),
    MayDownload(Caller, BlobName, Reply<()>),
    /// Of the node that was chosen for this upload.
    MayReadEarly(String, BlobName, Reply<()>),
}

/// The tasks of a job that have not started.
pub struct Backlog {
    pub pending: u64,
    /// Those that have their inputs too.
    pub queued: u64,
    pub changes: Changes,
}

pub struct Cancellation {
    pub response: pb::CancelResponse,
    /// Present while some node that is not lost has yet to answer.
    pub changes: Option<Changes>,
}

pub enum MemberCommand {
    /// Every key, and whether it is revoked.
    Keys(Reply<Vec<(PublicKey, bool)>>),
    Enrol(Application, Reply<Enrolment>),
    Adopt(Certificate, Reply<Enrolment>),
    Renew(PublicKey, Reply<Member>),
    /// The reply has the token that the member joined with, if that still works.
    Revoke {
        name: String,
        admin: String,
        reply: Reply<(PublicKey, pb::Identity, Option<pb::TokenRecord>)>,
    },
    List {
        cursor: u64,
        reply: Reply<pb::ListIdentitiesResponse>,
    },
    CreateToken {
        role: Role,
        uses: u32,
        ttl: Duration,
        by: String,
        reply: Reply<Token>,
    },
    ListTokens(Reply<Vec<pb::TokenRecord>>),
    RevokeToken(String, Reply<()>),
}

/// The use of the one reader, which is opened when it is first needed.
pub type ReaderTurn = OwnedMutexGuard<Option<Reader>>;

/// The reader, fixed at the commit after which a listing was made.
pub struct Snapshot(pub(super) ReaderTurn);

impl Snapshot {
    pub fn reader(&self) -> &Reader {
        self.0.as_ref().expect("the driver opened it")
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        self.reader().end_snapshot();
    }
}
