//! Files, and bytes that are either inline or a blob.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::pb;

impl pb::Content {
    pub fn from_inline(data: Bytes) -> Self {
        Self { size: data.len() as u64, inline: data, hash: Bytes::new() }
    }

    pub fn from_blob(hash: blake3::Hash, size: u64) -> Self {
        Self { size, inline: Bytes::new(), hash: Bytes::copy_from_slice(hash.as_bytes()) }
    }

    /// The blob's name, unless the bytes are inline.
    pub fn blob(&self) -> Option<blake3::Hash> {
        blake3::Hash::from_slice(&self.hash).ok()
    }
}

impl pb::TaskResult {
    /// The bytes of its files, standard output and standard error.
    pub fn contents(&self) -> impl Iterator<Item = &pb::Content> {
        let files = self.outputs.iter().filter_map(|file| file.content.as_ref());
        files.chain(&self.stdout).chain(&self.stderr)
    }

    /// Those of them that its node sends to the coordinator.
    pub fn sent_contents(&self) -> impl Iterator<Item = &pb::Content> {
        let files = self.outputs.iter().filter(|file| !file.kept);
        files.filter_map(|file| file.content.as_ref()).chain(&self.stdout).chain(&self.stderr)
    }
}

impl pb::File {
    pub fn modified(&self) -> SystemTime {
        let distance = Duration::from_nanos(self.modified_unix_nanos.unsigned_abs());
        match self.modified_unix_nanos {
            0.. => SystemTime::UNIX_EPOCH + distance,
            _ => SystemTime::UNIX_EPOCH - distance,
        }
    }

    /// The blob's name, if it is on nodes and need not be in the spool.
    pub fn kept_blob(&self) -> Option<blake3::Hash> {
        self.content.as_ref().filter(|_| self.kept)?.blob()
    }

    /// 0 for a folder.
    pub fn size(&self) -> u64 {
        self.content.as_ref().map_or(0, |content| content.size)
    }
}
