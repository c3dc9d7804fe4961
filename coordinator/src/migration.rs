//! Moves a coordinator's SQLite store to PostgreSQL, and its blobs to a bucket.
//!
//! The blobs go first, and those that an earlier try has sent are not sent again. Then all rows go
//! in one transaction. The original is only ever read.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use blake3::Hash;
use cluster_proto::{bucket::ObjectName, tls::Fingerprint, transfer::blocking};
use futures_util::{TryStreamExt, stream};

use crate::{
    backup::verify_blob,
    lease::{Epoch, Term},
    ledger::{Bucket, Objects, hashes_in},
    shared_mark,
    store::{Database, Import, Original, Progress, Store},
};

const BLOBS_AT_ONCE: usize = 32;
const START_AFRESH: &str = "migrate to an empty database and a new prefix; if nothing in that one \
                            is wanted, stop its coordinators, and `DROP SCHEMA cluster CASCADE` empties it";

pub enum Outcome {
    Moved { blobs: u64, blob_bytes: u64 },
    MovedBefore,
}

/// A copy of the database, which is brought to today's format.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).ok();
    }
}

/// `dir` is the folder of a coordinator that is stopped.
pub async fn migrate(
    dir: &Path,
    cluster: Fingerprint,
    database: &Database,
    prefix: ObjectName,
) -> anyhow::Result<Outcome> {
    let original = Original::lock(dir)?;
    database.prepare(cluster).await?;
    let import = Import::new(database);
    let progress = import.progress().await?;
    match progress {
        Progress::Used => {
            bail!("a coordinator has used {database} already: {START_AFRESH}")
        }
        // Otherwise it would bring back jobs as they were long ago.
        Progress::Unused => shared_mark::require_none(dir)?,
        Progress::Migrated(_) => {}
    }
    // First, what an interrupted try has left.
    drop(Scratch(dir.join("migrating")));
    let scratch = Scratch(dir.join("migrating"));
    let (store, source) = original.open_copy(dir, &scratch.0)?;
    let bucket = Bucket::claim_for_migration(database, prefix, cluster).await?;
    let outcome = match progress {
        Progress::Migrated(known) if known == source => Outcome::MovedBefore,
        Progress::Migrated(_) => bail!(
            "{database} was filled from another store, or this one has been used since: {START_AFRESH}"
        ),
        _ => {
            import.begin().await?;
            let moved = send_blobs(&Store::blob_folder(dir), bucket).await?;
            import.finish(&store, source).await?;
            moved
        }
    };
    shared_mark::write(dir, database)?;
    Ok(outcome)
}

async fn send_blobs(folder: &Path, bucket: Bucket) -> anyhow::Result<Outcome> {
    let unreadable = || format!("cannot read {}", folder.display());
    // It is the epoch of a database that nobody has led, and ends if somebody does.
    let term = Term::unopposed(Epoch(0));
    let objects = &Objects::load(bucket, term.clone()).await?;
    let send = async |hash: Hash| {
        let path = folder.join(hash.to_hex().as_str());
        if let Some(size) = objects.size(hash) {
            return Ok(size);
        }
        let file = path.clone();
        let size = blocking(move || verify_blob(&file, &file)).await?;
        let sent = objects.put(hash, size, &path).await;
        sent.map(|()| size).with_context(|| format!("cannot send {}", path.display()))
    };
    let hashes = match hashes_in(folder) {
        // A copy of a store may have dropped the folder for being empty.
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        listed => Some(listed.with_context(unreadable)?),
    };
    let hashes = hashes.into_iter().flatten().map(|hash| hash.with_context(unreadable));
    let sizes = stream::iter(hashes).map_ok(send).try_buffer_unordered(BLOBS_AT_ONCE);
    let sum = sizes.try_fold((0, 0), async |(count, bytes), size| Ok((count + 1, bytes + size)));
    // Each request has been tried several times, and nobody may be watching.
    let sum = tokio::select! {
        sum = sum => sum,
        error = objects.outage.begun() => {
            Err(anyhow!("cannot send the blobs: {error}; run this again, and it goes on from here"))
        }
    };
    term.end();
    sum.map(|(blobs, blob_bytes)| Outcome::Moved { blobs, blob_bytes })
}
