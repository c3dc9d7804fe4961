//! Names what held a job back, and says what to change.

use serde::Serialize;

use super::{
    Surroundings,
    budget::{Budget, Cap},
    network::Network,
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
pub fn has_enough(tally: &Tally, budget: &Budget) -> bool {
    let least_seconds = match tally.durations.count() {
        0 => return false,
        1..4 => 30.0,
        _ => 0.5,
    };
    budget.elapsed >= least_seconds && budget.total > 0.0
}

/// The part of the CPU time set aside for tasks that they used.
pub fn cpu_use(tally: &Tally, budget: &Budget) -> f64 {
    let cpu: f64 = tally.stages.iter().map(|stage| stage.cpu_seconds).sum();
    let wall: f64 = tally.stages.iter().map(|stage| stage.wall_seconds).sum();
    // A broadcast holds no slot.
    let set_aside = if budget.slot_seconds > 0.0 { budget.slot_seconds } else { wall };
    if set_aside > 0.0 { (cpu / set_aside).min(1.0) } else { 0.0 }
}

pub fn judge(
    tally: &Tally,
    budget: &Budget,
    network: &Network,
    around: &Surroundings,
) -> Judgement {
    if !has_enough(tally, budget) {
        let so_far = match tally.durations.count() {
            0 if around.job.finished => "no task ran".to_owned(),
            0 => "no task has ended yet".to_owned(),
            tasks => format!("{} ran, in {}", count(tasks, "task"), time(budget.elapsed)),
        };
        let explanation = format!("Too little to judge: {so_far}.");
        return Judgement { verdict: None, explanation, advice: Vec::new() };
    }
    let case = Case { tally, budget, network, around };
    // Time that nothing measured accounts for must be most of the time before it is blamed.
    let unmeasured = (budget.other_jobs + budget.held_back) / 2.0;
    let losses: [(f64, Explain); 4] = [
        (budget.network, network_bound),
        (budget.stragglers, stragglers),
        (budget.input, input_bound),
        (unmeasured, held_back),
    ];
    let largest = losses.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
    match largest.filter(|(loss, _)| budget.share(*loss) >= TELLING_LOSS) {
        Some((_, explain)) => explain(&case),
        None => busy(&case),
    }
}

type Explain = fn(&Case) -> Judgement;

struct Case<'a> {
    tally: &'a Tally,
    budget: &'a Budget,
    network: &'a Network,
    around: &'a Surroundings,
}

impl Case<'_> {
    fn idle(&self, node_seconds: f64) -> String {
        format!("Slots were idle {} of the time", percent(self.budget.share(node_seconds)))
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

fn network_bound(case: &Case) -> Judgement {
    let idle = case.idle(case.budget.network);
    if case.around.is_local {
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

fn stragglers(case: &Case) -> Judgement {
    let mut explanation = format!(
        "{}, because for the last {} only a few long tasks were left.",
        case.idle(case.budget.stragglers),
        time(case.budget.tail_seconds),
    );
    if let Some(longest) = &case.budget.straggler {
        explanation += &format!(
            " Task {} ran for {} on {}; the median is {}.",
            longest.task,
            time(seconds(longest.task_micros)),
            longest.node,
            time(case.median_seconds()),
        );
    }
    let advice = "Put the longest items first, or split them. If they hang, set --timeout with \
                  --retries. More nodes would not help.";
    Judgement::new(Verdict::Stragglers, explanation, advice)
}

fn input_bound(case: &Case) -> Judgement {
    let (cause, advice) = if case.budget.waited_for_spool {
        (
            "the spool was full of outputs that the submitter had not collected",
            "Keep `submit` or `wait` attached on a host with a fast disk, or give the coordinator \
             a larger spool.",
        )
    } else if case.around.spec.has_inputs() {
        (
            "items or their files had not yet come from the submitter",
            "Submit from the coordinator's host or a faster disk, and check what produces the items.",
        )
    } else {
        ("the next items had not yet arrived", "Speed up whatever produces the items.")
    };
    let explanation = format!("{}, because {cause}.", case.idle(case.budget.input));
    Judgement::new(Verdict::Input, explanation, format!("{advice} More nodes would not help."))
}

fn held_back(case: &Case) -> Judgement {
    let (budget, spec) = (case.budget, case.around.spec.wire());
    let (cause, advice) = if let Some(cap) = budget.cap {
        capped(cap)
    } else if budget.other_jobs > budget.held_back {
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
    let lost = percent(budget.share(budget.other_jobs + budget.held_back));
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
fn busy(case: &Case) -> Judgement {
    let (tally, budget) = (case.tally, case.budget);
    let used = cpu_use(tally, budget);
    let usage = format!(
        "Slots were busy {} of the time, and tasks used {} of the CPU time set aside for them.",
        percent(budget.share(budget.busy)),
        percent(used),
    );
    let limit = budget.limits.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(limit, _)| limit);

    let mut judgement = if case.median_seconds() < SHORT_TASK_SECONDS {
        let explanation = format!(
            "The median task ran for {}, so much of the work was starting processes.",
            time(case.median_seconds()),
        );
        Judgement::new(Verdict::Cpu, explanation, "Give each task several items with -n.")
    } else if used >= 0.5 {
        Judgement::new(Verdict::Cpu, usage, more_nodes(case))
    } else if case.competed_for_cpus() {
        Judgement::new(
            Verdict::Cpu,
            format!("{usage} They wanted more, but the CPUs were taken."),
            "The hosts run more than they have CPUs for. Add nodes, lower --slots, or find what \
             else runs there.",
        )
    } else {
        let explanation =
            format!("{usage} They mostly waited, as for a disk, a server or a timer.");
        Judgement::new(Verdict::Waiting, explanation, run_more_at_once(case, used, limit))
    };

    if let Some((cause, advice)) = budget.cap.map(capped) {
        judgement.explanation += &format!(" No more ran at once because {cause}.");
        judgement.advice = vec![advice.to_owned()];
    } else if budget.share(budget.out_of_tasks) >= TELLING_LOSS {
        judgement.advice = vec![format!(
            "There were too few tasks to fill {}. Split the work more finely; until then more nodes \
             would not help.",
            count(budget.slots, "slot"),
        )];
    }
    judgement.advice.extend(limit.and_then(|limit| loosen(limit, case)));
    judgement.advice.extend(dominant_stage(case));
    judgement
}

fn more_nodes(case: &Case) -> String {
    match case.network.useful_nodes {
        None => "More nodes or faster CPUs would finish it sooner.".to_owned(),
        Some(useful) if useful > case.tally.nodes.len() as u64 => {
            format!("More nodes would finish it sooner, up to about {useful} in all.")
        }
        Some(_) => "The link is nearly full too, so more nodes need a faster link or fewer bytes."
            .to_owned(),
    }
}

fn run_more_at_once(case: &Case, cpu_use: f64, limit: Option<&Limit>) -> String {
    let asks_for_cpus =
        case.around.spec.needs().iter().any(|needs| needs.all_cpus || needs.cpus > 1);
    // A node's traffic grows with the number of tasks that it runs at once.
    let link_room = case.network.room(case.tally.nodes.len()).floor();
    match limit {
        _ if link_room < 2.0 => "The link is over half full, so running many more at once needs a \
                                 faster link or fewer bytes."
            .to_owned(),
        Some(Limit::Resource(name)) => format!("If they waited for their {name}, more would help."),
        Some(Limit::Memory | Limit::Stage(_)) => "The CPUs have room for more tasks.".to_owned(),
        _ if asks_for_cpus => "Ask for fewer --cpus, so that more tasks run at once.".to_owned(),
        _ => {
            let slots = u32::try_from(case.budget.slots / case.tally.nodes.len().max(1) as u64);
            let slots = slots.unwrap_or(u32::MAX);
            let at_once = case.around.spec.node_limit(slots).unwrap_or(slots);
            let suggested = (f64::from(at_once) * (0.8 / cpu_use).min(link_room).min(8.0)).ceil();
            format!(
                "Run more at once before adding nodes: try -j {suggested}, if what they wait for \
                 can take it."
            )
        }
    }
}

fn loosen(limit: &Limit, case: &Case) -> Option<String> {
    Some(match limit {
        Limit::Slots => return None,
        Limit::Jobs => "-j left some of each node's slots unused.".to_owned(),
        Limit::Resource(name) => format!("Each node ran only as many tasks as its {name} allow."),
        Limit::Memory => {
            let peak = case.tally.stages.iter().map(|stage| stage.peak_memory_bytes).max();
            let peak = render::size(peak.unwrap_or(0));
            format!("--mem limited how many tasks ran at once. The largest used {peak}.")
        }
        Limit::Stage(stage) => format!(
            "The `jobs` limit of stage {} left slots unused. Raise it.",
            render::stage_name(case.around.spec.wire(), *stage),
        ),
    })
}

fn dominant_stage(case: &Case) -> Option<String> {
    let stages = &case.tally.stages;
    let total: f64 = stages.iter().map(|stage| stage.wall_seconds).sum();
    let dominant = stages.iter().position(|stage| stage.wall_seconds > total / 2.0);
    dominant.filter(|_| stages.len() > 1).map(|index| {
        let name = render::stage_name(case.around.spec.wire(), index);
        let share = percent(stages[index].wall_seconds / total);
        format!("Stage {name} takes {share} of the running time, so speed that up first.")
    })
}
