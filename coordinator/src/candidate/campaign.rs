//! Runs the election against the database, on a thread that no busy server can hold up.

use std::{num::NonZeroU64, sync::Arc, thread, time::Duration};

use anyhow::{Context, anyhow, ensure};
use cluster_proto::{pb, tls::Address};
use tokio::{
    runtime,
    sync::{oneshot, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    lease::{Election, Holder, LEASE_TIME, Lease, LeaseRequest, Term, uptime},
    store::{Database, LeaseTable},
};

/// Short enough that a leader can still renew on a new connection.
const REPLY_TIME: Duration = LEASE_TIME.checked_div(2).unwrap();
const CONNECT_TIME: Duration = Duration::from_secs(5);
const BETWEEN_CHECK_INS: Duration = Duration::from_secs(1);

/// This coordinator's part in the election, as the rest of the process sees it.
pub struct Campaign {
    pub leadership: watch::Receiver<pb::Leadership>,
    /// The latest, which may be over.
    term: watch::Receiver<Option<Term>>,
    outcome: oneshot::Receiver<anyhow::Result<()>>,
    stop: CancellationToken,
}

impl Campaign {
    /// At `stop` the term ends, and the lease is handed over. `fleets_address` is the authority's.
    pub fn start(
        database: Database,
        address: &Address,
        fleets_address: &Address,
        leadership: watch::Sender<pb::Leadership>,
        stop: CancellationToken,
    ) -> anyhow::Result<Self> {
        let random = getrandom::u64().map_err(|error| anyhow!("cannot draw a number: {error}"))?;
        let own = Holder(NonZeroU64::MIN | random);
        let (term, (done, outcome)) = (watch::Sender::new(None), oneshot::channel());
        let campaign = Self {
            leadership: leadership.subscribe(),
            term: term.subscribe(),
            outcome,
            stop: stop.clone(),
        };
        let mut elector = Elector {
            election: Election::new(own),
            own,
            address: address.to_string(),
            fleets_address: fleets_address.to_string(),
            database,
            table: None,
            next_check_in: Duration::ZERO,
            trouble: None,
            leadership,
            term,
        };
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let body = move || {
            done.send(runtime.block_on(elector.run(stop))).ok();
            // A name may still be being looked up.
            runtime.shutdown_background();
        };
        thread::Builder::new().name("lease".to_owned()).spawn(body)?;
        Ok(campaign)
    }

    /// Waits for a term. `None` if the campaign has ended.
    pub async fn win(&mut self) -> Option<Term> {
        let holds = |term: &Option<Term>| term.as_ref().is_some_and(Term::holds);
        self.term.wait_for(holds).await.ok()?.clone()
    }

    /// Returns once the lease has been handed over, or with the reason why the campaign had ended.
    pub async fn finish(self) -> anyhow::Result<()> {
        self.stop.cancel();
        self.outcome.await.context("the thread that keeps the lease has crashed")?
    }
}

struct Elector {
    election: Election,
    own: Holder,
    address: String,
    fleets_address: String,
    database: Database,
    /// It outlasts a request that a stop interrupts, so that the handover need not connect.
    table: Option<Arc<LeaseTable>>,
    next_check_in: Duration,
    /// The last failure that was logged.
    trouble: Option<String>,
    leadership: watch::Sender<pb::Leadership>,
    term: watch::Sender<Option<Term>>,
}

impl Elector {
    async fn run(&mut self, stop: CancellationToken) -> anyhow::Result<()> {
        tokio::select! {
            error = self.stand() => return Err(error),
            () = stop.cancelled() => {}
        }
        self.end_term();
        let left = timeout(LEASE_TIME, self.leave()).await;
        if let Err(error) = left.context("the database did not answer").flatten() {
            tracing::warn!("cannot say that this coordinator has stopped: {error}");
        }
        Ok(())
    }

    /// Goes on until this coordinator turns out to be unfit to stand.
    async fn stand(&mut self) -> anyhow::Error {
        loop {
            let term = self.term.borrow().clone().filter(Term::holds);
            let asked = match &term {
                Some(term) => tokio::select! {
                    biased;
                    asked = self.ask() => asked,
                    // Members must hear of it, though the request may hang.
                    () = term.ended() => continue,
                },
                None => self.ask().await,
            };
            match asked {
                Ok(()) if self.trouble.take().is_some() => tracing::info!("the database is back"),
                Ok(()) => {}
                Err(error) => {
                    self.table = None;
                    let trouble = error.to_string();
                    if self.trouble.replace(trouble.clone()).as_ref() != Some(&trouble) {
                        tracing::warn!("{trouble}; trying again");
                    }
                }
            }
            if self.election.living_leader() == Some(&self.address) {
                return anyhow!(
                    "another coordinator is leading as {}: give each its own --advertise HOST:PORT",
                    self.address
                );
            }
            sleep(self.election.next_request().saturating_sub(uptime())).await;
        }
    }

    /// Makes one request, and checks in if that is due.
    async fn ask(&mut self) -> anyhow::Result<()> {
        if self.term.borrow().as_ref().is_some_and(|term| !term.holds()) {
            self.election.step_down();
            self.end_term();
        }
        let table = self.connection().await;
        let (request, table) = (self.election.request(uptime()), table?);
        let reply = timeout(REPLY_TIME, table.perform(request, self.own, &self.address));
        let reply = reply.await.with_context(|| self.silence())??;
        let database = &self.database;
        ensure!(reply.is_some() || request != LeaseRequest::Read, "{database} has lost its lease");
        self.election.on_reply(uptime(), reply.clone());
        // A member that heard of a leader with no list would forget every standby.
        if self.leadership.borrow().coordinators.is_empty() {
            self.check_in(&table).await?;
        }
        self.publish(reply);
        if self.next_check_in <= uptime() {
            self.check_in(&table).await?;
        }
        Ok(())
    }

    async fn check_in(&mut self, table: &LeaseTable) -> anyhow::Result<()> {
        self.next_check_in = uptime() + BETWEEN_CHECK_INS;
        let listed = timeout(REPLY_TIME, async {
            table.check_in(&self.address, false).await?;
            table.coordinators(&self.fleets_address).await
        });
        let coordinators = listed.await.with_context(|| self.silence())??;
        self.note(coordinators);
        Ok(())
    }

    fn silence(&self) -> String {
        format!("{} did not answer within {REPLY_TIME:?}", self.database)
    }

    async fn connection(&mut self) -> anyhow::Result<Arc<LeaseTable>> {
        if let Some(table) = &self.table {
            return Ok(Arc::clone(table));
        }
        let connected = timeout(CONNECT_TIME, LeaseTable::connect(&self.database)).await;
        let table = connected.with_context(|| format!("{} does not answer", self.database))??;
        Ok(Arc::clone(self.table.insert(Arc::new(table))))
    }

    fn publish(&mut self, lease: Option<Lease>) {
        let won = self.election.term(uptime());
        if won.is_none() {
            self.end_term();
        }
        if let Some(Lease { epoch, address, .. }) = lease {
            // Its own address may be left from its last term, or its last run.
            let leader = Some(address).filter(|it| won.is_some() || *it != self.address);
            let leader = leader.unwrap_or_default();
            if won.is_none() && !leader.is_empty() && self.leadership.borrow().epoch != epoch.0 {
                tracing::info!("standing by for {leader}");
            }
            change(&self.leadership, |it| (it.epoch, it.leader) = (epoch.0, leader));
        }
        let Some((epoch, until)) = won else { return };
        self.term.send_if_modified(|term| match term {
            Some(term) if term.epoch() == epoch => {
                term.extend(until);
                false
            }
            _ => {
                let next = Term::new(epoch, until, self.leadership.subscribe());
                term.replace(next).inspect(Term::end);
                true
            }
        });
    }

    fn note(&self, coordinators: Vec<pb::Coordinator>) {
        change(&self.leadership, |leadership| {
            let is_news = |it: &&pb::Coordinator| {
                it.address != self.address && !leadership.coordinators.contains(it)
            };
            for pb::Coordinator { address, is_away, .. } in coordinators.iter().filter(is_news) {
                tracing::info!("coordinator {address} is {}", if *is_away { "away" } else { "up" });
            }
            leadership.coordinators = coordinators;
        });
    }

    fn end_term(&mut self) {
        if let Some(term) = self.term.send_replace(None) {
            term.end();
            change(&self.leadership, |leadership| leadership.leader.clear());
        }
    }

    async fn leave(&mut self) -> anyhow::Result<()> {
        let table = self.connection().await?;
        if table.perform(LeaseRequest::Release, self.own, &self.address).await?.is_some() {
            tracing::info!("gave up the lease");
        }
        Ok(table.check_in(&self.address, true).await?)
    }
}

impl Drop for Elector {
    fn drop(&mut self) {
        self.end_term();
    }
}

/// Each change goes to every member, so none is announced in vain.
fn change(leadership: &watch::Sender<pb::Leadership>, edit: impl FnOnce(&mut pb::Leadership)) {
    leadership.send_if_modified(|present| {
        let before = present.clone();
        edit(present);
        *present != before
    });
}
