//! Finds the coordinator that leads, among all the addresses that a member knows.
//!
//! The likeliest has a head start, so that as a rule only it is dialled. A standby that answers is
//! listened to, and the search starts again when it names a new leader.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

use super::{
    CALL_TIMEOUT, DialError,
    addresses::HEAD_START,
    channel,
    leadership::{self, KnownLeadership},
    severable::Severable,
    tcp::{Answerer, AtStandby, Opener, Stream, is_within_host},
};
use crate::{pb, tls::Address};

/// How long a standby is given to name a leader that answers. A takeover takes less.
const TAKEOVER_TIME: Duration = Duration::from_secs(8);
/// Before dialling a standby that has hung up, as it does when it begins to lead.
const REDIAL_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub(super) struct Search<'a> {
    pub opener: Opener<'a>,
    /// From the identity or the token. It may be a tunnel's or a load balancer's.
    pub given: &'a Address,
    pub known: &'a Arc<KnownLeadership>,
}

pub(super) struct Found {
    pub channel: Channel,
    pub address: Address,
    pub own_address: Option<IpAddr>,
    /// Whether it is on another host.
    pub is_far: bool,
}

impl Search<'_> {
    pub async fn run(self) -> Result<Found, DialError> {
        loop {
            let epoch = self.known.epoch();
            tokio::select! {
                biased;
                found = self.try_all() => return found,
                () = self.known.superseded(epoch) => {}
            }
        }
    }

    async fn try_all(self) -> Result<Found, DialError> {
        let mut addresses = self.known.addresses();
        if !addresses.contains(self.given) {
            // A member that was given another way in may have no other.
            addresses.insert(addresses.len().min(1), self.given.clone());
        }
        let likeliest_failed = CancellationToken::new();
        let try_one = |(place, address)| {
            let likeliest_failed = &likeliest_failed;
            async move {
                let outcome = self.try_one(address, place == 0, likeliest_failed).await;
                if place == 0 && outcome.is_err() {
                    likeliest_failed.cancel();
                }
                outcome
            }
        };
        let (mut untried, mut tries) = (addresses.iter().enumerate(), FuturesUnordered::new());
        let mut errors = Vec::new();
        loop {
            tries.extend(untried.next().map(&try_one));
            match timeout(HEAD_START, tries.next()).await {
                Ok(Some(Ok(found))) => return Ok(found),
                // Every coordinator would say the same of this identity.
                Ok(Some(Err(error))) if error.ends_an_agent() => return Err(error),
                Ok(Some(Err(error))) => errors.push(error),
                Ok(None) => return Err(most_telling(errors)),
                Err(_) => {}
            }
        }
    }

    async fn try_one(
        self,
        address: &Address,
        is_likeliest: bool,
        likeliest_failed: &CancellationToken,
    ) -> Result<Found, DialError> {
        loop {
            let (stream, answerer) = self.opener.open(address, AtStandby::Talk).await?;
            if answerer != Answerer::Standby {
                return self.follow(stream, answerer, address).await;
            }
            // For a member that can reach this standby, but not the leader that it names.
            let detour = async {
                match is_likeliest {
                    true => sleep(HEAD_START).await,
                    false => likeliest_failed.cancelled().await,
                }
                let (stream, answerer) = self.opener.open(address, AtStandby::PassToLeader).await?;
                self.follow(stream, answerer, address).await
            };
            let detour = async {
                match detour.await {
                    Err(error) if error.is_transient() => std::future::pending().await,
                    outcome => outcome,
                }
            };
            tokio::select! {
                () = self.listen_to(stream) => sleep(REDIAL_PAUSE).await,
                outcome = detour => return outcome,
                () = sleep(TAKEOVER_TIME) => {
                    return Err(DialError::NoLeader { address: address.to_string() });
                }
            }
        }
    }

    async fn listen_to(self, standby: Stream) {
        if let Ok(channel) = channel(standby, true, ()).await
            && let Ok((first, rest)) = leadership::watch(channel.clone()).await
        {
            self.known.learn(first, Answerer::Standby);
            self.known.learn_from(rest, Answerer::Standby).await;
        }
    }

    /// Makes a channel that breaks when a later epoch is known.
    async fn follow(
        self,
        stream: Stream,
        answerer: Answerer,
        address: &Address,
    ) -> Result<Found, DialError> {
        let failed = |cause| self.opener.explain(cause, address);
        let tcp = stream.get_ref().0;
        let (own_address, is_far) =
            (tcp.local_addr().ok().map(|own| own.ip()), !is_within_host(tcp));
        let found = |channel| Found { channel, address: address.clone(), own_address, is_far };
        let require_current = |epoch| match self.known.may_follow(epoch) {
            true => Ok(()),
            false => Err(failed(io::Error::other("another has taken over from it"))),
        };
        if answerer == Answerer::Alone {
            require_current(0)?;
            return channel(stream, true, ()).await.map(found).map_err(failed);
        }

        let (severed, unused) = (CancellationToken::new(), CancellationToken::new());
        let stream = Severable::new(stream, severed.clone());
        let channel = channel(stream, true, unused.clone().drop_guard()).await.map_err(failed)?;
        let asked = timeout(CALL_TIMEOUT, leadership::watch(channel.clone())).await;
        let (first @ pb::Leadership { epoch, .. }, rest) = asked
            .map_err(|late| failed(late.into()))?
            .map_err(|status| failed(io::Error::other(status.message().to_owned())))?;
        require_current(epoch)?;
        self.known.learn(first, answerer);
        let known = Arc::clone(self.known);
        tokio::spawn(severed.clone().run_until_cancelled_owned(async move {
            // Its stream must not keep open a connection that nobody else uses.
            let learning = unused.run_until_cancelled(known.learn_from(rest, answerer));
            // A call may outlast the channel that made it.
            let severing = async {
                known.superseded(epoch).await;
                severed.cancel();
            };
            tokio::join!(learning, severing);
        }));
        Ok(found(channel))
    }
}

/// A stranger at one address must not make a member give up on the others.
fn most_telling(errors: Vec<DialError>) -> DialError {
    let rank = |error: &DialError| match error {
        DialError::NoLeader { .. } => 0,
        DialError::ClockSkew { .. } => 1,
        _ if error.is_timeout() => 2,
        _ if error.is_transient() => 3,
        _ => 4,
    };
    errors.into_iter().min_by_key(rank).expect("the given address was tried")
}
