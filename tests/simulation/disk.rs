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
use cluster_proto::{identity::Caller, pb};

use crate::host::BLOB_BYTES;

#[derive(Clone)]
pub struct Disk(Arc<Mutex<Contents>>);

struct Contents {
    capacity: u64,
    blobs: BTreeMap<[u8; 32], u64>,
}

impl Disk {
    pub fn new(capacity: u64) -> Self {
        Self(Arc::new(Mutex::new(Contents { capacity, blobs: BTreeMap::new() })))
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
        for hash in missing {
            self.0.lock().unwrap().blobs.insert(hash.into(), BLOB_BYTES);
            engine.on_blob_stored(hash);
        }
        Ok(true)
    }
}

impl BlobFiles for Disk {
    fn size(&self, hash: Hash) -> Option<u64> {
        self.0.lock().unwrap().blobs.get(hash.as_bytes()).copied()
    }

    fn free_bytes(&self) -> u64 {
        let contents = self.0.lock().unwrap();
        contents.capacity.saturating_sub(contents.blobs.values().sum())
    }

    fn delete(&self, hash: Hash) {
        self.0.lock().unwrap().blobs.remove(hash.as_bytes());
    }

    fn list(&self) -> Box<dyn Iterator<Item = Hash> + Send> {
        Box::new(self.0.lock().unwrap().blobs.clone().into_keys().map(Hash::from))
    }
}
