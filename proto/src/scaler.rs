//! Says what a scaler is doing, in the same words for a job that waits and for the list of nodes.

use crate::pb;

impl pb::Scaler {
    pub fn progress(&self) -> String {
        let Self { provider, note, .. } = self;
        let fact = match self.coming_nodes {
            _ if self.is_failing => return format!("{provider} gives no machine: {note}"),
            0 => format!("`cluster scale` asks {provider} for machines as they are needed"),
            1 => format!("1 machine is on its way from {provider}"),
            count => format!("{count} machines are on their way from {provider}"),
        };
        if note.is_empty() { fact } else { format!("{fact} ({note})") }
    }
}
