//! Tells of files among the results that are not the run's: those that it replaces, and those left over.
//!
//! Delivery deletes nothing, so a folder or glob keeps what an earlier run made and this one did not.

use cluster_proto::pb;

use super::{Event, Planner};
use crate::workflow::{
    Task,
    disk::stands_for,
    mistake::shown,
    pattern::{Pattern, find, starting_with},
};

const MOST_NAMED: usize = 3;
/// Looking at so many files costs about as much as judging a task.
const FILES_PER_TASK: usize = 16;

#[derive(Default)]
pub(super) struct StaleFiles {
    /// How many of `Disk::present` have been looked at.
    checked: usize,
    count: usize,
    named: Vec<String>,
    replaced: usize,
}

impl Planner {
    /// For a task whose record has just been read.
    pub(super) fn mention_replacements(&mut self, task: Task) {
        let record = self.state(task).record.as_ref();
        if self.stale.replaced > MOST_NAMED || record.is_some_and(|it| it.job == self.job.0) {
            return;
        }
        let (made, present) = (self.outputs(task), &self.disk.present);
        let edited = made.iter().filter(|file| {
            self.disk.present(&file.path).is_some_and(|found| !stands_for(found, file))
        });
        let is_foreign =
            |file: &&pb::File| file.content.is_some() && find(made, &file.path).is_none();
        let named = self.graph.outputs(task).filter(|output| output.glob().is_none());
        let named = named.filter_map(|output| find(present, &output.plain)).filter(is_foreign);
        // Once it has run, what it left alone in a folder or glob is only left over.
        let first_within = |output: &Pattern| {
            let near = starting_with(present, &output.prefix()).iter().take(FILES_PER_TASK);
            near.filter(is_foreign).find(|file| output.match_of(file).is_some())
        };
        let within = self.graph.outputs(task).filter(|_| record.is_none()).filter_map(first_within);
        let all = (edited
            .map(|file| (file, "is not as its task last made it, and will be replaced")))
        .chain(named.map(|file| (file, "is there already, and will be replaced")))
        .chain(within.map(|file| (file, "is there already, and will be replaced if it is made")));
        let comes_home = |(file, _): &(&pb::File, _)| {
            self.graph.results_of(task).iter().any(|it| it.matched(&file.path).is_some())
        };
        let all = all.filter(comes_home).take(MOST_NAMED + 1 - self.stale.replaced);
        for text in Vec::from_iter(all.map(|(file, fate)| format!("{} {fate}", shown(&file.path))))
        {
            self.stale.replaced += 1;
            self.events.push(Event::Notice(match self.stale.replaced {
                ..=MOST_NAMED => text,
                _ => "more files may be replaced in the same way".to_owned(),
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
