//! Lists a declared file or folder, without letting a symbolic link lead out of bounds.

use std::{
    fs::{self, File, Metadata, OpenOptions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use rustix::fs::OFlags;

use super::{AtPath, PathError, path_bytes};
use cluster_proto::{limits, pb};

/// A generous guess at what an entry adds to a list of files, besides its name.
const ENTRY_BYTES: usize = 64;

pub(super) const CIRCLE: &str = "symbolic links lead in a circle, back to a folder above it";

/// Where a symbolic link below a listed path may lead.
#[derive(Clone, Copy)]
pub enum Links<'a> {
    /// Into this canonical path.
    Within(&'a Path),
    /// Into the folder that is being listed.
    WithinFolder,
    Anywhere,
}

/// A regular file or a folder.
#[derive(Debug)]
pub struct Entry {
    pub path: PathBuf,
    /// What it is called in scratch.
    pub name: PathBuf,
    pub metadata: Metadata,
}

/// What changes when a file is written or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    device: u64,
    inode: u64,
    pub size: u64,
    pub modified_unix_nanos: i64,
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        let seconds = metadata.mtime().saturating_mul(1_000_000_000);
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.len(),
            modified_unix_nanos: seconds.saturating_add(metadata.mtime_nsec()),
        }
    }
}

impl Entry {
    pub fn stamp(&self) -> Stamp {
        Stamp::from(&self.metadata)
    }

    pub fn describe(&self, content: Option<pb::Content>) -> pb::File {
        pb::File {
            path: path_bytes(&self.name),
            executable: content.is_some() && self.metadata.mode() & 0o100 != 0,
            content,
            modified_unix_nanos: self.stamp().modified_unix_nanos,
            ..pb::File::default()
        }
    }

    /// Lets `read` have the file, and fails if it changed since it was listed.
    pub fn read<T>(&self, read: impl FnOnce(&File) -> io::Result<T>) -> Result<T, PathError> {
        // Not blocking, in case a named pipe has taken its place.
        let flags = OFlags::NONBLOCK.bits().cast_signed();
        let file = OpenOptions::new().read(true).custom_flags(flags).open(&self.path);
        let file = file.at(&self.path)?;
        let value = read(&file);
        if Stamp::from(&file.metadata().at(&self.path)?) != self.stamp() {
            return Err(PathError::new(&self.path, "it changed while it was being read"));
        }
        value.at(&self.path)
    }
}

/// Lists `path` under the name `name`, and all below it, each folder before what it holds.
///
/// `path` itself may be a link to anywhere. A link below it counts as what it points to.
/// It does not even look at a path below `path` that `is_left_out`.
pub fn walk(
    path: &Path,
    name: &Path,
    links: Links,
    is_left_out: &dyn Fn(&Path) -> bool,
) -> Result<Vec<Entry>, PathError> {
    let metadata = fs::metadata(path).map_err(|error| not_reached(path, error))?;
    let (entries, above) = (Vec::new(), Vec::new());
    let mut walk = Walk { root: path, links, is_left_out, entries, above, bytes: 0 };
    walk.visit(Entry { path: path.to_owned(), name: name.to_owned(), metadata })?;
    Ok(walk.entries)
}

/// The canonical path that a link leads to, which is no folder above the link.
pub(super) fn link_target(link: &Path) -> Result<PathBuf, PathError> {
    let target = fs::canonicalize(link).map_err(|error| not_reached(link, error))?;
    let folder = link.parent().and_then(|folder| fs::canonicalize(folder).ok());
    if folder.is_some_and(|folder| folder.starts_with(&target)) {
        return Err(PathError::new(link, "it is a symbolic link to a folder above it"));
    }
    Ok(target)
}

fn not_reached(path: &Path, error: io::Error) -> PathError {
    match fs::read_link(path) {
        Ok(to) => {
            PathError::new(path, format!("a broken symbolic link, to {}: {error}", to.display()))
        }
        Err(_) => PathError::new(path, error),
    }
}

struct Walk<'a> {
    root: &'a Path,
    links: Links<'a>,
    is_left_out: &'a dyn Fn(&Path) -> bool,
    entries: Vec<Entry>,
    /// The folders being listed, by device and inode.
    above: Vec<(u64, u64)>,
    bytes: usize,
}

impl Walk<'_> {
    fn visit(&mut self, entry: Entry) -> Result<(), PathError> {
        self.bytes += entry.name.as_os_str().len() + ENTRY_BYTES;
        if self.bytes > limits::MANIFEST_BYTES {
            let problem = "it holds too many files for one task; pack them into an archive";
            return Err(PathError::new(self.root, problem));
        }
        if entry.metadata.is_file() {
            self.entries.push(entry);
            return Ok(());
        }
        if !entry.metadata.is_dir() {
            return Err(PathError::new(entry.path, "it is neither a regular file nor a folder"));
        }
        let identity = (entry.metadata.dev(), entry.metadata.ino());
        if self.above.contains(&identity) {
            return Err(PathError::new(entry.path, CIRCLE));
        }
        let (folder, name) = (entry.path.clone(), entry.name.clone());
        // Scratch itself is no entry.
        if !name.as_os_str().is_empty() {
            self.entries.push(entry);
        }
        let children = fs::read_dir(&folder).at(&folder)?;
        let children = children.take(limits::MANIFEST_BYTES / ENTRY_BYTES + 1);
        let children = children.map(|child| child.map(|child| child.file_name()));
        let mut children = children.collect::<io::Result<Vec<_>>>().at(&folder)?;
        children.sort_unstable();
        self.above.push(identity);
        for child in children {
            let path = folder.join(&child);
            if (self.is_left_out)(&path) {
                continue;
            }
            let metadata = self.resolve(&path)?;
            self.visit(Entry { path, name: name.join(child), metadata })?;
        }
        self.above.pop();
        Ok(())
    }

    fn resolve(&self, path: &Path) -> Result<Metadata, PathError> {
        let metadata = fs::symlink_metadata(path).at(path)?;
        if !metadata.is_symlink() {
            return Ok(metadata);
        }
        let target = link_target(path)?;
        let advice = match self.links {
            Links::Within(bounds) if !target.starts_with(bounds) => Some(""),
            Links::WithinFolder
                if !target.starts_with(fs::canonicalize(self.root).at(self.root)?) =>
            {
                Some("; --follow-links sends a copy of that, and --exclude leaves it out")
            }
            _ => None,
        };
        if let Some(advice) = advice {
            let target = target.display();
            let problem = format!("a symbolic link that leads outside, to {target}{advice}");
            return Err(PathError::new(path, problem));
        }
        fs::metadata(target).at(path)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn folder() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("d/empty")).unwrap();
        fs::write(root.path().join("d/file"), "x").unwrap();
        fs::write(root.path().join("secret"), "y").unwrap();
        root
    }

    #[test]
    fn a_link_within_the_folder_counts_as_its_target() {
        let root = folder();
        symlink("file", root.path().join("d/link")).unwrap();
        let entries =
            walk(&root.path().join("d"), Path::new("n"), Links::WithinFolder, &|_| false).unwrap();
        let names: Vec<_> = entries.iter().map(|entry| entry.name.to_str().unwrap()).collect();
        assert_eq!(names, ["n", "n/empty", "n/file", "n/link"]);
        assert!(entries[3].metadata.is_file());
    }

    #[test]
    fn a_link_that_leaves_loops_or_dangles_is_named() {
        for target in ["../secret", ".", "nothing"] {
            let root = folder();
            symlink(target, root.path().join("d/link")).unwrap();
            let error =
                walk(&root.path().join("d"), Path::new("d"), Links::WithinFolder, &|_| false)
                    .unwrap_err();
            assert_eq!(error.path, root.path().join("d/link"), "{target}");
        }
    }

    #[test]
    fn a_file_that_changes_while_it_is_read_is_an_error() {
        let root = folder();
        let path = root.path().join("secret");
        let entry =
            walk(&path, Path::new("secret"), Links::WithinFolder, &|_| false).unwrap().remove(0);
        assert!(entry.read(|_| Ok(())).is_ok());
        let error = entry.read(|_| fs::write(&path, "longer")).unwrap_err();
        assert!(error.problem.contains("changed"), "{error}");
    }
}
