//! The state that outlives the process.
//!
//! These are stored as Protocol Buffers, so a field may be added but its tag never reused.

use bytes::Bytes;
use cluster_proto::{
    ids::{JobId, JobKey},
    pb::{self, TaskState},
};

/// Why a job starts no more tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Stop {
    None = 0,
    Cancelled = 1,
    /// By `--halt soon`.
    Halted = 2,
    /// By `--halt now`.
    HaltedNow = 3,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct JobRecord {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(fixed64, tag = "2")]
    pub key: u64,
    #[prost(string, tag = "3")]
    pub owner: String,

    #[prost(bool, tag = "4")]
    pub open: bool,
    /// It was closed without its last item.
    #[prost(bool, tag = "5")]
    pub cut_short: bool,
    #[prost(bool, tag = "6")]
    pub paused: bool,
    #[prost(enumeration = "Stop", tag = "7")]
    pub stop: i32,
    /// Why it is paused or stopped.
    #[prost(string, tag = "8")]
    pub reason: String,
    #[prost(bool, tag = "9")]
    pub waits_for_job: bool,
    #[prost(bool, tag = "10")]
    pub finished: bool,

    /// The total, and the tasks that have a result that counts in this round.
    #[prost(message, required, tag = "11")]
    pub counts: pb::TaskCounts,
    /// Every task up to this one is live or has ended.
    #[prost(uint64, tag = "12")]
    pub taken: u64,
    #[prost(uint64, tag = "13")]
    pub provided: u64,
    #[prost(uint64, tag = "14")]
    pub sequence: u64,
    /// A retry starts a new round, which voids every result but those of tasks that are done.
    #[prost(uint32, tag = "15")]
    pub round: u32,
    #[prost(uint64, tag = "16")]
    pub round_sequence: u64,

    #[prost(int64, tag = "17")]
    pub submitted_unix_micros: i64,
    #[prost(int64, tag = "18")]
    pub round_unix_micros: i64,
    #[prost(int64, tag = "19")]
    pub started_unix_micros: i64,
    #[prost(int64, tag = "20")]
    pub finished_unix_micros: i64,

    #[prost(string, repeated, tag = "21")]
    pub notices: Vec<String>,
    #[prost(uint64, tag = "22")]
    pub uncollected: u64,
    #[prost(uint64, tag = "23")]
    pub discarding_tasks: u64,
    #[prost(uint64, tag = "24")]
    pub bytes_in: u64,
    #[prost(uint64, tag = "25")]
    pub bytes_out: u64,
    #[prost(uint64, tag = "26")]
    pub wall_micros: u64,
    #[prost(uint64, tag = "27")]
    pub cpu_micros: u64,

    /// About how much disk its items, results and logs take.
    #[prost(uint64, tag = "28")]
    pub stored_bytes: u64,
    /// It has reserved a blob, so the end of each task must look for holds to release.
    #[prost(bool, tag = "29")]
    pub has_blobs: bool,
    /// A node keeps a directory for it.
    #[prost(bool, tag = "30")]
    pub keeps_files: bool,
    #[prost(int64, tag = "31")]
    pub fed_unix_micros: i64,
    /// The `sequence` at which a client last followed it to its end. Kept only if it `has_blobs`.
    #[prost(uint64, tag = "32")]
    pub followed_sequence: u64,
}

impl JobRecord {
    /// Stands in for a record that cannot be read: a cancelled job with no tasks.
    pub fn damaged(id: JobId, key: JobKey, owner: String, finished: bool) -> Self {
        let (stop, reason) = (Stop::Cancelled.into(), "its record in the store is damaged".into());
        Self { id: id.0, key: key.0, owner, finished, stop, reason, ..Self::default() }
    }

    pub fn job_key(&self) -> JobKey {
        JobKey(self.key)
    }

    pub fn is_stopped(&self) -> bool {
        self.stop() != Stop::None
    }

    pub fn ended_tasks(&self) -> u64 {
        let pb::TaskCounts { succeeded, failed, cancelled, lost, skipped, .. } = self.counts;
        succeeded + failed + cancelled + lost + skipped
    }

    pub fn has_succeeded(&self) -> bool {
        let done = self.counts.succeeded + self.counts.skipped;
        self.finished && !self.is_stopped() && !self.cut_short && done == self.counts.total
    }

    /// Whether a stored result still stands.
    pub fn counts_result(&self, state: TaskState, round: u32) -> bool {
        round == self.round || state.is_done()
    }

    /// The state of a task that is not live and has no result.
    pub fn untouched_state(&self) -> TaskState {
        if self.finished || self.is_stopped() { TaskState::Cancelled } else { TaskState::Pending }
    }

    pub(super) fn count_mut(&mut self, ended: TaskState) -> &mut u64 {
        match ended {
            TaskState::Succeeded => &mut self.counts.succeeded,
            TaskState::Skipped => &mut self.counts.skipped,
            TaskState::Cancelled => &mut self.counts.cancelled,
            TaskState::Lost => &mut self.counts.lost,
            _ => &mut self.counts.failed,
        }
    }
}

/// A task that has been granted and has not ended.
#[derive(Clone, PartialEq, prost::Message)]
pub struct LiveRecord {
    #[prost(uint32, tag = "1")]
    pub attempt: u32,
    /// Attempts that failed by the task's own fault, in this round.
    #[prost(uint32, tag = "2")]
    pub failures: u32,
    /// Attempts that failed by a node's.
    #[prost(uint32, tag = "3")]
    pub faults: u32,
    /// The node that holds it or, if it is not `granted`, the one that it last went wrong on.
    #[prost(string, tag = "4")]
    pub node: String,
    #[prost(bool, tag = "5")]
    pub granted: bool,
    /// `node` went silent. Until another attempt is granted, this one may still be taken up again.
    #[prost(bool, tag = "6")]
    pub adoptable: bool,
    #[prost(bool, tag = "7")]
    pub cancelled: bool,
    #[prost(int64, tag = "8")]
    pub since_unix_micros: i64,
}

/// A task's one accepted result.
#[derive(Clone, PartialEq, prost::Message)]
pub struct EndedRecord {
    #[prost(uint32, tag = "1")]
    pub round: u32,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    #[prost(uint32, tag = "3")]
    pub attempts: u32,
    #[prost(string, tag = "4")]
    pub node: String,
    #[prost(int64, tag = "5")]
    pub unix_micros: i64,
    /// A copy, since tasks end in an order that would read the chunks of items at random.
    #[prost(message, required, tag = "6")]
    pub item: pb::Item,
    #[prost(message, required, tag = "7")]
    pub result: pb::TaskResult,
    #[prost(bytes = "bytes", tag = "8")]
    pub input_digest: Bytes,
    #[prost(bool, tag = "9")]
    pub uncollected: bool,
    #[prost(bool, tag = "10")]
    pub collected: bool,
}

impl EndedRecord {
    pub fn state(&self) -> TaskState {
        self.result.cause().final_state()
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct NodeRecord {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(fixed64, tag = "2")]
    pub process: u64,
    #[prost(string, tag = "3")]
    pub version: String,
    #[prost(message, required, tag = "4")]
    pub capacity: pb::Resources,
    #[prost(string, repeated, tag = "5")]
    pub labels: Vec<String>,
    #[prost(string, repeated, tag = "6")]
    pub capabilities: Vec<String>,
    #[prost(bool, tag = "7")]
    pub drained: bool,
    /// Why it is lost, if it is.
    #[prost(string, optional, tag = "8")]
    pub lost: Option<String>,
}
