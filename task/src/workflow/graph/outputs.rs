//! Every declared output, filed so that those near a pattern are found without a look at the rest.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
};

use bytes::Bytes;

use super::ReadId;
use crate::workflow::{
    Task,
    pattern::{Pattern, ancestors},
    sieve::{ByStart, Sieve},
};

pub(super) struct Output {
    pub pattern: Pattern,
    pub step: u32,
    /// Of its task. An outline has none.
    pub index: Option<u32>,
    /// Its place in the step's `out`.
    pub nth: u32,
    pub is_read: bool,
    /// The user's patterns for what comes home that it overlaps.
    pub results: Vec<ReadId>,
}

/// Globs of one depth, by their suffix backwards.
type BySuffix = ByStart<Vec<u32>>;

#[derive(Default)]
pub(super) struct Outputs {
    pub all: Vec<Output>,
    paths: BTreeMap<Bytes, u32>,
    /// Globs and outlines, by prefix and then by depth.
    globs: ByStart<BTreeMap<Option<usize>, BySuffix>>,
    tasks_globs: HashMap<Bytes, u32>,
}

impl Output {
    pub fn task(&self) -> Option<Task> {
        self.index.map(|index| Task { step: self.step, index })
    }
}

impl Outputs {
    pub fn add(&mut self, output: Output) {
        let (id, pattern) = (self.all.len() as u32, &output.pattern);
        if output.index.is_some() && pattern.glob().is_none() {
            self.paths.insert(pattern.plain.clone(), id);
        } else {
            let of_depth = self.globs.entry(pattern.prefix()).entry(pattern.depth()).or_default();
            of_depth.entry(backwards(pattern)).push(id);
            self.tasks_globs.extend(output.index.map(|_| (pattern.as_glob(), id)));
        }
        self.all.push(output);
    }

    pub fn exactly(&self, path: &[u8]) -> Option<&Output> {
        self.paths.get(path).map(|id| &self.all[*id as usize])
    }

    /// A wanted output that matches a file, or a folder that it lies in.
    pub fn holding(&self, path: &[u8], is_wanted: fn(&Output) -> bool) -> Option<&Output> {
        let mut found = None;
        self.overlapping(&[&Pattern::new(path, false)], 0, |_, place| {
            let holds = |it: &&Output| is_wanted(it) && it.pattern.matched(path).is_some();
            found = Some(&self.all[place]).filter(holds);
            found.is_none()
        });
        found
    }

    /// An output that is the same as a new one of `task`, or `with_folders`, another task's that is
    /// above or below it. Globs that merely overlap are left until their files are known.
    pub fn clash(&self, task: Task, pattern: &Pattern, with_folders: bool) -> Option<&Output> {
        let same = match pattern.glob() {
            Some(_) => self.tasks_globs.get(&pattern.as_glob()).map(|id| &self.all[*id as usize]),
            None => self.exactly(&pattern.plain),
        };
        same.or_else(|| {
            let prefix = with_folders.then(|| pattern.prefix())?;
            let above = ancestors(&pattern.plain).filter_map(|path| self.exactly(path));
            let below = pattern.glob().is_none().then(|| self.starting_with(&prefix));
            let below = below.into_iter().flatten().map(|id| &self.all[id as usize]);
            above.chain(below).find(|other| other.task() != Some(task))
        })
    }

    /// Tells of each output from `first` on that overlaps one of `patterns`, with the places of
    /// both, for as long as `found` says to go on.
    pub fn overlapping(
        &self,
        patterns: &[&Pattern],
        first: usize,
        mut found: impl FnMut(usize, usize) -> bool,
    ) {
        let mut goes_on = |at: usize, id: u32| {
            let id = id as usize;
            id < first || !patterns[at].overlaps(&self.all[id].pattern) || found(at, id)
        };
        let mut groups: BTreeMap<Vec<u8>, Vec<usize>> = BTreeMap::new();
        for (at, pattern) in patterns.iter().enumerate() {
            let (prefix, depth) = (pattern.prefix(), pattern.depth());
            let above = ancestors(&pattern.plain).filter_map(|path| self.paths.get(path));
            let mut globs: Vec<u32> = Vec::new();
            for (of_depth, by_suffix) in self.globs.near(&prefix).flatten() {
                let is_level = depth.is_some() && depth == *of_depth;
                let suffix = if is_level { backwards(pattern) } else { Vec::new() };
                globs.extend(by_suffix.near(&suffix).flatten());
            }
            if !above.chain(&globs).all(|id| goes_on(at, *id)) {
                return;
            }
            if self.starting_with(&prefix).next().is_some() {
                groups.entry(prefix).or_default().push(at);
            }
        }
        for (prefix, group) in groups {
            let sieve = Sieve::new(&group.iter().map(|at| patterns[*at]).collect::<Vec<_>>());
            for id in self.starting_with(&prefix) {
                let near = sieve.around(&self.all[id as usize].pattern);
                if !near.into_iter().all(|nth| goes_on(group[nth], id)) {
                    return;
                }
            }
        }
    }

    pub fn starting_with(&self, prefix: &[u8]) -> impl Iterator<Item = u32> {
        let from = self.paths.range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded));
        from.take_while(|(path, _)| path.starts_with(prefix)).map(|(_, id)| *id)
    }
}

fn backwards(pattern: &Pattern) -> Vec<u8> {
    pattern.suffix().into_iter().rev().collect()
}
