//! How many nodes the network can feed: distributing pays while all their traffic fits the link.

use serde::Serialize;

use super::{JobContext, coverage::Coverage, node_time::NodeTime, tally::Tally};
use crate::render::{count, size};

/// Less than this says more about the cost of starting a transfer than about the link.
const LEAST_MEASURED_BYTES: f64 = (1 << 20) as f64;
/// Nodes that were full for this share of their time were kept busy.
const KEPT_BUSY: f64 = 0.75;

#[derive(Debug, Default, Serialize)]
pub struct Network {
    /// These two are of the coordinator's link.
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub peer_bytes: u64,
    /// What one node would move, both ways together, if it never had to wait.
    pub node_bits_per_second: Option<f64>,
    pub link_bits_per_second: Option<f64>,
    /// The link's speed was measured, and not stated.
    pub measured: bool,
    pub explanation: String,
    #[serde(skip)]
    pub useful_nodes: Option<u64>,
}

impl Network {
    pub fn new(tally: &Tally, node_time: &NodeTime, context: &JobContext, can_judge: bool) -> Self {
        let mut network = Self::default();
        for node in tally.nodes.values() {
            network.bytes_in = network.bytes_in.saturating_add(node.bytes_in);
            network.bytes_out = network.bytes_out.saturating_add(node.bytes_out);
        }
        network.peer_bytes = tally.peer_bytes;
        network.bytes_in = network.bytes_in.saturating_sub(tally.peer_bytes);
        // They left their source by that link too, which is in no task's own count.
        network.bytes_out = network.bytes_out.saturating_add(tally.relayed_bytes);
        network.bytes_out = network.bytes_out.saturating_add(tally.pulled_bytes);
        let bits = (network.bytes_in as f64 + network.bytes_out as f64) * 8.0;
        let can_judge = can_judge && node_time.busy_ended > 0.0;
        network.node_bits_per_second =
            (can_judge && bits > 0.0).then(|| bits / node_time.busy_ended);

        // Each direction is timed apart, which gives the speed that a full-duplex link is sold by.
        let busy_seconds: f64 = tally.link.iter().map(Coverage::seconds).sum();
        network.measured = context.link_bits_per_second.is_none()
            && !context.is_local
            && tally.link_bytes >= LEAST_MEASURED_BYTES
            && busy_seconds > 0.0;
        let measured = network.measured.then(|| tally.link_bytes * 8.0 / busy_seconds);
        network.link_bits_per_second = context.link_bits_per_second.or(measured);

        let kept_busy = nodes_kept_busy(tally, node_time);
        network.explanation = match (network.node_bits_per_second, network.link_bits_per_second) {
            _ if bits == 0.0 && network.peer_bytes > 0 => "The job's files went only from node to \
                node, so the coordinator's link sets no limit on the number of nodes."
                .to_owned(),
            _ if bits == 0.0 => "The job moved no files, so the cluster's own traffic sets no \
                                 limit on the number of nodes."
                .to_owned(),
            (None, _) => "There is too little to judge how many nodes the network can feed.".into(),
            (Some(node), None) => format!(
                "A busy node needs {}, but {}. Give --link-speed to see how many nodes a link can \
                 feed.",
                bit_rate(node),
                if context.is_local {
                    "this job crossed no network"
                } else {
                    "its files were too small to measure the link"
                },
            ),
            // A full-duplex link carries more than its speed, and the run itself is the proof.
            (Some(node), Some(link)) if network.measured && kept_busy > (link / node) as u64 => {
                network.useful_nodes = Some(kept_busy);
                format!(
                    "A busy node needs {}, in and out together. The link carried {} each way, and \
                     kept {} busy, but may not feed more.",
                    bit_rate(node),
                    bit_rate(link),
                    count(kept_busy, "node"),
                )
            }
            (Some(node), Some(link)) => {
                let fitting = (link / node) as u64;
                network.useful_nodes = Some(fitting.max(1));
                format!(
                    "A busy node needs {}, in and out together. The link {} {}, which {}.",
                    bit_rate(node),
                    if network.measured { "carried" } else { "is given as" },
                    bit_rate(link),
                    match fitting {
                        0 => "cannot keep even one node busy".to_owned(),
                        _ => format!("can feed {}", count(fitting, "node")),
                    },
                )
            }
        };
        if bits > 0.0 && network.peer_bytes > 0 {
            let amount = size(network.peer_bytes);
            network.explanation += &format!(" Another {amount} went straight from node to node.");
        }
        network
    }

    /// How many times the traffic of this many busy nodes fits the link. Infinite if unknown.
    pub fn room(&self, nodes: usize) -> f64 {
        let speeds = self.link_bits_per_second.zip(self.node_bits_per_second);
        speeds.map_or(f64::INFINITY, |(link, node)| link / (node * nodes as f64))
    }
}

fn nodes_kept_busy(tally: &Tally, node_time: &NodeTime) -> u64 {
    if node_time.share(node_time.busy) >= KEPT_BUSY {
        tally.nodes.len() as u64
    } else {
        (node_time.busy / node_time.elapsed) as u64
    }
}

const UNITS: [(&str, f64); 3] = [("G", 1e9), ("M", 1e6), ("k", 1e3)];

pub fn bit_rate(bits_per_second: f64) -> String {
    let fitting = UNITS.into_iter().find(|(_, size)| bits_per_second >= *size);
    let (prefix, size) = fitting.unwrap_or(("", 1.0));
    let amount = bits_per_second / size;
    format!("{amount:.*} {prefix}bit/s", usize::from(amount < 10.0))
}

/// Reads `100Mbit`, `2.5 Gbit/s` or `10Gbps`, in powers of 1000, as bits a second.
pub fn parse_link_speed(text: &str) -> Result<f64, String> {
    let lower = text.trim().to_ascii_lowercase();
    // `MBps` is bytes, and `1G` could be either.
    let endings = ["bit", "bit/s", "bps"].into_iter().filter(|_| !text.contains("Bps"));
    let quantity = endings.filter_map(|ending| lower.strip_suffix(ending)).next();
    let speed = quantity.and_then(|quantity| {
        UNITS.into_iter().find_map(|(prefix, size)| {
            let number = quantity.strip_suffix(&prefix.to_ascii_lowercase())?;
            Some(number.trim().parse::<f64>().ok()? * size)
        })
    });
    speed
        .filter(|speed| speed.is_finite() && *speed > 0.0)
        .ok_or_else(|| "expected a speed in bits, such as 100Mbit or 2.5Gbit".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_speeds_are_bits_in_powers_of_1000() {
        for (text, speed) in [("100Mbit", 1e8), ("2.5 Gbit/s", 2.5e9), ("10gbps", 1e10)] {
            assert_eq!(parse_link_speed(text), Ok(speed), "{text}");
        }
        for text in ["", "1G", "100MBps", "0Mbit", "-1Gbit", "infGbit", "Gbit"] {
            assert!(parse_link_speed(text).is_err(), "{text}");
        }
    }
}
