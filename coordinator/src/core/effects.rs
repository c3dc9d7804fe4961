//! What the core asks its driver to do.

use cluster_proto::{
    ids::{JobId, JobKey, TaskNumber},
    pb,
};

use super::records::{EndedRecord, JobRecord, LiveRecord, NodeRecord};

/// One stream from an agent. The driver numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

#[derive(Debug, Default)]
pub struct Effects {
    /// To apply in order, in one transaction.
    pub writes: Vec<Write>,
    pub orders: Vec<(SessionId, pb::Orders)>,
    /// Streams to end, after their orders.
    pub closed: Vec<SessionId>,
    /// Jobs whose watchers should look again.
    pub changed: Vec<JobKey>,
    pub output: Vec<pb::LiveOutput>,
    /// Lines for the operator's log.
    pub log: Vec<String>,
}

#[derive(Debug)]
pub enum Write {
    Job(Box<JobRecord>),
    Definition(Box<pb::JobDefinition>),
    Live {
        job: JobId,
        task: TaskNumber,
        record: LiveRecord,
    },
    Ended(Ending),
    /// Adds to a task's history, of which the store keeps the latest few.
    EarlierAttempt {
        job: JobId,
        task: TaskNumber,
        attempt: Box<pb::EarlierAttempt>,
    },
    /// No task of this job will run again unless it is retried, so its inputs can go.
    ReleaseInputs {
        job: JobId,
        pipe: bool,
    },
    /// Nobody waits for this job's standard output any more, so it is an ordinary log.
    AbandonOutputs {
        job: JobId,
    },
    Node(Box<NodeRecord>),
    ForgetNode(String),
}

#[derive(Debug)]
pub struct Ending {
    pub job: JobId,
    pub task: TaskNumber,
    pub record: Box<EndedRecord>,
    /// What else the store may have for the task. Most tasks have nothing, and cost no look-up.
    pub was_live: bool,
    pub has_inputs: bool,
    pub has_blobs: bool,
}
