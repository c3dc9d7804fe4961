//! The stored form of what a run has beyond any job: its steps and their tasks.

use bytes::Bytes;
use cluster_proto::{ids::TaskNumber, pb};

#[derive(Clone, PartialEq, prost::Message)]
pub struct RunRecord {
    /// One for each step of the workflow.
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<StepRecord>,
    /// How many pages of lists and files have been stored.
    #[prost(uint32, tag = "2")]
    pub pages: u32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct StepRecord {
    /// 0 until its tasks are known. They are numbered on from here.
    #[prost(uint64, tag = "1")]
    pub first_task: u64,
    #[prost(message, required, tag = "2")]
    pub counts: pb::TaskCounts,
    /// The key by which agents know it, or last did.
    #[prost(fixed64, tag = "3")]
    pub key: u64,
    #[prost(uint64, tag = "4")]
    pub learned_memory_bytes: u64,
    /// Of its tasks' values, which a later planner must find the same.
    #[prost(bytes = "bytes", tag = "5")]
    pub digest: Bytes,
}

impl RunRecord {
    pub fn new(steps: usize) -> Self {
        Self { steps: vec![StepRecord::default(); steps], ..Self::default() }
    }

    /// A task's step, and its place there from 0.
    pub fn locate(&self, TaskNumber(task): TaskNumber) -> Option<(usize, u64)> {
        self.steps.iter().enumerate().find_map(|(step, record)| {
            let place = task.checked_sub(record.first_task)?;
            (place < record.counts.total).then_some((step, place))
        })
    }
}

impl StepRecord {
    pub fn is_expanded(&self) -> bool {
        self.first_task > 0
    }

    pub fn task(&self, place: u64) -> TaskNumber {
        TaskNumber(self.first_task + place)
    }

    /// Its tasks that have no result.
    pub fn unended(&self) -> u64 {
        self.counts.total.saturating_sub(super::ended(&self.counts))
    }
}
