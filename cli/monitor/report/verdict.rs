//! Names what held a job back, and says what to change.

use serde::Serialize;

use super::{
    JobContext,
    network::Network,
    node_time::{Cap, NodeTime},
    occupancy::Limit,
    tally::Tally,
};
use crate::{
    monitor::units::{percent, time},
    render::{self, count, seconds},
};

/// An idle share of the nodes' time that is worth more than the busy rest.
const TELLING_LOSS: f64 = 0.25;
/// Below this median, starting a task costs a good part of running it.
const SHORT_TASK_SECONDS: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Verdict {
    Cpu,
    Waiting,
    Network,
    Stragglers,
    Input,
}

impl From<Verdict> for &str {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Cpu => "cpu",
            Verdict::Waiting => "waiting",
            Verdict::Network => "network",
            Verdict::Stragglers => "stragglers",
            Verdict::Input => "input",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Judgement {
    /// Absent when there is too little to judge.
    pub verdict: Option<Verdict>,
    pub explanation: String,
    pub advice: Vec<String>,
}

impl Judgement {
    fn new(verdict: Verdict, explanation: String, advice: impl Into<String>) -> Self {
        Self { verdict: Some(verdict), explanation, advice: vec![advice.into()] }
    }
}

/// A few tasks will do if they were long.
pub fn has_enough(tally: &Tally, node_time: &NodeTime) -> bool {
    let least_seconds = match tally.durations.count() {
        0 => return false,
        1..4 => 30.0,
        _ => 0.5,
    };
    node_time.elapsed >= least_seconds && node_time.total > 0.0
}

/// The part of the CPU time set aside for tasks that they used.
pub fn cpu_use(tally: &Tally, node_time: &NodeTime) -> f64 {
    let cpu: f64 = tally.stages.iter().map(|stage| stage.cpu_seconds).sum();
    let wall: f64 = tally.stages.iter().map(|stage| stage.wall_seconds).sum();
    // A broadcast holds no slot.
    let set_aside = if node_time.slot_seconds > 0.0 { node_time.slot_seconds } else { wall };
    if set_aside > 0.0 { (cpu / set_aside).min(1.0) } else { 0.0 }
}

pub fn judge(
    tally: &Tally,
    node_time: &NodeTime,
    network: &Network,
    context: &JobContext,
) -> Judgement {
    if !has_enough(tally, node_time) {
        let so_far = match tally.durations.count() {
            0 if context.job.finished => "no task ran".to_owned(),
            0 => "no task has ended yet".to_owned(),
            tasks => format!("{} ran, in {}", count(tasks, "task"), time(node_time.elapsed)),
        };
        let explanation = format!("Too little to judge: {so_far}.");
        return Judgement { verdict: None, explanation, advice: Vec::new() };
    }
    let evidence = Evidence { tally, node_time, network, context };
    // Time that nothing measured accounts for must be most of the time before it is blamed.
    let unmeasured = (node_time.other_jobs + node_time.held_back) / 2.0;
    let losses: [(f64, Explain); 4] = [
        (node_time.network, network_bound),
        (node_time.stragglers, stragglers),
        (node_time.input, input_bound),
        (unmeasured, held_back),
    ];
    let largest = losses.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
    match largest.filter(|(loss, _)| node_time.share(*loss) >= TELLING_LOSS) {
        Some((_, explain)) => explain(&evidence),
        None => busy(&evidence),
    }
}

type Explain = fn(&Evidence) -> Judgement;

struct Evidence<'a> {
    tally: &'a Tally,
    node_time: &'a NodeTime,
    network: &'a Network,
    context: &'a JobContext,
}

impl Evidence<'_> {
    fn idle(&self, node_seconds: f64) -> String {
        format!("Slots were idle {} of the time", percent(self.node_time.share(node_seconds)))
    }

    fn median_seconds(&self) -> f64 {
        seconds(self.tally.durations.percentile(50))
    }

    /// Whether tasks got little CPU time because others took it, and not because they slept. A task
    /// that sleeps is seldom preempted; one that competes is, after every few milliseconds it runs.
    fn competed_for_cpus(&self) -> bool {
        let (mut runs, mut wall, mut cpu, mut preemptions) = (0.0, 0.0, 0.0, 0.0);
        for stage in &self.tally.stages {
            runs += stage.durations.count() as f64;
            wall += stage.wall_seconds;
            cpu += stage.cpu_seconds;
            preemptions += stage.preemptions;
        }
        preemptions >= 10.0 * runs && preemptions >= 50.0 * cpu && cpu >= 0.02 * wall
    }
}

fn network_bound(evidence: &Evidence) -> Judgement {
    let idle = evidence.idle(evidence.node_time.network);
    if evidence.context.is_local {
        return Judgement::new(
            Verdict::Network,
            format!("{idle}, while files were copied to and from scratch folders."),
            "On one machine tasks can use their files in place: leave out --in and --out.",
        );
    }
    let mut judgement = Judgement::new(
        Verdict::Network,
        format!("{idle}, while files crossed the network."),
        "Move fewer bytes: compress them, chain steps as stages of one job so that intermediate \
         files stay on the node, and send what all tasks read with --shared.",
    );
    judgement.advice.push(
        "All data passes through the coordinator, so more nodes help only if its link has room."
            .to_owned(),
    );
    judgement
}

fn stragglers(evidence: &Evidence) -> Judgement {
    let mut explanation = format!(
        "{}, because for the last {} only a few long tasks were left.",
        evidence.idle(evidence.node_time.stragglers),
        time(evidence.node_time.tail_seconds),
    );
    if let Some(longest) = &evidence.node_time.straggler {
        explanation += &format!(
            " Task {} ran for {} on {}; the median is {}.",
            longest.task,
            time(seconds(longest.task_micros)),
            longest.node,
            time(evidence.median_seconds()),
        );
    }
    let advice = "Put the longest items first, or split them. If they hang, set --timeout with \
                  --retries. More nodes would not help.";
    Judgement::new(Verdict::Stragglers, explanation, advice)
}

fn input_bound(evidence: &Evidence) -> Judgement {
    let (cause, advice) = if evidence.node_time.waited_for_spool {
        (
            "the spool was full of outputs that the submitter had not collected",
            "Keep `submit` or `wait` attached on a host with a fast disk, or give the coordinator \
             a larger spool.",
        )
    } else if evidence.context.spec.has_inputs() {
        (
            "items or their files had not yet come from the submitter",
            "Submit from the coordinator's host or a faster disk, and check what produces the items.",
        )
    } else {
        ("the next items had not yet arrived", "Speed up whatever produces the items.")
    };
    let explanation = format!("{}, because {cause}.", evidence.idle(evidence.node_time.input));
    Judgement::new(Verdict::Input, explanation, format!("{advice} More nodes would not help."))
}

fn held_back(evidence: &Evidence) -> Judgement {
    let (node_time, spec) = (evidence.node_time, evidence.context.spec.wire());
    let (cause, advice) = if let Some(cap) = node_time.cap {
        capped(cap)
    } else if node_time.other_jobs > node_time.held_back {
        ("other jobs had them", "Raise --priority, or add nodes.")
    } else if spec.delay_micros > 0 {
        capped(Cap::Delay)
    } else if spec.max_running > 0 {
        capped(Cap::MaxRunning)
    } else {
        (
            "of a pause, a node that left or was drained, an outage, or attempts that were repeated",
            "See `cluster nodes`, and the attempts in `cluster tasks`.",
        )
    };
    let lost = percent(node_time.share(node_time.other_jobs + node_time.held_back));
    let explanation =
        format!("The job went without its slots {lost} of the time, because {cause}.");
    Judgement::new(Verdict::Waiting, explanation, advice)
}

/// The cause and the advice.
fn capped(cap: Cap) -> (&'static str, &'static str) {
    match cap {
        Cap::MaxRunning => (
            "--max-running held tasks back",
            "Raise --max-running. Until then more slots or nodes would not help.",
        ),
        Cap::Delay => (
            "--delay spaced out the starts",
            "Lower --delay. Until then more slots or nodes would not help.",
        ),
    }
}

/// The nodes were full, so the question is what the tasks did with them.
fn busy(evidence: &Evidence) -> Judgement {
    let (tally, node_time) = (evidence.tally, evidence.node_time);
    let used = cpu_use(tally, node_time);
    let usage = format!(
        "Slots were busy {} of the time, and tasks used {} of the CPU time set aside for them.",
        percent(node_time.share(node_time.busy)),
        percent(used),
    );
    let limit = node_time.limits.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(limit, _)| limit);

    let mut judgement = if evidence.median_seconds() < SHORT_TASK_SECONDS {
        let explanation = format!(
            "The median task ran for {}, so much of the work was starting processes.",
            time(evidence.median_seconds()),
        );
        Judgement::new(Verdict::Cpu, explanation, "Give each task several items with -n.")
    } else if used >= 0.5 {
        Judgement::new(Verdict::Cpu, usage, more_nodes(evidence))
    } else if evidence.competed_for_cpus() {
        Judgement::new(
            Verdict::Cpu,
            format!("{usage} They wanted more, but the CPUs were taken."),
            "The hosts run more than they have CPUs for. Add nodes, lower --slots, or find what \
             else runs there.",
        )
    } else {
        let explanation =
            format!("{usage} They mostly waited, as for a disk, a server or a timer.");
        Judgement::new(Verdict::Waiting, explanation, run_more_at_once(evidence, used, limit))
    };

    if let Some((cause, advice)) = node_time.cap.map(capped) {
        judgement.explanation += &format!(" No more ran at once because {cause}.");
        judgement.advice = vec![advice.to_owned()];
    } else if node_time.share(node_time.out_of_tasks) >= TELLING_LOSS {
        judgement.advice = vec![format!(
            "There were too few tasks to fill {}. Split the work more finely; until then more nodes \
             would not help.",
            count(node_time.slots, "slot"),
        )];
    }
    judgement.advice.extend(limit.and_then(|limit| loosen(limit, evidence)));
    judgement.advice.extend(dominant_stage(evidence));
    judgement
}

fn more_nodes(evidence: &Evidence) -> String {
    match evidence.network.useful_nodes {
        None => "More nodes or faster CPUs would finish it sooner.".to_owned(),
        Some(useful) if useful > evidence.tally.nodes.len() as u64 => {
            format!("More nodes would finish it sooner, up to about {useful} in all.")
        }
        Some(_) => "The link is nearly full too, so more nodes need a faster link or fewer bytes."
            .to_owned(),
    }
}

fn run_more_at_once(evidence: &Evidence, cpu_use: f64, limit: Option<&Limit>) -> String {
    let asks_for_cpus =
        evidence.context.spec.needs().iter().any(|needs| needs.all_cpus || needs.cpus > 1);
    // A node's traffic grows with the number of tasks that it runs at once.
    let link_room = evidence.network.room(evidence.tally.nodes.len()).floor();
    match limit {
        _ if link_room < 2.0 => "The link is over half full, so running many more at once needs a \
                                 faster link or fewer bytes."
            .to_owned(),
        Some(Limit::Resource(name)) => format!("If they waited for their {name}, more would help."),
        Some(Limit::Memory | Limit::Stage(_)) => "The CPUs have room for more tasks.".to_owned(),
        _ if asks_for_cpus => "Ask for fewer --cpus, so that more tasks run at once.".to_owned(),
        _ => {
            let slots =
                u32::try_from(evidence.node_time.slots / evidence.tally.nodes.len().max(1) as u64);
            let slots = slots.unwrap_or(u32::MAX);
            let at_once = evidence.context.spec.node_limit(slots).unwrap_or(slots);
            let suggested = (f64::from(at_once) * (0.8 / cpu_use).min(link_room).min(8.0)).ceil();
            format!(
                "Run more at once before adding nodes: try -j {suggested}, if what they wait for \
                 can take it."
            )
        }
    }
}

fn loosen(limit: &Limit, evidence: &Evidence) -> Option<String> {
    Some(match limit {
        Limit::Slots => return None,
        Limit::Jobs => "-j left some of each node's slots unused.".to_owned(),
        Limit::Resource(name) => format!("Each node ran only as many tasks as its {name} allow."),
        Limit::Memory => {
            let peak = evidence.tally.stages.iter().map(|stage| stage.peak_memory_bytes).max();
            let peak = render::size(peak.unwrap_or(0));
            format!("--mem limited how many tasks ran at once. The largest used {peak}.")
        }
        Limit::Stage(stage) => format!(
            "The `jobs` limit of {} {} left slots unused. Raise it.",
            evidence.context.part_noun(),
            evidence.context.part_name(*stage),
        ),
    })
}

fn dominant_stage(evidence: &Evidence) -> Option<String> {
    let stages = &evidence.tally.stages;
    let total: f64 = stages.iter().map(|stage| stage.wall_seconds).sum();
    let dominant = stages.iter().position(|stage| stage.wall_seconds > total / 2.0);
    dominant.filter(|_| stages.len() > 1).map(|index| {
        let (name, noun) = (evidence.context.part_name(index), evidence.context.part_noun());
        let share = percent(stages[index].wall_seconds / total);
        let noun = noun.replacen('s', "S", 1);
        format!("{noun} {name} takes {share} of the running time, so speed that up first.")
    })
}
