//! A declared input, which may turn out to be a glob.

use std::path::{Path, PathBuf};

use super::{
    Glob, PathError, Placed, as_path,
    names::{escapes, tidy},
};
use crate::template::InputPath;

#[derive(Clone, Debug)]
pub struct Input {
    /// The path as written, which is what counts if it exists.
    pub place: Placed,
    pub(super) search: Option<Search>,
}

/// What an input means as a glob.
#[derive(Clone, Debug)]
pub(super) struct Search {
    /// The plain path that it starts with.
    pub origin: PathBuf,
    /// `None` outside the current folder, where each match goes by its last part.
    scratch: Option<PathBuf>,
    pub glob: Glob,
    pub folders_only: bool,
}

impl Input {
    /// An input that holds no item, such as a shared file.
    pub fn fixed(path: &[u8]) -> Result<Self, PathError> {
        let path = InputPath::fixed(path);
        Self::new(&path, &path)
    }

    /// `spelt` is the path as the task's commands would spell it.
    pub(crate) fn new(origin: &InputPath, spelt: &InputPath) -> Result<Self, PathError> {
        let search = origin.glob.as_ref().zip(spelt.glob.as_ref()).map(|(origin, spelt)| {
            let (folder, glob) = Glob::split_before_last(as_path(origin));
            let (scratch, _) = Glob::split_before_last(as_path(spelt));
            Search {
                origin: tidy(&folder),
                scratch: (!escapes(&scratch)).then(|| tidy(&scratch)),
                glob,
                folders_only: origin.ends_with(b"/"),
            }
        });
        Ok(Self { place: Placed::new(as_path(&origin.text), as_path(&spelt.text))?, search })
    }

    /// The name in scratch of the path as written, or of one of its matches.
    pub(crate) fn scratch_of(&self, found: &Path) -> PathBuf {
        let search = self.search.as_ref().filter(|_| found != self.place.origin);
        let matched = search.and_then(|it| Some(it.place(found.strip_prefix(&it.origin).ok()?)));
        matched.unwrap_or_else(|| self.place.clone()).scratch
    }

    /// Whether the path as written is among its matches, as `a*` is and `a[1]` is not.
    pub(super) fn matches_itself(&self) -> bool {
        self.search.as_ref().is_some_and(|search| {
            self.place.origin.strip_prefix(&search.origin).is_ok_and(|at| search.glob.covers(at))
        })
    }

    /// Whether the file `name` in scratch may have come from this input.
    pub fn may_hold(&self, name: &Path) -> bool {
        name.starts_with(&self.place.scratch)
            || self.search.as_ref().is_some_and(|search| match &search.scratch {
                Some(folder) => name.strip_prefix(folder).is_ok_and(|at| search.glob.covers(at)),
                None => search.glob.last_part().covers(name),
            })
    }

    /// The name in scratch that this input gives to `path`, whose name as an output is `name`.
    pub(super) fn name_of(&self, directory: &Path, path: &Path, name: &Path) -> Option<PathBuf> {
        let within = |place: &Placed| {
            let by_path = path.strip_prefix(directory.join(&place.origin)).ok();
            let rest = by_path.or_else(|| name.strip_prefix(&place.scratch).ok())?;
            Some(tidy(&place.scratch.join(rest)))
        };
        within(&self.place).or_else(|| {
            let search = self.search.as_ref()?;
            let below = path.strip_prefix(directory.join(&search.origin)).ok()?;
            within(&search.place(&search.glob.match_above(below)?))
        })
    }
}

impl Search {
    /// Places a match as if the user had written it out.
    pub fn place(&self, found: &Path) -> Placed {
        let scratch = match &self.scratch {
            Some(folder) => folder.join(found),
            None => found.file_name().unwrap_or_default().into(),
        };
        Placed { origin: self.origin.join(found), scratch }
    }
}
