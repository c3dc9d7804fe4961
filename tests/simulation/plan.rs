//! The jobs of a history, and how each of their tasks behaves.

use std::time::Duration;

use cluster_proto::{
    pb::{self, halt::Threshold, job_spec::NodeLimit},
    spec::Spec,
};
use fastrand::Rng;

use crate::millis;

#[derive(Clone, Copy, Debug)]
pub struct TaskPlan {
    /// Of each stage.
    pub length: Duration,
    /// How many of its runs fail before one succeeds.
    pub failures: u32,
    /// It runs out of memory in a stage that allows less.
    pub memory_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct JobPlan {
    pub owner: &'static str,
    pub start: Duration,
    pub spec: pb::JobSpec,
    pub tasks: Vec<TaskPlan>,
    /// Items sent in each call.
    pub batch: usize,
    pub in_task_order: bool,
    /// Its tasks print more than fits in a message.
    pub logs: bool,
    /// Its user cannot put every output in place at the first try.
    pub fumbles: bool,
    /// Retention must leave it alone.
    pub is_watched: bool,
}

impl JobPlan {
    /// Plain tasks that all succeed, sent at once.
    pub fn new(lengths: impl IntoIterator<Item = Duration>) -> Self {
        let tasks: Vec<_> = lengths
            .into_iter()
            .map(|length| TaskPlan { length, failures: 0, memory_bytes: 0 })
            .collect();
        let spec = pb::JobSpec::default();
        Self {
            owner: "ada",
            start: millis(100),
            spec,
            batch: tasks.len(),
            tasks,
            in_task_order: false,
            logs: false,
            fumbles: false,
            is_watched: true,
        }
    }

    pub fn uniform(count: usize, length: Duration) -> Self {
        Self::new(std::iter::repeat_n(length, count))
    }

    pub fn random(rng: &mut Rng) -> Self {
        let longest = *rng.choice(&[3, 30, 400, 2_500]).unwrap();
        let failure_rate = *rng.choice(&[0.0, 0.0, 0.1, 0.9]).unwrap();
        let task = |rng: &mut Rng| TaskPlan {
            length: millis(if rng.u8(..20) == 0 { rng.u64(..3_000) } else { rng.u64(1..=longest) }),
            failures: if rng.f64() < failure_rate { rng.u32(1..4) } else { 0 },
            memory_bytes: if rng.u8(..5) == 0 { rng.u64(..6 << 30) } else { 0 },
        };
        let count = rng.usize(..if longest < 100 { 50 } else { 12 });
        Self {
            owner: if rng.bool() { "ada" } else { "ben" },
            start: millis(rng.u64(..3_000)),
            spec: random_spec(rng),
            tasks: (0..count).map(|_| task(rng)).collect(),
            batch: rng.usize(4..60),
            in_task_order: rng.u8(..4) == 0,
            logs: rng.u8(..4) == 0,
            fumbles: rng.u8(..3) == 0,
            is_watched: rng.bool(),
        }
    }

    /// A task for each of these many hosts, and for one that does not exist.
    pub fn broadcast(rng: &mut Rng, hosts: usize) -> Self {
        let plan = Self::uniform(hosts + 1, millis(rng.u64(1..2_000)));
        let spec = pb::JobSpec { broadcast: true, ..pb::JobSpec::default() };
        Self { spec, start: millis(rng.u64(..5_000)), ..plan }
    }

    /// One of many alike, each held to a few of a node's slots.
    pub fn narrow(rng: &mut Rng) -> Self {
        let mut plan = Self::new((0..3).map(|_| millis(rng.u64(1_000..3_000))));
        plan.spec.node_limit = Some(NodeLimit::TasksPerNode(1));
        plan.spec.priority = i32::from(rng.u8(..6) > 0);
        plan
    }

    pub fn checked_spec(&self) -> Spec {
        Spec::new(self.spec.clone()).unwrap()
    }
}

/// Anything here fits the first host, which has at least four slots, a GPU and the label `big`.
fn random_spec(rng: &mut Rng) -> pb::JobSpec {
    let sometimes = |rng: &mut Rng| rng.u8(..6) == 0;
    let needs = |rng: &mut Rng| pb::Needs {
        cpus: if sometimes(rng) { rng.u32(1..=4) } else { 0 },
        all_cpus: rng.u8(..20) == 0,
        memory_bytes: if sometimes(rng) { rng.u64(1..=4) << 30 } else { 0 },
        named: sometimes(rng).then(|| ("gpus".to_owned(), 1)).into_iter().collect(),
    };
    let stage = |rng: &mut Rng| pb::Stage {
        template: "run {}".into(),
        needs: sometimes(rng).then(|| needs(rng)),
        per_node: if sometimes(rng) { rng.u32(1..3) } else { 0 },
        ..pb::Stage::default()
    };
    let paths = |rng: &mut Rng| rng.bool().then(|| "{}".into()).into_iter().collect();
    let files = (rng.u8(..3) == 0).then(|| pb::Files {
        inputs: paths(rng),
        outputs: paths(rng),
        ..Default::default()
    });
    let at_most_once = sometimes(rng);
    let mut spec = pb::JobSpec {
        stages: (0..*rng.choice(&[1, 1, 1, 2, 3]).unwrap()).map(|_| stage(rng)).collect(),
        pipe: files.is_none() && rng.u8(..4) == 0,
        files,
        needs: Some(needs(rng)),
        node_limit: sometimes(rng).then(|| NodeLimit::TasksPerNode(rng.u32(1..8))),
        max_running: if sometimes(rng) { rng.u32(1..4) } else { 0 },
        delay_micros: if rng.u8(..12) == 0 { 20_000 } else { 0 },
        retries: if at_most_once { 0 } else { rng.u32(..3) },
        halt: (rng.u8(..12) == 0)
            .then(|| pb::Halt { now: rng.bool(), threshold: Some(Threshold::Failures(2)) }),
        at_most_once,
        required_labels: sometimes(rng).then(|| "big".to_owned()).into_iter().collect(),
        priority: if sometimes(rng) { rng.i32(-1..=1) } else { 0 },
        ..pb::JobSpec::default()
    };
    if !at_most_once && sometimes(rng) {
        let (memory_bytes, max_memory_bytes) = (Some(1 << 30), Some(rng.u64(1..=12) << 30));
        spec.apply(&pb::Settings { memory_bytes, max_memory_bytes, ..Default::default() });
    }
    spec
}

pub fn random_settings(rng: &mut Rng) -> pb::Settings {
    pb::Settings {
        node_limit: rng.bool().then(|| NodeLimit::TasksPerNode(rng.u32(1..8)).into()),
        max_running: (rng.u8(..4) == 0).then(|| rng.u32(..4)),
        delay_micros: (rng.u8(..6) == 0).then(|| rng.u64(..2) * 20_000),
        priority: (rng.u8(..3) == 0).then(|| rng.i32(-1..=1)),
        memory_bytes: (rng.u8(..3) == 0).then(|| rng.u64(1..=4) << 30),
        ..Default::default()
    }
}
