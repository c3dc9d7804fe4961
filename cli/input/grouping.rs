//! Gathers several combinations into one task's item, for `-n`, `-m` and `-X`.

use std::collections::VecDeque;

use cluster_proto::{limits::ITEM_BYTES, pb};

use crate::error::Result;

/// What `-m` and `-X` fill. Linux takes 128 KiB in one argument, as `sh -c` or `"{}"` makes.
const COMMAND_BYTES: usize = 120 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Grouping {
    /// At most this many to a task. With 0 each still has a task, which gets no values.
    pub most: usize,
    /// A task takes only what fits one command, and the last is shared among this many tasks.
    pub spread: Option<usize>,
}

/// A combination, and how much longer it makes a task's commands.
pub struct Member {
    pub item: pb::Item,
    pub command_bytes: usize,
}

pub struct Groups {
    grouping: Grouping,
    /// What the commands have left for values.
    room: usize,
    waiting: VecDeque<Member>,
    ended: bool,
}

impl Groups {
    /// `fixed_bytes` is the size of the commands with no value in them.
    pub fn new(grouping: Grouping, fixed_bytes: usize) -> Self {
        // A script that is long by itself is no single command.
        let room = COMMAND_BYTES.saturating_sub(fixed_bytes).max(COMMAND_BYTES / 4);
        Self { grouping, room, waiting: VecDeque::new(), ended: false }
    }

    /// The next item, which may be too large: that is for its user to refuse.
    pub fn next(
        &mut self,
        mut read: impl FnMut() -> Result<Option<Member>>,
    ) -> Result<Option<pb::Item>> {
        let Grouping { most, spread } = self.grouping;
        let (mut count, mut bytes) = (0, 0);
        // Only a look ahead shows that a full group is the last, and so is to be spread.
        while count < most.max(1) || spread.is_some() {
            if count == self.waiting.len() && !self.ended {
                let member = read()?;
                self.ended = member.is_none();
                self.waiting.extend(member);
            }
            let Some(member) = self.waiting.get(count) else { break };
            let size = size_of_values(&member.item);
            bytes += if spread.is_some() { member.command_bytes.max(size + 1) } else { size };
            if spread.is_some() && count > 0 && (count >= most || bytes > self.room) {
                break;
            }
            count += 1;
            if spread.is_none() && bytes > ITEM_BYTES {
                break;
            }
        }
        if let Some(tasks) = spread.filter(|_| self.ended && most > 0) {
            count = count.div_ceil(tasks);
            self.grouping = Grouping { most: count.max(1), spread: None };
        }
        let mut members = self.waiting.drain(..count).map(|member| member.item);
        let Some(mut item) = members.next() else { return Ok(None) };
        item.values.extend(members.flat_map(|more| more.values));
        if most == 0 {
            item.values.clear();
        }
        Ok(Some(item))
    }
}

/// As they would be on one line, so that empty values count too.
pub fn size_of_values(item: &pb::Item) -> usize {
    let bytes: usize = item.values.iter().map(|value| value.len() + 1).sum();
    bytes - usize::from(item.values.len() == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(count: usize, command_bytes: usize, most: usize, spread: Option<usize>) -> Vec<usize> {
        let item = pb::Item { values: vec!["v".into()], ..Default::default() };
        let mut members = (0..count).map(|_| Member { item: item.clone(), command_bytes });
        let mut groups = Groups::new(Grouping { most, spread }, 0);
        let items = std::iter::from_fn(|| groups.next(|| Ok(members.next())).unwrap());
        items.map(|item| item.values.len()).collect()
    }

    #[test]
    fn commands_are_filled_and_only_the_last_is_spread() {
        assert_eq!(sizes(10, 1, usize::MAX, Some(4)), [3, 3, 3, 1]);
        assert_eq!(sizes(12, COMMAND_BYTES / 4, usize::MAX, Some(2)), [4, 4, 2, 2]);
        assert_eq!(sizes(2, COMMAND_BYTES + 1, usize::MAX, Some(2)), [1, 1]);
        assert_eq!(sizes(5, 1, 3, Some(2)), [3, 1, 1]);
        assert_eq!(sizes(5, COMMAND_BYTES, 3, None), [3, 2]);
        assert_eq!(sizes(2, 1, 0, Some(2)), [0, 0]);
        assert_eq!(sizes(0, 1, 3, Some(2)), [0; 0]);
    }
}
