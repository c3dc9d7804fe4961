//! The local cluster's socket, which serves only the user who owns it.

use cluster_proto::{identity::Caller, transport::is_own_user};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::watch,
};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::connection::{self, Request};
use crate::Handle;

/// Counts the connections that are open.
#[derive(Clone, Debug, Default)]
pub struct OpenConnections(watch::Sender<usize>);

impl OpenConnections {
    pub fn watch(&self) -> watch::Receiver<usize> {
        self.0.subscribe()
    }

    fn add(&self) -> Counted {
        self.0.send_modify(|open| *open += 1);
        Counted(self.clone())
    }
}

struct Counted(OpenConnections);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.0.send_modify(|open| *open -= 1);
    }
}

/// Serves until `stop`, which closes every connection at once: a client repeats a broken call.
pub async fn serve_unix(
    handle: Handle,
    listener: UnixListener,
    open: OpenConnections,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let routes = handle.routes().prepare();
    while let Some((stream, _)) =
        stop.run_until_cancelled(connection::next(|| listener.accept())).await
    {
        if is_own_user(&stream).unwrap_or(false) {
            let served = serve(stream, routes.clone(), open.add());
            tokio::spawn(stop.child_token().run_until_cancelled_owned(served));
        } else {
            tracing::warn!("refused a connection from another user");
        }
    }
    Ok(())
}

async fn serve(stream: UnixStream, routes: Routes, _counted: Counted) {
    let service = service_fn(|mut request: Request| {
        request.extensions_mut().insert(Caller::Local);
        connection::route(routes.clone(), request)
    });
    if let Err(error) = connection::http2().serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("a local connection broke: {error}");
    }
}
