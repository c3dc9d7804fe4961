//! What both ends of a connection must agree on.
//!
//! This crate is internal to `cluster` and may change in any release. The stable interfaces are
//! the command line and the `.proto` files.

pub mod bucket;
pub mod content;
pub mod identity;
pub mod ids;
mod lifetime;
pub mod limits;
pub mod outcome;
pub mod paths;
pub mod resources;
mod scaler;
pub mod spec;
pub mod tls;
pub mod transfer;
pub mod transport;

/// The messages and services of package `cluster.v1`.
#[allow(clippy::large_enum_variant, reason = "generated code")]
pub mod pb {
    tonic::include_proto!("cluster.v1");

    /// The encoded `FileDescriptorSet`, for reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
}

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
