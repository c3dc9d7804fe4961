//! Holds back the steps that run too far ahead, once a run's intermediates crowd the nodes' disks.

use std::{collections::BTreeSet, time::Duration};

use cluster_proto::ids::JobKey;

use super::{Engine, Run};

/// Of the nodes' free disk, a run's intermediates may take one such part before it is paced.
const PARTS_OF_THE_DISKS: u64 = 8;
const MEASUREMENT_LASTS: Duration = Duration::from_millis(250);

/// How far a step has come.
#[derive(Clone, Default)]
struct Pace {
    /// The earlier steps whose files it reads.
    makers: Vec<usize>,
    /// 0 until its tasks are known.
    total: u64,
    unended: u64,
    waiting: u64,
    granted: u64,
}

impl Pace {
    fn is_behind(&self, other: &Self) -> bool {
        let ended = |step: &Self| step.total - step.unended;
        ended(self) * other.total.max(1) < ended(other) * self.total.max(1)
    }
}

impl Engine {
    /// Returns whether that changed for any step.
    pub(super) fn pace_steps(&mut self, key: JobKey, run: &Run) -> bool {
        let is_crowded = run.pinned_bytes > 0
            && self
                .free_on_nodes()
                .is_some_and(|free| run.pinned_bytes > free / PARTS_OF_THE_DISKS);
        let ahead = if is_crowded { ahead(&self.paces(key)) } else { BTreeSet::new() };
        self.core.hold_back_steps(key, &ahead)
    }

    fn paces(&self, key: JobKey) -> Vec<Pace> {
        let steps = self.run_spec(key).steps.iter().zip(&self.run_record(key).1.steps);
        let paces = steps.enumerate().map(|(step, (spec, record))| {
            let makers = spec.step.iter().flat_map(|options| &options.after);
            let load = self.core.step_load(key, step).unwrap_or_default();
            Pace {
                makers: makers.map(|maker| *maker as usize).filter(|maker| *maker < step).collect(),
                total: record.counts.total,
                unended: record.unended(),
                waiting: load.waiting,
                granted: load.granted,
            }
        });
        paces.collect()
    }

    fn free_on_nodes(&mut self) -> Option<u64> {
        let now = self.core.now().elapsed;
        self.runs.free_on_nodes.take_if(|(when, _)| now >= *when + MEASUREMENT_LASTS);
        self.runs.free_on_nodes.get_or_insert_with(|| (now, self.core.room_on_nodes())).1
    }
}

/// The steps whose readers have tasks waiting, or lack the files of a slower step.
///
/// No two hold each other for good: a reader comes later than its makers, and a slower step counts
/// only while it, or one that it depends on, has tasks on nodes.
fn ahead(steps: &[Pace]) -> BTreeSet<usize> {
    let behind = steps.iter().filter(|reader| reader.waiting > 0);
    let mut ahead: BTreeSet<usize> = behind.flat_map(|reader| &reader.makers).copied().collect();
    for (at, step) in steps.iter().enumerate().filter(|(_, step)| step.waiting > 0) {
        // A single task needs all the files at once, whenever they are made.
        let readers = steps.iter().filter(|it| it.total != 1 && it.makers.contains(&at));
        let makers = readers.flat_map(|reader| reader.makers.iter().copied());
        let slower = lineage(steps, makers.filter(|maker| steps[*maker].is_behind(step)).collect());
        if slower.difference(&lineage(steps, vec![at])).any(|it| steps[*it].granted > 0) {
            ahead.insert(at);
        }
    }
    ahead
}

/// These steps, and all that they depend on.
fn lineage(steps: &[Pace], mut due: Vec<usize>) -> BTreeSet<usize> {
    let mut found = BTreeSet::new();
    while let Some(step) = due.pop() {
        if found.insert(step) {
            due.extend(&steps[step].makers);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(makers: &[usize], [total, unended, waiting, granted]: [u64; 4]) -> Pace {
        Pace { makers: makers.to_vec(), total, unended, waiting, granted }
    }

    #[test]
    fn a_step_waits_while_its_reader_has_tasks_waiting() {
        let chain = |waiting| [step(&[], [9, 5, 4, 1]), step(&[0], [9, 9, waiting, 1])];
        assert_eq!(ahead(&chain(3)), [0].into());
        assert_eq!(ahead(&chain(0)), [].into());
    }

    #[test]
    fn a_step_waits_while_its_reader_lacks_something_else_that_is_under_way() {
        let steps = |downloading, readers| {
            let (download, index) = (step(&[], [1, 1, 0, downloading]), step(&[0], [1, 1, 0, 0]));
            [download, index, step(&[], [9, 5, 4, 1]), step(&[1, 2], [readers, readers, 0, 0])]
        };
        assert_eq!(ahead(&steps(1, 9)), [2].into());
        assert_eq!(ahead(&steps(0, 9)), [].into());
        assert_eq!(ahead(&steps(1, 1)), [].into());
    }

    #[test]
    fn of_two_makers_only_the_faster_waits() {
        let steps = [step(&[], [9, 7, 6, 1]), step(&[], [9, 2, 1, 1]), step(&[0, 1], [9, 7, 0, 0])];
        assert_eq!(ahead(&steps), [1].into());
    }
}
