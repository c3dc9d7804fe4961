//! A job's settings: as JSON, as flags, and as the command line that would submit it again.

use cluster_proto::pb::{self, halt::Threshold, job_spec::NodeLimit};
use cluster_task::template::quote;
use serde_json::{Value, json};

use crate::render::{printable, seconds};

pub fn settings_json(spec: &pb::JobSpec) -> Value {
    let needs = spec.needs.clone().unwrap_or_default();
    json!({
        "jobs": spec.node_limit.map(|limit| match limit {
            NodeLimit::TasksPerNode(tasks) => json!(tasks),
            share => json!(node_limit(share)),
        }),
        "max_running": given(spec.max_running),
        "delay_seconds": given(spec.delay_micros).map(seconds),
        "priority": spec.priority,
        "memory_bytes": given(needs.memory_bytes),
        "max_memory_bytes": given(spec.max_memory_bytes),
        "learned_memory_bytes": given(spec.learned_memory_bytes),
        "timeout_seconds": given(spec.timeout_micros).map(seconds),
        "retries": spec.retries,
        "cpus": if needs.all_cpus { json!("all") } else { json!(given(needs.cpus)) },
        "resources": needs.named,
        "require": Vec::from_iter(labels(spec)),
        "on": spec.nodes,
        "halt": spec.halt.and_then(halt),
        "max_time_seconds": given(spec.max_time_micros).map(seconds),
        "at_most_once": spec.at_most_once,
        "tied": spec.tied,
        "singleton": spec.singleton,
    })
}

/// As flags, leaving out the defaults.
pub fn describe_settings(spec: &pb::JobSpec) -> String {
    Vec::from_iter(changeable(spec).chain(fixed(spec))).join(" ")
}

/// With the settings that it has now. `None` unless today's `submit` made the job.
pub fn submit_line(spec: &pb::JobSpec, cluster: &str) -> Option<String> {
    let pb::CommandLine { options, arguments, .. } = spec.command_line.as_ref()?;
    let mut words = vec![format!("{cluster} submit")];
    words.extend(changeable(spec));
    words.extend(options.iter().map(|option| word(option)));
    // After `--header`, a number would be taken for its value.
    let is_unclear = arguments.iter().any(|text| text.starts_with(b"-") && text.len() > 1)
        || (!arguments.is_empty() && options.last().is_some_and(|last| last == "--header"));
    words.extend(is_unclear.then(|| "--".to_owned()));
    words.extend(arguments.iter().map(|argument| word(argument)));
    Some(words.join(" "))
}

/// `90s` or `2h`, which an option reads back as the same.
pub fn exact_duration(micros: u64) -> String {
    let units = [(86_400, "d"), (3_600, "h"), (60, "m")];
    match units.into_iter().find(|(length, _)| micros.is_multiple_of(length * 1_000_000)) {
        Some((length, unit)) => format!("{}{unit}", micros / length / 1_000_000),
        None => format!("{}s", seconds(micros)),
    }
}

/// `1536M`, likewise.
pub fn exact_size(bytes: u64) -> String {
    let power = (bytes.trailing_zeros() / 10).min(4);
    format!("{}{}", bytes >> (10 * power), ["", "K", "M", "G", "T"][power as usize])
}

fn changeable(spec: &pb::JobSpec) -> impl Iterator<Item = String> {
    [
        spec.node_limit.map(|limit| format!("-j {}", node_limit(limit))),
        given(spec.max_running).map(|count| format!("--max-running {count}")),
        given(spec.delay_micros).map(|delay| format!("--delay {}", exact_duration(delay))),
        given(spec.priority).map(|priority| format!("--priority {priority}")),
        given(spec.given_memory_bytes()).map(|bytes| format!("--mem {}", exact_size(bytes))),
        given(spec.max_memory_bytes).map(|bytes| format!("--max-mem {}", exact_size(bytes))),
        given(spec.timeout_micros).map(|limit| format!("--timeout {}", exact_duration(limit))),
        given(spec.retries).map(|count| format!("--retries {count}")),
    ]
    .into_iter()
    .flatten()
}

fn fixed(spec: &pb::JobSpec) -> impl Iterator<Item = String> {
    let needs = spec.needs.clone().unwrap_or_default();
    let single = [
        needs.all_cpus.then(|| "--cpus all".to_owned()),
        given(needs.cpus).map(|count| format!("--cpus {count}")),
        spec.halt.and_then(halt).map(|when| format!("--halt {when}")),
        given(spec.max_time_micros).map(|limit| format!("--max-time {}", exact_duration(limit))),
        spec.at_most_once.then(|| "--at-most-once".to_owned()),
        spec.tied.then(|| "--tied".to_owned()),
        spec.singleton.then(|| "--singleton".to_owned()),
    ];
    let resource =
        |(name, amount)| format!("--resource {}", word(format!("{name}={amount}").as_bytes()));
    (single.into_iter().flatten())
        .chain(needs.named.into_iter().map(resource))
        .chain(labels(spec).map(|label| format!("--require {}", word(label.as_bytes()))))
        .chain(spec.nodes.iter().map(|node| format!("--on {}", word(node.as_bytes()))))
}

/// Without the one that the local cluster adds.
fn labels(spec: &pb::JobSpec) -> impl Iterator<Item = &String> {
    let is_local =
        |label: &str| ["local-cpus-", "local-gpus-"].iter().any(|own| label.starts_with(own));
    spec.required_labels.iter().filter(move |label| !is_local(label))
}

fn given<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

fn node_limit(limit: NodeLimit) -> String {
    match limit {
        NodeLimit::TasksPerNode(tasks) => tasks.to_string(),
        NodeLimit::PercentOfSlots(percent) => format!("{percent}%"),
    }
}

fn halt(pb::Halt { now, threshold }: pb::Halt) -> Option<String> {
    let when = if now { "now" } else { "soon" };
    Some(match threshold? {
        Threshold::Failures(count) => format!("{when},fail={count}"),
        Threshold::Percent(percent) => format!("{when},fail={percent}%"),
    })
}

/// One word of bash, which is safe to show on a terminal.
fn word(text: &[u8]) -> String {
    match printable(text).as_bytes() == text {
        true => String::from_utf8_lossy(&quote(text)).into_owned(),
        false => format!("$'{}'", text.escape_ascii()),
    }
}
