//! The cluster and its nodes, as users see them.

use cluster_proto::pb::{self, nodes_server::Nodes};
use prost::Message;
use tonic::{Request, Response, Status};

use super::{Reply, split};
use crate::driver::{Command, Handle, Question};

const NODES_PER_PAGE: u32 = 1_000;
const NOTE_BYTES: usize = 1_000;
const SCALE_REQUEST_BYTES: usize = 8 << 10;

#[tonic::async_trait]
impl Nodes for Handle {
    async fn get_cluster(&self, _: Request<pb::GetClusterRequest>) -> Reply<pb::Cluster> {
        self.cluster().await.map(Response::new)
    }

    async fn list_nodes(
        &self,
        request: Request<pb::ListNodesRequest>,
    ) -> Reply<pb::ListNodesResponse> {
        let pb::ListNodesRequest { after_name, limit } = request.into_inner();
        let limit = if limit == 0 { NODES_PER_PAGE } else { limit.min(NODES_PER_PAGE) };
        let page = self.ask(|reply| Question::Nodes { after_name, limit: limit as usize, reply });
        page.await.map(Response::new)
    }

    async fn scale(&self, request: Request<pb::ScaleRequest>) -> Reply<pb::ScaleResponse> {
        let mut request = Box::new(request.into_inner());
        if let Some(scaler) = &mut request.scaler {
            scaler.note.truncate(scaler.note.floor_char_boundary(NOTE_BYTES));
        }
        if request.encoded_len() > SCALE_REQUEST_BYTES {
            return Err(Status::invalid_argument("that description of a node is too large"));
        }
        self.call(|reply| Command::Scale(request, reply)).await.map(Response::new)
    }

    async fn set_drained(&self, request: Request<pb::SetDrainedRequest>) -> Reply<pb::Node> {
        let (caller, request) = split(request)?;
        let drained = request.drained;
        let node = self.call(|reply| Command::SetDrained(request, reply)).await?;
        tracing::info!(
            "node {} {} by {}",
            node.name,
            if drained { "drained" } else { "undrained" },
            caller.name()
        );
        Ok(Response::new(node))
    }
}
