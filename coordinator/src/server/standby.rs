//! A standby's port: tells members who leads, and forwards those that cannot ask.

use std::{io, path::Path, sync::Arc, time::Duration};

use cluster_proto::{
    pb,
    tls::{LEADER_ALPN, STANDBY_ALPN},
    transport::{KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT},
};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::{
    ServerConfig,
    server::{Accepted, Acceptor},
};
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_rustls::server::{StartHandshake, TlsStream};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::{
    connection::{self, HANDSHAKE_TIME, STRANGER_TIME},
    forwarding::Forwarder,
    handshake, leadership,
    unverified::{Unverified, UnverifiedConnections},
};
use crate::authority::Authority;

/// For the last announcement to leave, once this coordinator no longer stands by.
const PARTING_TIME: Duration = Duration::from_secs(2);
const HELLO_BYTES: usize = 16 << 10;

struct Standby {
    config: Arc<ServerConfig>,
    routes: Routes,
    forwarder: Forwarder,
    /// A connection that is forwarded takes two.
    descriptors: Semaphore,
    stop: CancellationToken,
}

#[allow(clippy::large_enum_variant, reason = "one for each connection, and moved once")]
enum Caller {
    Follower(TlsStream<TcpStream>),
    /// It has asked for the leader itself.
    ToForward {
        tcp: TcpStream,
        hello: Vec<u8>,
        waits: bool,
    },
}

/// Accepts connections until `stop`, and leaves the rest in the listener's queue. Those that are
/// waiting for a leader by then go to whoever accepts next.
pub async fn serve_standby(
    coordinator_dir: &Path,
    listener: &TcpListener,
    leadership: watch::Receiver<pb::Leadership>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let room = connection::make_room(listener)?;
    let authority = Arc::new(Authority::load(coordinator_dir)?);
    let mut config = handshake::server_config(&authority, None, None)?;
    config.alpn_protocols = vec![STANDBY_ALPN.to_vec()];
    let standby = Arc::new(Standby {
        config: Arc::new(config),
        routes: Routes::new(leadership::service(leadership.clone(), stop.clone())).prepare(),
        forwarder: Forwarder::new(leadership, stop.clone()),
        descriptors: Semaphore::new(room.members),
        stop: stop.clone(),
    });
    let strangers = UnverifiedConnections::new(room.strangers);
    let accepting = async {
        for number in 0.. {
            let (tcp, from) = connection::next(|| listener.accept()).await;
            let served = Arc::clone(&standby).serve(tcp, strangers.enter(number).await);
            tokio::spawn(async move {
                if let Err(error) = served.await {
                    tracing::debug!("the connection from {from} broke: {error}");
                }
            });
        }
    };
    tokio::select! {
        biased;
        () = stop.cancelled() => {}
        () = accepting => {}
    }
    Ok(())
}

impl Standby {
    async fn serve(self: Arc<Self>, tcp: TcpStream, unverified: Unverified) -> anyhow::Result<()> {
        let greeting = Box::pin(timeout(HANDSHAKE_TIME, self.greet(tcp)));
        let Some(caller) = unverified.shake_hands(greeting).await else { return Ok(()) };
        match caller?? {
            Caller::ToForward { tcp, hello, waits } => {
                let _permit = self.descriptors.try_acquire_many(2)?;
                drop(unverified);
                Ok(Box::pin(self.forwarder.forward(tcp, &hello, waits)).await?)
            }
            Caller::Follower(stream) if stream.get_ref().1.peer_certificates().is_none() => {
                let served =
                    unverified.evicted.run_until_cancelled(Box::pin(self.announce(stream)));
                timeout(STRANGER_TIME, served).await?.unwrap_or(Ok(()))
            }
            Caller::Follower(stream) => {
                let _permit = self.descriptors.try_acquire()?;
                drop(unverified);
                Box::pin(self.announce(stream)).await
            }
        }
    }

    async fn greet(&self, mut tcp: TcpStream) -> io::Result<Caller> {
        tcp.set_nodelay(true)?;
        let (accepted, hello) = read_hello(&mut tcp).await?;
        let offers =
            |name| accepted.client_hello().alpn().into_iter().flatten().any(|it| it == name);
        if !offers(STANDBY_ALPN) {
            // One that follows the leader hears of a takeover on its other connection.
            return Ok(Caller::ToForward { tcp, hello, waits: !offers(LEADER_ALPN) });
        }
        let securing = StartHandshake::from_parts(accepted, tcp).into_stream(self.config.clone());
        securing.await.map(Caller::Follower)
    }

    async fn announce(&self, stream: TlsStream<TcpStream>) -> anyhow::Result<()> {
        let mut http2 = connection::small_http2();
        http2
            .timer(TokioTimer::new())
            .keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT);
        let service = service_fn(|request| connection::route(self.routes.clone(), request));
        tokio::select! {
            served = http2.serve_connection(TokioIo::new(stream), service) => Ok(served?),
            () = async { self.stop.cancelled().await; sleep(PARTING_TIME).await } => Ok(()),
        }
    }
}

/// The first message of a handshake, and all the bytes that were read for it.
async fn read_hello(tcp: &mut TcpStream) -> io::Result<(Accepted, Vec<u8>)> {
    let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::with_capacity(2_048));
    while bytes.len() < HELLO_BYTES {
        let start = bytes.len();
        if tcp.read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut fresh = &bytes[start..];
        while !fresh.is_empty() && acceptor.read_tls(&mut fresh)? > 0 {}
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            return Ok((accepted, bytes));
        }
    }
    Err(io::Error::other("its hello is too long"))
}
