//! Connections to the coordinator: a Unix socket on the local cluster, mutual TLS on a fleet.

mod addresses;
mod error;
mod leadership;
mod lookout;
mod search;
mod severable;
mod tcp;

use std::{
    error::Error as _,
    io,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

pub use error::DialError;
use hyper_util::rt::TokioIo;
pub(crate) use tcp::is_within_host;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::UnixStream,
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{
    Code, Response, Status,
    transport::{Channel, Endpoint},
};

use self::{
    leadership::KnownLeadership,
    search::Search,
    tcp::{AtStandby, Opener},
};
use crate::{
    pb::{self, Compression},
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

const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// Knows how to reach one cluster's coordinator: if it has several, the one that leads.
#[derive(Clone, Debug)]
pub struct Dialer(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    route: Route,
    last: Mutex<LastConnection>,
    known: Arc<KnownLeadership>,
    /// They start with a member's first connection to a leader, and end with the dialer.
    lookouts: OnceLock<DropGuard>,
}

#[derive(Clone, Debug, Default)]
struct LastConnection {
    address: Option<Address>,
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
        let dir = if let Route::Member(dir) = &route { Some(dir.clone()) } else { None };
        let known = Arc::new(KnownLeadership::new(dir));
        Self(Arc::new(Shared { route, last: Mutex::default(), known, lookouts: OnceLock::new() }))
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
        matches!(self.0.route, Route::Unix(_))
    }

    pub fn identity_dir(&self) -> Option<&Path> {
        if let Route::Member(dir) = &self.0.route { Some(dir) } else { None }
    }

    /// The address from which a member has last reached the coordinator.
    pub fn own_address(&self) -> Option<IpAddr> {
        self.last().own_address
    }

    fn last(&self) -> MutexGuard<'_, LastConnection> {
        self.0.last.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What suits the link. It is known once a connection has been made.
    pub(crate) fn compression(&self) -> Compression {
        match self.last().is_far {
            true => Compression::ZstdUnlessFast,
            false if self.is_local() => Compression::Unspecified,
            false => Compression::ZstdIfSlow,
        }
    }

    /// For messages: where it last connected, or else where it would.
    pub fn address(&self) -> String {
        if let Some(address) = &self.last().address {
            return address.to_string();
        }
        match &self.0.route {
            Route::Unix(socket) => socket.display().to_string(),
            Route::Member(dir) => Credentials::load(dir).map_or_else(
                |_| format!("the address in {}", dir.display()),
                |credentials| credentials.address().to_string(),
            ),
            Route::Stranger(address, _) => address.to_string(),
        }
    }

    /// The latest that any coordinator has said of who leads. One with a store of its own says nothing.
    pub fn leadership(&self) -> Option<pb::Leadership> {
        self.0.known.latest()
    }

    pub(crate) fn coordinators(&self) -> Vec<Address> {
        self.0.known.addresses()
    }

    /// Opens a new HTTP/2 connection. Once it breaks, every call on the channel fails as
    /// transient: only connecting again renews the certificate and tells why a peer refuses.
    /// It also breaks as soon as another coordinator is known to lead.
    pub async fn connect(&self) -> Result<Channel, DialError> {
        match &self.0.route {
            Route::Unix(socket) => channel(open_unix(socket).await?, false, ())
                .await
                .map_err(|cause| DialError::Unreachable { address: self.address(), cause }),
            Route::Stranger(address, authority) => self.search(address, *authority, None).await,
            Route::Member(dir) => {
                let own = Credentials::load(dir)?;
                let channel = self.search(own.address(), own.authority(), Some(&own)).await?;
                if self.leadership().is_some() {
                    self.0.known.save().await;
                    self.0.lookouts.get_or_init(|| {
                        let stop = CancellationToken::new();
                        let watching = lookout::watch_all(dir.clone(), Arc::clone(&self.0.known));
                        tokio::spawn(stop.clone().run_until_cancelled_owned(watching));
                        stop.drop_guard()
                    });
                }
                if own.certificate().is_due() {
                    tls::renew(channel.clone(), dir).await?;
                }
                Ok(channel)
            }
        }
    }

    /// Checks that one coordinator, be it a standby, can be reached and accepts this identity.
    pub async fn visit(&self, address: &Address) -> Result<(), DialError> {
        let own = self.identity_dir().map(Credentials::load).transpose()?;
        let Some(own) = &own else { return self.connect().await.map(drop) };
        let opener = Opener { authority: own.authority(), own: Some(own), is_patient: false };
        opener.open(address, AtStandby::Talk).await.map(drop)
    }

    async fn search(
        &self,
        given: &Address,
        authority: Fingerprint,
        own: Option<&Credentials>,
    ) -> Result<Channel, DialError> {
        let opener = Opener { authority, own, is_patient: self.last().has_timed_out };
        let found = Search { opener, given, known: &self.0.known }.run().await;
        let mut last = self.last();
        let search::Found { channel, address, own_address, is_far } =
            found.inspect_err(|error| {
                last.has_timed_out |= error.is_timeout();
            })?;
        *last =
            LastConnection { address: Some(address), own_address, is_far, has_timed_out: false };
        Ok(channel)
    }
}

/// Speaks HTTP/2 on an open stream. `companion` is dropped with the channel's last clone.
async fn channel(
    stream: impl Io + 'static,
    keeps_alive: bool,
    companion: impl Send + 'static,
) -> io::Result<Channel> {
    // The stream is already open and secured, so the address is only the `:authority` header.
    let mut endpoint = Endpoint::from_static("http://coordinator")
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES);
    if keeps_alive {
        endpoint = endpoint
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT);
    }
    let mut stream = Some(TokioIo::new(Box::new(stream) as Box<dyn Io>));
    let connector = tower::service_fn(move |_| {
        let _kept = &companion;
        let broken = || io::Error::other("the connection to the coordinator broke");
        std::future::ready(stream.take().ok_or_else(broken))
    });
    endpoint.connect_with_connector(connector).await.map_err(io::Error::other)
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
