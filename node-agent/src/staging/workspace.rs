//! One attempt's scratch directory, which is removed however the attempt ends.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use cluster_proto::{ids::AttemptId, pb};
use cluster_task::layout::{Stamp, TaskLayout};

use super::{
    in_background, intact::Link, keep::KeepRule, peers::FromNodes, place::Input,
    removal::remove_tree, space::DiskClaim,
};

/// Dropping it removes the directory, in the background.
pub struct Workspace {
    pub(super) directory: PathBuf,
    pub(super) stdin: Option<PathBuf>,
    pub(super) layout: TaskLayout,
    /// The input files by name, as they were before the task ran.
    pub(super) inputs: HashMap<PathBuf, PlacedFile>,
    /// Kept, if it has links, until they have been confirmed.
    pub(super) recipe: Option<Recipe>,
    /// The digests of its objects, if the task has to do with any bucket.
    pub(super) objects_read: Option<pb::Objects>,
    pub(super) bytes_in: u64,
    pub(super) from_nodes: FromNodes,
    /// Set if outputs stay on this node.
    pub(super) keep: Option<KeepRule>,
    pub(super) download_time: Duration,
    /// Gone once the directory is.
    pub(super) temporary: Option<TemporaryPaths>,
}

pub(super) struct PlacedFile {
    pub(super) stamp: Stamp,
    pub(super) executable: bool,
    /// `None` for a shared file, which is read-only.
    pub(super) content: Option<pb::Content>,
}

/// What it takes to build a workspace.
#[derive(Clone)]
pub(super) struct Recipe {
    pub(super) attempt: AttemptId,
    pub(super) layout: TaskLayout,
    pub(super) inputs: Arc<[Input]>,
    pub(super) objects_read: Option<pb::Objects>,
    pub(super) stdin: Option<pb::Content>,
    pub(super) keep: Option<KeepRule>,
}

/// Dropping it removes the files at once.
pub(super) struct TemporaryPaths {
    pub(super) paths: Vec<PathBuf>,
    /// The shared files among them that are links into the cache.
    pub(super) links: Vec<Link>,
    pub(super) claim: Option<DiskClaim>,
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

    /// Whether `Staging::confirm` must have it before the first stage starts.
    pub fn needs_confirming(&self) -> bool {
        self.recipe.is_some()
    }

    pub(super) fn links(&mut self) -> &mut Vec<Link> {
        &mut self.temporary.as_mut().expect("the directory is still there").links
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
        self.links.clear();
        self.paths.iter().for_each(|path| remove_tree(path));
    }
}
