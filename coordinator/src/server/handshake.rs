//! The coordinator's side of TLS: the certificate that it shows, and those that it accepts.

use std::{
    fmt,
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use cluster_proto::{
    pb,
    tls::{ALPN, Address, Certificate, generate_key, provider},
};
use jiff::{SignedDuration, Timestamp};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig,
    SignatureScheme,
    client::danger::HandshakeSignatureValid,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime},
    server::{
        ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};
use tokio::sync::watch;

use super::known_keys::KnownKeys;
use crate::authority::{Authority, Terms};

/// Far less than its lifetime, so that a member whose clock is ahead still accepts it.
const OWN_CERTIFICATE_USE: SignedDuration = SignedDuration::from_hours(24);

/// A standby has no `known_keys`, so it checks only that the authority signed a certificate.
pub fn server_config(
    authority: &Arc<Authority>,
    known_keys: Option<&Arc<KnownKeys>>,
    leadership: Option<watch::Receiver<pb::Leadership>>,
) -> anyhow::Result<ServerConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(authority.certificate().clone())?;
    let members = Members {
        chain: WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?,
        terms: authority.terms().clone(),
        known_keys: known_keys.cloned(),
    };
    let own = OwnCertificate {
        present: Mutex::new(Issue::new(authority, Vec::new(), Timestamp::now())?),
        leadership,
        authority: Arc::clone(authority),
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(Arc::new(members))
        .with_cert_resolver(Arc::new(own));
    config.alpn_protocols = vec![ALPN.to_vec()];
    // A resumed session would skip the checks of expiry and revocation.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// Lives only in memory, with its key, and is replaced as time passes or the clock is set.
struct OwnCertificate {
    authority: Arc<Authority>,
    /// A standby forwards connections, so the leader answers to the names of all.
    leadership: Option<watch::Receiver<pb::Leadership>>,
    present: Mutex<Issue>,
}

struct Issue {
    key: Arc<CertifiedKey>,
    hosts: Vec<String>,
    fresh: Range<Timestamp>,
}

impl Issue {
    fn new(authority: &Authority, hosts: Vec<String>, now: Timestamp) -> anyhow::Result<Self> {
        let key = generate_key()?;
        let chain = vec![
            authority.certify_coordinator(&key, &hosts, now)?,
            authority.certificate().clone(),
        ];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let key = Arc::new(CertifiedKey::from_der(chain, key, &provider())?);
        Ok(Self { key, hosts, fresh: now..now + OWN_CERTIFICATE_USE })
    }
}

impl OwnCertificate {
    fn hosts(&self) -> Vec<String> {
        let Some(leadership) = &self.leadership else { return Vec::new() };
        let host = |it: &pb::Coordinator| Some(it.address.parse::<Address>().ok()?.host().into());
        leadership.borrow().coordinators.iter().filter_map(host).collect()
    }
}

impl ResolvesServerCert for OwnCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut present = self.present.lock().unwrap_or_else(PoisonError::into_inner);
        let (now, hosts) = (Timestamp::now(), self.hosts());
        if !present.fresh.contains(&now) || present.hosts != hosts {
            match Issue::new(&self.authority, hosts, now) {
                Ok(next) => *present = next,
                Err(error) => tracing::warn!("cannot renew the coordinator's certificate: {error}"),
            }
        }
        Some(Arc::clone(&present.key))
    }
}

impl fmt::Debug for OwnCertificate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("OwnCertificate")
    }
}

/// The usual verification, which also refuses revoked keys, and lets in those who can only enrol
/// or renew: see [`super::access`].
#[derive(Debug)]
struct Members {
    chain: Arc<dyn ClientCertVerifier>,
    terms: Terms,
    known_keys: Option<Arc<KnownKeys>>,
}

impl ClientCertVerifier for Members {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chain.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let claims = Certificate::parse(end_entity).ok_or(CertificateError::BadEncoding)?;
        let expires = Duration::from_secs(claims.expires.as_second().try_into().unwrap_or(0));
        let last_valid = now.min(UnixTime::since_unix_epoch(expires));
        let verified = self.chain.verify_client_cert(end_entity, &[], last_valid)?;
        let Some(known_keys) = &self.known_keys else { return Ok(verified) };
        if known_keys.is_revoked(&claims) {
            Err(CertificateError::Revoked.into())
        } else if self.terms.has_lapsed(claims.expires, Timestamp::now()) {
            Err(CertificateError::Expired.into())
        } else {
            Ok(verified)
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chain.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chain.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chain.supported_verify_schemes()
    }
}
