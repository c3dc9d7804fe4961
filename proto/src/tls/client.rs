//! How a member decides that it is talking to its coordinator, or to the right peer.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        KeyShareSelection, KeyShareSelector, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        SupportedKxGroup, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    version::TLS13,
};

use super::{ALPN, Certificate, Credentials, Fingerprint, PublicKey, provider};

/// Trusts only `authority`, and shows the credentials' certificate if there are any. Connect with
/// it to [`COORDINATOR_NAME`](super::COORDINATOR_NAME).
pub fn client_config(
    authority: Fingerprint,
    credentials: Option<&Credentials>,
) -> Result<ClientConfig, Error> {
    pinned_config(Trusted::Authority(authority), credentials, ALPN)
}

pub(super) fn pinned_config(
    trusted: Trusted,
    credentials: Option<&Credentials>,
    protocol: &[u8],
) -> Result<ClientConfig, Error> {
    let provider = provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { trusted, algorithms }));
    let mut config = match credentials {
        Some(own) => builder.with_client_auth_cert(vec![own.der.clone()], own.key.clone_key())?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![protocol.to_vec()];
    config.resumption = Resumption::disabled();
    config.kx_selector = &PreferredShareOnly;
    Ok(config)
}

/// By default a P-384 share goes along too, which costs more than the rest of the handshake. A
/// coordinator of the first release asks for that one, in one more round trip.
#[derive(Debug)]
struct PreferredShareOnly;

impl KeyShareSelector for PreferredShareOnly {
    fn select_key_shares(
        &self,
        _hint: Option<usize>,
        _supported: &[&'static dyn SupportedKxGroup],
    ) -> KeyShareSelection {
        KeyShareSelection::new().with(0)
    }
}

#[derive(Debug)]
pub(super) enum Trusted {
    /// The usual verification, with the root taken from the peer's chain by its fingerprint, since
    /// that is all that a token has room for. No member passes: its certificate has neither the
    /// coordinator's name nor a server's key usage.
    Authority(Fingerprint),
    /// The coordinator has verified the certificate of this key's holder, who is connected to it now.
    Key(PublicKey),
}

#[derive(Debug)]
struct Verifier {
    trusted: Trusted,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.trusted {
            Trusted::Authority(authority) => {
                let root = chain.iter().find(|der| Fingerprint::of(der) == authority);
                let mut roots = RootCertStore::empty();
                roots.add(root.ok_or(CertificateError::UnknownIssuer)?.clone())?;
                let (parsed, all) = (ParsedCertificate::try_from(end_entity)?, self.algorithms.all);
                verify_server_cert_signed_by_trust_anchor(&parsed, &roots, &[], now, all)?;
                verify_server_name(&parsed, name)?;
            }
            Trusted::Key(key) => {
                let shown = Certificate::parse(end_entity).filter(|shown| shown.key == key);
                shown.ok_or(CertificateError::ApplicationVerificationFailure)?;
            }
        }
        Ok(ServerCertVerified::assertion())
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
