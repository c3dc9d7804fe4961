//! What fits on the coordinator. `--detach` is refused before any upload, unless all inputs do.

use std::{
    collections::{HashMap, HashSet},
    fmt::Display,
    sync::Arc,
};

use cluster_proto::{ids::JobKey, limits, pb, transfer::blocking};
use cluster_task::layout::{Entry, Stamp};

use super::{record::Record, scan};
use crate::{
    client::Client,
    error::{Error, Result},
    render::size,
};

/// Adds up sizes without reading any file, so equal files under different names count twice.
#[derive(Default)]
pub(super) struct Fit {
    room: u64,
    needed: u64,
    counted: HashSet<Stamp>,
    /// Tasks up to this one are counted.
    through: u64,
}

impl Fit {
    pub(super) fn new(cluster: &pb::Cluster, shared: &[Entry]) -> Result<Self> {
        let room = cluster.spool_limit_bytes.saturating_sub(cluster.spooled_input_bytes);
        let mut fit = Self { room: room.min(cluster.disk_free_bytes), ..Self::default() };
        fit.count(shared)?;
        Ok(fit)
    }

    /// Counts the tasks that the job has gained since the last call.
    pub(super) async fn check(
        mut self,
        client: &Client,
        job: &pb::Job,
        record: &Arc<Record>,
    ) -> Result<Self> {
        let total = job.tasks.map_or(0, |tasks| tasks.total);
        while self.through < total {
            let page = super::list_pending(client, JobKey(job.key), self.through).await?;
            let last = page.tasks.last().map_or(0, |task| task.number);
            self.through = last.max(if page.more { page.after_task } else { total });
            let record = record.clone();
            self = blocking(move || self.count_tasks(&record, &page.tasks).map(|()| self)).await?;
        }
        Ok(self)
    }

    fn count_tasks(&mut self, record: &Record, tasks: &[pb::Task]) -> Result<()> {
        // A task with a bad input fails by itself later, and needs no room.
        for layout in tasks.iter().flat_map(|task| record.layout(task)) {
            let entries = scan::list(&record.directory, &layout.inputs, &HashMap::new());
            self.count(&entries.unwrap_or_default())?;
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
        let (needed, room) = (size(self.needed), size(self.room));
        Err(refusal(format!("it needs at least {needed}, and the spool has room for {room}")))
    }
}

/// How much an attached job may upload without waiting for room. Such uploads could fill a disk
/// that is small for its spool, since only those that wait leave room for outputs.
pub(super) fn early_bytes(cluster: &pb::Cluster) -> u64 {
    match cluster.disk_free_bytes {
        free if free / 3 < cluster.spool_limit_bytes => free / 4,
        _ => u64::MAX,
    }
}

pub(super) fn refusal(reason: impl Display) -> Error {
    Error::cluster(format!("the job's input does not fit on the coordinator: {reason}")).hint(
        "leave out --detach, so that input flows through as tasks end, or raise --spool-limit",
    )
}
