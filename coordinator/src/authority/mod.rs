//! A fleet's certificate authority: its files, and the certificates that it signs.

pub mod registry;
mod terms;

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow};
use cluster_proto::{
    identity::Role,
    pb,
    tls::{
        Address, CLOCK_TOLERANCE, COORDINATOR_NAME, Certificate, Credentials, Fingerprint,
        PublicKey, generate_key, write_private,
    },
};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use time::OffsetDateTime;

pub use self::terms::Terms;

const FOLDER: &str = "authority";
const KEY_FILE: &str = "key.pem";
const CERTIFICATE_FILE: &str = "certificate.pem";
const TERMS_FILE: &str = "terms.toml";
/// Repeats the store's revocations, so that replacing the store readmits nobody.
const REVOKED_FILE: &str = "revoked";

/// Members pin the authority's certificate, so it lasts as long as the cluster.
const OWN_LIFETIME: Duration = Duration::from_secs(100 * 365 * 86_400);
const COORDINATOR_LIFETIME: Duration = Duration::from_secs(7 * 86_400);

pub struct Authority {
    folder: PathBuf,
    issuer: Issuer<'static, KeyPair>,
    pem: String,
    der: CertificateDer<'static>,
    terms: Terms,
}

impl Authority {
    /// Here and below, `dir` is the coordinator's folder.
    pub fn exists(dir: &Path) -> bool {
        Self::key_file(dir).exists()
    }

    pub fn folder(dir: &Path) -> PathBuf {
        dir.join(FOLDER)
    }

    pub fn key_file(dir: &Path) -> PathBuf {
        dir.join(FOLDER).join(KEY_FILE)
    }

    pub fn create(dir: &Path, terms: &Terms) -> anyhow::Result<Self> {
        let key = generate_key()?;
        // A name of its own lets a peer tell another cluster's certificate from a forged one.
        let name = format!("cluster authority {}", hex::encode(&key.public_key_raw()[1..9]));
        let mut params = parameters(&name, Timestamp::now(), OWN_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let folder = dir.join(FOLDER);
        write_private(&folder.join(CERTIFICATE_FILE), &params.self_signed(&key)?.pem())?;
        Self::change_terms(dir, terms)?;
        // Last, since it is what makes the authority exist.
        write_private(&Self::key_file(dir), &key.serialize_pem())?;
        Self::load(dir)
    }

    /// They hold from the coordinator's next start.
    pub fn change_terms(dir: &Path, terms: &Terms) -> anyhow::Result<()> {
        Ok(write_private(&dir.join(FOLDER).join(TERMS_FILE), &terms.to_toml())?)
    }

    pub fn load(dir: &Path) -> anyhow::Result<Self> {
        let folder = dir.join(FOLDER);
        let key = read(&Self::key_file(dir), KeyPair::from_pem)?;
        let (issuer, pem, der) = read(&folder.join(CERTIFICATE_FILE), |pem| {
            let der = CertificateDer::from_pem_slice(pem.as_bytes())?;
            anyhow::Ok((Issuer::from_ca_cert_der(&der, key)?, pem.to_owned(), der))
        })?;
        let terms = read(&folder.join(TERMS_FILE), Terms::from_toml)?;
        Ok(Self { folder, issuer, pem, der, terms })
    }

    pub fn address(&self) -> &Address {
        &self.terms.address
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        &self.der
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.der)
    }

    /// Makes an identity on this host with no token. The coordinator lists it once it connects.
    pub fn issue_into(&self, name: &str, role: Role, dir: &Path) -> anyhow::Result<Credentials> {
        let key = generate_key()?;
        let issued = self.certify(name, role, false, &key, Timestamp::now())?;
        Ok(Credentials::save(dir, &key, &issued, self.address())?)
    }

    /// A member's certificate, which is good only for the client's side of a connection.
    pub(crate) fn certify(
        &self,
        name: &str,
        role: Role,
        is_temporary: bool,
        key: &impl PublicKeyData,
        now: Timestamp,
    ) -> anyhow::Result<pb::IssuedCertificate> {
        let mut params = leaf_parameters(name, role, now, self.terms.lifetime)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if is_temporary {
            params.distinguished_name.push(DnType::OrganizationName, Certificate::TEMPORARY);
        }
        let certificate_pem = params.signed_by(key, &self.issuer)?.pem();
        Ok(pb::IssuedCertificate { certificate_pem, authority_pem: self.pem.clone() })
    }

    pub(crate) fn certify_coordinator(
        &self,
        key: &KeyPair,
        other_hosts: &[String],
        now: Timestamp,
    ) -> anyhow::Result<CertificateDer<'static>> {
        let role = Role::Coordinator;
        let mut params = leaf_parameters(role.as_str(), role, now, COORDINATOR_LIFETIME)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // The hosts are for other programs, which check the name that they dialled.
        let names = [COORDINATOR_NAME, self.address().host()].map(String::from);
        let names = [&names, other_hosts].concat();
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        Ok(params.signed_by(key, &self.issuer)?.into())
    }

    pub(crate) fn load_revoked(&self) -> anyhow::Result<Vec<PublicKey>> {
        let path = self.folder.join(REVOKED_FILE);
        if !path.try_exists()? {
            return Ok(Vec::new());
        }
        let key = |line| PublicKey::from_bytes(&hex::decode(line).ok()?);
        let text = read(&path, |text| anyhow::Ok(text.to_owned()))?;
        let keys: Option<_> = text.split_whitespace().map(key).collect();
        keys.with_context(|| format!("cannot use {}: a line is not a key", path.display()))
    }

    pub(crate) fn save_revoked(&self, keys: &[PublicKey]) -> anyhow::Result<()> {
        let text: String = keys.iter().map(|key| hex::encode(key.0) + "\n").collect();
        Ok(write_private(&self.folder.join(REVOKED_FILE), &text)?)
    }
}

fn leaf_parameters(
    name: &str,
    role: Role,
    now: Timestamp,
    lifetime: Duration,
) -> anyhow::Result<CertificateParams> {
    let mut params = parameters(name, now, lifetime)?;
    params.distinguished_name.push(DnType::OrganizationalUnitName, role.as_str());
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

fn parameters(name: &str, now: Timestamp, lifetime: Duration) -> anyhow::Result<CertificateParams> {
    let mut serial = vec![0; 16];
    getrandom::fill(&mut serial).map_err(|error| anyhow!("cannot make a serial: {error}"))?;
    let date = |time: Timestamp| OffsetDateTime::from_unix_timestamp(time.as_second());
    let mut params = CertificateParams::default();
    params.serial_number = Some(serial.into());
    params.not_before = date(now.checked_sub(CLOCK_TOLERANCE)?)?;
    params.not_after = date(now.checked_add(lifetime)?)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

fn read<T, E: Display>(path: &Path, parse: impl FnOnce(&str) -> Result<T, E>) -> anyhow::Result<T> {
    let unusable = |error: &dyn Display| anyhow!("cannot use {}: {error}", path.display());
    let text = fs::read_to_string(path).map_err(|error| unusable(&error))?;
    parse(text.trim_start_matches('\u{feff}')).map_err(|error| unusable(&error))
}
