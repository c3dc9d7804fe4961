//! Tells of results on the user's disk that are not the run's: those edited, and those left over.
//!
//! Delivery deletes nothing, so a folder or glob keeps what an earlier run made and this one did not.

use super::{Event, Planner};
use crate::workflow::{Task, disk::hash, mistake::shown};

const MOST_NAMED: usize = 3;
/// Looking at so many files costs about as much as judging a task.
const FILES_PER_TASK: usize = 16;

#[derive(Default)]
pub(super) struct StaleFiles {
    /// How many of `Disk::present` have been looked at.
    checked: usize,
    count: usize,
    named: Vec<String>,
    edited: usize,
}

impl Planner {
    /// For a task whose record has just been read.
    pub(super) fn mention_edits(&mut self, task: Task) {
        let record = self.state(task).record.iter().filter(|record| record.job != self.job.0);
        let edited = record.flat_map(|record| &record.outputs).filter(|file| {
            self.disk.present(&file.path).is_some_and(|present| hash(present) != hash(file))
                && self.graph.results_of(task).iter().any(|it| it.matched(&file.path).is_some())
        });
        let room = (MOST_NAMED + 1).saturating_sub(self.stale.edited);
        for path in Vec::from_iter(edited.take(room).map(|file| shown(&file.path))) {
            self.stale.edited += 1;
            self.events.push(Event::Notice(match self.stale.edited {
                ..=MOST_NAMED => {
                    format!("{path} is not as its task last made it, and will be replaced")
                }
                _ => "more results will be replaced for the same reason".to_owned(),
            }));
        }
    }

    /// Only a run that has succeeded knows all its files.
    pub(super) fn has_stale_files_to_find(&self) -> bool {
        self.stale.checked < self.disk.present.len()
            && !self.has_stopped_tasks
            && self.fatal.is_none()
            && self.has_nothing_to_run()
    }

    pub(super) fn find_stale_files(&mut self, budget: usize) {
        let (present, stale) = (&self.disk.present, &mut self.stale);
        for file in present[stale.checked..].iter().take(budget.saturating_mul(FILES_PER_TASK)) {
            stale.checked += 1;
            if file.content.is_some()
                && self.graph.maker_of(&file.path).is_none()
                && !self.unnamed_files.contains_key(&file.path)
                && self.graph.may_make(&file.path)
            {
                stale.count += 1;
                stale.named.extend((stale.count <= MOST_NAMED).then(|| shown(&file.path)));
            }
        }
        if stale.checked == present.len() && stale.count > 0 {
            let others = match stale.count - stale.named.len() {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            self.events.push(Event::Notice(format!(
                "among the results are files that no task makes now, which stay: {}{others}",
                stale.named.join(", ")
            )));
        }
    }
}
