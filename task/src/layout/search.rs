//! Finds a glob's matches on disk.

mod listing;

use std::{
    collections::HashMap,
    fs,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use self::listing::Listing;
use super::{
    AtPath, Glob, PathError,
    tree::{CIRCLE, link_target},
};

/// Names remembered, beyond which all are forgotten.
const REMEMBERED: usize = 1_000_000;

/// Folders that have been read, so that a glob for each of many tasks does not read them each time.
#[derive(Default)]
pub(super) struct Listings {
    by_folder: HashMap<PathBuf, Arc<Listing>>,
    names: usize,
}

/// Which symbolic links to folders a search enters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Enter {
    None,
    /// As in a shell: any that a part other than `**` matches.
    Named,
    All,
}

pub(super) struct Finder<'a> {
    pub glob: &'a Glob,
    pub enter: Enter,
    pub is_left_out: &'a dyn Fn(&Path) -> bool,
    pub listings: &'a mut Listings,
}

impl Glob {
    /// The matches below `root`, relative to it and in order. It enters neither a folder that
    /// matches nor a symbolic link.
    pub fn find(&self, root: &Path) -> Result<Vec<PathBuf>, PathError> {
        let listings = &mut Listings::default();
        Finder { glob: self, enter: Enter::None, is_left_out: &|_| false, listings }.find(root)
    }
}

impl Finder<'_> {
    pub fn find(mut self, root: &Path) -> Result<Vec<PathBuf>, PathError> {
        let mut found = Vec::new();
        // Each with the linked folders on the way to it, by device and inode.
        let mut folders = vec![(PathBuf::new(), self.glob.start(), Vec::new())];
        while let Some((folder, states, links)) = folders.pop() {
            let listing = self.listings.of(&root.join(&folder))?;
            for (name, kind) in listing.candidates(&self.glob.plain_texts(&states)) {
                let any_depth = !kind.is_symlink() || self.enter == Enter::All;
                let is_match = self.glob.is_end(&self.glob.step(&states, name, true));
                let states = self.glob.step(&states, name, any_depth);
                if !is_match && states.is_empty() {
                    continue;
                }
                let name = folder.join(name);
                let path = root.join(&name);
                if (self.is_left_out)(&path) {
                    continue;
                }
                if is_match {
                    found.push(name);
                } else if kind.is_dir() {
                    folders.push((name, states, links.clone()));
                } else if kind.is_symlink() {
                    folders.extend(self.through(&path, &links)?.map(|links| (name, states, links)));
                }
            }
        }
        found.sort();
        Ok(found)
    }

    /// If the search enters this link, `links` with its folder added.
    fn through(
        &mut self,
        link: &Path,
        links: &[(u64, u64)],
    ) -> Result<Option<Vec<(u64, u64)>>, PathError> {
        if self.enter == Enter::None {
            return Ok(None);
        }
        let Some(folder) = fs::metadata(link).ok().filter(fs::Metadata::is_dir) else {
            return Ok(None);
        };
        let identity = (folder.dev(), folder.ino());
        // Without `**` a search ends by itself.
        if self.enter == Enter::All && self.glob.has_any_depth() {
            link_target(link)?;
            if links.contains(&identity) {
                return Err(PathError::new(link, CIRCLE));
            }
        }
        Ok(Some([links, &[identity]].concat()))
    }
}

impl Listings {
    /// Empty if there is no such folder.
    fn of(&mut self, folder: &Path) -> Result<Arc<Listing>, PathError> {
        if let Some(listing) = self.by_folder.get(folder) {
            return Ok(listing.clone());
        }
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Arc::default()),
            entries => entries.at(folder)?,
        };
        let entries =
            entries.map(|entry| entry.and_then(|at| Ok((at.file_name(), at.file_type()?))));
        // Another process may delete a file between its listing and the look at its type.
        let entries =
            entries.filter(|at| !matches!(at, Err(gone) if gone.kind() == ErrorKind::NotFound));
        let entries = entries.collect::<io::Result<Vec<_>>>().at(folder)?;
        if self.names > REMEMBERED {
            *self = Self::default();
        }
        self.names += entries.len() + 1;
        Ok(self.by_folder.entry(folder.to_owned()).or_insert(Listing::new(entries).into()).clone())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn find(root: &Path, pattern: &str, enter: Enter) -> Result<String, PathError> {
        let (glob, listings) = (&Glob::split(Path::new(pattern)).1.unwrap(), &mut <_>::default());
        let found = Finder { glob, enter, is_left_out: &|_| false, listings }.find(root)?;
        Ok(found.iter().map(|path| path.to_str().unwrap()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_search_enters_only_the_links_that_it_may() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        fs::create_dir_all(root.join("x/y")).unwrap();
        for name in ["a.o", "ab.o", "b.o", "x/y/b.o", "x/c.c"] {
            fs::write(root.join(name), "").unwrap();
        }
        symlink("x", root.join("link")).unwrap();
        for (pattern, enter, found) in [
            ("a*", Enter::None, "a.o ab.o"),
            ("**/b.o", Enter::None, "b.o x/y/b.o"),
            ("**/b.o", Enter::Named, "b.o x/y/b.o"),
            ("**/b.o", Enter::All, "b.o link/y/b.o x/y/b.o"),
            ("*/c.c", Enter::None, "x/c.c"),
            ("*/c.c", Enter::Named, "link/c.c x/c.c"),
        ] {
            assert_eq!(find(root, pattern, enter).unwrap(), found, "{pattern}");
        }
        symlink("..", root.join("x/y/up")).unwrap();
        assert!(find(root, "**/b.o", Enter::All).unwrap_err().path.ends_with("y/up"));
    }
}
