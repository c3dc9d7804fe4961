//! What a certificate says.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use x509_parser::x509::AttributeTypeAndValue;

use crate::identity::Role;

/// How far apart two hosts' clocks may be. Every certificate is backdated by this much.
pub const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_hours(24);

/// The claims of a member's or the coordinator's certificate. Reading them verifies nothing.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub name: String,
    pub role: Role,
    pub key: PublicKey,
    pub issued: Timestamp,
    pub expires: Timestamp,
    /// It is good only while the coordinator lists its identity.
    pub is_temporary: bool,
}

impl Certificate {
    /// The subject's organisation, in a temporary member's certificate.
    pub const TEMPORARY: &str = "temporary";

    pub fn parse(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let text = |part: Option<&AttributeTypeAndValue>| Some(part?.as_str().ok()?.to_owned());
        let (subject, validity) = (certificate.subject(), certificate.validity());
        let not_before = Timestamp::from_second(validity.not_before.timestamp()).ok()?;
        Some(Self {
            name: text(subject.iter_common_name().next())?,
            role: text(subject.iter_organizational_unit().next())?.parse().ok()?,
            key: PublicKey::from_bytes(&certificate.public_key().subject_public_key.data)?,
            issued: not_before.checked_add(CLOCK_TOLERANCE).ok()?,
            expires: Timestamp::from_second(validity.not_after.timestamp()).ok()?,
            is_temporary: text(subject.iter_organization().next())
                .is_some_and(|organisation| organisation == Self::TEMPORARY),
        })
    }

    pub fn lifetime(&self) -> SignedDuration {
        self.expires.duration_since(self.issued)
    }

    /// After a third of the lifetime, which leaves the rest for outages.
    pub fn renewal_time(&self) -> Timestamp {
        self.issued + self.lifetime() / 3
    }

    pub fn is_due(&self) -> bool {
        Timestamp::now() >= self.renewal_time()
    }
}

/// An uncompressed P-256 point. An identity keeps its key for life, so this is what gets revoked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PublicKey(pub [u8; 65]);

impl PublicKey {
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }
}

impl rcgen::PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

/// A key of the one kind that the cluster uses.
pub fn generate_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Names a cluster by its authority's certificate. Forging one takes a second preimage, for which
/// 128 bits are enough, and they keep tokens short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub(super) [u8; 16]);

impl Fingerprint {
    pub fn of(authority_der: &[u8]) -> Self {
        let mut bytes = [0; 16];
        blake3::Hasher::new().update(authority_der).finalize_xof().fill(&mut bytes);
        Self(bytes)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}
