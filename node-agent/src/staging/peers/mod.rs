//! Blobs that come from other nodes or go to them, and those that stay here for later tasks.
//!
//! The coordinator decides all of it, on a stream beside the session. Without that stream, as with an
//! older coordinator, every blob is downloaded from there and none is served.

mod exchange;
mod fetch;
mod pins;
mod serve;

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io,
    net::{SocketAddr, TcpListener},
    sync::{Arc, Mutex, atomic::AtomicU64},
};

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{
    pb::{self, peer_report::Event},
    transfer::{LinkSpeed, Transfers},
    transport::Dialer,
};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

pub(super) use self::fetch::{FetchError, FromNodes, Wanted};
use super::{Staging, cache::Cache, lock};

/// Where a node serves other nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PeerListen {
    /// A free port on the address by which it reaches the coordinator.
    #[default]
    TowardsCoordinator,
    At(SocketAddr),
    Off,
}

/// The same, with a port that was named already taken.
pub enum PeerPort {
    TowardsCoordinator,
    Bound(TcpListener),
    Off,
}

impl PeerListen {
    pub fn bind(self) -> io::Result<PeerPort> {
        Ok(match self {
            Self::TowardsCoordinator => PeerPort::TowardsCoordinator,
            Self::At(address) => PeerPort::Bound(TcpListener::bind(address)?),
            Self::Off => PeerPort::Off,
        })
    }
}

pub(super) struct Peers {
    name: String,
    port: PeerPort,
    dialer: Dialer,
    transfers: Transfers,
    cache: Arc<Cache>,
    /// Of this node's link to the others, and to the coordinator.
    direct_speed: LinkSpeed,
    relay_speed: LinkSpeed,
    /// One for each fetch that may ask for a source.
    places: Semaphore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    exchange: Exchange,
    fetches: BTreeMap<u64, OpenFetch>,
    fetches_begun: u64,
    pins: HashMap<Hash, pins::KeptPin>,
}

#[derive(Default)]
enum Exchange {
    #[default]
    Closed,
    /// The queue is as long as the fetches and the pins that it tells of.
    Open(mpsc::UnboundedSender<Event>),
    /// The coordinator is too old.
    Unknown,
}

struct OpenFetch {
    wanted: pb::FetchWanted,
    received: Arc<AtomicU64>,
    source: watch::Sender<pb::FetchSource>,
    /// For those who read it meanwhile.
    file: Arc<File>,
    written: watch::Receiver<u64>,
}

impl Staging {
    /// For a connection that has been welcomed. It goes on until it is dropped or, once the node is
    /// `leaving`, until the coordinator ends it.
    pub fn join_peers(
        &self,
        channel: Channel,
        leaving: CancellationToken,
    ) -> impl Future<Output = ()> + use<> {
        self.0.peers.clone().exchange(channel, leaving)
    }

    /// Whether later tasks need any file that is here.
    pub fn keeps_files(&self) -> bool {
        !lock(&self.0.peers.state).pins.is_empty()
    }
}

impl Peers {
    pub(super) fn new(
        name: String,
        port: PeerPort,
        dialer: Dialer,
        transfers: Transfers,
        cache: Arc<Cache>,
    ) -> Self {
        let (direct_speed, relay_speed, state) = Default::default();
        let places = Semaphore::new(fetch::AT_ONCE);
        Self { name, port, dialer, transfers, cache, direct_speed, relay_speed, places, state }
    }

    fn report(&self, event: Event) {
        lock(&self.state).report(event);
    }
}

impl State {
    /// What happens while the stream is closed is told as it stands when that opens.
    fn report(&self, event: Event) {
        if let Exchange::Open(reports) = &self.exchange {
            reports.send(event).ok();
        }
    }
}

fn wire(hash: Hash) -> Bytes {
    Bytes::copy_from_slice(hash.as_bytes())
}
