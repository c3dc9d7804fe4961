//! Puts outputs in place, each whole or not at all, and durably. Everything here blocks.
//!
//! A batch is written under temporary names, synced, renamed, and synced again.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File, OpenOptions, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use cluster_task::layout::{AtPath, PathError};

use super::destination::Target;
use crate::record::partials::PREFIX;

/// Up to this many files or folders are synced one by one. More share one sync of their
/// filesystem, which costs far less each, but also waits for whatever else is being written there.
pub const SYNCED_SINGLY: usize = 16;

/// A file on its way to its target. Dropping it deletes what has been written.
pub struct Partial {
    pub target: Target,
    pub path: PathBuf,
    /// Whether it counts on a sync of its whole filesystem.
    synced_together: bool,
    renamed: bool,
}

/// One task's outputs.
pub struct TaskOutputs {
    pub files: Vec<Partial>,
    pub folders: Vec<Target>,
}

/// The filesystems that a batch writes to.
pub struct Disks {
    /// Whether a sync of a whole filesystem is worth it, and can be trusted.
    syncs_whole: bool,
    /// Whether each folder's files can be synced together.
    folders: HashMap<PathBuf, bool>,
    /// A folder on each such filesystem, by device.
    devices: HashMap<u64, File>,
}

impl Disks {
    pub fn new(files: usize) -> Self {
        let syncs_whole = files > SYNCED_SINGLY
            && syncfs_reports_errors(&rustix::system::uname().release().to_string_lossy());
        Self { syncs_whole, folders: HashMap::new(), devices: HashMap::new() }
    }

    /// Says whether files in `folder` will be synced together.
    fn add(&mut self, folder: &Path) -> bool {
        if let Some(together) = self.folders.get(folder) {
            return *together;
        }
        let opened = self.syncs_whole.then(|| File::open(folder).ok()).flatten();
        let device =
            opened.filter(is_local_disk).and_then(|dir| Some((dir.metadata().ok()?.dev(), dir)));
        let together = device.is_some();
        self.devices.extend(device);
        self.folders.insert(folder.to_owned(), together);
        together
    }

    fn sync_together(&self) -> bool {
        self.devices.values().all(|folder| rustix::fs::syncfs(folder).is_ok())
    }
}

/// Before Linux 5.8, `syncfs` succeeds even if files could not be written.
fn syncfs_reports_errors(release: &str) -> bool {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    matches!((numbers.next(), numbers.next()), (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= (5, 8))
}

/// Elsewhere, as on NFS or FUSE, only a file's own sync is sure to write it and report its errors.
fn is_local_disk(folder: &File) -> bool {
    let local = [
        libc::EXT4_SUPER_MAGIC,
        libc::XFS_SUPER_MAGIC,
        libc::BTRFS_SUPER_MAGIC,
        libc::TMPFS_MAGIC,
        libc::OVERLAYFS_SUPER_MAGIC,
    ];
    rustix::fs::fstatfs(folder).is_ok_and(|disk| local.contains(&disk.f_type))
}

impl TaskOutputs {
    /// Writes nothing yet. `label` is the same after a crash, so that the next try overwrites
    /// what was left.
    pub fn new(targets: Vec<Target>, label: &str, disks: &mut Disks) -> Self {
        let (files, folders): (Vec<_>, _) =
            targets.into_iter().partition(|target| target.file.content.is_some());
        let files = files.into_iter().enumerate().map(|(index, target)| {
            let path = target.path.with_file_name(format!("{PREFIX}{label}-{index}.part"));
            let synced_together = path.parent().is_some_and(|folder| disks.add(folder));
            Partial { target, path, synced_together, renamed: false }
        });
        Self { files: files.collect(), folders }
    }

    pub fn temporary_paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|partial| partial.path.as_path())
    }

    pub fn write_inline(&self) -> Result<(), PathError> {
        self.files.iter().try_for_each(|partial| partial.write_inline().at(&partial.target.path))
    }

    fn rename(&mut self, synced_together: bool) -> Result<(), PathError> {
        for partial in self.files.iter().filter(|file| file.synced_together && !synced_together) {
            sync(&partial.path).at(&partial.target.path)?;
        }
        for partial in &mut self.files {
            fs::rename(&partial.path, &partial.target.path).at(&partial.target.path)?;
            partial.renamed = true;
        }
        Ok(())
    }

    fn targets(&self) -> impl Iterator<Item = &Target> {
        self.files.iter().map(|partial| &partial.target).chain(&self.folders)
    }
}

impl Partial {
    pub fn create(&self) -> io::Result<File> {
        let fresh = if self.target.file.executable { 0o777 } else { 0o666 };
        let mode = self.kept_mode().unwrap_or(fresh);
        let create = || OpenOptions::new().write(true).create_new(true).mode(mode).open(&self.path);
        match create() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                fs::remove_file(&self.path).and_then(|()| create())
            }
            created => created,
        }
    }

    /// Call it once `file` holds all the bytes.
    pub fn seal(&self, file: &File) -> io::Result<()> {
        if let Some(mode) = self.kept_mode() {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        file.set_modified(self.target.file.modified())?;
        if self.synced_together { Ok(()) } else { file.sync_all() }
    }

    /// A private file stays private when it is replaced.
    fn kept_mode(&self) -> Option<u32> {
        let mode = self.target.replaced_mode? & 0o666;
        Some(if self.target.file.executable { mode | (mode & 0o444) >> 2 } else { mode })
    }

    fn write_inline(&self) -> io::Result<()> {
        let content = self.target.file.content.as_ref();
        let Some(content) = content.filter(|content| content.blob().is_none()) else {
            return Ok(());
        };
        if content.inline.len() as u64 != content.size {
            return Err(io::Error::other("the coordinator sent it without its bytes"));
        }
        let mut file = self.create()?;
        file.write_all(&content.inline)?;
        self.seal(&file)
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        if !self.renamed {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Gives complete tasks their names, durably, with a verdict for each. `made` are the new folders.
pub fn commit(
    mut tasks: Vec<TaskOutputs>,
    disks: &Disks,
    made: &HashSet<PathBuf>,
) -> Vec<Result<(), PathError>> {
    let synced_together = disks.sync_together();
    let renamed: Vec<_> = tasks.iter_mut().map(|outputs| outputs.rename(synced_together)).collect();
    let folders = tasks.iter().flat_map(|outputs| &outputs.folders);
    for folder in folders.filter(|folder| made.contains(&folder.path)) {
        // Only a nicety: a folder's time changes with the next file that lands in it.
        let _ = File::open(&folder.path).and_then(|dir| dir.set_modified(folder.file.modified()));
    }

    let entries =
        tasks.iter().flat_map(TaskOutputs::targets).map(|target| &target.path).chain(made);
    let changed: HashSet<&Path> = entries.filter_map(|path| path.parent()).collect();
    let synced_together = changed.len() > SYNCED_SINGLY && disks.sync_together();
    let unsynced: Vec<PathError> = changed
        .into_iter()
        .filter(|folder| !(synced_together && disks.folders.get(*folder) == Some(&true)))
        .filter_map(|folder| sync_folder(folder).at(folder).err())
        .collect();
    let verdicts = tasks.iter().zip(renamed).map(|(outputs, renamed)| {
        let is_above =
            |error: &&PathError| outputs.targets().any(|to| to.path.starts_with(&error.path));
        renamed.and(unsynced.iter().find(is_above).cloned().map_or(Ok(()), Err))
    });
    verdicts.collect()
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// A folder that may be written but not read cannot be synced, nor any on some filesystems.
fn sync_folder(folder: &Path) -> io::Result<()> {
    sync(folder).or_else(|error| match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::InvalidInput => Ok(()),
        _ => Err(error),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_synced_singly_where_a_sync_of_their_filesystem_hides_errors() {
        for release in ["4.18.0-553.el8_10.x86_64", "5.4.0-42-generic", "5.7", "unknown"] {
            assert!(!syncfs_reports_errors(release), "{release}");
        }
        for release in ["5.8.0", "5.14.0-427.el9", "6.1-rc1", "10.0"] {
            assert!(syncfs_reports_errors(release), "{release}");
        }
    }
}
