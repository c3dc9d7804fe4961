//! The cluster and its nodes, as users see them.

use cluster_proto::pb::{self, nodes_server::Nodes};
use tonic::{Request, Response, Status};

use super::{Reply, split};
use crate::driver::Handle;

const NODES_PER_PAGE: u32 = 1_000;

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
        let page = self.ask(move |driver| {
            let mut rest = driver.engine.core.describe_nodes(&after_name);
            let nodes = rest.by_ref().take(limit as usize).collect();
            Ok(pb::ListNodesResponse { nodes, more: rest.next().is_some() })
        });
        page.await.map(Response::new)
    }

    async fn set_drained(&self, request: Request<pb::SetDrainedRequest>) -> Reply<pb::Node> {
        let (caller, pb::SetDrainedRequest { node, drained }) = split(request)?;
        let changed = self.change(move |driver| {
            let core = &mut driver.engine.core;
            core.on_drain(&node, drained);
            Ok(core
                .describe_node(&node)
                .ok_or_else(|| Status::not_found(format!("there is no node {node:?}")))?)
        });
        let node = changed.await?;
        tracing::info!(
            "node {} {} by {}",
            node.name,
            if drained { "drained" } else { "undrained" },
            caller.name()
        );
        Ok(Response::new(node))
    }
}
