//! The coordinator's blobs, on a disk of finite size that outlasts its crashes.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use blake3::Hash;
use cluster_coordinator::{
    edge::Reservation,
    engine::{Engine, Error},
    ledger::{Admission, BlobFiles},
};
use cluster_proto::{
    identity::Caller,
    ids::AttemptId,
    pb::{self, BlobUse},
};

/// The size of every input, output and log.
pub const BLOB_BYTES: u64 = 100;

#[derive(Clone)]
pub struct Disk(Arc<Mutex<Contents>>);

struct Contents {
    capacity: u64,
    /// Something else has taken all that was free.
    is_filled: bool,
    blobs: BTreeMap<[u8; 32], u64>,
}

impl Disk {
    pub fn new(capacity: u64) -> Self {
        Self(Arc::new(Mutex::new(Contents { capacity, is_filled: false, blobs: BTreeMap::new() })))
    }

    pub fn set_filled(&self, is_filled: bool) {
        self.0.lock().unwrap().is_filled = is_filled;
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().unwrap().blobs.is_empty()
    }

    pub fn has(&self, content: &pb::Content) -> bool {
        self.size(content.blob().unwrap()).is_some()
    }

    /// Reserves blobs and, if there is room, uploads them at once. Returns whether there was.
    pub fn upload(
        &self,
        engine: &mut Engine,
        caller: &Caller,
        request: &pb::ReserveRequest,
    ) -> Result<bool, Error> {
        let Admission::Admitted { missing } =
            engine.reserve(caller, &Reservation::check(request)?)?
        else {
            return Ok(false);
        };
        // The upload fails if something else has filled the disk since it was measured.
        if self.0.lock().unwrap().is_filled && !missing.is_empty() {
            return Ok(false);
        }
        for hash in missing {
            assert!(self.free_bytes() >= BLOB_BYTES, "a blob was admitted to a full disk");
            self.store(engine, hash);
        }
        Ok(true)
    }

    pub fn store(&self, engine: &mut Engine, hash: Hash) {
        self.0.lock().unwrap().blobs.insert(hash.into(), BLOB_BYTES);
        engine.on_blob_stored(hash);
    }
}

impl BlobFiles for Disk {
    fn size(&self, hash: Hash) -> Option<u64> {
        self.0.lock().unwrap().blobs.get(hash.as_bytes()).copied()
    }

    fn free_bytes(&self) -> u64 {
        let contents = self.0.lock().unwrap();
        let free = contents.capacity - contents.blobs.values().sum::<u64>();
        if contents.is_filled { 0 } else { free }
    }

    fn disk_bytes(&self) -> u64 {
        self.0.lock().unwrap().capacity
    }

    fn delete(&self, hash: Hash) {
        self.0.lock().unwrap().blobs.remove(hash.as_bytes());
    }

    fn list(&self) -> Box<dyn Iterator<Item = Hash> + Send> {
        Box::new(self.0.lock().unwrap().blobs.clone().into_keys().map(Hash::from))
    }
}

pub fn blob(name: impl std::fmt::Debug) -> pb::Content {
    pb::Content::from_blob(blake3::hash(format!("{name:?}").as_bytes()), BLOB_BYTES)
}

pub fn reservation<'a>(
    owner: AttemptId,
    contents: impl IntoIterator<Item = (&'a pb::Content, BlobUse)>,
) -> pb::ReserveRequest {
    let blobs = contents.into_iter().map(|(content, usage)| pb::BlobRef {
        hash: content.hash.clone(),
        size: content.size,
        r#use: usage.into(),
    });
    pb::ReserveRequest { owner: Some(owner.into()), blobs: blobs.collect(), wait: true }
}
