//! Writes a backup: a folder that can take the place of a coordinator's.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, bail, ensure};
use blake3::Hash;
use cluster_proto::{pb, transfer};

use crate::{
    authority::Authority,
    ledger::{hashes_in, snapshots_in},
    store::{DATABASE_FILE, Store},
};

/// Copies a snapshot that the coordinator of the folder `dir` holds, and its authority if it has
/// one, into a folder that is new or empty. Returns their size. It blocks.
pub fn write(dir: &Path, snapshot: &pb::Snapshot, into: &Path) -> anyhow::Result<u64> {
    let from = snapshots_in(&Store::blob_folder(dir)).join(&snapshot.name);
    ensure!(
        snapshot.name.bytes().all(|byte| byte.is_ascii_alphanumeric()) && from.is_dir(),
        "the coordinator's store is not in {}: run this on its host, with its home",
        dir.display()
    );
    // Until all is there, nothing has the name under which a coordinator would look for it.
    let unfinished = create_folder(into)
        .and_then(|()| tempfile::Builder::new().prefix("unfinished-").tempdir_in(into))
        .with_context(|| format!("cannot write to {}", into.display()))?;
    let (store, blobs) = (Store::folder(unfinished.path()), Store::blob_folder(unfinished.path()));
    create_folder(&blobs)?;
    let mut bytes = copy(&from.join(DATABASE_FILE), &store.join(DATABASE_FILE))?;
    let mut copied = 0;
    for hash in hashes_in(&from)? {
        let name = &hash?.to_string();
        bytes += copy(&from.join(name), &blobs.join(name))?;
        verify_blob(&blobs.join(name), &Store::blob_folder(dir).join(name))?;
        copied += 1;
    }
    ensure!(copied == snapshot.blobs, "the coordinator stopped before the backup was whole");

    let mut parts = vec![store];
    if Authority::exists(dir) {
        let (from, to) = (Authority::folder(dir), Authority::folder(unfinished.path()));
        create_folder(&to)?;
        for entry in fs::read_dir(&from)? {
            let name = entry?.file_name();
            bytes += copy(&from.join(&name), &to.join(&name))?;
        }
        // Last, since no coordinator starts without it.
        parts.push(to);
    }
    sync(&blobs)?;
    for part in parts {
        sync(&part)?;
        fs::rename(&part, into.join(part.file_name().unwrap_or_default()))?;
        sync(into)?;
    }
    unfinished.close()?;
    sync(&into.join(".."))?;
    Ok(bytes)
}

/// Checks that `file` has the bytes that its name stands for, and returns its size.
pub(crate) fn verify_blob(file: &Path, original: &Path) -> anyhow::Result<u64> {
    let read = File::open(file).and_then(|file| {
        let size = file.metadata()?.len();
        Ok((size, transfer::hash_file(&file, size)?))
    });
    let (size, hash) = read.with_context(|| format!("cannot read {}", file.display()))?;
    if Hash::from_hex(file.file_name().unwrap_or_default().as_encoded_bytes()).ok() != Some(hash) {
        bail!(
            "{} is damaged: restore that file, or delete it to go on without it",
            original.display()
        );
    }
    Ok(size)
}

fn create_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn copy(from: &Path, to: &Path) -> anyhow::Result<u64> {
    let copied = File::open(from).and_then(|from| {
        let to = File::options().write(true).create_new(true).mode(0o600).open(to)?;
        let size = from.metadata()?.len();
        transfer::copy(&from, &to, size, true)?;
        to.sync_all().map(|()| size)
    });
    copied.with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}

fn sync(folder: &Path) -> anyhow::Result<()> {
    let synced = File::open(folder).and_then(|folder| folder.sync_all());
    synced.with_context(|| format!("cannot sync {}", folder.display()))
}
