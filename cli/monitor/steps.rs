//! A run's steps as both live views show them.

use cluster_client::steps::{self, Step};
use cluster_proto::pb;
use serde::Serialize;

use crate::render::printable;

#[derive(Clone, Debug, Default, Serialize)]
pub struct StepRow {
    pub name: String,
    /// The earlier steps whose files it reads, from 0.
    pub reads: Vec<u32>,
    /// Its tasks are not known yet.
    pub is_open: bool,
    pub total: u64,
    /// Succeeded or skipped.
    pub done: u64,
    pub skipped: u64,
    /// Failed or lost.
    pub failed: u64,
    pub cancelled: u64,
    pub running: u64,
}

impl StepRow {
    pub fn all(job: &pb::Job) -> Vec<Self> {
        let row = |(index, step): (u32, Step)| {
            let tasks = step.tasks;
            Self {
                name: printable(step.name.as_bytes()),
                reads: step.after.iter().copied().filter(|earlier| *earlier < index).collect(),
                is_open: step.is_open,
                total: tasks.total,
                done: tasks.succeeded + tasks.skipped,
                skipped: tasks.skipped,
                failed: tasks.failed + tasks.lost,
                cancelled: tasks.cancelled,
                running: tasks.running,
            }
        };
        (0..).zip(steps::of(job)).map(row).collect()
    }
}
