//! A path, folder or glob with its values filled in, and the files that belong to it.

use bytes::Bytes;
use cluster_proto::pb;

use crate::layout::{Glob, Reach, as_path, escapes, path_bytes, tidy};

/// Stands, in a path's text, for what a list that is not known yet will put there.
pub(super) const UNKNOWN: u8 = 1;

#[cfg(test)]
thread_local! {
    pub(super) static COMPARISONS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

fn count_comparison() {
    #[cfg(test)]
    COMPARISONS.set(COMPARISONS.get() + 1);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pattern {
    /// All of it, or the folder that its glob searches. Empty for the workflow's own.
    pub plain: Bytes,
    wild: Option<Box<Wild>>,
    /// It ends in a slash.
    pub is_folder: bool,
    /// It ends in an extension, so it is probably no folder.
    pub is_file: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Wild {
    glob: Glob,
    text: Bytes,
}

impl Pattern {
    pub fn new(text: &[u8], is_glob: bool) -> Self {
        let tidied = tidy(as_path(text));
        let (plain, glob) = if is_glob { Glob::split(&tidied) } else { (tidied.clone(), None) };
        Self {
            plain: path_bytes(&plain),
            wild: glob.map(|glob| Box::new(Wild { glob, text: path_bytes(&tidied) })),
            is_folder: text.ends_with(b"/"),
            is_file: has_extension(text),
        }
    }

    /// All that a path with `UNKNOWN` in it may come to.
    pub fn outline(text: &[u8], is_glob: bool) -> Self {
        let glob = if is_glob { text.to_vec() } else { escape(text) };
        let wild = |byte| if byte == UNKNOWN { b'*' } else { byte };
        Self::new(&glob.into_iter().map(wild).collect::<Vec<_>>(), true)
    }

    /// A value that stands for any of its matches.
    pub fn unknown_match(&self) -> Bytes {
        match self.glob() {
            Some(glob) => [self.folder(), glob.outline(UNKNOWN)].concat().into(),
            None => self.plain.clone(),
        }
    }

    pub fn glob(&self) -> Option<&Glob> {
        self.wild.as_ref().map(|wild| &wild.glob)
    }

    /// For people.
    pub fn text(&self) -> Bytes {
        let text = self.wild.as_ref().map_or(&self.plain, |wild| &wild.text);
        if self.is_folder { [text, &b"/"[..]].concat().into() } else { text.clone() }
    }

    pub fn as_glob(&self) -> Bytes {
        self.wild.as_ref().map_or_else(|| escape(&self.plain).into(), |wild| wild.text.clone())
    }

    pub fn escapes(&self) -> bool {
        escapes(as_path(self.wild.as_ref().map_or(&self.plain, |wild| &wild.text)))
    }

    /// What the path of everything below `plain` starts with.
    fn folder(&self) -> Vec<u8> {
        let has_slash = matches!(self.plain[..], [] | [b'/']);
        [&self.plain[..], if has_slash { b"" } else { b"/" }].concat()
    }

    /// What the path of every file of it starts with, other than `plain` itself.
    pub fn prefix(&self) -> Vec<u8> {
        let mut prefix = self.folder();
        prefix.extend(self.glob().into_iter().flat_map(Glob::plain_prefix));
        prefix
    }

    /// How many names a match has, unless `**` leaves that open.
    pub fn depth(&self) -> Option<usize> {
        Some(depth(&self.plain) + self.glob().map_or(Some(0), Glob::depth)?)
    }

    /// What the last name of every match ends with.
    pub fn suffix(&self) -> Vec<u8> {
        self.glob().map_or_else(|| last_name(&self.plain).to_vec(), Glob::plain_suffix)
    }

    /// The start of `path` that matches: all of it, or a folder that it lies in.
    pub fn matched<'a>(&self, path: &'a [u8]) -> Option<&'a [u8]> {
        count_comparison();
        let rest = match path.strip_prefix(&self.plain[..])? {
            rest if matches!(self.plain[..], [] | [b'/']) => rest,
            [] => return self.wild.is_none().then_some(path),
            rest => rest.strip_prefix(b"/")?,
        };
        if escapes(as_path(rest)) {
            return None;
        }
        let Some(glob) = self.glob() else { return Some(&path[..self.plain.len()]) };
        let found = glob.match_above(as_path(rest))?;
        Some(&path[..path.len() - rest.len() + found.as_os_str().len()])
    }

    /// Like `matched`, but a glob that ends in a slash takes only folders.
    pub fn match_of<'a>(&self, file: &'a pb::File) -> Option<&'a [u8]> {
        let wants_folder = self.is_folder && self.wild.is_some();
        let is_folder = |found: &[u8]| file.content.is_none() || found.len() < file.path.len();
        self.matched(&file.path).filter(|found| !wants_folder || is_folder(found))
    }

    /// Its own among `files`, which are in order of path.
    pub fn select<'a>(&self, files: &'a [pb::File]) -> impl Iterator<Item = &'a pb::File> {
        let itself = self.wild.is_none().then(|| find(files, &self.plain)).flatten();
        let below = starting_with(files, &self.prefix()).iter();
        itself.into_iter().chain(below.filter(|file| self.match_of(file).is_some()))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        count_comparison();
        if self.escapes() || other.escapes() {
            return false;
        }
        if self.wild.is_none() && other.wild.is_none() {
            return self.matched(&other.plain).is_some() || other.matched(&self.plain).is_some();
        }
        let [ours, theirs] = [self, other].map(|pattern| Reach {
            plain: as_path(&pattern.plain),
            glob: pattern.glob(),
            is_file: pattern.is_file,
        });
        ours.overlaps(theirs)
    }
}

/// Whether a task's output is among those that `Ready::results` names.
pub fn comes_home(results: &[Bytes], path: &[u8]) -> bool {
    results.iter().any(|glob| Pattern::new(glob, true).matched(path).is_some())
}

pub(super) fn find<'a>(files: &'a [pb::File], path: &[u8]) -> Option<&'a pb::File> {
    files.binary_search_by(|file| file.path[..].cmp(path)).ok().map(|at| &files[at])
}

pub(super) fn starting_with<'a>(files: &'a [pb::File], prefix: &[u8]) -> &'a [pb::File] {
    let from = &files[files.partition_point(|file| file.path[..] < *prefix)..];
    &from[..from.partition_point(|file| file.path.starts_with(prefix))]
}

/// `path` itself, and each folder that it lies in.
pub(super) fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr_iter(b'/', path).map(|slash| &path[..slash]).chain([path])
}

pub(super) fn depth(path: &[u8]) -> usize {
    path.split(|byte| *byte == b'/').filter(|name| !name.is_empty()).count()
}

pub(super) fn has_extension(path: &[u8]) -> bool {
    let name = last_name(path);
    name.contains(&b'.') && !name.ends_with(b".")
}

fn last_name(path: &[u8]) -> &[u8] {
    &path[memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)..]
}

fn escape(path: &[u8]) -> Vec<u8> {
    let mut glob = Vec::with_capacity(path.len());
    path.iter().for_each(|byte| crate::template::push_escaped(*byte, &mut glob));
    glob
}
