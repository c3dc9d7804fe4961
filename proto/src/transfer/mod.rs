//! Moves blobs between disks and the `Blobs` service, verified and in bounded memory.

mod arriving;
mod compression;
mod disk;
mod download;
mod hashing;
mod link;
mod peer;
mod queue;
mod sink;
mod upload;

use std::{io, sync::Arc};

pub use arriving::{Arrival, follow, watch_arrivals};
pub use compression::{Chunk, LinkSpeed};
pub use disk::{blocking, chunks, copy, read_small};
pub use hashing::hash_file;
pub use peer::{PeerAcceptor, PeerCall, Plain, read_from_peer};
pub use queue::Progress;
pub use sink::Sink;
use tonic::Status;
pub use upload::{Blob, Source, StoreError, Stored};

use crate::transport::{self, Dialer};

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    /// Of a file on this host.
    #[error("{0}")]
    Disk(#[from] io::Error),
    #[error("{}", .0.message())]
    Peer(#[from] Status),
    #[error("the bytes do not match their size and hash")]
    Mismatch,
}

impl TransferError {
    /// Whether the coordinator is away, so that the same transfer can succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Peer(status) if transport::is_transient(status))
    }
}

impl From<TransferError> for Status {
    fn from(error: TransferError) -> Self {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        match error {
            TransferError::Peer(status) => status,
            TransferError::Mismatch => Self::data_loss(error.to_string()),
            TransferError::Disk(error) if matches!(error.kind(), StorageFull | QuotaExceeded) => {
                Self::resource_exhausted(error.to_string())
            }
            TransferError::Disk(error) => Self::aborted(error.to_string()),
        }
    }
}

/// A client of `Blobs`. Clones share its connections.
///
/// Each direction has its own, or the request for a download would wait behind an upload's data.
#[derive(Clone)]
pub struct Transfers {
    uplink: Arc<link::Link>,
    downlink: Arc<link::Link>,
    uploads: Arc<upload::Uploads>,
    downloads: Arc<queue::TransferQueue>,
}

impl Transfers {
    /// Dials when first needed. A transfer survives a short break; in a longer outage it fails
    /// with an error that `is_transient`.
    pub fn new(dialer: Dialer) -> Self {
        Self::with_patience(dialer, false)
    }

    fn with_patience(dialer: Dialer, patient: bool) -> Self {
        Self {
            uplink: Arc::new(link::Link::new(dialer.clone(), patient)),
            downlink: Arc::new(link::Link::new(dialer, patient)),
            uploads: Arc::default(),
            downloads: Arc::default(),
        }
    }

    /// Makes transfers wait out an outage of any length.
    pub fn patient(self) -> Self {
        Self::with_patience(self.uplink.dialer.clone(), true)
    }

    /// Whether the coordinator shares this host's files.
    pub fn is_local(&self) -> bool {
        self.uplink.dialer.is_local()
    }

    fn retries(&self) -> link::Retries {
        link::Retries::new(self.uplink.patient)
    }
}
