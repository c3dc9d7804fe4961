//! What agents send. All that is kept or shown to others gets a bound.

use cluster_proto::{
    identity::Caller,
    limits,
    pb::{self, Cause},
    spec,
};
use prost::Message;
use tonic::Status;

/// A node's labels, capabilities and resources, encoded. A page of nodes holds a thousand.
const DESCRIPTION_BYTES: usize = 12 << 10;
/// A sentence for people, or a path.
pub(crate) const TEXT_BYTES: usize = 16 << 10;
const REASON_BYTES: usize = 1 << 10;
const KILLED_PROCESSES: usize = 8;

#[derive(Debug)]
pub struct Hello(pub(crate) pb::Hello);

impl Hello {
    pub fn check(caller: &Caller, mut hello: pb::Hello) -> Result<Self, Status> {
        if let Caller::Member { name, .. } = caller {
            hello.name.clone_from(name);
        }
        let resources = hello.capacity.iter().flat_map(|capacity| capacity.named.keys());
        let names = [("node name", &hello.name)]
            .into_iter()
            .chain(Some(("version", &hello.version)).filter(|_| !hello.version.is_empty()))
            .chain(hello.labels.iter().map(|label| ("label", label)))
            .chain(hello.capabilities.iter().map(|capability| ("capability", capability)))
            .chain(resources.map(|resource| ("resource", resource)));
        let mut bytes = 0;
        for (what, name) in names {
            spec::check_name(what, name)
                .map_err(|error| Status::invalid_argument(error.to_string()))?;
            bytes += name.len() + 2;
        }
        if bytes > DESCRIPTION_BYTES {
            let limit = DESCRIPTION_BYTES >> 10;
            let rule = format!("a node's labels and resources may have {limit} KiB in all");
            return Err(Status::invalid_argument(rule));
        }
        Ok(Self(hello))
    }
}

#[derive(Debug)]
pub struct Report(pub(crate) pb::Report);

impl Report {
    /// A result that breaks the protocol becomes a fault of the node, so its task runs again.
    pub fn check(mut report: pb::Report) -> Self {
        for result in report.finished.iter_mut().filter_map(|finished| finished.result.as_mut()) {
            if let Some(outcome) = &mut result.outcome {
                shorten(&mut outcome.detail, TEXT_BYTES);
            }
            result.killed_processes.truncate(KILLED_PROCESSES);
            result.killed_processes.iter_mut().for_each(|name| shorten(name, limits::NAME_BYTES));
            let excess = result.stderr_end.len().saturating_sub(limits::STDERR_END_BYTES);
            drop(result.stderr_end.split_to(excess));
            if let Some(fault) = fault_of(result) {
                refuse_result(result, fault);
            }
        }
        // Live output may have gaps, and readers keep many pieces.
        report.output.retain(|piece| piece.data.len() <= limits::BATCH_BYTES);
        if let Some(demand) = &mut report.demand {
            shorten(&mut demand.withheld, REASON_BYTES);
            demand.idle.take_if(|idle| idle.encoded_len() > 2 * DESCRIPTION_BYTES);
            demand.reserved.take_if(|reserved| reserved.encoded_len() > 2 * DESCRIPTION_BYTES);
        }
        Self(report)
    }
}

/// Leaves of a result only whether anything ran.
pub fn refuse_result(result: &mut pb::TaskResult, fault: &str) {
    let detail = format!("the node sent a result that {fault}");
    let mut stages = std::mem::take(&mut result.stages);
    stages.truncate(limits::STAGES);
    *result = pb::TaskResult {
        stages,
        ..pb::TaskResult::bare(pb::Outcome::new(Cause::NodeFault, detail))
    };
}

fn fault_of(result: &pb::TaskResult) -> Option<&'static str> {
    let is_sound = |content: &pb::Content| match content.hash.is_empty() {
        true => content.inline.len() as u64 == content.size,
        false => content.blob().is_some() && content.inline.is_empty(),
    };
    let list_bytes: usize = result.outputs.iter().map(Message::encoded_len).sum();
    if !result.contents().all(is_sound) {
        Some("misstates the size or hash of its output")
    } else if result.contents().any(|content| content.inline.len() > limits::INLINE_BYTES)
        || list_bytes > limits::MANIFEST_BYTES
        || result.objects.as_ref().is_some_and(|all| all.encoded_len() > limits::MANIFEST_BYTES)
        || result.stages.len() > limits::STAGES
        || result.kept_directory.len() > TEXT_BYTES
    {
        Some("is larger than the protocol allows")
    } else {
        None
    }
}

pub(crate) fn shorten(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes));
        text.push('…');
        text.shrink_to_fit();
    }
}
