//! The gRPC services. The server has checked the caller's role; these check what it owns.

mod agents;
mod blobs;
mod jobs;
mod nodes;

use cluster_proto::{
    identity::Caller,
    limits::MESSAGE_BYTES,
    pb::{
        agents_server::AgentsServer, blobs_server::BlobsServer, jobs_server::JobsServer,
        nodes_server::NodesServer,
    },
};
use tonic::{Request, Response, Status, service::Routes};

use crate::driver::{Driver, Handle};

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = futures_util::stream::BoxStream<'static, Result<T, Status>>;

/// New work is refused with less than this free, so that results can still be committed.
const DISK_RESERVE: u64 = 4 << 20;

impl Handle {
    pub fn routes(&self) -> Routes {
        Routes::new(JobsServer::new(self.clone()).max_decoding_message_size(MESSAGE_BYTES))
            .add_service(NodesServer::new(self.clone()))
            .add_service(AgentsServer::new(self.clone()).max_decoding_message_size(MESSAGE_BYTES))
            .add_service(BlobsServer::new(self.clone()).max_decoding_message_size(MESSAGE_BYTES))
    }

    fn require_disk(&self, bytes: u64) -> Result<(), Status> {
        match self.blobs().free_bytes() {
            Ok(free) if free < bytes.saturating_add(DISK_RESERVE) => {
                Err(self.disk_error(&std::io::Error::from(rustix::io::Errno::NOSPC)))
            }
            _ => Ok(()),
        }
    }

    fn disk_error(&self, error: &dyn std::fmt::Display) -> Status {
        let host = rustix::system::uname();
        let (host, dir) = (host.nodename().to_string_lossy(), self.blobs().dir().display());
        Status::resource_exhausted(format!(
            "the coordinator on {host} cannot write to {dir}: {error}"
        ))
    }
}

fn split<T>(request: Request<T>) -> Result<(Caller, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    let caller =
        extensions.remove().ok_or_else(|| Status::unauthenticated("the caller is unknown"))?;
    Ok((caller, message))
}

type Change = Box<dyn FnOnce(&mut Driver) + Send + Sync>;

/// Tells the driver when a call ends, however it does.
struct Farewell {
    handle: Handle,
    change: Option<Change>,
}

impl Farewell {
    fn new(handle: Handle, change: impl FnOnce(&mut Driver) + Send + Sync + 'static) -> Self {
        Self { handle, change: Some(Box::new(change)) }
    }
}

impl Drop for Farewell {
    fn drop(&mut self) {
        if let Some(change) = self.change.take() {
            self.handle.tell(change);
        }
    }
}
