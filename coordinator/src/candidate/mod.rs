//! A coordinator whose state is shared with others: it stands by, leads for a term, and stands by.
//!
//! Nothing outlasts a term but the port. Each begins as a restart does, from what is stored.

mod campaign;

use std::time::Duration;

use anyhow::Context;
use cluster_proto::{bucket::ObjectName, pb, tls::Address};
use tokio::{net::TcpListener, sync::watch, task::spawn_blocking};
use tokio_util::sync::CancellationToken;

use self::campaign::Campaign;
use crate::{
    Config, Coordinator, Handle,
    authority::Authority,
    lease::Term,
    ledger::{BlobFolder, Bucket, BucketError},
    server, shared_mark,
    store::{Database, Store, StoreError},
};

const BETWEEN_TRIES: Duration = Duration::from_millis(500);

/// Where the state is that coordinators share.
#[derive(Clone, Debug)]
pub struct Shared {
    pub database: Database,
    pub blobs: ObjectName,
}

pub struct Candidate {
    config: Config,
    database: Database,
    bucket: Bucket,
    address: Address,
    fleets_address: Address,
}

/// How the rest of the process follows a candidate's fortunes.
#[derive(Default)]
pub struct Announcements {
    /// `None` while it stands by.
    pub handle: watch::Sender<Option<Handle>>,
    pub leadership: watch::Sender<pb::Leadership>,
}

impl Candidate {
    /// Checks that the database and the bucket are this cluster's. It waits while they are away.
    pub async fn admit(
        config: Config,
        Shared { database, blobs }: Shared,
        address: Address,
        authority: &Authority,
    ) -> anyhow::Result<Self> {
        shared_mark::require_no_own_store(&config.dir)?;
        let cluster = authority.fingerprint();
        patiently(|| database.prepare(cluster), StoreError::may_pass).await?;
        let claim = || Bucket::claim(&database, blobs.clone(), cluster);
        let bucket = patiently(claim, BucketError::may_pass).await?;
        shared_mark::write(&config.dir, &database)?;
        Ok(Self { config, database, bucket, address, fleets_address: authority.address().clone() })
    }

    /// Serves until `stop`, and then hands the lease over.
    pub async fn run(
        self,
        listener: TcpListener,
        announcements: &Announcements,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let (database, leadership) = (self.database.clone(), announcements.leadership.clone());
        let (own, fleets) = (&self.address, &self.fleets_address);
        let mut campaign = Campaign::start(database, own, fleets, leadership, stop.child_token())?;
        let terms = async {
            let port = listener.into_std()?;
            let listener = || TcpListener::from_std(port.try_clone()?);
            while let Some(term) = self.stand_by(&mut campaign, listener()?).await? {
                self.lead(&term, listener()?, &announcements.handle).await?;
                if !stop.is_cancelled() {
                    tracing::warn!("epoch {} is over: this coordinator stands by", term.epoch());
                }
            }
            anyhow::Ok(())
        };
        let outcome = terms.await;
        outcome.and(campaign.finish().await)
    }

    async fn stand_by(
        &self,
        campaign: &mut Campaign,
        listener: TcpListener,
    ) -> anyhow::Result<Option<Term>> {
        let (leadership, over) = (campaign.leadership.clone(), CancellationToken::new());
        let dir = &self.config.dir;
        let served = server::serve_standby(dir, &listener, leadership, over.clone());
        let won = async {
            let term = campaign.win().await;
            over.cancel();
            Ok(term)
        };
        Ok(tokio::try_join!(won, served)?.0)
    }

    /// Returns when the term is over. While the store loads, members wait in the port's queue.
    async fn lead(
        &self,
        term: &Term,
        listener: TcpListener,
        announced: &watch::Sender<Option<Handle>>,
    ) -> anyhow::Result<()> {
        let over = CancellationToken::new();
        let (mut running, _cancels) = (None, over.clone().drop_guard());
        let served = async {
            let coordinator = running.insert(self.open(term).await?);
            tracing::info!("leading in epoch {}", term.epoch());
            announced.send_replace(Some(coordinator.handle()));
            let (handle, dir) = (coordinator.handle(), self.config.dir.clone());
            tokio::select! {
                biased;
                () = term.ended() => Ok(()),
                error = coordinator.failed() => Err(error),
                served = server::serve_tls(handle, dir, listener, over.clone()) => served,
            }
        };
        let outcome = served.await;
        let was_over = !term.holds();
        term.end();
        over.cancel();
        announced.send_replace(None);
        // The store ends the term before it can say why.
        if let Some(coordinator) = running
            && let Some(error) = spawn_blocking(|| coordinator.stop()).await?
            && !error.may_pass()
        {
            tracing::warn!("{error}");
        }
        match outcome {
            Err(error) if was_over || error.downcast_ref().is_some_and(BucketError::may_pass) => {
                tracing::warn!("{error:#}");
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn open(&self, term: &Term) -> anyhow::Result<Coordinator> {
        let config = Config { term: Some(term.clone()), ..self.config.clone() };
        let blobs = BlobFolder::before_bucket(&config.dir, &self.bucket, term.clone()).await?;
        let (database, term) = (self.database.clone(), term.clone());
        let open = move || Coordinator::with(Store::open_postgres(&database, term)?, blobs, config);
        Ok(spawn_blocking(open).await.context("the store's loading has crashed")??)
    }
}

async fn patiently<T, E: std::fmt::Display, F: Future<Output = Result<T, E>>>(
    attempt: impl Fn() -> F,
    may_pass: fn(&E) -> bool,
) -> Result<T, E> {
    let mut logged = String::new();
    loop {
        match attempt().await {
            Err(error) if may_pass(&error) => {
                if std::mem::replace(&mut logged, error.to_string()) != logged {
                    tracing::warn!("{error}; trying again");
                }
                tokio::time::sleep(BETWEEN_TRIES).await;
            }
            ended => return ended,
        }
    }
}
