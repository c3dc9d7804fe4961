//! The first level as a plain state machine: time and events go in, effects come out.
//!
//! It has three parts, each closed to the others: [`jobs`] knows what there is to do, [`nodes`] who
//! is there to do it, and [`placement`] which task is where. The files beside them turn each event
//! into calls on the parts, or answer questions.
//!
//! Nothing here reads a clock, a file or a socket, and every collection iterates in a fixed order,
//! so one sequence of events always gives the same effects. A turn is [`Core::advance`], any
//! events, [`Core::dispatch`] with the items that it asks for, and [`Core::take_effects`].
//!
//! A job, node or task that must exist is looked up by indexing, which panics if it does not.
//! `get` is for ids that come from outside, or that may outlive what they name.

mod agent_events;
mod effects;
mod job_events;
mod jobs;
mod nodes;
mod obstacles;
mod placement;
mod records;
mod run_events;
mod scaling;
mod timers;
mod view;

use std::time::Duration;

use cluster_proto::pb;

pub use self::{
    effects::{Effects, Ending, SessionId, Write},
    jobs::{Definition, ItemsWanted, Round, Step, Work},
    nodes::Refusal,
    records::{
        EndedRecord, Intake, JobRecord, JobState, LiveRecord, NodeRecord, Pause, RunRecord,
        StepRecord, Stop,
    },
    run_events::StepLoad,
    view::describe_job,
};
use self::{
    jobs::Jobs,
    nodes::Nodes,
    placement::{Placement, Placer},
    timers::{Timer, Timers},
};

/// The time, on two clocks. Decisions use only `elapsed`, so a jump of the wall clock moves no lease.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub elapsed: Duration,
    pub unix_micros: i64,
}

pub struct Core {
    jobs: Jobs,
    nodes: Nodes,
    placement: Placement,
    turn: Turn,
}

/// What every part is handed: the time, and where to put deadlines and effects.
#[derive(Default)]
struct Turn {
    now: Now,
    agent_timeout: Duration,
    /// When this coordinator last began to listen, after a start or a stall. Silence before that
    /// is not held against anyone.
    listening_since: Duration,
    timers: Timers,
    totals: pb::Totals,
    effects: Effects,
}

impl Turn {
    fn set_timer(&mut self, timer: Timer, after: Duration) {
        self.timers.set(timer, self.now.elapsed + after);
    }

    /// Turns come at least this often, which is how a stall can be told from a quiet spell.
    fn longest_sleep(&self) -> Duration {
        (self.agent_timeout / 8).clamp(Duration::from_millis(10), Duration::from_secs(5))
    }
}

impl Core {
    pub fn new(now: Now, agent_timeout: Duration) -> Self {
        Self {
            jobs: Jobs::default(),
            nodes: Nodes::default(),
            placement: Placement::default(),
            turn: Turn { now, agent_timeout, listening_since: now.elapsed, ..Turn::default() },
        }
    }

    pub fn now(&self) -> Now {
        self.turn.now
    }

    /// Starts a turn.
    pub fn advance(&mut self, now: Now) {
        if now.elapsed.saturating_sub(self.turn.now.elapsed) > 2 * self.turn.longest_sleep() {
            self.turn.listening_since = now.elapsed;
        }
        self.turn.now = now;
        while let Some(timer) = self.turn.timers.pop_due(now.elapsed) {
            match timer {
                Timer::Silence(node) => self.on_silence_timer(node),
                Timer::Quarantine(node) => self.placer().end_quarantine(node),
                Timer::Isolation(node) => self.placer().end_isolation(node),
                Timer::Patience(node) => self.placer().end_patience(node),
                Timer::Delay(job) => self.placer().end_delay(job),
                Timer::Suspicion(job) => self.placer().on_suspicion_timer(job),
                Timer::Avoidance(job) => self.placer().end_avoidance(job),
                Timer::Residents(job) => self.placer().give_up_on_residents(job),
                Timer::MaxTime(job) => self.on_cancel(job, "it ran past --max-time".to_owned()),
                Timer::Absence(job) => self.jobs.on_absence_timer(job, &mut self.turn),
            }
        }
    }

    /// When the next turn is due, even if nothing happens.
    pub fn next_turn(&self) -> Duration {
        if self.has_dispatching_left() {
            return self.turn.now.elapsed;
        }
        let latest = self.turn.now.elapsed + self.turn.longest_sleep();
        self.turn.timers.next_due().map_or(latest, |due| due.min(latest))
    }

    /// What the next [`Self::dispatch`] needs from the store.
    pub fn take_items_wanted(&mut self) -> Vec<ItemsWanted> {
        self.settle();
        self.jobs.take_items_wanted()
    }

    /// Grants what can be granted. It stops early when a job's window runs out, so that a job
    /// further back does not get its turn: load [`Self::take_items_wanted`] and call it again.
    pub fn dispatch(&mut self) {
        self.settle();
        self.placer().dispatch();
        self.settle();
    }

    pub fn has_dispatching_left(&self) -> bool {
        self.jobs.has_changes() || self.placement.has_changes()
    }

    /// Tells placement of every changed job, and lets go of finished ones.
    pub fn settle(&mut self) {
        while let Some((key, change)) = self.jobs.next_change(&mut self.turn) {
            self.placer().on_job_changed(key, change);
            if self.jobs[key].record().is_finished() {
                self.placer().remove_job(key);
                self.jobs.remove(key, &mut self.turn);
            }
        }
        self.placer().update_queue();
    }

    /// Changes to tasks and nodes so far, for a caller that is about to read the store.
    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.turn.effects.writes)
    }

    /// Ends a turn. Nothing but the writes may be acted on before they are committed.
    pub fn take_effects(&mut self) -> Effects {
        self.settle();
        self.jobs.save(&mut self.turn);
        self.nodes.send_all_orders(&mut self.turn);
        let mut effects = std::mem::take(&mut self.turn.effects);
        effects.changed.iter_mut().for_each(|key| *key = self.owner_of(*key));
        effects
    }

    /// Panics if the state contradicts itself. Tests call it between turns.
    pub fn check_invariants(&self) {
        self.jobs.check_invariants();
        self.nodes.check_invariants();
        self.placement.check_invariants(&self.jobs, &self.nodes);
    }

    fn placer(&mut self) -> Placer<'_> {
        Placer::new(&mut self.placement, &mut self.jobs, &mut self.nodes, &mut self.turn)
    }
}

fn set_member<T: Ord>(set: &mut std::collections::BTreeSet<T>, value: T, member: bool) {
    if member {
        set.insert(value);
    } else {
        set.remove(&value);
    }
}
