//! Removes whatever a task left, however deep it is and whatever its permissions.
//!
//! The standard library's way takes a descriptor and a stack frame for each level.

use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::PermissionsExt,
    path::Path,
};

/// A folder deeper than this is moved up to the top, so that paths stay short.
const DEEPEST: usize = 8;

/// Removes a file or a folder. It follows no link.
pub fn remove_tree(path: &Path) {
    let removed = fs::symlink_metadata(path).and_then(|metadata| match metadata.is_dir() {
        true => remove_folder(path, false).or_else(|_| remove_folder(path, true)),
        false => fs::remove_file(path),
    });
    if let Some(error) = removed.err().filter(|error| error.kind() != ErrorKind::NotFound) {
        tracing::warn!("cannot remove {}: {error}", path.display());
    }
}

/// Removes all that a folder holds, and makes the folder if it is missing.
pub fn make_empty(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)? {
        remove_tree(&entry?.path());
    }
    Ok(())
}

fn remove_folder(top: &Path, unlock: bool) -> io::Result<()> {
    let mut removal = Removal { top, unlock, moved_any: true };
    while std::mem::take(&mut removal.moved_any) {
        removal.empty(top, 0)?;
    }
    fs::remove_dir(top)
}

struct Removal<'a> {
    top: &'a Path,
    /// Whether to give each folder back its permissions first.
    unlock: bool,
    moved_any: bool,
}

impl Removal<'_> {
    fn empty(&mut self, folder: &Path, depth: usize) -> io::Result<()> {
        self.unlock(folder)?;
        for entry in fs::read_dir(folder)? {
            let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
            if !kind.is_dir() {
                fs::remove_file(path)?;
            } else if depth < DEEPEST {
                self.empty(&path, depth + 1)?;
                fs::remove_dir(path)?;
            } else {
                self.unlock(&path)?;
                fs::rename(path, self.top.join(format!("{:x}", fastrand::u64(..))))?;
                self.moved_any = true;
            }
        }
        Ok(())
    }

    fn unlock(&self, folder: &Path) -> io::Result<()> {
        if self.unlock {
            fs::set_permissions(folder, Permissions::from_mode(0o700))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::fs::{Mode, OFlags};

    use super::*;

    #[test]
    fn removal_gets_past_locked_folders_and_spares_what_links_point_to() {
        let root = tempfile::tempdir().unwrap();
        let (scratch, outside) = (root.path().join("scratch"), root.path().join("outside"));
        fs::create_dir_all(scratch.join("locked/inner")).unwrap();
        fs::create_dir_all(outside.join("kept")).unwrap();
        std::os::unix::fs::symlink(&outside, scratch.join("locked/link")).unwrap();
        fs::set_permissions(scratch.join("locked"), Permissions::from_mode(0o000)).unwrap();
        remove_tree(&scratch);
        assert!(!scratch.exists());
        assert!(outside.join("kept").exists());
    }

    #[test]
    fn a_folder_deeper_than_any_path_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let mut folder = fs::File::open(root.path()).unwrap().into();
        for _ in 0..3000 {
            rustix::fs::mkdirat::<_, &std::os::fd::OwnedFd>(&folder, "d", Mode::RWXU).unwrap();
            folder = rustix::fs::openat(&folder, "d", OFlags::CLOEXEC, Mode::empty()).unwrap();
        }
        drop(folder);
        remove_tree(&root.path().join("d"));
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }
}
