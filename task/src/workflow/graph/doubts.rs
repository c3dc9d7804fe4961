//! Finds what a path or glob leaves out, where that may be meant and so is no sure mistake.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use super::{Graph, Read, Reader, outputs::Output, sources::distinct};
use crate::{
    layout::Input,
    workflow::{
        Mistake, Place,
        mistake::shown,
        pattern::{Pattern, depth},
    },
};

/// So many of the paths that one `in` comes to are looked at, which bounds the time for all.
const MOST_READS: usize = 100;
const MOST_NAMED: usize = 3;

impl Graph {
    /// At most two for each place. `files_of` lists what the user's disk has of an input.
    pub fn doubts<Files: Iterator<Item = Bytes>>(
        &self,
        mut files_of: impl FnMut(&Input) -> Files,
    ) -> Vec<Mistake> {
        let (mut doubts, mut looks) = (Vec::new(), HashMap::<Place, usize>::new());
        for read in self.reads.iter().filter(|read| read.is_made && read.is_certain()) {
            let looks = looks.entry(read.place).or_default();
            if *looks >= MOST_READS
                || (read.pattern.glob().is_none() && self.is_made(&read.pattern.plain))
            {
                continue;
            }
            let found = [self.own_files_left_out(read, &mut files_of), self.rows_left_out(read)];
            *looks = if found.iter().any(Option::is_some) { MOST_READS } else { *looks + 1 };
            doubts.extend(found.into_iter().flatten());
        }
        doubts
    }

    fn is_made(&self, path: &[u8]) -> bool {
        self.outputs.exactly(path).is_some() || self.may_make(path)
    }

    fn own_files_left_out<Files: Iterator<Item = Bytes>>(
        &self,
        read: &Read,
        files_of: impl FnMut(&Input) -> Files,
    ) -> Option<Mistake> {
        let is_input = !matches!(read.reader, Reader::Home);
        let inputs = distinct(is_input.then_some((&read.pattern, None)).into_iter());
        let own = inputs.iter().flat_map(files_of).filter(|path| !self.is_made(path));
        let (glob, own) = (shown(&read.pattern.text()), named(own)?);
        let problem = format!("{glob} means only what earlier steps make, and leaves out {own}");
        Some(Mistake::new(read.place, problem).hint("give outputs folders of their own"))
    }

    /// Outputs that a glob would match like their step's others, but for a dot or slash in a value.
    fn rows_left_out(&self, read: &Read) -> Option<Mistake> {
        let pattern = &read.pattern;
        pattern.glob()?;
        let known =
            if let Reader::List { matches, .. } = &read.reader { &matches[..] } else { &[] };
        let makers = known.iter().filter_map(|path| self.maker_of(path));
        let makers: HashSet<_> = makers.chain(read.makers.iter().copied()).collect();
        let steps: HashSet<u32> = makers.iter().map(|maker| maker.step).collect();
        let is_left_out = |output: &&Output| {
            output.task().is_some_and(|task| steps.contains(&task.step) && !makers.contains(&task))
                && is_out_of_reach(pattern, &output.pattern.plain)
        };
        let prefix = pattern.prefix();
        let near = self.outputs.starting_with(&prefix).map(|id| &self.outputs.all[id as usize]);
        let rows = named(near.filter(is_left_out).map(|output| output.pattern.text()))?;
        let problem = format!("{} leaves out {rows}", shown(&pattern.text()));
        let hint = "`*` matches no `/` and no leading dot: name the whole folder";
        Some(Mistake::new(read.place, problem).hint(hint))
    }
}

/// For a path that starts as the glob does.
fn is_out_of_reach(glob: &Pattern, path: &[u8]) -> bool {
    let mut names = path.split(|byte| *byte == b'/').skip(depth(&glob.plain));
    let is_odd = glob.depth().is_some_and(|most| depth(path) > most)
        || names.any(|name| name.starts_with(b"."));
    is_odd && path.ends_with(&glob.suffix()) && glob.matched(path).is_none()
}

fn named(paths: impl Iterator<Item = Bytes>) -> Option<String> {
    let mut names = Vec::from_iter(paths.take(MOST_NAMED + 1).map(|path| shown(&path)));
    let more = if names.len() > MOST_NAMED { " and more" } else { "" };
    names.truncate(MOST_NAMED);
    names.sort();
    (!names.is_empty()).then(|| names.join(", ") + more)
}
