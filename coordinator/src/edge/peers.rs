//! What agents say of the blobs that they have and fetch.

use bytes::Bytes;
use cluster_proto::{
    identity::Caller,
    pb::{self, peer_report::Event},
    tls::PublicKey,
};
use tonic::Status;

use super::{BlobName, BlobOwner, blobs::check_hash};
use crate::copies::{Contact, PeerEvent, TicketId, Want};

/// With the owner that a wanted blob is for.
#[derive(Debug)]
pub struct PeerReport(pub(crate) PeerEvent, pub(crate) Option<BlobOwner>);

impl PeerReport {
    /// `None` for a kind of report from a newer agent.
    pub fn check(report: pb::PeerReport) -> Result<Option<Self>, Status> {
        let hashes = |list: Vec<Bytes>| -> Result<Vec<_>, Status> {
            list.iter().map(|hash| check_hash(hash)).collect()
        };
        let Some(event) = report.event else { return Ok(None) };
        let mut owner = None;
        let event = match event {
            Event::Hello(_) => return Err(Status::invalid_argument("a hello comes only first")),
            Event::Cached(pb::CachedBlobs { pinned, unpinned, last }) => {
                PeerEvent::Cached { pinned: hashes(pinned)?, unpinned: hashes(unpinned)?, last }
            }
            Event::Gone(hash) => PeerEvent::Gone(check_hash(&hash)?),
            Event::Wanted(
                wanted @ pb::FetchWanted { fetch, size, wrong_tries, early, received, .. },
            ) => {
                let BlobName { owner: named, hash } = BlobName::check(wanted.owner, &wanted.hash)?;
                owner = Some(named);
                PeerEvent::Wanted(Want {
                    fetch,
                    hash,
                    size,
                    wrong_tries,
                    early,
                    received,
                    in_spool: false,
                })
            }
            Event::Progress(pb::FetchProgress { fetch, received }) => {
                PeerEvent::Progress { fetch, received }
            }
            Event::Troubled(pb::FetchTroubled { fetch, ticket, unreachable }) => {
                PeerEvent::Troubled { fetch, ticket: TicketId(ticket), unreachable }
            }
            Event::Ended(end) => PeerEvent::Ended { fetch: end.fetch, outcome: end.outcome() },
        };
        Ok(Some(Self(event, owner)))
    }
}

/// `key` is that of the caller's certificate.
pub fn check_contact(
    caller: &Caller,
    key: Option<PublicKey>,
    pb::PeerHello { name, address, on_loopback }: pb::PeerHello,
) -> Result<Contact, Status> {
    let name = if let Caller::Member { name, .. } = caller { name.clone() } else { name };
    let address = (!address.is_empty()).then(|| address.parse()).transpose();
    let address = address.map_err(|_| Status::invalid_argument("an address is IP:PORT"))?;
    Ok(Contact { name, key, address, on_loopback })
}
