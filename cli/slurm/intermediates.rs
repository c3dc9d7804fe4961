//! Carries a workflow's intermediates from an allocation whose time is up to the next.
//!
//! Nodes that leave hand them on to the store's blobs, which keep them only while the run goes on.
//! So they get second names in a folder beside those, and are put back for the next run.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use anyhow::Context;
use cluster_client::{Home, home::create_private_dir};
use cluster_coordinator::store::Store;

use super::lock::store_dir;
use crate::error::Result;

pub struct Intermediates {
    blobs: PathBuf,
    saved: PathBuf,
}

impl Intermediates {
    pub fn of(home: &Home, store: &str) -> Self {
        let dir = store_dir(home, store);
        Self { blobs: Store::blob_folder(&dir), saved: dir.join("intermediates") }
    }

    /// Call it once the nodes have left, and before the run is cancelled.
    pub fn save(&self) -> Result<()> {
        self.discard()?;
        create_private_dir(&self.saved)?;
        Ok(link_files(&self.blobs, &self.saved).context("cannot save the intermediates")?)
    }

    /// Call it once the coordinator has started, since that deletes the blobs that nothing holds.
    pub fn restore(&self) -> Result<()> {
        let linked = unless_gone(link_files(&self.saved, &self.blobs));
        Ok(linked.context("cannot restore the intermediates")?)
    }

    pub fn discard(&self) -> Result<()> {
        let removed = unless_gone(fs::remove_dir_all(&self.saved));
        Ok(removed.with_context(|| format!("cannot remove {}", self.saved.display()))?)
    }
}

fn link_files(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        if blake3::Hash::from_hex(name.as_encoded_bytes()).is_ok() {
            match fs::hard_link(from.join(&name), to.join(&name)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                linked => unless_gone(linked)?,
            }
        }
    }
    Ok(())
}

fn unless_gone(done: io::Result<()>) -> io::Result<()> {
    done.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
