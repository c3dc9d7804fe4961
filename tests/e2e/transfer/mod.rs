//! How bulk data moves, and where a node puts it.

mod kept;
mod peers;
mod relay;
mod streaming;
mod uploads;
mod work_dir;

use std::{
    fs,
    path::{Path, PathBuf},
};

use self::relay::Relay;
use crate::harness::*;

const MIB: usize = 1 << 20;

fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
    bytes
}

fn agent_dir(fleet: &Fleet, node: &str) -> PathBuf {
    fleet.local_dir().with_file_name("agents").join(node)
}

/// The length of the longest upload that the coordinator has part of.
fn partial_bytes(fleet: &Fleet) -> usize {
    let files = files_in(&fleet.home().join("coordinator"), "partial");
    files.iter().flat_map(fs::metadata).map(|file| file.len() as usize).max().unwrap_or(0)
}

/// The files that are, however deep, in a folder called `name` under `root`. It follows no link.
fn files_in(root: &Path, name: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            files.extend(files_in(&entry.path(), name));
        } else if root.iter().any(|part| part == name) {
            files.push(entry.path());
        }
    }
    files
}
