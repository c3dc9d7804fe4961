//! A fleet's port: accepts connections within limits, and serves each as whoever it proves to be.

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::Context;
use cluster_proto::{
    identity::Caller,
    pb::{self, identities_server::IdentitiesServer},
    tls::{Certificate, LEADER_ALPN},
    transport::{KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT},
};
use futures_util::future::{Either, ok};
use hyper::{server::conn::http2::Builder, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use jiff::Timestamp;
use tokio::{
    io::Interest,
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::ServingStatus;

use super::{
    access::{self, Peer},
    connection::{self, HANDSHAKE_TIME, Request, STRANGER_BYTES, STRANGER_TIME},
    gate::Gate,
    handshake,
    identities::Membership,
    leadership,
    unverified::{Unverified, UnverifiedConnections},
};
use crate::{Handle, authority::Authority, lease::Term};

struct Server {
    acceptor: TlsAcceptor,
    routes: Routes,
    membership: Membership,
    member_connections: Semaphore,
    term: Option<Term>,
}

/// Serves until `stop`, which closes every connection at once: a client repeats a broken call.
pub async fn serve_tls(
    handle: Handle,
    coordinator_dir: PathBuf,
    listener: TcpListener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let room = connection::make_room(&listener)?;
    let authority = Arc::new(Authority::load(&coordinator_dir)?);
    let membership = Membership::load(handle.clone(), Arc::clone(&authority)).await?;
    let leadership = handle.term().map(|term| term.leadership());
    let mut config =
        handshake::server_config(&authority, Some(membership.known_keys()), leadership)?;
    if handle.term().is_some() {
        config.alpn_protocols.insert(0, LEADER_ALPN.to_vec());
    }
    let server = Arc::new(Server {
        acceptor: Arc::new(config).into(),
        routes: routes(&handle, &membership, &stop).await?,
        membership,
        member_connections: Semaphore::new(room.members),
        term: handle.term().cloned(),
    });
    let strangers = UnverifiedConnections::new(room.strangers);
    let accepting = async {
        for number in 0.. {
            let (tcp, from) = connection::next(|| listener.accept()).await;
            let served = Arc::clone(&server).serve(tcp, from, strangers.enter(number).await);
            tokio::spawn(stop.child_token().run_until_cancelled_owned(served));
        }
    };
    stop.run_until_cancelled(accepting).await;
    Ok(())
}

async fn routes(
    handle: &Handle,
    membership: &Membership,
    stop: &CancellationToken,
) -> anyhow::Result<Routes> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(pb::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (reporter, health) = tonic_health::server::health_reporter();
    for service in ["Agents", "Blobs", "Coordinators", "Identities", "Jobs", "Nodes", "Peers"] {
        reporter.set_service_status(format!("cluster.v1.{service}"), ServingStatus::Serving).await;
    }
    let identities = IdentitiesServer::new(membership.clone());
    let alone = || watch::channel(pb::Leadership::default()).1;
    let leadership = handle.term().map_or_else(alone, Term::leadership);
    Ok(handle
        .routes()
        .add_service(leadership::service(leadership, stop.clone()))
        .add_service(identities.max_decoding_message_size(STRANGER_BYTES as usize))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .prepare())
}

impl Server {
    async fn serve(self: Arc<Self>, tcp: TcpStream, from: SocketAddr, unverified: Unverified) {
        let stream = match unverified.shake_hands(Box::pin(self.secure(tcp))).await {
            Some(Ok(stream)) => stream,
            Some(Err(error)) => return tracing::debug!("no handshake with {from}: {error}"),
            None => return,
        };
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let Some(certificate) = shown.and_then(|der| Certificate::parse(der)) else {
            let http2 = connection::small_http2();
            let served = Box::pin(self.answer(&http2, stream, from, None));
            timeout(STRANGER_TIME, unverified.evicted.run_until_cancelled(served)).await.ok();
            return;
        };
        let admitted = async {
            let full =
                "the coordinator has all the connections that its limit on open files allows";
            let permit = self.member_connections.try_acquire().ok().context(full)?;
            anyhow::Ok((permit, self.membership.admit_connection(&certificate).await?))
        };
        let (_permit, connection) = match Box::pin(admitted).await {
            Ok(admitted) => admitted,
            Err(error) => return tracing::warn!("refused {} at {from}: {error}", certificate.name),
        };
        drop(unverified);
        let mut http2 = connection::http2();
        http2.keep_alive_interval(KEEPALIVE_INTERVAL).keep_alive_timeout(KEEPALIVE_TIMEOUT);
        let peer = Arc::new(Peer::new(certificate, Timestamp::now()));
        let served = Box::pin(self.answer(&http2, stream, from, Some(peer)));
        tokio::select! {
            // First, so that nothing more is read from a revoked member.
            biased;
            () = connection.revoked.cancelled() => {}
            () = served => {}
        }
    }

    async fn secure(&self, tcp: TcpStream) -> io::Result<Box<TlsStream<Gate>>> {
        tcp.set_nodelay(true)?;
        let handshake = async {
            // One that gave up while it queued has left its hello, which is costly to answer.
            if tcp.ready(Interest::READABLE).await?.is_read_closed() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.acceptor.accept(Gate::new(tcp, self.term.clone())).await
        };
        timeout(HANDSHAKE_TIME, handshake).await?.map(Box::new)
    }

    async fn answer(
        &self,
        http2: &Builder<TokioExecutor>,
        stream: Box<TlsStream<Gate>>,
        from: SocketAddr,
        peer: Option<Arc<Peer>>,
    ) {
        let service = service_fn(|mut request: Request| {
            if let Err(refusal) = access::authorise(peer.as_deref(), request.uri().path()) {
                return Either::Left(ok(refusal.into_http()));
            }
            let extensions = request.extensions_mut();
            extensions.insert(from);
            if let Some(peer) = &peer {
                let Certificate { name, role, key, .. } = &peer.certificate;
                extensions.insert(Caller::Member { name: name.clone(), role: *role });
                extensions.insert(*key);
                extensions.insert(Arc::clone(peer));
            }
            Either::Right(connection::route(self.routes.clone(), request))
        });
        if let Err(error) = http2.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!("the connection from {from} broke: {error}");
        }
    }
}
