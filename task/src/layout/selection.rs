//! Which of the submitter's files a job's inputs stand for: globs, excludes and symbolic links.

use std::path::{Path, PathBuf};

use cluster_proto::pb;

use super::{
    Entry, Glob, Input, Links, PathError, Placed, as_path,
    names::tidy,
    search::{Enter, Finder, Listings},
    tree::walk,
};

pub struct Selection {
    pub excludes: Excludes,
    follow_links: bool,
    /// A file with a glob's name is one more of its matches, and does not stand for it.
    prefers_globs: bool,
    listings: Listings,
}

/// What is left out of folders, and of a glob's matches.
#[derive(Default)]
pub struct Excludes {
    directory: PathBuf,
    patterns: Vec<Exclude>,
}

struct Exclude {
    glob: Glob,
    is_absolute: bool,
    folders_only: bool,
}

impl Selection {
    /// Relative paths start from `directory`.
    pub fn new(directory: &Path, files: &pb::Files) -> Self {
        let excludes = Excludes::new(directory, files);
        let (follow_links, listings) = (files.follow_links, Listings::default());
        Self { excludes, follow_links, prefers_globs: false, listings }
    }

    pub fn of_workflow(directory: &Path) -> Self {
        Self { prefers_globs: true, ..Self::new(directory, &pb::Files::default()) }
    }

    pub fn directory(&self) -> &Path {
        &self.excludes.directory
    }

    /// Makes globs see files that have appeared since they last looked.
    pub fn look_again(&mut self) {
        self.listings = Listings::default();
    }

    /// The input itself, or its matches in order, of which there must be one.
    pub fn places(&mut self, input: &Input) -> Result<Vec<Placed>, PathError> {
        let places = self.places_if_any(input)?;
        if places.is_empty() {
            let problem = match self.excludes.patterns[..] {
                [] => "nothing matches it",
                _ => "nothing matches it that is not excluded",
            };
            return Err(PathError::new(self.directory().join(&input.place.origin), problem));
        }
        Ok(places)
    }

    /// The input itself, or its matches in order.
    pub fn places_if_any(&mut self, input: &Input) -> Result<Vec<Placed>, PathError> {
        let written = || self.excludes.directory.join(&input.place.origin);
        let is_glob = || {
            (self.prefers_globs && input.matches_itself()) || written().symlink_metadata().is_err()
        };
        let Some(search) = input.search.as_ref().filter(|_| is_glob()) else {
            return Ok(vec![input.place.clone()]);
        };
        let root = self.excludes.directory.join(&search.origin);
        let finder = Finder {
            glob: &search.glob,
            enter: if self.follow_links { Enter::All } else { Enter::Named },
            is_left_out: &|path| self.excludes.has(path),
            listings: &mut self.listings,
        };
        let mut found = finder.find(&root)?;
        found.retain(|name| !search.folders_only || root.join(name).is_dir());
        Ok(found.iter().map(|name| search.place(name)).collect())
    }

    /// A place and all below it that travels.
    pub fn walk(&self, place: &Placed) -> Result<Vec<Entry>, PathError> {
        let links = if self.follow_links { Links::Anywhere } else { Links::WithinFolder };
        let path = self.directory().join(&place.origin);
        walk(&path, &place.scratch, links, &|path| self.excludes.has(path))
    }
}

impl Excludes {
    pub fn new(directory: &Path, files: &pb::Files) -> Self {
        let parse = |text: &bytes::Bytes| {
            let path = as_path(text);
            let is_anchored = path.is_absolute() || path.starts_with(".");
            let is_plain = directory.join(path).symlink_metadata().is_ok();
            Exclude {
                glob: Glob::for_excluding(&tidy(path), is_anchored, is_plain),
                is_absolute: path.is_absolute(),
                folders_only: text.ends_with(b"/"),
            }
        };
        Self {
            directory: directory.to_owned(),
            patterns: files.excludes.iter().map(parse).collect(),
        }
    }

    /// Whether a pattern matches this very path, which is absolute.
    pub fn has(&self, path: &Path) -> bool {
        self.patterns.iter().any(|pattern| {
            let relative = path.strip_prefix(&self.directory).ok().filter(|_| !pattern.is_absolute);
            pattern.glob.is_match(relative.unwrap_or(path))
                && (!pattern.folders_only || path.is_dir())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_exclude_matches_the_end_of_a_path_unless_it_is_anchored() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        fs::create_dir_all(root.join("p/build")).unwrap();
        fs::write(root.join("a[1]"), "").unwrap();
        for (pattern, path, is_excluded) in [
            ("*.o", "p/.hidden/.a.o", true),
            ("*.o", "p/a.o/b", false),
            ("build/", "p/build", true),
            ("build/", "q/build", false),
            ("build/*.o", "p/build/a.o", true),
            ("build/*.o", "p/build/x/a.o", false),
            ("p/**/a.o", "p/build/x/a.o", true),
            ("./build", "p/build", false),
            ("./p/b*", "p/build", true),
            (&format!("{}/p/build", root.display()), "p/build", true),
            ("a[1]", "a[1]", true),
            ("a[1]", "a1", false),
            ("b[1]", "b1", true),
        ] {
            let files = pb::Files { excludes: vec![pattern.to_owned().into()], ..<_>::default() };
            let found = Excludes::new(root, &files).has(&root.join(path));
            assert_eq!(found, is_excluded, "{pattern} {path}");
        }
    }
}
