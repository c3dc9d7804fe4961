//! The file which says that a coordinator's state is in PostgreSQL, and no longer in its folder.
//!
//! A coordinator that was given the wrong store would know none of the running tasks, and have
//! its agents kill them. So neither kind starts in the other's home.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use cluster_proto::tls::write_private;

use crate::store::{Database, Result, Store, StoreError};

fn path(dir: &Path) -> PathBuf {
    dir.join("shared-store")
}

/// The database's URL, if the folder has the mark.
pub fn read(dir: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path(dir)) {
        Ok(url) => Ok(Some(url.trim().to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(StoreError::unusable(&path(dir), error)),
    }
}

pub fn write(dir: &Path, database: &Database) -> Result<()> {
    if read(dir)? == Some(database.to_string()) {
        return Ok(());
    }
    write_private(&path(dir), &format!("{database}\n"))
        .map_err(|error| StoreError::unusable(dir, error))
}

/// Refuses a folder whose coordinator has used PostgreSQL.
pub fn require_none(dir: &Path) -> Result<()> {
    let Some(url) = read(dir)? else { return Ok(()) };
    let detail = format!(
        "this cluster's state is in {url}: give --store and --blobs, or delete {} to go on without it",
        path(dir).display()
    );
    Err(StoreError::unusable(dir, detail))
}

/// Refuses a folder whose own store has been used, unless that was migrated.
pub fn require_no_own_store(dir: &Path) -> Result<()> {
    if read(dir)?.is_some() || !Store::has_been_used(dir)? {
        return Ok(());
    }
    let detail = "its jobs and members would be left behind: run `cluster migrate` with the same \
                  --store and --blobs, or move its folder away to go on without them";
    Err(StoreError::unusable(&dir.join("store"), detail))
}
