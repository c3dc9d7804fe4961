//! One attempt's scratch directory, which is removed however the attempt ends.

use std::{
    collections::HashMap,
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use cluster_task::layout::{Stamp, TaskLayout};

use super::{in_background, space::Reservation};

/// Dropping it removes the directory, in the background.
pub struct Workspace {
    pub(super) directory: PathBuf,
    pub(super) stdin: Option<PathBuf>,
    pub(super) layout: TaskLayout,
    /// The input files by name, as they were before the task ran.
    pub(super) inputs: HashMap<PathBuf, Stamp>,
    pub(super) bytes_in: u64,
    pub(super) download_time: Duration,
    /// Gone once the directory is.
    pub(super) temporary: Option<TemporaryPaths>,
}

/// Dropping it removes the files at once.
pub(super) struct TemporaryPaths {
    pub(super) paths: Vec<PathBuf>,
    pub(super) reservation: Option<Reservation>,
}

impl Workspace {
    /// `$CLUSTER_SCRATCH`, and where the task runs if its job has files.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The block for the first stage's standard input.
    pub fn stdin(&self) -> Option<&Path> {
        self.stdin.as_deref()
    }

    /// What placeholders expand to in the task's commands.
    pub fn values(&self) -> &[Bytes] {
        &self.layout.values
    }

    /// Removes the directory on this thread.
    pub(super) fn remove(mut self) {
        self.temporary = None;
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if let Some(temporary) = self.temporary.take() {
            in_background(move || drop(temporary));
        }
    }
}

impl Drop for TemporaryPaths {
    fn drop(&mut self) {
        self.paths.iter().for_each(|path| remove_tree(path));
    }
}

/// Removes a file or a folder, even one that a task made read-only. It follows no link.
pub(super) fn remove_tree(path: &Path) {
    let removed = fs::remove_dir_all(path).or_else(|error| match error.kind() {
        ErrorKind::NotFound => Ok(()),
        ErrorKind::NotADirectory => fs::remove_file(path),
        _ => unlock_folders(path).and_then(|()| fs::remove_dir_all(path)),
    });
    if let Err(error) = removed {
        tracing::warn!("cannot remove {}: {error}", path.display());
    }
}

fn unlock_folders(root: &Path) -> io::Result<()> {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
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
}
