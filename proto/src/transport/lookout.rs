//! Keeps a quiet connection to each standby, to hear at once when it has taken over.
//!
//! A leader that is frozen or cut off closes no socket, and its silence looks like a slow link.
//! So nothing here times it: only a later epoch makes a member leave it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    channel,
    leadership::{self, KnownLeadership},
    tcp::{Answerer, AtStandby, Opener},
};
use crate::tls::{Address, Credentials};

/// Most commands are over by then, and just after a takeover the leader needs the CPUs more.
const FIRST_PAUSE: Duration = Duration::from_millis(300);
/// Between tries at one that should be there. It takes a standby longer than this to take over.
const PAUSE: Duration = Duration::from_secs(1);
/// One that is away is tried as soon as the leader says that it is back. This is in case the
/// leader is no longer able to.
const AWAY_PAUSE: Duration = Duration::from_secs(5);

/// Also keeps the list on disk up to date.
pub(super) async fn watch_all(identity_dir: PathBuf, known: Arc<KnownLeadership>) {
    sleep(FIRST_PAUSE).await;
    let mut changes = known.subscribe();
    let mut lookouts = HashMap::<(Address, bool), DropGuard>::new();
    loop {
        let wanted: Vec<_> = (changes.borrow_and_update().others())
            .map(|(address, other)| (address, other.is_away))
            .collect();
        lookouts.retain(|key, _| wanted.contains(key));
        for key in wanted {
            lookouts.entry(key).or_insert_with_key(|(address, is_away)| {
                let (stop, pause) =
                    (CancellationToken::new(), if *is_away { AWAY_PAUSE } else { PAUSE });
                let watching = watch(address.clone(), pause, identity_dir.clone(), known.clone());
                tokio::spawn(stop.clone().run_until_cancelled_owned(watching));
                stop.drop_guard()
            });
        }
        known.save().await;
        if changes.changed().await.is_err() {
            return;
        }
    }
}

async fn watch(address: Address, pause: Duration, dir: PathBuf, known: Arc<KnownLeadership>) {
    loop {
        if let Err(error) = listen(&address, &dir, &known).await {
            tracing::debug!("cannot watch the standby at {address}: {error}");
        }
        sleep(pause).await;
    }
}

async fn listen(
    address: &Address,
    dir: &Path,
    known: &KnownLeadership,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let own = Credentials::load(dir)?;
    let opener = Opener { authority: own.authority(), own: Some(&own), is_patient: false };
    let (stream, answerer) = opener.open(address, AtStandby::Talk).await?;
    if answerer != Answerer::Alone {
        let channel = channel(stream, true, ()).await?;
        let (first, rest) = leadership::watch(channel.clone()).await?;
        known.learn(first, answerer);
        known.learn_from(rest, answerer).await;
    }
    Ok(())
}
