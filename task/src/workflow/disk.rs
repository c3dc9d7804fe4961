//! The user's files, as the submitter found them.

use std::collections::BTreeMap;

use cluster_proto::pb;

use super::{
    pattern::{Pattern, find, starting_with},
    sieve::Sieve,
};

/// Both lists are in order of path.
pub struct Disk {
    pub(super) sources: Vec<pb::File>,
    pub(super) present: Vec<pb::File>,
}

impl Disk {
    pub fn new(pages: Vec<pb::WorkflowPage>) -> Self {
        let (mut sources, mut present) = (Vec::new(), Vec::new());
        for page in pages {
            sources.extend(page.sources);
            present.extend(page.present);
        }
        Self { sources: in_order(sources), present: in_order(present) }
    }

    /// What is where a result will go.
    pub(super) fn present(&self, path: &[u8]) -> Option<&pb::File> {
        find(&self.present, path)
    }

    /// The user's copy of a file that a task once made.
    pub(super) fn copy_of(&self, made: &pb::File) -> Option<&pb::File> {
        find(&self.sources, &made.path).filter(|copy| is_same(copy, made))
    }

    /// For each pattern, the places in `sources` of its files.
    pub(super) fn select(&self, patterns: &[&Pattern]) -> Vec<Vec<u32>> {
        let mut found = vec![Vec::new(); patterns.len()];
        let mut groups: BTreeMap<Vec<u8>, Vec<usize>> = BTreeMap::new();
        for (at, pattern) in patterns.iter().enumerate() {
            if pattern.glob().is_none() {
                let itself = self.sources.binary_search_by(|file| file.path.cmp(&pattern.plain));
                found[at].extend(itself.ok().map(|place| place as u32));
            }
            groups.entry(pattern.prefix()).or_default().push(at);
        }
        for (prefix, group) in groups {
            let first = self.sources.partition_point(|file| file.path[..] < prefix[..]) as u32;
            let sieve = Sieve::new(&group.iter().map(|at| patterns[*at]).collect::<Vec<_>>());
            for (place, file) in (first..).zip(starting_with(&self.sources, &prefix)) {
                for at in sieve.over(&file.path).into_iter().map(|nth| group[nth]) {
                    found[at].extend(patterns[at].match_of(file).map(|_| place));
                }
            }
        }
        found
    }
}

pub(super) fn in_order(mut files: Vec<pb::File>) -> Vec<pb::File> {
    files.sort_by(|one, other| one.path.cmp(&other.path));
    files.dedup_by(|one, other| one.path == other.path);
    files
}

/// Of its bytes, however they travel. A folder has none.
pub(super) fn hash(file: &pb::File) -> Option<blake3::Hash> {
    let content = file.content.as_ref()?;
    Some(content.blob().unwrap_or_else(|| blake3::hash(&content.inline)))
}

/// Whether a task could not tell them apart, other than by their times.
pub(super) fn is_same(one: &pb::File, other: &pb::File) -> bool {
    one.path == other.path && mode(one) == mode(other) && hash(one) == hash(other)
}

/// Whether what the user has is as good as a result. It may have been made executable.
pub(super) fn stands_for(found: &pb::File, made: &pb::File) -> bool {
    hash(found) == hash(made) && mode(found) >= mode(made)
}

pub(super) fn mode(file: &pb::File) -> u8 {
    u8::from(file.executable && file.content.is_some())
}
