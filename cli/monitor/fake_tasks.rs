//! Made-up tasks, for unit tests.

use bytes::Bytes;
use cluster_proto::pb;

/// When made-up jobs start.
pub const EPOCH: i64 = 1_700_000_000_000_000;

/// A task with one stage. Times are in seconds.
#[derive(Clone, Copy)]
pub struct FakeTask {
    pub node: &'static str,
    pub slot: u32,
    /// Of the stage, from `EPOCH`.
    pub start: f64,
    pub wall: f64,
    pub cpu: f64,
    pub preemptions: u64,
    pub download: f64,
    pub upload: f64,
    pub spool_wait: f64,
    /// Each way.
    pub bytes: u64,
    pub exit_code: i32,
}

impl FakeTask {
    /// A task that computes all the time, and succeeds.
    pub fn at(start: f64, wall: f64) -> Self {
        Self {
            node: "a",
            slot: 1,
            start,
            wall,
            cpu: wall,
            preemptions: 0,
            download: 0.0,
            upload: 0.0,
            spool_wait: 0.0,
            bytes: 0,
            exit_code: 0,
        }
    }

    pub fn task(self, number: u64) -> pb::Task {
        let micros = |seconds: f64| (seconds * 1e6).round() as u64;
        let cause = if self.exit_code == 0 { pb::Cause::Succeeded } else { pb::Cause::Exited };
        let usage = pb::StageUsage {
            wall_micros: micros(self.wall),
            cpu_micros: micros(self.cpu),
            preemptions: self.preemptions,
            slot: self.slot,
            ..<_>::default()
        };
        let outcome =
            pb::Outcome { exit_code: Some(self.exit_code), ..pb::Outcome::new(cause, "") };
        let result = pb::TaskResult {
            stages: vec![usage],
            download_micros: micros(self.download),
            upload_micros: micros(self.spool_wait + self.upload),
            spool_wait_micros: micros(self.spool_wait),
            bytes_in: self.bytes,
            bytes_out: self.bytes,
            ..pb::TaskResult::bare(outcome)
        };
        let end = micros(self.start + self.wall + self.spool_wait + self.upload);
        let values = vec![Bytes::from(format!("work {number}"))];
        pb::Task {
            number,
            item: Some(pb::Item { values, line: number, ..<_>::default() }),
            state: cause.final_state().into(),
            node: self.node.to_owned(),
            attempts: 1,
            result: Some(result),
            sequence: number,
            unix_micros: EPOCH + end as i64,
            ..<_>::default()
        }
    }
}
