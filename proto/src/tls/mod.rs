//! A member's side of mutual TLS: its certificate, how it gets one, and whom it trusts.

mod address;
mod certificate;
mod client;
mod credentials;
mod enrolment;
mod key_exchange;
mod peer;
mod renewal;
mod token;

use std::sync::Arc;

pub use address::{Address, DEFAULT_PORT};
pub use certificate::{CLOCK_TOLERANCE, Certificate, Fingerprint, PublicKey, generate_key};
pub use client::client_config;
pub use credentials::{Credentials, CredentialsError, write_private};
pub use enrolment::{Naming, came_from, enrol, enrol_through_admin, ensure_enrolled};
pub use peer::{PEER_ALPN, peer_client_config, peer_server_config};
pub(crate) use renewal::renew;
pub use renewal::{keep_renewed, renew_if_due};
use rustls::crypto::{CryptoProvider, ring};
pub use token::{Token, TokenHash};

/// The name that only the coordinator's certificate has, wherever it runs. It resolves nowhere.
pub const COORDINATOR_NAME: &str = "coordinator.cluster.invalid";
/// The application protocol that gRPC negotiates.
pub const ALPN: &[u8] = b"h2";
/// Two more names for it, which say who has answered: see `coordinators.proto`.
pub const LEADER_ALPN: &[u8] = b"cluster-leader";
pub const STANDBY_ALPN: &[u8] = b"cluster-standby";

/// The cryptography of every connection.
///
/// ring is deprecated for having no post-quantum key exchange, so that is added. It stays because
/// every command is a new process with a few milliseconds for its handshake, and aws-lc spends
/// 40 ms of each seeding its random generator.
pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "see above")]
    let mut provider = ring::default_provider();
    provider.kx_groups.insert(0, &key_exchange::X25519MlKem768);
    Arc::new(provider)
}
