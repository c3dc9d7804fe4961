//! Accounts for all the time of the nodes that ran a job: what was busy, and why the rest was idle.
//!
//! The unit is the node-second: one node, as full as the job can make it, for one second.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    JobContext,
    occupancy::{Limit, NodeSize},
    tally::{NodeTally, TailStage, Tally},
};
use crate::{monitor::spans::Span, render::seconds};

/// What it may cost to start a stage and collect it, during which its slot looks idle.
const START_SECONDS: f64 = 0.002;
/// A task that takes this many times the median is a straggler, and not merely last.
const STRAGGLER_RATIO: u64 = 2;
/// A job that came this close to what its own cap allows was held by it.
const NEAR_CAP: f64 = 0.75;

/// A job's own limit on the whole cluster.
#[derive(Clone, Copy, Debug)]
pub enum Cap {
    MaxRunning,
    Delay,
}

#[derive(Debug, Default)]
pub struct NodeTime {
    pub elapsed: f64,
    pub slots: u64,
    pub total: f64,
    pub busy: f64,
    /// The part of `busy` that belongs to tasks that have ended.
    pub busy_ended: f64,
    /// The CPU time that was set aside for those tasks.
    pub slot_seconds: f64,
    /// What stopped the nodes from running more at once, by the time for which it did.
    pub limits: BTreeMap<Limit, f64>,
    /// The one that set the pace, even if the few nodes that the job reached look full.
    pub cap: Option<Cap>,

    // With `busy`, these add up to `total`.
    pub network: f64,
    pub stragglers: f64,
    /// Idle after the last start, although the last tasks were no longer than the others.
    pub out_of_tasks: f64,
    pub starting: f64,
    pub other_jobs: f64,
    pub input: f64,
    /// The job's own limits on the whole cluster, a pause, an outage, or attempts that were repeated.
    pub held_back: f64,

    /// The longest task among those that the job ended on.
    pub straggler: Option<TailStage>,
    pub tail_seconds: f64,
    /// Of `input`, more came from uncollected outputs than from late items or files.
    pub waited_for_spool: bool,
    pub busy_by_node: BTreeMap<String, f64>,
}

impl NodeTime {
    pub fn new(tally: &Tally, context: &JobContext) -> Self {
        let period = tally.period.unwrap_or_default();
        let body = Span { start: period.start, end: tally.last_start }.within(period);
        let tail = Span { start: body.end, end: period.end };
        // The time between a job and its retry belongs to neither.
        let length = |span: Span| match context.job.round {
            0 => span.seconds(),
            _ => tally.active.seconds_within(span),
        };
        let mut node_time =
            Self { elapsed: length(period), tail_seconds: length(tail), ..Self::default() };

        let mut tail_walls = BTreeMap::<&str, Vec<f64>>::new();
        for Reverse(last) in &tally.tail {
            let walls = tail_walls.entry(&last.node).or_default();
            walls.resize(walls.len().max(last.stage + 1), 0.0);
            walls[last.stage] += Span { start: last.start, end: last.end }.within(tail).seconds();
        }

        let (mut idle_in_body, mut idle_in_tail, mut starting) = (0.0, 0.0, 0.0);
        for (name, node) in &tally.nodes {
            let size = NodeSize::new(
                &context.spec,
                &context.steps,
                context.nodes.get(name),
                node.highest_slot,
            );
            // A node that joined late was not idle before it came.
            let present = Span { start: node.first_start, end: period.end };
            let (body, tail) = (body.within(present), tail.within(present));
            let busy = node_time.add_busy(name, node, &size, length(present));
            let walls = tail_walls.get(name.as_str()).map_or(&[][..], Vec::as_slice);
            let busy_in_tail = size.busy_seconds(walls).0.min(length(tail)).min(busy);

            for (span, busy, idle) in [
                (body, busy - busy_in_tail, &mut idle_in_body),
                (tail, busy_in_tail, &mut idle_in_tail),
            ] {
                let unused = (length(span) - busy).max(0.0);
                let transferring = node.transfers.seconds_within(span).min(unused);
                node_time.network += transferring;
                *idle += unused - transferring;
            }
            let starts = vec![node.tasks as f64 * START_SECONDS; node.wall_seconds.len()];
            starting += size.busy_seconds(&starts).0;
        }
        node_time.total = node_time.busy + node_time.network + idle_in_body + idle_in_tail;
        node_time.cap = binding_cap(length(body), node_time.elapsed, tally, context);
        node_time.explain_tail(idle_in_tail, tally, context);
        node_time.explain_body(idle_in_body, starting, body, tally, context);
        node_time
    }

    pub fn share(&self, node_seconds: f64) -> f64 {
        if self.total > 0.0 { node_seconds / self.total } else { 0.0 }
    }

    fn add_busy(&mut self, name: &str, node: &NodeTally, size: &NodeSize, present: f64) -> f64 {
        let (ended, limit) = size.busy_seconds(&node.wall_seconds);
        let busy = (ended + size.busy_seconds(&[node.running_seconds]).0).min(present);
        self.slots += u64::from(size.slots);
        self.slot_seconds += size.slot_seconds(&node.wall_seconds);
        self.busy += busy;
        self.busy_ended += ended;
        *self.limits.entry(limit).or_default() += ended;
        self.busy_by_node.insert(name.to_owned(), if present > 0.0 { busy / present } else { 0.0 });
        busy
    }

    fn explain_tail(&mut self, idle: f64, tally: &Tally, context: &JobContext) {
        let longest =
            tally.tail.iter().map(|Reverse(last)| last).max_by_key(|last| last.task_micros);
        let usual = tally.durations.percentile(50).saturating_mul(STRAGGLER_RATIO);
        self.straggler = longest.filter(|last| last.task_micros > usual).cloned();
        let job = &context.job;
        let has_pending = job.tasks.is_some_and(|tasks| tasks.pending > 0);
        *match (has_pending, job.open && !job.finished, &self.straggler) {
            (true, ..) => &mut self.held_back,
            (false, true, _) => &mut self.input,
            (false, false, Some(_)) => &mut self.stragglers,
            (false, false, None) => &mut self.out_of_tasks,
        } += idle;
    }

    /// Gives idle time to the causes that can be measured, and only what is left to slow input.
    fn explain_body(
        &mut self,
        idle: f64,
        starting: f64,
        body: Span,
        tally: &Tally,
        context: &JobContext,
    ) {
        self.starting = starting.min(idle);
        self.other_jobs =
            context.taken_by_other_jobs(body, tally.nodes.len()).min(idle - self.starting);
        let unexplained = idle - self.starting - self.other_jobs;

        let spec = context.spec.wire();
        let is_capped = spec.max_running > 0 && {
            let wall: f64 = tally.stages.iter().map(|stage| stage.wall_seconds).sum();
            wall > 0.5 * f64::from(spec.max_running) * body.seconds()
        };
        let is_paced =
            seconds(spec.delay_micros) * tally.durations.count() as f64 > 0.5 * body.seconds();
        let feeding =
            Span { start: body.start, end: context.job.fed_unix_micros }.within(body).seconds();
        let collecting = tally.spool_wait.seconds_within(body);
        let starved = if is_capped || is_paced || body.micros() == 0 {
            0.0
        } else {
            (feeding.max(collecting) / body.seconds()).min(1.0)
        };
        self.waited_for_spool = collecting > 0.5 * feeding;
        self.input += unexplained * starved;
        self.held_back += unexplained * (1.0 - starved);
    }
}

/// `starting` is the seconds from the first start to the last.
fn binding_cap(starting: f64, elapsed: f64, tally: &Tally, context: &JobContext) -> Option<Cap> {
    let spec = context.spec.wire();
    let tasks = tally.durations.count() + context.running.len() as u64;
    let nodes = tally.nodes.values();
    let wall: f64 =
        nodes.map(|node| node.wall_seconds.iter().sum::<f64>() + node.running_seconds).sum();
    if seconds(spec.delay_micros) * tasks.saturating_sub(1) as f64 > NEAR_CAP * starting {
        return Some(Cap::Delay);
    }
    let could_bind = (1..tasks).contains(&u64::from(spec.max_running));
    (could_bind && wall > NEAR_CAP * f64::from(spec.max_running) * elapsed)
        .then_some(Cap::MaxRunning)
}
