//! Runs fewer stages at once while the node is short of descriptors, processes or disk space.

use std::time::Duration;

use cluster_proto::pb;

/// How often a node that could not start a stage tries more of them again.
const RAISE_INTERVAL: Duration = Duration::from_secs(1);
/// With less than this free, tasks run one at a time. Many need no disk, and one may free some.
const LOW_DISK_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Throttle {
    ceiling: Option<Ceiling>,
    low_disk: Option<String>,
}

struct Ceiling {
    stages: usize,
    reason: String,
    raise_at: Duration,
}

impl Throttle {
    /// A stage could not start beside `running` others.
    pub fn lower(&mut self, running: usize, cause: &str, now: Duration) {
        let reason = format!("it runs fewer tasks for now: {cause}");
        self.ceiling = Some(Ceiling { stages: running, reason, raise_at: now + RAISE_INTERVAL });
    }

    /// Lifts the ceiling step by step, and wholly once nothing presses against it.
    pub fn raise_if_due(&mut self, running: usize, now: Duration) {
        self.ceiling.take_if(|ceiling| ceiling.raise_at <= now && running < ceiling.stages);
        if let Some(ceiling) = self.ceiling.as_mut().filter(|ceiling| ceiling.raise_at <= now) {
            ceiling.stages += ceiling.stages / 2 + 1;
            ceiling.raise_at = now + RAISE_INTERVAL;
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.ceiling.as_ref().map(|ceiling| ceiling.raise_at)
    }

    pub fn note_load(&mut self, load: &pb::HostLoad) {
        let is_low = load.disk_total_bytes > 0 && load.disk_free_bytes < LOW_DISK_BYTES;
        self.low_disk = is_low.then(|| "it runs one task at a time: its disk is full".to_owned());
    }

    /// Why no stage at all may start beside `running` others.
    pub fn blocks_stages(&self, running: usize) -> Option<&str> {
        let reached = self.ceiling.as_ref().filter(|ceiling| running >= ceiling.stages);
        reached.map(|ceiling| ceiling.reason.as_str())
    }

    /// Why no further task may.
    pub fn blocks_tasks(&self, running: usize) -> Option<&str> {
        self.blocks_stages(running).or(self.low_disk.as_deref().filter(|_| running > 0))
    }
}
