//! What a connection is given, whichever listener it came from.

use std::{convert::Infallible, io, time::Duration};

use anyhow::Context;
use cluster_proto::transport::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, STREAM_WINDOW_BYTES};
use hyper::{body::Incoming, server::conn::http2::Builder};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tonic::{body::Body, service::Routes};
use tower::ServiceExt;

use crate::edge::limit_decoded_size;

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<Body>;

/// Calls at once on a connection. Further ones wait at the client.
const STREAMS: u32 = 1_024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Connections with no certificate yet, or none at all.
const STRANGERS: usize = 2_048;
pub const STRANGER_TIME: Duration = Duration::from_secs(30);
const STRANGER_STREAMS: u32 = 2;
/// A message to the service that strangers reach, and all that one of them may have in flight.
pub const STRANGER_BYTES: u32 = 65_535;
const MEMBER_CONNECTIONS: usize = 65_536;
/// Descriptors that connections leave for the store and for blobs.
const SPARE_DESCRIPTORS: usize = 512;

/// How many connections a fleet's port may have.
pub struct Room {
    pub strangers: usize,
    pub members: usize,
}

pub fn make_room(listener: &TcpListener) -> anyhow::Result<Room> {
    // After a restart the whole fleet knocks at once. The kernel lowers this to its own limit.
    rustix::net::listen(listener, i32::MAX).context("cannot lengthen the port's queue")?;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .context("cannot raise the limit on open files")?;
    let descriptors = maximum.map_or(usize::MAX, |limit| limit as usize);
    let (strangers, spare) =
        (STRANGERS.min(descriptors / 4), SPARE_DESCRIPTORS.min(descriptors / 4));
    Ok(Room { strangers, members: MEMBER_CONNECTIONS.min(descriptors - strangers - spare) })
}

/// For a stranger, and for whoever talks to a standby.
pub fn small_http2() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .max_concurrent_streams(STRANGER_STREAMS)
        .initial_stream_window_size(STRANGER_BYTES)
        .initial_connection_window_size(STRANGER_BYTES);
    builder
}

pub fn http2() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .max_concurrent_streams(STREAMS);
    builder
}

pub async fn route(routes: Routes, request: Request) -> Result<Response, Infallible> {
    routes.oneshot(limit_decoded_size(request)).await
}

/// Waits for the next connection. A failure, such as having no descriptor left, lasts a while, so
/// it is logged once and tried again after a pause.
pub async fn next<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    let mut logged = false;
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut logged, true) {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
