//! How full a job's stages keep one node, given whatever it is that limits how many run at once.

use cluster_proto::{
    pb,
    resources::{Resources, SLOT},
    spec::Spec,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Slots,
    Memory,
    /// A counted resource, such as GPUs.
    Resource(String),
    /// `-j`.
    Jobs,
    /// A stage's own `jobs`.
    Stage(usize),
}

pub struct NodeSize<'a> {
    spec: &'a Spec,
    /// In a run, these take the place of stages.
    steps: &'a [Spec],
    capacity: Resources,
    pub slots: u32,
}

impl<'a> NodeSize<'a> {
    /// A node that the cluster no longer knows is taken to have the slots that it was seen to use.
    pub fn new(
        spec: &'a Spec,
        steps: &'a [Spec],
        node: Option<&pb::Node>,
        highest_slot: u32,
    ) -> Self {
        let node = node.filter(|node| node.slots > 0);
        let capacity = node.and_then(|node| node.capacity.clone()).unwrap_or_default().into();
        Self { spec, steps, capacity, slots: node.map_or(highest_slot.max(1), |node| node.slots) }
    }

    /// The CPU time that was set aside for stages that ran this long.
    pub fn slot_seconds(&self, walls: &[f64]) -> f64 {
        self.held_seconds(walls, |held| held.microslots) / SLOT as f64
    }

    /// The least time in which the node could run stages of these lengths, and what decides it.
    pub fn busy_seconds(&self, walls: &[f64]) -> (f64, Limit) {
        let mut tightest = (self.slot_seconds(walls) / f64::from(self.slots), Limit::Slots);
        let mut consider = |held: f64, available: u64, limit: Limit| {
            // The margin keeps `-j` from taking the blame where it only fills the slots.
            if available > 0 && held / available as f64 > tightest.0 * 1.01 {
                tightest = (held / available as f64, limit);
            }
        };
        let memory = self.held_seconds(walls, |held| held.memory_bytes);
        consider(memory, self.capacity.memory_bytes, Limit::Memory);
        for (name, available) in self.capacity.named() {
            let held = self.held_seconds(walls, |held| held.amount(name));
            consider(held, *available, Limit::Resource(name.clone()));
        }
        let at_once = self.spec.node_limit(self.slots).unwrap_or(0);
        consider(walls.iter().sum(), at_once.into(), Limit::Jobs);
        for (stage, wall) in walls.iter().enumerate() {
            let of_step = self.steps.get(stage).and_then(|step| step.node_limit(self.slots));
            let limit = of_step.or(self.spec.stage_limit(stage));
            consider(*wall, limit.unwrap_or(0).into(), Limit::Stage(stage));
        }
        tightest
    }

    fn held_seconds(&self, walls: &[f64], amount: impl Fn(&Resources) -> u64) -> f64 {
        let held = |stage: usize| match self.steps.get(stage) {
            Some(step) => Some(step.resources_for(0, self.slots)),
            None => (stage < self.spec.stage_count())
                .then(|| self.spec.resources_for(stage, self.slots)),
        };
        let stages = walls.iter().enumerate();
        stages.filter_map(|(stage, wall)| Some(amount(&held(stage)?) as f64 * wall)).sum()
    }
}
