//! What fits on the coordinator. A detached job is refused before any upload, unless all inputs do.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use cluster_proto::{limits, pb, transfer::blocking};
use cluster_task::layout::{Entry, Selection, Stamp};

use super::pending::PendingItems;
use crate::{Client, Error, Result, inputs, record::Record};

/// Adds up sizes without reading any file, so equal files under different names count twice.
pub struct RoomCheck {
    room: u64,
    needed: u64,
    counted: HashSet<Stamp>,
    /// Tasks up to this one are counted.
    through: u64,
    pending: PendingItems,
}

impl RoomCheck {
    pub fn new(cluster: &pb::Cluster, shared: &[Entry], record: &Arc<Record>) -> Result<Self> {
        let room = cluster.spool_limit_bytes.saturating_sub(cluster.spooled_input_bytes);
        let mut check = Self {
            room: room.min(cluster.disk_free_bytes),
            needed: 0,
            counted: HashSet::new(),
            through: 0,
            pending: PendingItems::new(record),
        };
        check.count(shared)?;
        Ok(check)
    }

    /// Counts the tasks that the job has gained since the last call.
    pub async fn check(
        mut self,
        client: &Client,
        job: &pb::Job,
        record: &Arc<Record>,
    ) -> Result<Self> {
        let total = job.tasks.map_or(0, |tasks| tasks.total);
        while self.through < total {
            let page = self.pending.page(client, job, self.through).await?;
            self.through = page.through;
            let record = record.clone();
            self = blocking(move || self.count_tasks(&record, &page.tasks).map(|()| self)).await?;
        }
        Ok(self)
    }

    fn count_tasks(&mut self, record: &Record, tasks: &[pb::Task]) -> Result<()> {
        let mut selection = Selection::new(&record.directory, &record.files);
        // A task with a bad input fails by itself later, and needs no room.
        for layout in tasks.iter().flat_map(|task| record.layout(task)) {
            let entries = inputs::list(&mut selection, &layout, &HashMap::new());
            self.count(&entries.unwrap_or_default().entries)?;
        }
        Ok(())
    }

    fn count(&mut self, entries: &[Entry]) -> Result<()> {
        for stamp in entries.iter().filter(|entry| entry.metadata.is_file()).map(Entry::stamp) {
            if stamp.size > limits::INLINE_BYTES as u64 && self.counted.insert(stamp) {
                self.needed = self.needed.saturating_add(stamp.size);
            }
        }
        if self.needed <= self.room {
            return Ok(());
        }
        Err(Error::SpoolTooSmall { needed: self.needed, room: self.room })
    }
}

/// How much an attached job may upload without waiting for room. Such uploads could fill a disk
/// that is small for its spool, since only those that wait leave room for outputs.
#[derive(Default)]
pub struct Allowance {
    left: u64,
    /// The tasks that have some of it, oldest first.
    lent: VecDeque<(u64, u64)>,
}

impl Allowance {
    pub fn new(cluster: &pb::Cluster, detach: bool) -> Self {
        let left = match cluster.disk_free_bytes {
            free if free / 3 < cluster.spool_limit_bytes && !detach => free / 4,
            _ => u64::MAX,
        };
        Self { left, lent: VecDeque::new() }
    }

    /// Says whether there is enough. Tasks end roughly in order, and their inputs go with them, so
    /// the shares of the first `ended` tasks come back.
    pub fn take(&mut self, task: u64, bytes: u64, ended: u64) -> bool {
        while let Some((_, share)) = self.lent.pop_front_if(|(task, _)| *task <= ended) {
            self.left += share;
        }
        let Some(left) = self.left.checked_sub(bytes) else { return false };
        self.left = left;
        self.lent.push_back((task, bytes));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_has_ended_gives_its_share_of_the_allowance_back() {
        let cluster =
            pb::Cluster { disk_free_bytes: 400, spool_limit_bytes: 400, ..<_>::default() };
        let mut allowance = Allowance::new(&cluster, false);
        assert!(allowance.take(1, 60, 0));
        assert!(!allowance.take(2, 60, 0));
        assert!((3..100).all(|task| allowance.take(task, 60, task - 1)));
    }
}
