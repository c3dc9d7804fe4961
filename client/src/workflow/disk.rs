//! Lists and hashes the user's files that a workflow reads or will replace. Everything here blocks.

use std::{
    collections::HashSet,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use cluster_proto::{limits, pb, transfer::read_small};
use cluster_task::layout::{Entry, Input, PathError, Placed, Selection, path_bytes};

use super::hashes::Hashes;
use crate::record::partials;

/// Small sources go in the pages up to this much in all. The rest go only if they are needed.
const INLINE_SOURCES_BYTES: u64 = 16 << 20;

/// The rows of a `files` list: the matches of its glob, in order.
pub fn matches(directory: &Path, glob: &[u8]) -> Result<Vec<Bytes>, PathError> {
    let mut selection = Selection::of_workflow(directory);
    let found = existing(&mut selection, &Input::fixed(glob)?);
    let found = found.map_err(|error| error.seen_from(directory))?;
    Ok(found.iter().map(|place| path_bytes(&place.origin)).collect())
}

/// The planner decides whether it matters that something is missing.
fn existing(selection: &mut Selection, input: &Input) -> Result<Vec<Placed>, PathError> {
    let mut places = selection.places_if_any(input)?;
    let is_missing = |path: PathBuf| {
        let kind = fs::symlink_metadata(path).err().map(|error| error.kind());
        matches!(kind, Some(ErrorKind::NotFound | ErrorKind::NotADirectory))
    };
    places.retain(|place| {
        !partials::is_temporary(&place.origin)
            && !is_missing(selection.directory().join(&place.origin))
    });
    Ok(places)
}

pub struct Reader<'a> {
    selection: Selection,
    hashes: &'a mut Hashes,
}

impl<'a> Reader<'a> {
    pub fn new(directory: &Path, hashes: &'a mut Hashes) -> Self {
        Self { selection: Selection::of_workflow(directory), hashes }
    }

    pub fn sources(&mut self, inputs: &[Input]) -> Result<Vec<pb::File>, PathError> {
        let (mut files, mut seen, mut inline_left) =
            (Vec::new(), HashSet::new(), INLINE_SOURCES_BYTES);
        for input in inputs {
            for Placed { origin, .. } in existing(&mut self.selection, input)? {
                let entries = self.selection.walk(&Placed { scratch: origin.clone(), origin })?;
                for entry in entries.iter().filter(|entry| is_new(entry, &mut seen)) {
                    let size = entry.metadata.len();
                    let is_small = size <= inline_left.min(limits::INLINE_BYTES as u64);
                    files.push(if entry.metadata.is_file() && is_small {
                        inline_left -= size;
                        let data = entry.read(|file| read_small(file, size))?;
                        entry.describe(Some(pb::Content::from_inline(data)))
                    } else {
                        self.hashed(entry)?
                    });
                }
            }
        }
        Ok(files)
    }

    /// What cannot be read is left out, and so counts as missing: delivery then says what is wrong.
    pub fn present(&mut self, results: &[Input]) -> Result<Vec<pb::File>, PathError> {
        let mut places = Vec::new();
        for result in results {
            places.extend(existing(&mut self.selection, result)?);
        }
        let entries = all_within(self.selection.directory().to_owned(), places);
        Ok(entries.filter_map(|entry| self.hashed(&entry).ok()).collect())
    }

    /// The names of the files that can be found of an input.
    pub fn names(&mut self, input: &Input) -> impl Iterator<Item = Bytes> + use<> {
        let places = existing(&mut self.selection, input).unwrap_or_default();
        let entries = all_within(self.selection.directory().to_owned(), places);
        entries.filter(|entry| entry.metadata.is_file()).map(|entry| path_bytes(&entry.name))
    }

    fn hashed(&mut self, entry: &Entry) -> Result<pb::File, PathError> {
        let hash = entry.metadata.is_file().then(|| self.hashes.of(entry)).transpose()?;
        Ok(entry.describe(hash.map(|hash| pb::Content::from_blob(hash, entry.metadata.len()))))
    }
}

/// The files and folders at these places and below. Unlike a task's input, they may be any number.
fn all_within(directory: PathBuf, places: Vec<Placed>) -> impl Iterator<Item = Entry> {
    let mut due = Vec::from_iter(places.into_iter().map(|place| (place.origin, true)));
    let mut seen = HashSet::new();
    let found = std::iter::from_fn(move || {
        let (name, is_declared) = due.pop()?;
        let path = directory.join(&name);
        let entry = fs::metadata(&path).ok().map(|metadata| Entry { path, name, metadata });
        Some(entry.filter(|entry| is_new(entry, &mut seen)).filter(|entry| {
            let is_entered = entry.metadata.is_dir() && (is_declared || !entry.path.is_symlink());
            if is_entered {
                let children = fs::read_dir(&entry.path).into_iter().flatten().flatten();
                due.extend(children.map(|child| (entry.name.join(child.file_name()), false)));
            }
            is_entered || entry.metadata.is_file()
        }))
    });
    found.flatten().filter(|entry| !entry.name.as_os_str().is_empty())
}

fn is_new(entry: &Entry, seen: &mut HashSet<PathBuf>) -> bool {
    !partials::is_temporary(&entry.path) && seen.insert(entry.name.clone())
}
