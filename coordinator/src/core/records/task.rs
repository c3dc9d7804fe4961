//! The stored forms of a task, live and ended.

use bytes::Bytes;
use cluster_proto::pb::{self, TaskState};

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
    /// The job's `revision` when this attempt was granted, and the memory that its tasks then had.
    #[prost(uint32, tag = "9")]
    pub revision: u32,
    #[prost(uint64, tag = "10")]
    pub memory_bytes: u64,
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
    /// In a run, the task whose end made this one ready; otherwise 0.
    #[prost(uint64, tag = "11")]
    pub after: u64,
}

impl EndedRecord {
    /// The `round` of a result that a retry of its task alone has moved into its history.
    pub const VOID: u32 = u32::MAX;

    pub fn state(&self) -> TaskState {
        self.result.cause().final_state()
    }

    /// `None` if the task ended on no node, or its last attempt is in its history already.
    pub fn as_earlier_attempt(&self) -> Option<pb::EarlierAttempt> {
        let result = &self.result;
        let was_tried = !result.stages.is_empty() || result.cause().fault().is_some();
        let waited = result.stages.iter().map(|stage| stage.wait_micros);
        let length = waited
            .chain([result.download_micros, result.wall_micros(), result.upload_micros])
            .fold(0, u64::saturating_add);
        (was_tried && !self.node.is_empty() && self.round != Self::VOID).then(|| {
            pb::EarlierAttempt {
                attempt: self.attempts,
                round: self.round,
                node: self.node.clone(),
                started_unix_micros: self.unix_micros.saturating_sub_unsigned(length),
                ended_unix_micros: self.unix_micros,
                outcome: result.outcome.clone(),
                stderr_end: result.last_of_stderr(),
            }
        })
    }
}
