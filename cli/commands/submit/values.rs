//! Reads the values of `submit`'s flags.

use std::time::Duration;

use cluster_proto::{
    limits::TASKS_PER_NODE,
    pb::{Halt, JobSpec, halt::Threshold, job_spec::NodeLimit},
};

pub use crate::units::parse_memory as memory;
use crate::{
    error::Error,
    input::blocks::LARGEST_BLOCK_BYTES,
    units::{parse_duration, parse_size},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cpus {
    Count(u32),
    All,
}

pub fn node_limit(text: &str) -> Result<NodeLimit, String> {
    if text.starts_with(['+', '-']) {
        return Err(
            "to count from a node's slots, give a share of them, such as 50% or 200%".into()
        );
    }
    match (text.strip_suffix('%').map(str::parse), text.parse()) {
        (Some(Ok(percent @ 1..)), _) => Ok(NodeLimit::PercentOfSlots(percent)),
        (_, Ok(tasks @ 1..=TASKS_PER_NODE)) => Ok(NodeLimit::TasksPerNode(tasks)),
        (_, Ok(0)) => Err("there is no `unlimited`: give a large number, such as -j 200".into()),
        _ => Err(format!("expected 1 to {TASKS_PER_NODE}, or a share of the slots such as 200%")),
    }
}

pub fn halt(text: &str) -> Result<Halt, String> {
    let parse = || {
        let (when, amount) = text.split_once(",fail=")?;
        let threshold = match amount.strip_suffix('%') {
            Some(percent) => {
                Threshold::Percent(percent.parse().ok().filter(|n| (1..=100).contains(n))?)
            }
            None => Threshold::Failures(amount.parse().ok().filter(|count| *count > 0)?),
        };
        matches!(when, "now" | "soon")
            .then(|| Halt { now: when == "now", threshold: Some(threshold) })
    };
    parse().ok_or_else(|| "expected now,fail=N or soon,fail=N, where N is like 3 or 20%".into())
}

pub fn cpus(text: &str) -> Result<Cpus, String> {
    match (text, text.parse()) {
        ("all", _) => Ok(Cpus::All),
        (_, Ok(count @ 1..)) => Ok(Cpus::Count(count)),
        _ => Err("expected `all` or a whole number from 1; for less than a CPU, raise -j".into()),
    }
}

pub fn resource(text: &str) -> Result<(String, u64), String> {
    text.split_once('=')
        .and_then(|(name, amount)| Some((name.to_owned(), amount.parse().ok()?)))
        .ok_or_else(|| "expected a name and a whole number, such as licences=1".into())
}

/// On the wire a limit of 0 means none, which is not what someone who types 0 expects.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    if duration.as_micros() > 0 { Ok(duration) } else { Err(NOT_ZERO.into()) }
}

pub fn check_max_memory(spec: &JobSpec) -> Result<(), Error> {
    match (spec.given_memory_bytes(), spec.max_memory_bytes) {
        (_, 0) => Ok(()),
        (0, _) => Err(Error::usage("--max-mem needs --mem, the amount to start from")),
        (first, most) if most < first => Err(Error::usage("--max-mem is less than --mem")),
        _ if spec.has_only_own_memory() => {
            Err(Error::usage("--max-mem raises no stage's own `mem`, and every stage has one"))
        }
        _ => Ok(()),
    }
}

fn positive_size(text: &str) -> Result<u64, String> {
    let size = parse_size(text)?;
    if size > 0 { Ok(size) } else { Err(NOT_ZERO.into()) }
}

pub fn block_size(text: &str) -> Result<usize, String> {
    usize::try_from(positive_size(text)?)
        .ok()
        .filter(|size| *size <= LARGEST_BLOCK_BYTES)
        .ok_or_else(|| format!("a block may hold at most {} GiB", LARGEST_BLOCK_BYTES >> 30))
}

const NOT_ZERO: &str = "it must be more than 0";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_limit_is_a_count_or_a_share_and_never_relative() {
        assert_eq!(node_limit("5"), Ok(NodeLimit::TasksPerNode(5)));
        assert_eq!(node_limit("200%"), Ok(NodeLimit::PercentOfSlots(200)));
        for text in ["0", "0%", "+2", "-1", "4097", "many", ""] {
            assert!(node_limit(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_halt_names_its_urgency_and_its_threshold() {
        let expected = |now, threshold| Ok(Halt { now, threshold: Some(threshold) });
        assert_eq!(halt("now,fail=3"), expected(true, Threshold::Failures(3)));
        assert_eq!(halt("soon,fail=20%"), expected(false, Threshold::Percent(20)));
        for text in ["1", "now", "now,success=1", "later,fail=1", "now,fail=0", "now,fail=101%"] {
            assert!(halt(text).is_err(), "{text}");
        }
    }
}
