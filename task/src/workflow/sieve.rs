//! Narrows down which of many patterns a path may belong to, so that not all pairs are tried.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
};

use super::pattern::{Pattern, depth};

/// So few globs are simply all tried.
const FEW: usize = 4;

/// Globs, each filed under the rarest text that all its matches hold.
pub(super) struct Sieve {
    count: usize,
    by_text: HashMap<Vec<u8>, Vec<usize>>,
    lengths: BTreeSet<usize>,
    unfiled: Vec<usize>,
    /// The most names that a match can have.
    depth: Option<usize>,
}

impl Sieve {
    pub fn new(patterns: &[&Pattern]) -> Self {
        let depth = patterns.iter().try_fold(0, |most, pattern| Some(pattern.depth()?.max(most)));
        let (by_text, lengths, unfiled) = Default::default();
        let mut sieve = Self { count: patterns.len(), by_text, lengths, unfiled, depth };
        let runs = |pattern: &Pattern| -> Vec<Vec<u8>> {
            let glob = pattern.glob().filter(|_| patterns.len() > FEW);
            glob.into_iter().flat_map(|glob| glob.plain_runs()).collect()
        };
        let mut uses: HashMap<Vec<u8>, usize> = HashMap::new();
        for run in patterns.iter().flat_map(|pattern| runs(pattern)) {
            *uses.entry(run).or_default() += 1;
        }
        for (at, pattern) in patterns.iter().enumerate() {
            match runs(pattern).into_iter().min_by_key(|run| uses[run]) {
                Some(run) => {
                    sieve.lengths.insert(run.len());
                    sieve.by_text.entry(run).or_default().push(at);
                }
                None => sieve.unfiled.push(at),
            }
        }
        sieve
    }

    /// The places of the patterns that may match `path`, or a folder that it lies in.
    pub fn over(&self, path: &[u8]) -> Vec<usize> {
        let texts = self.lengths.iter().flat_map(|length| path.windows(*length));
        let filed = texts.filter_map(|text| self.by_text.get(text)).flatten();
        let mut places: Vec<usize> = filed.chain(&self.unfiled).copied().collect();
        places.sort_unstable();
        places.dedup();
        places
    }

    /// Like `over`, and also those that may match something inside `output`.
    pub fn around(&self, output: &Pattern) -> Vec<usize> {
        let may_be_entered = self.depth.map_or(!output.is_file, |most| depth(&output.plain) < most);
        if may_be_entered { (0..self.count).collect() } else { self.over(&output.plain) }
    }
}

/// Values filed under texts, which are found by any text that starts with them or that they start.
pub(super) struct ByStart<T> {
    values: BTreeMap<Vec<u8>, T>,
    lengths: BTreeSet<usize>,
}

impl<T> Default for ByStart<T> {
    fn default() -> Self {
        Self { values: BTreeMap::new(), lengths: BTreeSet::new() }
    }
}

impl<T: Default> ByStart<T> {
    pub fn entry(&mut self, text: Vec<u8>) -> &mut T {
        self.lengths.insert(text.len());
        self.values.entry(text).or_default()
    }

    pub fn near<'a>(&'a self, text: &[u8]) -> impl Iterator<Item = &'a T> {
        let shorter =
            self.lengths.range(..text.len()).filter_map(|end| self.values.get(&text[..*end]));
        let longer = self.values.range::<[u8], _>((Bound::Included(text), Bound::Unbounded));
        shorter.chain(longer.take_while(|(key, _)| key.starts_with(text)).map(|(_, value)| value))
    }
}
