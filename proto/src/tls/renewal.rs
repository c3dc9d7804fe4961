//! Getting a fresh certificate before the old one runs out.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    time::Duration,
};

use tonic::transport::Channel;

use super::Credentials;
use crate::{
    pb::{self, identities_client::IdentitiesClient},
    transport::{DialError, Dialer, in_time},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Renews over a connection made with the identity in `dir`, which is then good for every call
/// even if the certificate had expired.
pub(crate) async fn renew(channel: Channel, dir: &Path) -> Result<(), DialError> {
    let issued = in_time(IdentitiesClient::new(channel).renew(pb::RenewRequest {})).await?;
    // A home that is read-only or full still has a working connection.
    match Credentials::save_renewed(dir, &issued.certificate_pem) {
        Ok(()) => tracing::debug!("renewed the certificate in {}", dir.display()),
        Err(error) => tracing::warn!("cannot keep the renewed certificate: {error}"),
    }
    Ok(())
}

/// Every new connection renews a certificate that is due, so this only makes one.
pub async fn renew_if_due(dir: &Path) -> Result<(), DialError> {
    if Credentials::load(dir)?.certificate().is_due() {
        Dialer::tls(dir.to_owned()).connect().await?;
    }
    Ok(())
}

/// Keeps an identity fresh for a process whose connections last longer than its certificates.
pub async fn keep_renewed(dir: PathBuf) -> Infallible {
    loop {
        // Looking often, instead of sleeping until it is due, sees a jump of the wall clock.
        let pause = Credentials::load(&dir)
            .map_or(LONGEST_PAUSE, |own| own.certificate().lifetime().unsigned_abs() / 20);
        tokio::time::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        if let Err(error) = renew_if_due(&dir).await {
            tracing::warn!("cannot renew the certificate: {error}");
        }
    }
}
