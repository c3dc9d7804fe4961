//! The gRPC services. The server has checked the caller's role; the engine checks what it owns.

mod agents;
mod arrivals;
mod blobs;
mod dry_run;
mod jobs;
mod nodes;
mod peers;
mod relay;
mod upload;

use std::{sync::atomic::Ordering, time::Duration};

use cluster_proto::{
    identity::Caller,
    limits::MESSAGE_BYTES,
    pb::{
        agents_server::AgentsServer, blobs_server::BlobsServer, jobs_server::JobsServer,
        nodes_server::NodesServer, peers_server::PeersServer,
    },
};
use tonic::{Request, Response, Status, service::Routes};

use crate::{
    driver::Handle,
    ledger::{BlobFiles, ROOM_FOR_NEW_WORK},
};

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = futures_util::stream::BoxStream<'static, Result<T, Status>>;

/// Room can appear with nothing freed here: on the disk, or by a task becoming its job's oldest.
const ASK_AGAIN: Duration = Duration::from_millis(250);

impl Handle {
    pub fn routes(&self) -> Routes {
        Routes::new(JobsServer::new(self.clone()).max_decoding_message_size(MESSAGE_BYTES))
            .add_service(NodesServer::new(self.clone()))
            .add_service(PeersServer::new(self.clone()))
            .add_service(AgentsServer::new(self.clone()).max_decoding_message_size(MESSAGE_BYTES))
            .add_service(
                BlobsServer::new(blobs::Service::new(self.clone()))
                    .max_decoding_message_size(MESSAGE_BYTES),
            )
    }

    /// Lets in new work only if results will still fit after it.
    async fn require_room(&self, bytes: usize, wait: bool) -> Result<(), Status> {
        // Rows take room in the log, and then in the database.
        let needed = 2 * bytes as u64;
        let is_short = || {
            self.signals().room.load(Ordering::Relaxed) < needed + ROOM_FOR_NEW_WORK
                || self.blobs().free_bytes() < needed
        };
        if is_short() {
            // Any question takes a turn, which measures afresh: room may have just been made.
            self.cluster().await?;
        }
        while is_short() {
            if !wait {
                let why = self.full_disk();
                let remedy = "free some room there, or `cluster remove` jobs";
                return Err(Status::new(why.code(), format!("{}; {remedy}", why.message())));
            }
            tokio::time::sleep(ASK_AGAIN).await;
        }
        Ok(())
    }

    fn full_disk(&self) -> Status {
        self.blobs().write_error(&std::io::Error::from(rustix::io::Errno::NOSPC))
    }
}

fn split<T>(request: Request<T>) -> Result<(Caller, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    let caller =
        extensions.remove().ok_or_else(|| Status::unauthenticated("the caller is unknown"))?;
    Ok((caller, message))
}
