//! Opens a secured connection to one address.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use rustls::pki_types::ServerName;
use socket2::SockRef;
use tokio::{
    io::AsyncBufReadExt,
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{DialError, addresses};
use crate::tls::{self, Address, Credentials, Fingerprint, LEADER_ALPN, STANDBY_ALPN};

/// What a socket may hold unsent. Left alone it takes megabytes of an upload, behind which the
/// call that prepares the next one would wait until the link ran dry.
const UNSENT_BYTES: u32 = 256 << 10;
/// For the TCP connection to one address, and again for the handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For the handshake, once a dial has run out of time. A fleet that dials at once queues at the
/// coordinator, and if all gave up just before their turn and queued again, none would get in.
const BUSY_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// The resolver gives each of three name servers 5 s, and tries them twice.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(35);

pub(super) type Stream = TlsStream<TcpStream>;

/// What to ask of a standby, should one have the address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AtStandby {
    Talk,
    PassToLeader,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Answerer {
    /// A coordinator with a store of its own.
    Alone,
    Leader,
    Standby,
}

#[derive(Clone, Copy)]
pub(super) struct Opener<'a> {
    pub authority: Fingerprint,
    pub own: Option<&'a Credentials>,
    /// Whether the coordinator seems to be busy with other handshakes.
    pub is_patient: bool,
}

impl Opener<'_> {
    pub async fn open(
        self,
        address: &Address,
        at_standby: AtStandby,
    ) -> Result<(Stream, Answerer), DialError> {
        let opening = async {
            let name = (address.host(), address.port());
            let found = timeout(LOOKUP_TIMEOUT, lookup_host(name)).await??;
            addresses::first_to_open(found.collect(), |socket| self.secure(socket, at_standby))
                .await
        };
        let stream = opening.await.map_err(|cause| self.explain(cause, address))?;
        let answerer = match stream.get_ref().1.alpn_protocol() {
            Some(LEADER_ALPN) => Answerer::Leader,
            Some(STANDBY_ALPN) => Answerer::Standby,
            _ => Answerer::Alone,
        };
        Ok((stream, answerer))
    }

    pub fn explain(self, cause: io::Error, address: &Address) -> DialError {
        DialError::explain(cause, address, self.own)
    }

    async fn secure(self, socket: SocketAddr, at_standby: AtStandby) -> io::Result<Stream> {
        let mut config = tls::client_config(self.authority, self.own).map_err(io::Error::other)?;
        config.alpn_protocols.push(LEADER_ALPN.to_vec());
        if at_standby == AtStandby::Talk {
            config.alpn_protocols.push(STANDBY_ALPN.to_vec());
        }
        let name = ServerName::try_from(tls::COORDINATOR_NAME).map_err(io::Error::other)?;
        let tcp = timeout(CONNECT_TIMEOUT, TcpStream::connect(socket)).await??;
        tcp.set_nodelay(true)?;
        // Some sandboxes lack the option, and lose only speed.
        SockRef::from(&tcp).set_tcp_notsent_lowat(UNSENT_BYTES).ok();
        let handshake = async {
            let mut stream = TlsConnector::from(Arc::new(config)).connect(name, tcp).await?;
            // In TLS 1.3 the client is done before the server has judged its certificate. The
            // verdict is what comes next: an alert, or the server's HTTP/2 settings.
            if stream.fill_buf().await?.is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            Ok(stream)
        };
        let time = if self.is_patient { BUSY_HANDSHAKE_TIMEOUT } else { CONNECT_TIMEOUT };
        timeout(time, handshake).await?
    }
}

pub(crate) fn is_within_host(tcp: &TcpStream) -> bool {
    let (Ok(own), Ok(peer)) = (tcp.local_addr(), tcp.peer_addr()) else { return false };
    peer.ip().is_loopback() || peer.ip() == own.ip()
}
