//! `cluster drain` and `cluster undrain`: taking a node out of service, and back.

use cluster_proto::pb::{self, NodeState};

use super::Globals;
use crate::{
    client,
    error::{Exit, Result},
    render::{self, count, notice},
};

/// Let a node finish its running tasks and take no more
///
/// It stays drained across restarts, until `cluster undrain`.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  cluster drain node3")]
pub struct DrainArgs {
    /// Names, as `cluster nodes` shows them
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
}

/// Let a drained or quarantined node take tasks again
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  cluster undrain node3")]
pub struct UndrainArgs {
    /// Names, as `cluster nodes` shows them
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
}

pub async fn drain(args: DrainArgs, globals: &Globals) -> Result<Exit> {
    set_drained(args.nodes, true, globals).await
}

pub async fn undrain(args: UndrainArgs, globals: &Globals) -> Result<Exit> {
    set_drained(args.nodes, false, globals).await
}

async fn set_drained(nodes: Vec<String>, drained: bool, globals: &Globals) -> Result<Exit> {
    let client = client::connect(globals).await?;
    for node in nodes {
        let request = pb::SetDrainedRequest { node, drained };
        let node = client.nodes().set_drained(request).await?.into_inner();
        let state = match (node.state(), node.running_tasks) {
            (NodeState::Draining, 0) => "drained".to_owned(),
            (NodeState::Draining, tasks) => {
                format!("draining, with {} to finish", count(tasks.into(), "task"))
            }
            (NodeState::Lost, _) if drained => "lost, and will be drained if it returns".to_owned(),
            (state, _) => render::node_state(state).to_owned(),
        };
        notice(globals.quiet, format_args!("{} is {state}", node.name));
    }
    Ok(Exit::Success)
}
