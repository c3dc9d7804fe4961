//! Checks what peers send, once, and turns it into types that the rest may trust.

mod agents;
mod blobs;
mod decoded_size;
mod peers;
mod steps;

pub(crate) use self::agents::{TEXT_BYTES, refuse_result, shorten};
pub(crate) use self::decoded_size::limit_decoded_size;
pub(crate) use self::steps::{check_steps, step_spec};
pub use self::{
    agents::{Hello, Report},
    blobs::{BlobName, BlobOwner, EarlyReader, Reservation},
    peers::{PeerReport, check_contact},
};
