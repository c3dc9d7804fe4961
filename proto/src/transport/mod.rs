//! Connections to the coordinator: a Unix socket on the local cluster, mutual TLS on a fleet.

mod addresses;
mod error;

use std::{
    error::Error as _,
    io,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

pub use error::DialError;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use socket2::SockRef;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream, lookup_host},
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::{
    Code, Response, Status,
    transport::{Channel, Endpoint},
};

use crate::{
    pb::Compression,
    tls::{self, Address, Credentials, Fingerprint},
};

/// HTTP/2 flow control, at both ends. The windows are fixed because adaptive ones end connections
/// that carry many small frames, and a connection has room for several streams that nobody reads.
pub const STREAM_WINDOW_BYTES: u32 = 4 << 20;
pub const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
pub const FRAME_BYTES: u32 = 256 << 10;
/// A silent TCP connection is pinged after this long.
pub const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);
/// Generous, because the ping queues behind bulk data on a slow link.
pub const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(45);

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
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// Knows how to reach one coordinator.
#[derive(Clone, Debug)]
pub struct Dialer {
    route: Arc<Route>,
    last: Arc<Mutex<LastConnection>>,
}

#[derive(Clone, Copy, Debug, Default)]
struct LastConnection {
    own_address: Option<IpAddr>,
    /// Whether it led to another host.
    is_far: bool,
    /// Whether a dial has run out of time since.
    has_timed_out: bool,
}

#[derive(Debug)]
enum Route {
    Unix(PathBuf),
    Member(PathBuf),
    Stranger(Address, Fingerprint),
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

impl Dialer {
    fn new(route: Route) -> Self {
        Self { route: Arc::new(route), last: Arc::default() }
    }

    pub fn unix(socket: PathBuf) -> Self {
        Self::new(Route::Unix(socket))
    }

    /// Uses the identity stored in `identity_dir`. It is read for each connection, and renewed if
    /// it is due.
    pub fn tls(identity_dir: PathBuf) -> Self {
        Self::new(Route::Member(identity_dir))
    }

    /// Verifies the coordinator but shows it no certificate, which is good only for enrolling.
    pub fn stranger(address: Address, authority: Fingerprint) -> Self {
        Self::new(Route::Stranger(address, authority))
    }

    pub fn is_local(&self) -> bool {
        matches!(*self.route, Route::Unix(_))
    }

    pub fn identity_dir(&self) -> Option<&Path> {
        if let Route::Member(dir) = &*self.route { Some(dir) } else { None }
    }

    /// The address from which a member has last reached the coordinator.
    pub fn own_address(&self) -> Option<IpAddr> {
        self.last().own_address
    }

    fn last(&self) -> MutexGuard<'_, LastConnection> {
        self.last.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What suits the link. It is known once a connection has been made.
    pub(crate) fn compression(&self) -> Compression {
        match self.last().is_far {
            true => Compression::ZstdUnlessFast,
            false if self.is_local() => Compression::Unspecified,
            false => Compression::ZstdIfSlow,
        }
    }

    /// For messages.
    pub fn address(&self) -> String {
        match &*self.route {
            Route::Unix(socket) => socket.display().to_string(),
            Route::Member(dir) => Credentials::load(dir).map_or_else(
                |_| format!("the address in {}", dir.display()),
                |credentials| credentials.address().to_string(),
            ),
            Route::Stranger(address, _) => address.to_string(),
        }
    }

    /// Opens a new HTTP/2 connection. Once it breaks, every call on the channel fails as
    /// transient: only connecting again renews the certificate and tells why a peer refuses.
    pub async fn connect(&self) -> Result<Channel, DialError> {
        match &*self.route {
            Route::Unix(socket) => self.channel(open_unix(socket).await?).await,
            Route::Stranger(address, authority) => {
                self.channel(self.open_tls(address, *authority, None).await?).await
            }
            Route::Member(dir) => {
                let own = Credentials::load(dir)?;
                let stream = self.open_tls(own.address(), own.authority(), Some(&own)).await?;
                let tcp = stream.get_ref().0;
                let own_address = tcp.local_addr().ok().map(|own| own.ip());
                let is_far = !is_within_host(tcp);
                *self.last() = LastConnection { own_address, is_far, has_timed_out: false };
                let channel = self.channel(stream).await?;
                if own.certificate().is_due() {
                    tls::renew(channel.clone(), dir).await?;
                }
                Ok(channel)
            }
        }
    }

    async fn open_tls(
        &self,
        address: &Address,
        authority: Fingerprint,
        own: Option<&Credentials>,
    ) -> Result<TlsStream<TcpStream>, DialError> {
        let time = if self.last().has_timed_out { BUSY_HANDSHAKE_TIMEOUT } else { CONNECT_TIMEOUT };
        open_tls(address, authority, own, time).await.map_err(|cause| {
            self.last().has_timed_out |= cause.kind() == io::ErrorKind::TimedOut;
            DialError::explain(cause, address, own)
        })
    }

    async fn channel(&self, stream: impl Io + 'static) -> Result<Channel, DialError> {
        // The stream is already open and secured, so the address is only the `:authority` header.
        let mut endpoint = Endpoint::from_static("http://coordinator")
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES);
        if !self.is_local() {
            endpoint = endpoint
                .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
                .keep_alive_timeout(KEEPALIVE_TIMEOUT);
        }
        let mut stream = Some(TokioIo::new(Box::new(stream) as Box<dyn Io>));
        let connector = tower::service_fn(move |_| {
            let broken = || io::Error::other("the connection to the coordinator broke");
            std::future::ready(stream.take().ok_or_else(broken))
        });
        endpoint.connect_with_connector(connector).await.map_err(|error| DialError::Unreachable {
            address: self.address(),
            cause: io::Error::other(error),
        })
    }
}

pub(crate) fn is_within_host(tcp: &TcpStream) -> bool {
    let (Ok(own), Ok(peer)) = (tcp.local_addr(), tcp.peer_addr()) else { return false };
    peer.ip().is_loopback() || peer.ip() == own.ip()
}

async fn open_unix(socket: &Path) -> Result<UnixStream, DialError> {
    let failed = |cause| DialError::Local { socket: socket.to_owned(), cause };
    let stream = UnixStream::connect(socket).await.map_err(failed)?;
    if !is_own_user(&stream).map_err(failed)? {
        return Err(failed(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "another user runs it",
        )));
    }
    Ok(stream)
}

/// Whether the process at the other end belongs to the same user as this one.
pub fn is_own_user(stream: &UnixStream) -> io::Result<bool> {
    Ok(stream.peer_cred()?.uid() == rustix::process::geteuid().as_raw())
}

async fn open_tls(
    address: &Address,
    authority: Fingerprint,
    own: Option<&Credentials>,
    handshake_time: Duration,
) -> io::Result<TlsStream<TcpStream>> {
    let open = |socket: SocketAddr| async move {
        let config = tls::client_config(authority, own).map_err(io::Error::other)?;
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
        timeout(handshake_time, handshake).await?
    };
    let found = timeout(LOOKUP_TIMEOUT, lookup_host((address.host(), address.port()))).await??;
    addresses::first_to_open(found.collect(), open).await
}

/// Awaits a call that a healthy coordinator answers at once.
pub(crate) async fn in_time<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, DialError> {
    let silent = |_| Status::unavailable("the coordinator did not answer");
    Ok(timeout(CALL_TIMEOUT, call).await.map_err(silent)??.into_inner())
}

/// Whether a failure to use a file says nothing against its path or its contents, as when a file
/// server is away for a moment.
pub fn may_pass(error: &io::Error) -> bool {
    use rustix::io::Errno as E;
    let passing = [
        E::STALE,
        E::IO,
        E::TIMEDOUT,
        E::NOTCONN,
        E::HOSTDOWN,
        E::NOSPC,
        E::DQUOT,
        E::MFILE,
        E::NFILE,
        E::NOMEM,
    ];
    E::from_io_error(error).is_some_and(|error| passing.contains(&error))
}

/// Whether the connection broke or the coordinator is away, so that the call is worth repeating
/// on a new connection.
pub fn is_transient(status: &Status) -> bool {
    // A status has a source only if this end made it, from a failure of the transport.
    status.source().is_some()
        || matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::Unknown)
}
