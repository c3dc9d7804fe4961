//! TLS between two agents, each of which knows the other's key from the coordinator.
//!
//! An agent shows its ordinary certificate at both ends. That has neither the coordinator's name nor
//! a server's key usage, so it passes as a server only with one who was told to expect its key.

use std::{io, path::Path, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    server::{NoServerSessionStorage, WebPkiClientVerifier},
    version::TLS13,
};

use super::{
    Credentials, PublicKey,
    client::{Trusted, pinned_config},
    provider,
};

/// No coordinator speaks it, and no client asks for it.
pub const PEER_ALPN: &[u8] = b"cluster-peer/1";

/// Shows the identity in `dir`, and trusts only the holder of `source`.
pub fn peer_client_config(dir: &Path, source: PublicKey) -> io::Result<ClientConfig> {
    let own = Credentials::load(dir).map_err(io::Error::other)?;
    pinned_config(Trusted::Key(source), Some(&own), PEER_ALPN).map_err(io::Error::other)
}

/// Lets in the cluster's members. Which of them may read what is for tickets to say.
pub fn peer_server_config(dir: &Path) -> io::Result<ServerConfig> {
    let own = Credentials::load(dir).map_err(io::Error::other)?;
    let mut roots = RootCertStore::empty();
    roots.add(own.authority_der).map_err(io::Error::other)?;
    let members = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build();
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .map_err(io::Error::other)?
        .with_client_cert_verifier(members.map_err(io::Error::other)?)
        .with_single_cert(vec![own.der], own.key)
        .map_err(io::Error::other)?;
    config.alpn_protocols = vec![PEER_ALPN.to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}
