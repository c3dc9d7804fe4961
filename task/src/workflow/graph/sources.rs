//! What a workflow needs of the user's disk, and whether that has it.

use std::collections::HashSet;

use cluster_proto::pb;

use super::{Graph, Read, Reader};
use crate::{
    layout::{Input, as_path, path_bytes},
    template::InputPath,
    workflow::{
        Disk, Mistake, Place,
        mistake::shown,
        pattern::{Pattern, ancestors, find},
    },
};

/// A read of the user's files, by its place, with theirs in `Disk::sources`.
pub(in crate::workflow) struct Found {
    pub read: usize,
    /// The path that a glob turned out to be.
    pub as_written: Option<Pattern>,
    pub files: Vec<u32>,
}

impl Graph {
    /// Where the user's files are that tasks may read. Some may be missing: `check` judges that.
    pub fn sources(&self) -> Vec<Input> {
        let reads = self.reads.iter().filter(|read| read.is_source() || !read.is_certain());
        let reads = reads.map(|read| (&read.pattern, read.written.as_deref()));
        // A result that is still on disk need not be made again for the sake of a later step.
        let results = self.outputs.all.iter().filter(|it| it.is_read && !it.results.is_empty());
        distinct(reads.chain(results.map(|output| (&output.pattern, None))))
    }

    /// Where results will go.
    pub fn results(&self) -> Vec<Input> {
        let results = self.outputs.all.iter().flat_map(|output| self.results_among(output));
        distinct(results.map(|pattern| (pattern, None)))
    }

    /// Finds an input that nothing makes and no file has.
    pub fn check(&self, disk: &Disk) -> Result<(), Mistake> {
        self.find_sources(disk, 0).map(drop)
    }

    /// The user's files for each read from `first` on that means some.
    pub(in crate::workflow) fn find_sources(
        &self,
        disk: &Disk,
        first: usize,
    ) -> Result<Vec<Found>, Mistake> {
        let reads = (first..self.reads.len()).filter(|at| self.reads[*at].is_source());
        let found = |read: usize| {
            let written = self.reads[read].written.as_ref().map(|text| Pattern::new(text, false));
            let as_written = written.filter(|path| {
                find(&disk.sources, &path.plain).is_some()
                    && self.reads[read].pattern.matched(&path.plain).is_none()
            });
            Found { read, as_written, files: Vec::new() }
        };
        let mut found: Vec<Found> = reads.map(found).collect();
        let patterns =
            found.iter().map(|it| it.as_written.as_ref().unwrap_or(&self.reads[it.read].pattern));
        let selected = disk.select(&patterns.collect::<Vec<_>>());
        for (found, files) in found.iter_mut().zip(selected) {
            let read = &self.reads[found.read];
            if files.is_empty() && read.is_certain() {
                return Err(self.missing(read));
            }
            for file in files.iter().filter(|_| read.is_certain()) {
                self.check_is_no_output(read, &disk.sources[*file as usize].path)?;
            }
            found.files = files;
        }
        Ok(found)
    }

    fn missing(&self, read: &Read) -> Mistake {
        let mut later = None;
        self.outputs.overlapping(&[&read.pattern], 0, |_, place| later.replace(place).is_some());
        let (step, path) = (&self.steps[read.step as usize].name, shown(&read.pattern.text()));
        let mistake = Mistake::new(
            read.place,
            format!("step `{step}` reads {path}, which no earlier step makes and no file matches"),
        );
        match later.map(|place| &self.steps[self.outputs.all[place].step as usize].name) {
            Some(later) if later != step => {
                mistake.hint(format!("if `{later}` makes it, put that first"))
            }
            _ => mistake,
        }
    }

    /// Refuses an output's stale copy, which was not seen to be one from the paths alone.
    fn check_is_no_output(&self, read: &Read, path: &[u8]) -> Result<(), Mistake> {
        let inside = read.pattern.escapes().then(|| self.inside(path)).flatten();
        let path = inside.as_deref().unwrap_or(path);
        let Some(output) = ancestors(path).find_map(|path| self.outputs.exactly(path)) else {
            return Ok(());
        };
        let [reader, maker] = [read.step, output.step].map(|at| &self.steps[at as usize].name);
        let made = shown(&output.pattern.text());
        let problem =
            format!("step `{reader}` would read an old copy of {made}, which step `{maker}` makes");
        Err(Mistake::new(read.place, problem).hint(match inside {
            Some(_) => "write the input relative to the workflow's folder, without `..`",
            None => "end an output that is a folder with a slash",
        }))
    }

    /// Lists are read before anything runs, so the rows of such a one would be an earlier run's.
    pub(super) fn check_lists_are_no_outputs(&self, lists: &[pb::List]) -> Result<(), Mistake> {
        for (at, list) in lists.iter().enumerate().filter(|(_, list)| !list.source.is_empty()) {
            let path = self.inside(&list.source);
            let output = path.and_then(|path| self.outputs.holding(&path, |it| it.index.is_some()));
            if let Some(output) = output {
                let problem = format!(
                    "the list `{}` is read from {} before step `{}` makes {}",
                    list.name,
                    shown(&list.source),
                    self.steps[output.step as usize].name,
                    shown(&output.pattern.text()),
                );
                return Err(Mistake::new(Place::List(at), problem).hint(
                    "rename the output, or have the step make a file for each row and use { files = \"GLOB\" }",
                ));
            }
        }
        Ok(())
    }

    /// The plain name of a path that leaves the workflow's folder only to come back.
    fn inside(&self, path: &[u8]) -> Option<bytes::Bytes> {
        let (directory, mut plain) = (as_path(&self.directory), std::path::PathBuf::new());
        for name in directory.join(as_path(path)).iter() {
            if name == ".." {
                plain.pop();
            } else {
                plain.push(name);
            }
        }
        plain.strip_prefix(directory).ok().map(path_bytes)
    }
}

impl Read {
    fn is_source(&self) -> bool {
        !self.is_made && matches!(self.reader, Reader::Tasks(_) | Reader::Outline { .. })
    }
}

pub(super) fn distinct<'a>(
    patterns: impl Iterator<Item = (&'a Pattern, Option<&'a [u8]>)>,
) -> Vec<Input> {
    let mut seen = HashSet::new();
    let input = |(pattern, written): (&Pattern, Option<&[u8]>)| {
        let text = pattern.text();
        let is_glob = pattern.glob().is_some();
        let glob =
            if is_glob { Some(text.to_vec()) } else { written.map(|_| pattern.as_glob().into()) };
        let text =
            written.unwrap_or(if pattern.as_glob().is_empty() { b"." } else { &text }).to_vec();
        let path = InputPath { text, glob };
        // One that has no place was refused with its task, or is an outline that no task will have.
        Input::new(&path, &path).ok()
    };
    patterns.filter(|pattern| seen.insert(*pattern)).filter_map(input).collect()
}
