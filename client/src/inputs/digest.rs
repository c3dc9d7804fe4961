//! `Inputs.digest`: a hash of all that a task reads.
//!
//! In a job that works in place, a short hash of each file's name and one of its bytes follow. They
//! let a later job tell the task's own changes from anybody else's.

use blake3::{Hash, Hasher, OUT_LEN};
use bytes::Bytes;

pub type ShortHash = [u8; 8];

pub struct InputDigest {
    whole: Hasher,
    each: Option<Vec<u8>>,
}

impl InputDigest {
    /// `shared` is the digest of the job's shared files.
    pub fn new(shared: &[u8], in_place: bool) -> Self {
        let mut whole = Hasher::new();
        whole.update(shared);
        Self { whole, each: in_place.then(|| [short_hash(b""), short_hash(shared)].concat()) }
    }

    pub fn add(&mut self, name: &[u8], executable: bool, hash: Hash) {
        let state = state(executable, hash);
        self.whole.update(name).update(&state);
        if let Some(each) = &mut self.each {
            each.extend([short_hash(name), short_hash(&state)].concat());
        }
    }

    pub fn finish(self) -> Bytes {
        [&self.whole.finalize().as_bytes()[..], &self.each.unwrap_or_default()].concat().into()
    }
}

fn state(executable: bool, hash: Hash) -> Vec<u8> {
    [&[0, executable.into()], &hash.as_bytes()[..]].concat()
}

/// Whether `recorded`, from [`each_file`], is of a file with these bytes.
pub fn has_bytes(recorded: &ShortHash, hash: Hash) -> bool {
    [false, true].iter().any(|executable| short_hash(&state(*executable, hash)) == *recorded)
}

/// The part that goes into a task's key.
pub fn whole(digest: &[u8]) -> &[u8] {
    digest.get(..OUT_LEN).unwrap_or(digest)
}

/// The hashes of each file's name and bytes. Empty unless the job works in place.
pub fn each_file(digest: &[u8]) -> &[[ShortHash; 2]] {
    digest.get(OUT_LEN..).unwrap_or_default().as_chunks().0.as_chunks().0
}

pub fn short_hash(bytes: &[u8]) -> ShortHash {
    let mut hash = ShortHash::default();
    Hasher::new().update(bytes).finalize_xof().fill(&mut hash);
    hash
}
