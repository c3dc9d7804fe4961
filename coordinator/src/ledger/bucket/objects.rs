//! The blobs that one leader knows to be in the bucket, and their way there and back.
//!
//! An error of the kind `Interrupted` means that the term has ended, and the next leader will do it.

use std::{
    collections::HashMap,
    fs::File,
    io,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use blake3::Hash;
use cluster_proto::{
    bucket::{self, Occupant, PartMemory, Problem},
    transfer::{blocking, hash_file},
};
use tempfile::TempPath;
use tokio::{
    sync::{OwnedMutexGuard, Semaphore, mpsc, oneshot},
    time::{sleep, timeout},
};

use super::{
    Bucket, BucketError, chores,
    outage::{Outage, Tries},
    random,
};
use crate::{
    lease::Term,
    ledger::{BlobFiles, BlobFolder, ROOM_FOR_BLOBS},
    store::{ObjectId, ObjectRow, ObjectState, ObjectTable},
};

/// In each direction: enough for small blobs to hide each other's round trips.
const TRANSFERS_AT_ONCE: usize = 64;
const BETWEEN_PROBES: Duration = Duration::from_secs(2);
const PROBE_PATIENCE: Duration = Duration::from_secs(8);

pub struct Objects {
    bucket: Bucket,
    term: Term,
    /// In memory, so that the deciding thread waits for nobody to learn what is there.
    whole: Mutex<HashMap<Hash, Entry>>,
    /// Locked while a blob is sent or fetched, so that it crosses once however many want it.
    turns: Mutex<HashMap<Hash, Weak<tokio::sync::Mutex<()>>>>,
    changes: mpsc::UnboundedSender<chores::Change>,
    memory: PartMemory,
    uploads: Semaphore,
    downloads: Semaphore,
    pub outage: Outage,
}

#[derive(Clone, Copy, PartialEq)]
struct Entry {
    nonce: u64,
    size: u64,
}

impl Entry {
    fn row(self, hash: Hash, state: ObjectState) -> ObjectRow {
        ObjectRow { id: ObjectId { hash, nonce: self.nonce }, size: self.size, state }
    }
}

/// Retires its object, unless that has come to stand for the blob.
struct Sending<'a>(&'a Objects, Hash, Option<Entry>);

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        self.0.retire_entry(self.1, self.2);
    }
}

impl std::fmt::Debug for Objects {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.bucket.prefix.fmt(formatter)
    }
}

impl Objects {
    pub async fn load(bucket: Bucket, term: Term) -> Result<Arc<Self>, BucketError> {
        let (mut whole, mut unused) = (HashMap::new(), Vec::new());
        let mut table = ObjectTable::new(bucket.database.clone());
        let loading = table.visit(|ObjectRow { id: ObjectId { hash, nonce }, size, state }| {
            let entry = Entry { nonce, size };
            let is_whole = state == ObjectState::Whole;
            let other = if is_whole { whole.insert(hash, entry) } else { Some(entry) };
            unused.extend(other.map(|entry| (hash, entry)));
        });
        tokio::select! {
            () = term.ended() => return Err(BucketError::TermEnded),
            loaded = loading => loaded?,
        }
        let outage = Outage::default();
        let objects = Self {
            changes: chores::start(&bucket, &term, &outage),
            whole: Mutex::new(whole),
            turns: Mutex::default(),
            memory: PartMemory::default(),
            uploads: Semaphore::new(TRANSFERS_AT_ONCE),
            downloads: Semaphore::new(TRANSFERS_AT_ONCE),
            outage,
            bucket,
            term,
        };
        unused.into_iter().for_each(|(hash, entry)| objects.retire_entry(hash, Some(entry)));
        Ok(Arc::new(objects))
    }

    pub fn size(&self, hash: Hash) -> Option<u64> {
        self.entry(hash).map(|entry| entry.size)
    }

    pub fn hashes(&self) -> Vec<Hash> {
        lock(&self.whole).keys().copied().collect()
    }

    /// From now on the blob is missing, and whoever needs it sends it anew.
    pub fn retire(&self, hash: Hash) {
        let entry = lock(&self.whole).remove(&hash);
        self.retire_entry(hash, entry);
    }

    /// Returns once any later leader will find the blob. An error of the kind `InvalidData` means
    /// that `file` is not that blob, though it was when it arrived.
    pub async fn put(&self, hash: Hash, size: u64, file: &Path) -> io::Result<()> {
        self.in_term(async {
            let _turn = self.turn(hash).await;
            if self.size(hash) == Some(size) {
                return Ok(());
            }
            let _room = self.uploads.acquire().await;
            let entry = Entry { nonce: random()?, size };
            let mut sending = Sending(self, hash, Some(entry));
            // The row comes first, so that no crash leaves an object that nobody would delete.
            let begun = entry.row(hash, ObjectState::Begun);
            self.record(begun).await?;
            let sent = self.send_patiently(begun, file).await;
            // Only now, since it may have waited on this disk for days.
            verify(file, begun).await.and(sent)?;
            self.record(entry.row(hash, ObjectState::Whole)).await?;
            sending.2 = lock(&self.whole).insert(hash, entry);
            Ok(())
        })
        .await
    }

    /// Gives the folder a verified copy, unless it has one or there is no such blob.
    pub async fn fetch(self: &Arc<Self>, hash: Hash, folder: &BlobFolder) -> io::Result<()> {
        let path = folder.path(hash);
        let is_lacking =
            |entry: &Entry| !path.metadata().is_ok_and(|file| file.len() == entry.size);
        while self.entry(hash).as_ref().is_some_and(is_lacking) {
            let turn = self.turn(hash).await;
            let Some(entry) = self.entry(hash).filter(is_lacking) else { break };
            let (objects, folder) = (self.clone(), folder.clone());
            // It goes on if the caller hangs up, so that even an impatient one gets there in the end.
            let fetching = tokio::spawn(async move {
                let _turn = turn;
                objects.in_term(objects.fetch_entry(hash, entry, &folder)).await
            });
            fetching.await??;
        }
        Ok(())
    }

    async fn fetch_entry(&self, hash: Hash, entry: Entry, folder: &BlobFolder) -> io::Result<()> {
        let _room = self.downloads.acquire().await;
        let row = entry.row(hash, ObjectState::Whole);
        let mut tries = self.outage.tries();
        let copy = loop {
            match self.probing(&mut tries, self.receive(row, folder)).await {
                Ok(copy) => break copy,
                Err(_) if self.entry(hash) != Some(entry) => return Ok(()),
                Err(error) => tries.pause_after(error).await,
            }
        };
        // Under the lock, so that a blob that is retired meanwhile leaves no file.
        let mut whole = lock(&self.whole);
        match copy {
            _ if whole.get(&hash) != Some(&entry) => Ok(()),
            Some(copy) => Ok(copy.persist(folder.path(hash))?),
            None => {
                // Its row stays, so that the next leader finds it if somebody puts it back.
                whole.remove(&hash);
                let message = format!("{} is missing or damaged", self.bucket.name(row.id));
                tracing::error!("{message}");
                Err(io::Error::new(io::ErrorKind::InvalidData, message))
            }
        }
    }

    async fn send_patiently(&self, row: ObjectRow, file: &Path) -> io::Result<()> {
        let mut tries = self.outage.tries();
        while let Err(error) = self.probing(&mut tries, self.send(row, file)).await {
            if let Problem::Disk(detail) = error.problem {
                return Err(io::Error::other(detail));
            }
            tries.pause_after(error).await;
        }
        Ok(())
    }

    /// A transfer takes minutes to give up on a silent server. Meanwhile a small request tells that
    /// from one that is only large.
    async fn probing<T>(&self, tries: &mut Tries<'_>, transfer: impl Future<Output = T>) -> T {
        let probes = async {
            loop {
                sleep(BETWEEN_PROBES).await;
                let name = self.bucket.owner_name();
                match timeout(PROBE_PATIENCE, self.bucket.server.read_small(&name)).await {
                    Ok(Ok(_)) => tries.note_progress(),
                    // The transfer is about to say so itself, if it lasts.
                    Ok(Err(_)) => {}
                    Err(_) => tries.note_failure(format!("{} does not answer", self.bucket.prefix)),
                }
            }
        };
        tokio::select! {
            done = transfer => done,
            never = probes => never,
        }
    }

    async fn send(&self, row: ObjectRow, file: &Path) -> Result<(), bucket::BucketError> {
        let (server, name) = (&self.bucket.server, self.bucket.name(row.id));
        let upload =
            server.begin_upload(name, (file.into(), row.size), "coordinator", &self.memory);
        server.publish(&mut upload.await?, &Occupant::Unknown).await.map(drop)
    }

    /// `None` only if the bucket is there, and has lost the object or changed it.
    async fn receive(
        &self,
        row: ObjectRow,
        folder: &BlobFolder,
    ) -> Result<Option<TempPath>, bucket::BucketError> {
        let (server, name) = (&self.bucket.server, self.bucket.name(row.id));
        let Some(object) = server.find(&name).await? else {
            // A gateway with nothing behind it says "not found" of everything.
            let owner = server.read_small(&self.bucket.owner_name()).await?;
            owner.ok_or_else(|| Problem::NoBucket.at(&name))?;
            return match server.find(&name).await? {
                Some(_) => Err(Problem::Changed.at(&name)),
                None => Ok(None),
            };
        };
        if object.size != row.size {
            return Ok(None);
        }
        let unwritable = |error: io::Error| {
            Problem::Disk(format!("cannot write to {}: {error}", folder.dir().display())).at(&name)
        };
        if folder.free_bytes() < row.size.saturating_add(ROOM_FOR_BLOBS) {
            return Err(unwritable(rustix::io::Errno::NOSPC.into()));
        }
        let (file, path) = folder.partials().temporary().map_err(unwritable)?.into_parts();
        let file = Arc::new(file);
        server.download(&object, file.clone()).await?;
        let hash =
            blocking(move || file.sync_data().and_then(|()| hash_file(&file, row.size))).await;
        Ok((hash.map_err(unwritable)? == row.id.hash).then_some(path))
    }

    fn entry(&self, hash: Hash) -> Option<Entry> {
        lock(&self.whole).get(&hash).copied()
    }

    /// If the term ends first, the next leader finds that nothing holds it.
    fn retire_entry(&self, hash: Hash, entry: Option<Entry>) {
        if let Some(entry) = entry {
            self.changes.send((entry.row(hash, ObjectState::Retired), None)).ok();
        }
    }

    async fn record(&self, row: ObjectRow) -> io::Result<()> {
        let (waiter, committed) = oneshot::channel();
        self.changes.send((row, Some(waiter))).ok();
        committed.await.map_err(|_| term_ended())
    }

    async fn turn(&self, hash: Hash) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = lock(&self.turns);
            if turns.len() == turns.capacity() {
                turns.retain(|_, turn| turn.strong_count() > 0);
            }
            let known = turns.entry(hash).or_default();
            let turn = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&turn);
            turn
        };
        turn.lock_owned().await
    }

    async fn in_term(&self, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        tokio::select! {
            () = self.term.ended() => Err(term_ended()),
            done = work => done,
        }
    }
}

async fn verify(path: &Path, ObjectRow { id, size, .. }: ObjectRow) -> io::Result<()> {
    let path = path.to_owned();
    blocking(move || {
        let file = File::open(&path)?;
        if file.metadata()?.len() == size && hash_file(&file, size)? == id.hash {
            return Ok(());
        }
        let message = format!("{} was damaged before it got to the bucket", path.display());
        Err(io::Error::new(io::ErrorKind::InvalidData, message))
    })
    .await
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn term_ended() -> io::Error {
    io::Error::new(io::ErrorKind::Interrupted, BucketError::TermEnded)
}
