//! An identity's files.
//!
//! The key and its certificate share a file, so that one rename replaces both and a reader on any
//! host of a shared home sees a matching pair.

use std::{
    fmt::Display,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tempfile::NamedTempFile;

use super::{Address, Certificate, Fingerprint};
use crate::{identity::Role, pb, transport};

const IDENTITY_FILE: &str = "identity.pem";
const AUTHORITY_FILE: &str = "authority.pem";
const ADDRESS_FILE: &str = "address";
const COORDINATORS_FILE: &str = "coordinators";

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {cause}", path.display())]
pub struct CredentialsError {
    path: PathBuf,
    cause: String,
    may_pass: bool,
}

impl CredentialsError {
    pub fn new(path: &Path, cause: impl Display) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string(), may_pass: false }
    }

    fn of_disk(path: &Path, error: io::Error) -> Self {
        Self { may_pass: transport::may_pass(&error), ..Self::new(path, error) }
    }

    /// Whether the disk, and not the identity, is at fault.
    pub fn may_pass(&self) -> bool {
        self.may_pass
    }
}

/// All that a member needs to connect.
#[derive(Debug)]
pub struct Credentials {
    certificate: Certificate,
    authority: Fingerprint,
    address: Address,
    pub(super) authority_der: CertificateDer<'static>,
    pub(super) der: CertificateDer<'static>,
    pub(super) key: PrivateKeyDer<'static>,
}

impl Credentials {
    /// An identity that is there but cannot be read still counts, so that its home never falls
    /// back to the local cluster.
    pub fn exists(dir: &Path) -> bool {
        match fs::symlink_metadata(Self::key_file(dir)) {
            Ok(_) => true,
            Err(error) if transport::may_pass(&error) => true,
            Err(_) => dir.join(ADDRESS_FILE).exists() || fs::read_dir(dir).is_err() && dir.is_dir(),
        }
    }

    /// The file that holds the private key and the certificate.
    pub fn key_file(dir: &Path) -> PathBuf {
        dir.join(IDENTITY_FILE)
    }

    pub fn load(dir: &Path) -> Result<Self, CredentialsError> {
        let (certificate, der, key) = read(&Self::key_file(dir), |pem| {
            let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
            let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok();
            let parts =
                der.zip(key).and_then(|(der, key)| Some((Certificate::parse(&der)?, der, key)));
            parts.ok_or("it does not hold a key and its certificate")
        })?;
        let authority_der =
            read(&dir.join(AUTHORITY_FILE), |pem| CertificateDer::from_pem_slice(pem.as_bytes()))?;
        let authority = Fingerprint::of(&authority_der);
        let address = read(&dir.join(ADDRESS_FILE), |text| {
            text.trim_start_matches('\u{feff}').trim().parse::<Address>()
        })?;
        Ok(Self { certificate, authority, address, authority_der, der, key })
    }

    /// Writes a new identity, in place of any that `dir` has.
    pub fn save(
        dir: &Path,
        key: &rcgen::KeyPair,
        issued: &pb::IssuedCertificate,
        address: &Address,
    ) -> Result<Self, CredentialsError> {
        write_private(&dir.join(AUTHORITY_FILE), &issued.authority_pem)?;
        write_private(&Self::key_file(dir), &(key.serialize_pem() + &issued.certificate_pem))?;
        Self::change_address(dir, address)?;
        Self::load(dir)
    }

    /// For a coordinator that has moved. Those that it had named are forgotten.
    pub fn change_address(dir: &Path, address: &Address) -> Result<(), CredentialsError> {
        let list = dir.join(COORDINATORS_FILE);
        match fs::remove_file(&list) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(CredentialsError::of_disk(&list, error))
            }
            _ => write_private(&dir.join(ADDRESS_FILE), &format!("{address}\n")),
        }
    }

    /// The addresses that a fleet with standbys has last named, the leader's first. The next leader
    /// to answer writes them anew, so one that cannot be read stops nothing.
    pub fn coordinators(dir: &Path) -> Vec<Address> {
        let text = fs::read_to_string(dir.join(COORDINATORS_FILE)).unwrap_or_default();
        let words = text.trim_start_matches('\u{feff}').split_whitespace();
        words.filter_map(|word| word.parse().ok()).collect()
    }

    /// Does nothing if they are there already, or the identity has been deleted.
    pub(crate) fn save_coordinators(dir: &Path, addresses: &[Address]) {
        if Self::coordinators(dir) != addresses && Self::key_file(dir).exists() {
            let text: String = addresses.iter().map(|address| format!("{address}\n")).collect();
            if let Err(error) = write_private(&dir.join(COORDINATORS_FILE), &text) {
                tracing::warn!("cannot keep the coordinators' addresses: {error}");
            }
        }
    }

    /// Puts a renewed certificate beside the key, unless `dir` has had a new identity meanwhile.
    pub(super) fn save_renewed(dir: &Path, certificate_pem: &str) -> Result<(), CredentialsError> {
        let path = Self::key_file(dir);
        let key = read(&path, rcgen::KeyPair::from_pem)?;
        let renewed = CertificateDer::from_pem_slice(certificate_pem.as_bytes()).ok();
        match renewed.and_then(|der| Certificate::parse(&der)) {
            Some(renewed) if renewed.key.0 == key.public_key_raw() => {
                write_private(&path, &(key.serialize_pem() + certificate_pem))
            }
            _ => Err(CredentialsError::new(&path, "the new certificate is not for its key")),
        }
    }

    pub fn name(&self) -> &str {
        &self.certificate.name
    }

    pub fn role(&self) -> Role {
        self.certificate.role
    }

    pub fn expiry(&self) -> Timestamp {
        self.certificate.expires
    }

    pub fn certificate(&self) -> &Certificate {
        &self.certificate
    }

    pub fn authority(&self) -> Fingerprint {
        self.authority
    }

    pub fn address(&self) -> &Address {
        &self.address
    }
}

pub(super) fn read<T, E: Display>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, CredentialsError> {
    let text = fs::read_to_string(path).map_err(|error| CredentialsError::of_disk(path, error))?;
    parse(&text).map_err(|error| CredentialsError::new(path, error))
}

/// Replaces a file whole and durably, with mode 0600, in a folder made with mode 0700.
pub fn write_private(path: &Path, text: &str) -> Result<(), CredentialsError> {
    let write = || -> io::Result<()> {
        let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let mut file = NamedTempFile::new_in(dir)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(dir)?.sync_all()
    };
    write().map_err(|error| CredentialsError::new(path, error))
}
