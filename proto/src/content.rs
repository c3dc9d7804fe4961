//! Bytes that are either inline or a blob.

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
