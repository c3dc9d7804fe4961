//! Tells a scaler how many more nodes of its shape could start tasks now, and users what is coming.

use cluster_proto::{
    pb::{self, Obstacle},
    resources::Resources,
    spec::Spec,
};

use super::{
    Core,
    jobs::Job,
    nodes::{Node, Shape},
    obstacles::Wait,
};

impl Core {
    pub fn on_scale(&mut self, request: pb::ScaleRequest) -> pb::ScaleResponse {
        let shape = Shape::of(&request);
        let (mut tasks, mut nodes) = (0, 0.0);
        for job in self.jobs.iter().filter(|job| shape.suits(job.spec())) {
            let ready = self.could_start(job);
            tasks += ready;
            nodes += ready as f64 / tasks_per_node(job.spec(), &shape.profile.capacity) as f64;
        }
        if let Some(scaler) = request.scaler {
            let now = self.turn.now.elapsed;
            self.nodes.scalers.hear(scaler, (!request.stopped).then_some(shape), now);
        }
        // Nine ninths must not round up to two.
        pb::ScaleResponse { tasks, nodes: (nodes - 1e-9).ceil() as u32 }
    }

    /// Why a job runs nothing, if that is for want of machines that come and go.
    pub(super) fn wait_for_machines(&self, job: &Job) -> Option<Wait> {
        if self.running(job) > 0 {
            return None;
        }
        let mut ready = self.jobs.holders(job).filter(|holder| self.could_start(holder) > 0);
        let (obstacle, reason) = ready.find_map(|holder| {
            self.scaler_for(holder.spec()).or_else(|| self.all_leave_before(holder.spec()))
        })?;
        Some(Wait { obstacle, reason, hint: String::new(), stuck: false })
    }

    fn scaler_for(&self, spec: &Spec) -> Option<(Obstacle, String)> {
        let live = self.nodes.scalers.live(self.turn.now.elapsed);
        let suited = live.filter(|(scaler, shape)| !scaler.is_full && shape.suits(spec));
        let (scaler, _) =
            suited.max_by_key(|(scaler, _)| (scaler.coming_nodes, scaler.is_failing))?;
        let obstacle = if scaler.is_failing { Obstacle::NodeTrouble } else { Obstacle::NoNode };
        Some((obstacle, format!("it waits for a node: {}", scaler.progress())))
    }

    fn all_leave_before(&self, spec: &Spec) -> Option<(Obstacle, String)> {
        let capable = || self.nodes.capable(spec).map(|(_, node)| node);
        let leaves = |node: &Node| node.demand().is_some_and(|it| it.is_outlasted_by(spec));
        let name = capable().next().filter(|_| capable().all(leaves))?.name();
        let reason =
            format!("each node that could run it, such as {name}, leaves within its --timeout");
        Some((Obstacle::NoNode, reason))
    }

    /// How many of a job's tasks lack nothing but a node.
    fn could_start(&self, job: &Job) -> u64 {
        let most = match job.spec().wire().max_running {
            _ if !job.is_active() || self.placement.is_delayed(job.key()) => 0,
            0 => u64::MAX,
            limit => u64::from(limit).saturating_sub(job.granted()),
        };
        let at_once = if job.spec().delay().is_some() { 1 } else { u64::MAX };
        job.available().min(most).min(at_once)
    }
}

/// How many tasks an empty node starts at once. At least one fits.
fn tasks_per_node(spec: &Spec, capacity: &Resources) -> u64 {
    let slots = capacity.whole_slots();
    let need = spec.resources_for(0, slots);
    let named = need.named().iter().map(|(name, amount)| (capacity.amount(name), *amount));
    let parts =
        [(capacity.microslots, need.microslots), (capacity.memory_bytes, need.memory_bytes)];
    let fits = parts.into_iter().chain(named).filter_map(|(has, needs)| has.checked_div(needs));
    let limits = [spec.node_limit(slots), spec.stage_limit(0)].into_iter().flatten();
    fits.chain(limits.map(u64::from)).min().unwrap_or(1).max(1)
}
