//! Getting an identity with a token.

use std::{fs, path::Path, time::Duration};

use rcgen::{CertificateParams, KeyPair};

use super::{Credentials, CredentialsError, Token, credentials::read, generate_key, write_private};
use crate::{
    identity::Role,
    pb::{self, identities_client::IdentitiesClient},
    transport::{DialError, Dialer, in_time},
};

/// Holds the id of the token that the identity came from.
const TOKEN_FILE: &str = "token-id";
const OWN_TOKEN_TTL: Duration = Duration::from_secs(600);

/// The name to ask for.
#[derive(Clone, Debug)]
pub enum Naming {
    /// Somebody chose it, so it is an error if it is taken.
    Exactly(String),
    /// It is a default, which gets a suffix if it is taken.
    Preferably(String),
    /// For an identity that is deleted when its holder leaves.
    Temporarily { name: String, accept_suffix: bool },
}

impl Naming {
    pub fn name(&self) -> &str {
        let (Self::Exactly(name) | Self::Preferably(name) | Self::Temporarily { name, .. }) = self;
        name
    }

    pub fn temporarily(&self) -> Self {
        Self::Temporarily { name: self.name().to_owned(), accept_suffix: self.accepts_suffix() }
    }

    fn accepts_suffix(&self) -> bool {
        matches!(self, Self::Preferably(_) | Self::Temporarily { accept_suffix: true, .. })
    }
}

/// Makes a key, has it certified, and stores the identity in `dir` in place of any that is there.
pub async fn enrol(token: &Token, naming: &Naming, dir: &Path) -> Result<Credentials, DialError> {
    let dialer = Dialer::stranger(token.address().clone(), token.authority());
    let mut identities = IdentitiesClient::new(dialer.connect().await?);

    // The key is on disk before the call: the coordinator knows a repeat by it.
    let token_id = token.hash().id();
    let pending = dir.join(format!("pending-{token_id}.pem"));
    let unusable = |error| CredentialsError::new(&pending, error);
    if !pending.exists() {
        write_private(&pending, &generate_key().map_err(unusable)?.serialize_pem())?;
    }
    let key = read(&pending, KeyPair::from_pem)?;
    let signed = CertificateParams::default().serialize_request(&key).map_err(unusable)?;
    let request = pb::EnrolRequest {
        token: token.to_string(),
        name: naming.name().to_owned(),
        accept_suffix: naming.accepts_suffix(),
        temporary: matches!(naming, Naming::Temporarily { .. }),
        certificate_request: signed.der().to_vec().into(),
    };
    let outcome = in_time(identities.enrol(request)).await;
    if outcome.as_ref().is_err_and(|error| !error.is_transient()) {
        // The key was refused, so it opens nothing if it stays.
        let _ = fs::remove_file(&pending);
    }
    let credentials = Credentials::save(dir, &key, &outcome?, token.address())?;
    Credentials::save_coordinators(dir, &dialer.coordinators());
    write_private(&dir.join(TOKEN_FILE), &token_id)?;
    // A second process with the same token may have been quicker.
    let _ = fs::remove_file(&pending);
    Ok(credentials)
}

/// Enrols only if `dir` has no identity, or one that the coordinator no longer accepts.
///
/// The token that made an identity never makes it another: a revoked agent that is restarted with
/// the same arguments stays out.
pub async fn ensure_enrolled(
    token: &Token,
    naming: &Naming,
    dir: &Path,
) -> Result<Credentials, DialError> {
    let current = match Credentials::load(dir) {
        Ok(current) => current,
        Err(error) if error.may_pass() => return Err(error.into()),
        Err(_) => return enrol(token, naming, dir).await,
    };
    if current.authority() != token.authority() {
        let address = current.address().to_string();
        return Err(DialError::EnrolledElsewhere { dir: dir.to_owned(), address });
    }
    if came_from(token, dir) {
        return Ok(current);
    }
    match Dialer::tls(dir.to_owned()).connect().await {
        Ok(_) => Ok(current),
        Err(DialError::Revoked { .. } | DialError::Lapsed { .. }) => {
            enrol(token, naming, dir).await
        }
        Err(error) => Err(error),
    }
}

/// Whether this token made the identity in `dir`.
pub fn came_from(token: &Token, dir: &Path) -> bool {
    fs::read_to_string(dir.join(TOKEN_FILE)).is_ok_and(|id| id == token.hash().id())
}

/// Enrols an agent on the word of the admin whose identity is in `admin_dir`.
pub async fn enrol_through_admin(
    admin_dir: &Path,
    naming: &Naming,
    dir: &Path,
) -> Result<Credentials, DialError> {
    let channel = Dialer::tls(admin_dir.to_owned()).connect().await?;
    let request = pb::CreateTokenRequest {
        role: Role::Agent.to_wire(),
        uses: 1,
        ttl_micros: OWN_TOKEN_TTL.as_micros() as u64,
    };
    let created = in_time(IdentitiesClient::new(channel).create_token(request)).await?;
    let token = created.token.parse().map_err(tonic::Status::internal)?;
    enrol(&token, naming, dir).await
}
