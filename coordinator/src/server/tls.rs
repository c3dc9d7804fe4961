//! A fleet's port: accepts connections within limits, and serves each as whoever it proves to be.

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use cluster_proto::{
    identity::Caller,
    pb::{self, identities_server::IdentitiesServer},
    tls::Certificate,
    transport::{KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT},
};
use futures_util::future::{Either, ok};
use hyper::{server::conn::http2::Builder, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use jiff::Timestamp;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::Interest,
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::ServingStatus;

use super::{
    access::{self, Peer},
    connection::{self, Request},
    handshake,
    identities::Membership,
    unverified::{Unverified, UnverifiedConnections},
};
use crate::{Handle, authority::Authority};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Connections with no certificate yet, or none at all.
const STRANGERS: usize = 2_048;
const STRANGER_TIME: Duration = Duration::from_secs(30);
const STRANGER_STREAMS: u32 = 2;
/// A message to the service that strangers reach, and all that one of them may have in flight.
const STRANGER_BYTES: u32 = 65_535;
const MEMBER_CONNECTIONS: usize = 65_536;
/// Descriptors that connections leave for the store and for blobs.
const SPARE_DESCRIPTORS: usize = 512;

struct Server {
    acceptor: TlsAcceptor,
    routes: Routes,
    membership: Membership,
    member_connections: Semaphore,
}

/// Serves until `stop`, which closes every connection at once: a client repeats a broken call.
pub async fn serve_tls(
    handle: Handle,
    coordinator_dir: PathBuf,
    listener: TcpListener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    // After a restart the whole fleet knocks at once. The kernel lowers this to its own limit.
    rustix::net::listen(&listener, i32::MAX).context("cannot lengthen the port's queue")?;
    let descriptors = raise_descriptor_limit()?;
    let (strangers, spare) =
        (STRANGERS.min(descriptors / 4), SPARE_DESCRIPTORS.min(descriptors / 4));
    let members = MEMBER_CONNECTIONS.min(descriptors - strangers - spare);

    let authority = Arc::new(Authority::load(&coordinator_dir)?);
    let membership = Membership::load(handle.clone(), Arc::clone(&authority)).await?;
    let server = Arc::new(Server {
        acceptor: Arc::new(handshake::server_config(&authority, membership.known_keys())?).into(),
        routes: routes(&handle, &membership).await?,
        membership,
        member_connections: Semaphore::new(members),
    });
    let strangers = UnverifiedConnections::new(strangers);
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

fn raise_descriptor_limit() -> anyhow::Result<usize> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .context("cannot raise the limit on open files")?;
    Ok(maximum.map_or(usize::MAX, |limit| limit as usize))
}

async fn routes(handle: &Handle, membership: &Membership) -> anyhow::Result<Routes> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(pb::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (reporter, health) = tonic_health::server::health_reporter();
    for service in ["Agents", "Blobs", "Identities", "Jobs", "Nodes", "Peers"] {
        reporter.set_service_status(format!("cluster.v1.{service}"), ServingStatus::Serving).await;
    }
    let identities = IdentitiesServer::new(membership.clone());
    Ok(handle
        .routes()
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
            let mut http2 = Builder::new(TokioExecutor::new());
            http2
                .max_concurrent_streams(STRANGER_STREAMS)
                .initial_stream_window_size(STRANGER_BYTES)
                .initial_connection_window_size(STRANGER_BYTES);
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

    async fn secure(&self, tcp: TcpStream) -> io::Result<Box<TlsStream<TcpStream>>> {
        tcp.set_nodelay(true)?;
        let handshake = async {
            // One that gave up while it queued has left its hello, which is costly to answer.
            if tcp.ready(Interest::READABLE).await?.is_read_closed() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.acceptor.accept(tcp).await
        };
        timeout(HANDSHAKE_TIME, handshake).await?.map(Box::new)
    }

    async fn answer(
        &self,
        http2: &Builder<TokioExecutor>,
        stream: Box<TlsStream<TcpStream>>,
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
