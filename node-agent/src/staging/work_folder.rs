//! Where an agent keeps scratch, its cache and tasks' output: in its directory, or apart from it.
//!
//! Apart, it has a folder of its own inside the one that the user named, so it touches neither
//! their files nor another agent's. A link in the agent's directory says where that is.

use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::Context;

use super::remove_tree;

pub const OUTPUT_FOLDER: &str = "output";
const LINK: &str = "work-dir";
const PREFIX: &str = "cluster-agent-";

/// Makes the folder in `work_dir` of the agent that has `dir`. It is the same at every start.
pub fn make(work_dir: &Path, dir: &Path) -> anyhow::Result<PathBuf> {
    let label = blake3::hash(fs::canonicalize(dir)?.as_os_str().as_encoded_bytes()).to_hex();
    let folder = work_dir.join(format!("{PREFIX}{}", &label[..12]));
    let made = fs::create_dir_all(work_dir).and_then(|()| make_private(&folder));
    made.with_context(|| format!("cannot use {} for --work-dir", folder.display()))?;
    Ok(folder)
}

fn make_private(folder: &Path) -> io::Result<()> {
    match fs::DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && is_own(folder) => {
            fs::set_permissions(folder, Permissions::from_mode(0o700))
        }
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(io::Error::other("it is there already, and is not a folder of this user's"))
        }
        made => made,
    }
}

/// In a place like /tmp, anybody can put something under the name.
fn is_own(folder: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir() && found.uid() == user)
}

/// Notes that the agent of `dir` now works in `folder`, and frees the room that it took elsewhere.
pub fn move_to(dir: &Path, folder: &Path) -> io::Result<()> {
    let former = linked(dir).unwrap_or_else(|| dir.to_owned());
    if fs::canonicalize(&former)? == fs::canonicalize(folder)? {
        return Ok(());
    }
    if free(&former) {
        let former = former.display();
        tracing::warn!("jobs have kept files in {former}, which are now yours to delete");
    } else if former != dir {
        remove_tree(&former);
    }
    remove_tree(&dir.join(LINK));
    if folder == dir { Ok(()) } else { symlink(folder, dir.join(LINK)) }
}

/// Removes the directory of an agent that has ended, apart from what jobs keep there.
pub fn clear(dir: &Path) {
    for folder in linked(dir).iter().map(PathBuf::as_path).chain([dir]) {
        if free(folder) {
            return;
        }
        remove_tree(folder);
    }
}

/// Where the agent of `dir` last worked, if that is in a `--work-dir` and is still there.
pub fn folder_apart(dir: &Path) -> Option<PathBuf> {
    fs::read_link(dir.join(LINK)).ok().filter(|folder| folder.exists())
}

fn linked(dir: &Path) -> Option<PathBuf> {
    let folder = folder_apart(dir)?;
    (folder.file_name()?.to_str()?.starts_with(PREFIX) && is_own(&folder)).then_some(folder)
}

/// Removes all that can be made again, and says whether jobs keep anything in the folder.
fn free(folder: &Path) -> bool {
    ["scratch", "cache", OUTPUT_FOLDER].iter().for_each(|name| remove_tree(&folder.join(name)));
    let keeps = |name| fs::read_dir(folder.join(name)).is_ok_and(|mut kept| kept.next().is_some());
    keeps("jobs") || keeps("failed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_under_the_folders_name_is_refused_and_never_followed() {
        let (dir, work_dir) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let folder = make(work_dir.path(), dir.path()).unwrap();
        move_to(dir.path(), &folder).unwrap();
        let theirs = work_dir.path().join("theirs");
        fs::create_dir_all(theirs.join("cache")).unwrap();
        fs::remove_dir(&folder).unwrap();
        symlink(&theirs, &folder).unwrap();
        assert!(make(work_dir.path(), dir.path()).is_err());
        clear(dir.path());
        assert!(theirs.join("cache").exists());
    }

    #[test]
    fn clearing_an_ended_agent_reaches_its_folder_and_spares_what_jobs_keep() {
        let (dir, work_dir) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let folder = make(work_dir.path(), dir.path()).unwrap();
        move_to(dir.path(), &folder).unwrap();
        for name in ["cache/blob", "failed/job"] {
            fs::create_dir_all(folder.join(name)).unwrap();
        }
        clear(dir.path());
        assert!(!folder.join("cache").exists());
        fs::remove_dir(folder.join("failed/job")).unwrap();
        clear(dir.path());
        assert!(!folder.exists() && !dir.path().exists());
    }
}
