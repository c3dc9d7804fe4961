//! Tells the store which loads are about to come, so that PostgreSQL is asked for them all at once.
//!
//! Each call outdates the one before. SQLite ignores them, and no load depends on them.

use std::ops::{ControlFlow, RangeInclusive};

use cluster_proto::ids::{JobId, TaskNumber};

use super::{Result, Store};

/// How many loads to announce at a time, since all their rows are then in memory.
pub const EXPECTED_AT_ONCE: usize = 64;

impl Store {
    /// Their definitions and live tasks.
    pub fn expect_jobs(&self, jobs: &[JobId]) -> Result<()> {
        let rows = || {
            for &job in jobs {
                self.definition(job).ok();
                self.tables.live_tasks(job).ok();
            }
        };
        let items = || jobs.iter().for_each(|job| drop(self.load_live(*job, false)));
        self.read_together(&[&rows, &items])
    }

    pub fn expect_windows(&self, windows: &[(JobId, RangeInclusive<u64>)]) -> Result<()> {
        let rows = || {
            for (job, tasks) in windows {
                self.tables.ended_states(*job, tasks).ok();
                self.rehearse_items(*job, tasks);
            }
        };
        self.read_together(&[&rows])
    }

    /// Each by itself.
    pub fn expect_tasks(&self, job: JobId, tasks: &[TaskNumber]) -> Result<()> {
        self.read_together(&[&|| {
            tasks.iter().for_each(|it| self.rehearse_items(job, &(it.0..=it.0)))
        }])
    }

    fn rehearse_items(&self, job: JobId, tasks: &RangeInclusive<u64>) {
        let stop = |_, _: &[u8]| Ok(ControlFlow::Break(()));
        self.tables.visit_items(job, tasks, stop).ok();
    }

    fn read_together(&self, rehearsals: &[&dyn Fn()]) -> Result<()> {
        self.tables.postgres().map_or(Ok(()), |session| session.read_together(rehearsals))
    }
}
