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
const LABEL_DIGITS: usize = 12;

/// Makes the folder in `work_dir` of the agent that has `dir`. It is the same at every start.
pub fn make(work_dir: &Path, dir: &Path) -> anyhow::Result<PathBuf> {
    let label = blake3::hash(fs::canonicalize(dir)?.as_os_str().as_encoded_bytes()).to_hex();
    let folder = work_dir.join(format!("{PREFIX}{}", &label[..LABEL_DIGITS]));
    make_private(&folder)
        .with_context(|| format!("cannot use {} for --work-dir", folder.display()))?;
    Ok(folder)
}

/// Like `create_dir_all`. If a cleaner has removed the agent's folder, that comes back private.
pub fn make_folders(path: &Path) -> io::Result<()> {
    path.ancestors().find(|folder| has_agents_name(folder)).map_or(Ok(()), make_private)?;
    fs::create_dir_all(path)
}

fn make_private(folder: &Path) -> io::Result<()> {
    if fs::symlink_metadata(folder).is_err() {
        folder.parent().map_or(Ok(()), fs::create_dir_all)?;
        match fs::DirBuilder::new().mode(0o700).create(folder) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    match own_mode(folder) {
        Some(mode) if mode & 0o777 == 0o700 => Ok(()),
        Some(_) => fs::set_permissions(folder, Permissions::from_mode(0o700)),
        None => Err(io::Error::other("it is there, and is not a folder of this user's")),
    }
}

fn has_agents_name(folder: &Path) -> bool {
    let label = folder.file_name().and_then(|name| name.to_str()?.strip_prefix(PREFIX));
    label.is_some_and(|label| {
        label.len() == LABEL_DIGITS && label.bytes().all(|digit| digit.is_ascii_hexdigit())
    })
}

/// `None` unless it is this user's folder: in /tmp, anybody can put something under the name.
fn own_mode(folder: &Path) -> Option<u32> {
    let user = rustix::process::geteuid().as_raw();
    let found = fs::symlink_metadata(folder).ok()?;
    (found.is_dir() && found.uid() == user).then_some(found.mode())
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
    (has_agents_name(&folder) && own_mode(&folder).is_some()).then_some(folder)
}

/// Removes all that can be made again, and says whether jobs keep anything in the folder.
fn free(folder: &Path) -> bool {
    for name in ["scratch", "cache", "images", OUTPUT_FOLDER] {
        remove_tree(&folder.join(name));
    }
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
