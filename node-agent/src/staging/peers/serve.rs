//! Sends blobs for the tickets of one exchange: to those who connect, or through the coordinator.

use std::{collections::HashMap, io, net::SocketAddr, sync::Arc, time::Duration};

use blake3::Hash;
use cluster_proto::{
    pb::{self, Compression, ticket::Receiver},
    transfer::{self, Chunk, LinkSpeed, PeerAcceptor, PeerCall, Plain, TransferError, blocking},
};
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{PeerPort, Peers, lock};

/// Connections that have not yet shown a ticket. Further ones are closed, and fetch elsewhere.
const STRANGERS: usize = 64;
/// The receiver may hear of a ticket before its source does.
const TICKET_WAIT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(250);

/// Dropping it closes the port, and cuts all that is being sent.
pub(super) struct Server {
    peers: Arc<Peers>,
    address: Option<SocketAddr>,
    tickets: watch::Sender<HashMap<u64, OpenTicket>>,
    tasks: JoinSet<()>,
}

#[derive(Clone)]
struct OpenTicket {
    hash: Hash,
    size: u64,
    /// Who may use it, until that one has.
    key: Option<bytes::Bytes>,
    withdrawn: CancellationToken,
}

impl Server {
    pub(super) async fn start(peers: &Arc<Peers>) -> Self {
        let (tickets, tasks) = Default::default();
        let mut server = Self { peers: peers.clone(), address: None, tickets, tasks };
        if let Err(error) = server.listen().await {
            tracing::warn!("cannot serve other nodes, which will ask the coordinator: {error}");
        }
        server
    }

    pub(super) fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    pub(super) fn add(&mut self, pb::Ticket { number, hash, size, receiver }: pb::Ticket) {
        let Ok(hash) = Hash::from_slice(&hash) else { return };
        let mut ticket = OpenTicket { hash, size, key: None, withdrawn: CancellationToken::new() };
        match receiver {
            Some(Receiver::Key(key)) => ticket.key = Some(key),
            Some(Receiver::RelayFrom(offset)) => {
                while self.tasks.try_join_next().is_some() {}
                let relay = self.peers.clone().relay(number, hash, size, offset);
                let relay = ticket.withdrawn.clone().run_until_cancelled_owned(relay);
                self.tasks.spawn(async { relay.await.unwrap_or_default() });
            }
            None => return,
        }
        self.withdraw(number);
        self.tickets.send_modify(|tickets| drop(tickets.insert(number, ticket)));
    }

    pub(super) fn withdraw(&mut self, number: u64) {
        self.tickets.send_if_modified(|tickets| {
            tickets.remove(&number).inspect(|ticket| ticket.withdrawn.cancel());
            // Nobody waits for that.
            false
        });
    }

    async fn listen(&mut self) -> io::Result<()> {
        let dialer = &self.peers.dialer;
        let Some((dir, own)) = dialer.identity_dir().zip(dialer.own_address()) else {
            return Ok(());
        };
        let listener = match &self.peers.port {
            PeerPort::Off => return Ok(()),
            PeerPort::Bound(listener) => listener.try_clone()?,
            PeerPort::TowardsCoordinator => std::net::TcpListener::bind((own, 0))?,
        };
        listener.set_nonblocking(true)?;
        let (listener, dir) = (TcpListener::from_std(listener)?, dir.to_owned());
        let acceptor = blocking(move || PeerAcceptor::load(&dir)).await?;
        let bound = listener.local_addr()?;
        let ip = if bound.ip().is_unspecified() { own } else { bound.ip() };
        let address = *self.address.insert((ip, bound.port()).into());
        tracing::info!("serving other nodes at {address}");
        let port = Port { peers: self.peers.clone(), acceptor, tickets: self.tickets.clone() };
        self.tasks.spawn(Arc::new(port).accept(listener));
        Ok(())
    }
}

struct Port {
    peers: Arc<Peers>,
    acceptor: PeerAcceptor,
    tickets: watch::Sender<HashMap<u64, OpenTicket>>,
}

impl Port {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let (strangers, mut calls) = (Arc::new(Semaphore::new(STRANGERS)), JoinSet::new());
        loop {
            let Ok((tcp, from)) = listener.accept().await else {
                // Such as for lack of descriptors.
                sleep(PAUSE).await;
                continue;
            };
            while calls.try_join_next().is_some() {}
            let Ok(stranger) = strangers.clone().try_acquire_owned() else { continue };
            let served = self.clone().serve(tcp, stranger);
            calls.spawn(async move {
                if let Err(error) = served.await {
                    tracing::debug!("stopped serving {from}: {error}");
                }
            });
        }
    }

    async fn serve(
        self: Arc<Self>,
        tcp: TcpStream,
        stranger: OwnedSemaphorePermit,
    ) -> io::Result<()> {
        let call = self.acceptor.accept(tcp).await?;
        let OpenTicket { hash, size, withdrawn, .. } = self.redeem(&call).await?;
        drop(stranger);
        let (peers, offset) = (&self.peers, call.request.offset);
        let chunks = peers.chunks(hash, size, offset, &peers.direct_speed, call.compression);
        withdrawn.run_until_cancelled(call.answer(chunks)).await.unwrap_or(Ok(()))
    }

    async fn redeem(&self, call: &PeerCall) -> io::Result<OpenTicket> {
        let (number, mut tickets) = (call.request.ticket, self.tickets.subscribe());
        timeout(TICKET_WAIT, tickets.wait_for(|tickets| tickets.contains_key(&number))).await.ok();
        let mut redeemed = None;
        self.tickets.send_if_modified(|tickets| {
            redeemed = tickets.get_mut(&number).and_then(|ticket| {
                ticket.key.take_if(|key| key[..] == call.key.0).map(|_| ticket.clone())
            });
            false
        });
        redeemed.ok_or_else(|| io::Error::other("it has no ticket"))
    }
}

impl Peers {
    /// The coordinator withdraws the ticket once it knows how the transfer went. It cannot know of
    /// a call that never reached it, so that is made again.
    async fn relay(self: Arc<Self>, ticket: u64, hash: Hash, size: u64, offset: u64) {
        let chunks = |wish| self.chunks(hash, size, offset, &self.relay_speed, wish);
        while let Err(status) = self.transfers.relay(ticket, chunks).await {
            tracing::debug!("cannot relay {hash}: {}", status.message());
            sleep(4 * PAUSE).await;
        }
    }

    /// If the blob cannot be read, the coordinator is told, and the receiver waits for its word.
    fn chunks(
        self: &Arc<Self>,
        hash: Hash,
        size: u64,
        offset: u64,
        speed: &LinkSpeed,
        wish: Compression,
    ) -> BoxStream<'static, Chunk> {
        let plain = stream::once(self.clone().open_blob(hash, size, offset)).try_flatten().boxed();
        let start = (speed.compress(plain, wish), self.clone());
        let chunks = stream::unfold(start, move |(mut chunks, peers)| async move {
            match chunks.next().await? {
                Ok(chunk) => Some((chunk, (chunks, peers))),
                Err(status) => {
                    tracing::debug!("cannot send {hash}: {}", status.message());
                    peers.report_gone(hash);
                    std::future::pending().await
                }
            }
        });
        chunks.boxed()
    }

    async fn open_blob(
        self: Arc<Self>,
        hash: Hash,
        size: u64,
        offset: u64,
    ) -> Result<Plain, Status> {
        let arriving = lock(&self.state).fetches.values().find_map(|fetch| {
            let is_it = fetch.wanted.hash[..] == hash.as_bytes()[..];
            is_it.then(|| (fetch.file.clone(), fetch.written.clone()))
        });
        if let Some((file, written)) = arriving {
            return Ok(transfer::follow(file, offset, size, written));
        }
        let missing = || Status::not_found("it is not in the cache, or was changed there");
        let pin = self.cache.pin_present(hash, size).ok_or_else(missing)?;
        let file = pin.open().await.ok_or_else(missing)?;
        let unreadable = |error| TransferError::Disk(error).into();
        Ok(transfer::chunks(file, offset).map_err(unreadable).boxed())
    }
}
