//! Decides what stays in the input cache. It touches no file.

use std::collections::{BTreeMap, HashMap};

use blake3::Hash;

/// Blobs, each with a `T` that stands for its file. Calls return the files to delete.
///
/// A pinned blob counts in full, even before it has arrived, and is never evicted. So the cache
/// exceeds its limit only by what tasks need right now.
pub(super) struct Eviction<T> {
    limit: u64,
    used: u64,
    entries: HashMap<Hash, Entry<T>>,
    /// Unpinned blobs by the turn of their last use.
    idle: BTreeMap<u64, Hash>,
    turn: u64,
}

struct Entry<T> {
    file: T,
    size: u64,
    pins: usize,
    last_use: u64,
}

impl<T: Clone> Eviction<T> {
    pub(super) fn new(limit: u64) -> Self {
        Self { limit, used: 0, entries: HashMap::new(), idle: BTreeMap::new(), turn: 0 }
    }

    /// Pins a blob, first reserving room for it if it is new.
    pub(super) fn pin(&mut self, hash: Hash, size: u64, new: impl FnOnce() -> T) -> (T, Vec<T>) {
        let entry = self.entries.entry(hash).or_insert_with(|| {
            self.used = self.used.saturating_add(size);
            Entry { file: new(), size, pins: 0, last_use: 0 }
        });
        self.idle.remove(&entry.last_use);
        entry.pins += 1;
        let file = entry.file.clone();
        (file, self.shrink_to(self.limit))
    }

    pub(super) fn has(&self, hash: Hash) -> bool {
        self.entries.contains_key(&hash)
    }

    /// Those in use now, and then the others, latest first.
    pub(super) fn by_last_use(&self) -> impl Iterator<Item = (Hash, &T)> {
        let pinned = self.entries.iter().filter(|(_, entry)| entry.pins > 0).map(|(hash, _)| hash);
        pinned.chain(self.idle.values().rev()).map(|hash| (*hash, &self.entries[hash].file))
    }

    /// Lets go of a blob. One that never `arrived` gives its room back.
    pub(super) fn unpin(&mut self, hash: Hash, arrived: bool) -> Vec<T> {
        let entry = self.entries.get_mut(&hash).expect("a pinned blob is never evicted");
        entry.pins -= 1;
        if entry.pins > 0 {
            return Vec::new();
        }
        if !arrived || entry.size > self.limit {
            return self.remove(hash).into_iter().collect();
        }
        self.turn += 1;
        entry.last_use = self.turn;
        self.idle.insert(self.turn, hash);
        self.shrink_to(self.limit)
    }

    /// Gives up as much of `bytes` as no task needs, for a disk that is short of space.
    pub(super) fn release(&mut self, bytes: u64) -> Vec<T> {
        self.shrink_to(self.used.saturating_sub(bytes))
    }

    pub(super) fn used(&self) -> u64 {
        self.used
    }

    fn shrink_to(&mut self, target: u64) -> Vec<T> {
        let mut evicted = Vec::new();
        while self.used > target {
            let Some((_, oldest)) = self.idle.pop_first() else { break };
            evicted.extend(self.remove(oldest));
        }
        evicted
    }

    fn remove(&mut self, hash: Hash) -> Option<T> {
        let entry = self.entries.remove(&hash)?;
        self.used = self.used.saturating_sub(entry.size);
        Some(entry.file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Names = Eviction<&'static str>;

    fn pin(eviction: &mut Names, name: &'static str, size: u64) -> Vec<&'static str> {
        eviction.pin(blake3::hash(name.as_bytes()), size, || name).1
    }

    fn unpin(eviction: &mut Names, name: &str) -> Vec<&'static str> {
        eviction.unpin(blake3::hash(name.as_bytes()), true)
    }

    fn having_used(limit: u64, names: &[&'static str]) -> Names {
        let mut eviction = Eviction::new(limit);
        for name in names {
            assert!(pin(&mut eviction, name, 10).is_empty());
            assert!(unpin(&mut eviction, name).is_empty());
        }
        eviction
    }

    #[test]
    fn the_least_recently_used_goes_first_and_before_the_download() {
        let mut eviction = having_used(30, &["a", "b", "c", "a"]);
        assert_eq!(pin(&mut eviction, "d", 15), ["b", "c"]);
    }

    #[test]
    fn a_blob_stays_until_its_last_pin_is_gone() {
        let mut eviction = having_used(10, &["a"]);
        pin(&mut eviction, "a", 10);
        pin(&mut eviction, "a", 10);
        assert!(pin(&mut eviction, "b", 10).is_empty());
        assert!(unpin(&mut eviction, "a").is_empty());
        assert_eq!(unpin(&mut eviction, "a"), ["a"]);
    }

    #[test]
    fn a_blob_larger_than_the_limit_lasts_as_long_as_it_is_pinned() {
        let mut eviction = Eviction::new(10);
        assert!(pin(&mut eviction, "huge", 100).is_empty());
        assert_eq!(unpin(&mut eviction, "huge"), ["huge"]);
        assert_eq!(eviction.used, 0);
    }

    #[test]
    fn a_failed_download_gives_its_room_back() {
        let mut eviction = having_used(20, &["a"]);
        pin(&mut eviction, "b", 10);
        assert_eq!(eviction.unpin(blake3::hash(b"b"), false), ["b"]);
        assert!(pin(&mut eviction, "c", 10).is_empty());
    }

    #[test]
    fn a_full_disk_takes_only_what_no_task_needs() {
        let mut eviction = having_used(100, &["a", "b", "c"]);
        pin(&mut eviction, "a", 10);
        assert_eq!(eviction.release(1), ["b"]);
        assert_eq!(eviction.release(1000), ["c"]);
    }
}
