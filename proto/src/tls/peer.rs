//! TLS between two agents, each of which knows the other's key from the coordinator.
//!
//! An agent shows its ordinary certificate at both ends. That has neither the coordinator's name nor
//! a server's key usage, so it passes as a server only with one who was told to expect its key.

use std::{io, path::Path, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
    version::TLS13,
};

use super::{Certificate, Credentials, PublicKey, client::PreferredShareOnly, provider};

/// No coordinator speaks it, and no client asks for it.
pub const PEER_ALPN: &[u8] = b"cluster-peer/1";

/// Shows the identity in `dir`, and trusts only the holder of `source`.
pub fn peer_client_config(dir: &Path, source: PublicKey) -> io::Result<ClientConfig> {
    let (own, provider) = (Credentials::load(dir).map_err(io::Error::other)?, provider());
    let verifier = PinnedKey { source, algorithms: provider.signature_verification_algorithms };
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_client_auth_cert(vec![own.der], own.key)
        .map_err(io::Error::other)?;
    config.alpn_protocols = vec![PEER_ALPN.to_vec()];
    config.resumption = Resumption::disabled();
    config.kx_selector = &PreferredShareOnly;
    Ok(config)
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

/// The coordinator has verified the certificate of this key's holder, who is connected to it now.
#[derive(Debug)]
struct PinnedKey {
    source: PublicKey,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinnedKey {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        _chain: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match Certificate::parse(end_entity).is_some_and(|shown| shown.key == self.source) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
