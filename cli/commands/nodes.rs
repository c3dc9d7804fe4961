//! `cluster nodes`: each node's state, slots and load.

use cluster_client::Client;
use cluster_proto::pb;

use super::Globals;
use crate::{
    client,
    error::{Exit, Result},
    render::{self, Table, notice, short_size},
};

/// List the nodes, with their slots and load
///
/// CPU, IOWAIT, MEMORY, DISK I/O and NET are those of the whole host; the last two are bytes a
/// second, read/written and received/sent. FREE is the space left for scratch directories.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print a line of JSON for each node
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  cluster nodes
  cluster nodes --json | jq -r 'select(.state != \"ready\") | .name'";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let client = client::connect(globals).await?;
    let mut table = Table::new(&[
        "NODE", "STATE", "SLOTS", "IDLE", "CPU", "IOWAIT", "MEMORY", "DISK I/O", "NET", "FREE",
        "OFFERS", "NOTE",
    ]);
    let mut pages = client.pages(pb::ListNodesRequest::default()).without_waiting();
    while let Some(nodes) = pages.next().await? {
        match args.json {
            true => render::print_json_lines(nodes.iter().map(render::node_json))?,
            false => table.print(nodes.iter().map(row))?,
        }
    }
    if let Some(leadership) = client.dialer().leadership() {
        notice(globals.quiet, render::printable(describe(&leadership).as_bytes()));
    }
    let scalers = mention_scalers(&client, globals.quiet).await?;
    if table.is_empty() && !args.json && scalers == 0 {
        notice(globals.quiet, "there are no nodes; `cluster agent` or `cluster deploy` adds one");
    }
    Ok(Exit::Success)
}

/// Says what each `cluster scale` is doing, and gives their number.
pub async fn mention_scalers(client: &Client, quiet: bool) -> Result<usize> {
    let scalers = client.nodes().get_cluster(pb::GetClusterRequest {}).await?.into_inner().scalers;
    for scaler in &scalers {
        notice(quiet, render::printable(scaler.progress().as_bytes()));
    }
    Ok(scalers.len())
}

fn describe(pb::Leadership { leader, coordinators, .. }: &pb::Leadership) -> String {
    let others = coordinators.iter().filter(|other| other.address != *leader).map(|other| {
        format!(", {} {}", other.address, if other.is_away { "is away" } else { "stands by" })
    });
    format!("coordinators: {leader} leads{}", others.collect::<String>())
}

fn row(node: &pb::Node) -> Vec<String> {
    let mut cells = vec![
        node.name.clone(),
        render::node_state(node.state()).to_owned(),
        node.slots.to_string(),
        node.idle_slots.to_string(),
    ];
    cells.extend(node.load.map(load_cells).unwrap_or_default());
    let resources = node.capacity.iter().flat_map(|capacity| &capacity.named);
    let resources = resources.map(|(name, amount)| format!("{name}={amount}"));
    let offers: Vec<String> = node.labels.iter().cloned().chain(resources).collect();
    cells.extend([offers.join(","), node.reason.clone()]);
    cells
}

fn load_cells(load: pb::HostLoad) -> [String; 6] {
    let percent = |fraction: f32| format!("{:.0}%", 100.0 * fraction);
    let pair = |first: u64, second: u64| format!("{}/{}", short_size(first), short_size(second));
    [
        percent(load.cpu),
        percent(load.io_wait),
        pair(load.memory_used_bytes, load.memory_total_bytes),
        pair(load.disk_read_bytes, load.disk_written_bytes),
        pair(load.network_received_bytes, load.network_sent_bytes),
        short_size(load.disk_free_bytes),
    ]
}
