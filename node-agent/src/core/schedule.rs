//! Which waiting stage gets a slot next, and which queued task downloads ahead.

use std::{cmp::Reverse, collections::BinaryHeap};

use cluster_proto::{ids::JobKey, resources::Resources};

use super::{
    Core, Effect, RunId,
    job::Job,
    task::{Inputs, Phase},
};

/// What a job would do with room for one of a stage.
#[derive(Clone, Copy)]
enum Step {
    Launch(RunId),
    /// Start a queued task whose inputs are not here yet.
    Fetch(RunId),
    /// Keep the room for a task whose inputs are coming, or whose job is paused.
    SetAside,
}

/// Higher priority, later stage, job with the fewest slots here, one that keeps slots idle, oldest.
type Order = (Reverse<i32>, Reverse<usize>, u64, Reverse<bool>, RunId);

impl Core {
    /// Walks the waiting stages in order, and starts those that fit. One that does not fit keeps
    /// its need from those behind it, so that narrow tasks cannot starve a wide one.
    pub(super) fn start_stages(&mut self, effects: &mut Vec<Effect>) {
        let mut left = self.slots.free();
        let mut reserved: Option<(i32, Resources)> = None;
        let keys = if left.microslots > 0 { &self.active.all } else { &self.active.broadcasts };
        let mut turns = Vec::with_capacity(keys.len());
        for &key in keys {
            let job = self.jobs.get_mut(&key).expect("an active job is known");
            job.claimed = 0;
            job.stages.iter_mut().for_each(|stage| stage.passed_over = false);
            turns.extend(self.next_step(key).map(|(order, ..)| Reverse((order, key))));
        }
        // A step changes only its own job's place in the order, so no other is looked at again.
        let mut turns = BinaryHeap::from(turns);
        while let Some(Reverse((_, key))) = turns.pop() {
            if left.microslots == 0 && !self.active.broadcasts.contains(&key) {
                if self.active.broadcasts.is_empty() {
                    break;
                }
                continue;
            }
            // It may have reached a throttle, though.
            let Some((_, stage, step)) = self.next_step(key) else { continue };
            let job = self.jobs.get_mut(&key).expect("a step names a known job");
            let need = match step {
                Step::Launch(run) | Step::Fetch(run) => job.need_of(&self.tasks[&run], stage),
                Step::SetAside => job.stages[stage].need.clone(),
            };
            let fits = left.covers(&need);
            match &mut reserved {
                None if !fits => reserved = Some((job.spec.wire().priority, left.clone())),
                Some((_, idle)) if fits => idle.take(&need),
                _ => {}
            }
            left.take(&need);
            job.stages[stage].reserving = !fits;
            match step {
                _ if !fits => job.stages[stage].passed_over = true,
                Step::Launch(run) => self.launch(run, stage, effects),
                Step::SetAside => job.claimed += 1,
                Step::Fetch(run) => {
                    job.claimed += 1;
                    self.fetch_for_slot(run, effects);
                }
            }
            turns.extend(self.next_step(key).map(|(order, ..)| Reverse((order, key))));
        }
        self.reserved = reserved.filter(|(_, idle)| idle.microslots > left.microslots);
        self.idle = left;
    }

    fn next_step(&self, key: JobKey) -> Option<(Order, usize, Step)> {
        let job = &self.jobs[&key];
        let mut stages = (0..job.stages.len()).rev().filter(|&s| !job.stages[s].passed_over);
        let (stage, step) = stages.find_map(|stage| Some((stage, self.step(job, stage)?)))?;
        let age = match step {
            Step::Launch(run) | Step::Fetch(run) => run,
            Step::SetAside => RunId(0),
        };
        let share = job.used_microslots + job.claimed as u64 * job.stages[0].need.microslots;
        let reserving = Reverse(job.stages[stage].reserving);
        Some((
            (Reverse(job.spec.wire().priority), Reverse(stage), share, reserving, age),
            stage,
            step,
        ))
    }

    fn step(&self, job: &Job, stage: usize) -> Option<Step> {
        let withheld = match job.spec.wire().broadcast {
            true => self.withheld_from_broadcasts(),
            false => self.withheld(),
        };
        let blocked =
            if stage == 0 { withheld } else { self.throttle.blocks_stages(self.slots.stages) };
        if !job.has_room(stage, 0) || blocked.is_some() {
            return None;
        }
        if stage == 0 && job.is_paused() {
            let unstarted = job.queue.len() + job.fetching + job.stages[0].waiting.len();
            return (job.claimed < unstarted && job.has_room(0, job.claimed))
                .then_some(Step::SetAside);
        }
        if let Some(&run) = job.stages[stage].waiting.front() {
            return Some(Step::Launch(run));
        }
        if stage > 0 {
            return None;
        }
        // A task whose inputs are here overtakes those that still wait for theirs.
        let mut front = job.queue.iter().take(self.prefetch_depth());
        let ready = front.find(|(_, run)| self.inputs_of(*run) == Some(Inputs::Present));
        if let Some(&entry) = ready.filter(|entry| job.admits(**entry)) {
            return Some(Step::Launch(entry.1));
        }
        if !job.has_room(0, job.claimed) {
            return None;
        }
        if job.claimed < job.fetching {
            return Some(Step::SetAside);
        }
        job.queue.front().filter(|entry| job.admits(**entry)).map(|entry| Step::Fetch(entry.1))
    }

    /// Downloads ahead for queued tasks, oldest first and few at a time, so that the first to be
    /// needed is the first to arrive.
    pub(super) fn prefetch(&mut self, effects: &mut Vec<Effect>) {
        while let Some(run) = self.next_to_prefetch() {
            self.fetch_ahead(run, effects);
        }
    }

    fn next_to_prefetch(&self) -> Option<RunId> {
        if self.queued == 0 || self.withheld().is_some() {
            return None;
        }
        let depth = self.prefetch_depth();
        let (mut downloads, mut ahead, mut next) = (0, 0, None);
        for job in self.jobs_with_data() {
            downloads += job.fetching;
            for &(_, run) in job.queue.iter().take(depth) {
                match self.inputs_of(run).expect("the queue has only queued tasks") {
                    Inputs::Present => ahead += 1,
                    Inputs::Coming => (ahead, downloads) = (ahead + 1, downloads + 1),
                    Inputs::Absent => {
                        next = Some(next.map_or(run, |other| run.min(other)));
                        break;
                    }
                }
            }
        }
        next.filter(|_| ahead < depth && downloads < (depth / 4).max(2))
    }

    /// How many queued tasks may have their inputs here.
    pub(super) fn prefetch_depth(&self) -> usize {
        self.slots.count() as usize
    }

    pub(super) fn inputs_of(&self, run: RunId) -> Option<Inputs> {
        match self.tasks.get(&run)?.phase {
            Phase::Queued(inputs) => Some(inputs),
            _ => None,
        }
    }
}
