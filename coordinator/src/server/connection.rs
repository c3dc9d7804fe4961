//! What a connection is given, whichever listener it came from.

use std::{convert::Infallible, io, time::Duration};

use cluster_proto::transport::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, STREAM_WINDOW_BYTES};
use hyper::{body::Incoming, server::conn::http2::Builder};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tonic::{body::Body, service::Routes};
use tower::ServiceExt;

use crate::edge::limit_decoded_size;

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<Body>;

/// Calls at once on a connection. Further ones wait at the client.
const STREAMS: u32 = 1_024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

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
