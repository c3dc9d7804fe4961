//! A job from submission to its end: items, pauses, cancellation, retries and dependencies.

use std::time::Duration;

use cluster_proto::{
    ids::JobKey,
    pb::{self, Cause, TaskState},
};

use super::{
    Core, Definition, ItemsWanted, JobRecord, LiveRecord, Stop, Work, Write,
    job::{Job, LiveTask, Phase},
    pools::set_member,
    timers::Timer,
};

/// The reason of a job that the local cluster found unfinished when it started.
pub const PAUSED_AT_START: &str = "the local cluster stopped before this job had finished";

impl Core {
    pub fn record(&self, key: JobKey) -> Option<&JobRecord> {
        self.jobs.get(&key).map(|job| &job.record)
    }

    /// For changes that the core has no part in, such as counting stored bytes.
    pub fn record_mut(&mut self, key: JobKey) -> Option<&mut JobRecord> {
        self.job_mut(key).map(|job| &mut job.record)
    }

    /// Takes up a job that is new, or that comes from the store with its live tasks.
    ///
    /// A finished one is let go again at the end of the turn, unless an event revives it.
    pub fn adopt_job(
        &mut self,
        record: JobRecord,
        definition: Definition,
        live: Vec<(Work, LiveRecord)>,
    ) {
        let key = record.job_key();
        let seat = self.queue.seat(&record.owner, &definition.spec);
        let mut job = Job::new(record, definition, seat, self.now.elapsed);
        let mut granted = Vec::new();
        for (work, record) in live {
            job.requeued.insert(work.task);
            if let Some(node) = self.names.get(&record.node).filter(|_| record.granted) {
                granted.push((work.task, *node));
            }
            job.live.insert(work.task, LiveTask { work, record, booking: None });
        }
        let has_started = job.record.started_unix_micros != 0;
        self.jobs.insert(key, job);
        self.unsettled.insert(key);
        for (task, node) in granted {
            self.book(key, task, node, Phase::Started);
        }
        self.start_clocks(key);
        if has_started {
            self.start_delay(key);
        }
    }

    /// More items have been stored.
    pub fn on_items_added(&mut self, key: JobKey, count: u64, open: bool) {
        let now = self.now.unix_micros;
        let Some(job) = self.job_mut(key) else { return };
        if count > 0 {
            job.record.fed_unix_micros = now;
        }
        job.record.counts.total += count;
        job.record.open = open;
        self.expect_submitter(key);
        self.halt_if_due(key);
    }

    /// The inputs of tasks up to `through` have been stored.
    pub fn on_provided(&mut self, key: JobKey, through: u64, shared: Option<Vec<pb::File>>) {
        let now = self.now.unix_micros;
        let Some(job) = self.job_mut(key) else { return };
        job.record.fed_unix_micros = now;
        job.record.provided = through;
        if let Some(shared) = shared {
            job.shared = shared;
        }
    }

    /// What the next [`Self::dispatch`] needs from the store.
    pub fn take_items_wanted(&mut self) -> Vec<ItemsWanted> {
        self.settle();
        let jobs = self.jobs.len();
        let wanting = std::mem::take(&mut self.wanting_items).into_iter();
        wanting
            .filter_map(|job| {
                Some(ItemsWanted { job, tasks: self.jobs.get_mut(&job)?.next_load(jobs) })
            })
            .collect()
    }

    /// `works` are the tasks up to `through` that have no result.
    pub fn on_items_loaded(&mut self, key: JobKey, works: Vec<Work>, through: u64) {
        let Some(job) = self.job_mut(key) else { return };
        job.loaded = through;
        job.window.reserve(works.len());
        for mut work in works {
            let Some(job) = self.jobs.get_mut(&key).filter(|job| job.is_active()) else { return };
            if job.live.contains_key(&work.task) {
                continue;
            }
            let verdict = work.inputs.as_mut().and_then(|inputs| inputs.outcome.take());
            if work.item.skip {
                self.end_pending(key, work, pb::Outcome::new(Cause::Skipped, ""));
            } else if let Some(outcome) = verdict {
                self.end_pending(key, work, outcome);
            } else if job.spec.wire().broadcast {
                self.broadcast(key, work);
            } else {
                job.window.push_back(work);
            }
        }
    }

    pub fn on_cancel(&mut self, key: JobKey, reason: String) {
        self.stop_job(key, Stop::Cancelled, reason);
    }

    /// Cancels one task that has no result.
    pub fn on_cancel_task(&mut self, key: JobKey, work: Work) {
        let Some(job) = self.job_mut(key) else { return };
        let task = work.task;
        if let Some(live) = job.live.get_mut(&task) {
            live.record.cancelled = true;
            if live.booking.is_none() {
                return self.end_as(key, task, Cause::Cancelled, String::new());
            }
            self.save_live(key, task);
            self.order_cancel(key, task);
        } else if job.record.untouched_state() == TaskState::Pending {
            job.window.retain(|pending| pending.task != task);
            self.end_pending(key, work, pb::Outcome::new(Cause::Cancelled, ""));
        }
    }

    /// `reason` is `None` to go on.
    pub fn on_pause(&mut self, key: JobKey, reason: Option<String>) {
        let Some(job) = self.job_mut(key) else { return };
        if job.record.finished || job.record.is_stopped() {
            return;
        }
        job.record.paused = reason.is_some();
        job.record.reason = reason.unwrap_or_default();
        if job.record.paused {
            self.recall_job(key);
        }
    }

    /// Starts a new round of a finished job.
    pub fn on_retry(&mut self, key: JobKey, waits_for_job: bool) {
        let now = self.now.unix_micros;
        let Some(job) = self.job_mut(key) else { return };
        job.loaded = 0;
        let record = &mut job.record;
        record.round += 1;
        record.round_sequence = record.sequence;
        record.round_unix_micros = now;
        record.counts = pb::TaskCounts { failed: 0, cancelled: 0, lost: 0, ..record.counts };
        record.provided = 0;
        record.set_stop(Stop::None);
        record.reason.clear();
        record.waits_for_job = waits_for_job;
        self.revive(key);
    }

    /// The submitter could not put a task's outputs in place, or has now managed to.
    pub fn on_delivery_changed(&mut self, key: JobKey, from: TaskState, to: TaskState) {
        let Some(job) = self.job_mut(key) else { return };
        *job.record.count_mut(from) -= 1;
        *job.record.count_mut(to) += 1;
        self.halt_if_due(key);
    }

    /// A finished job has been deleted.
    pub fn on_removed(&mut self, record: &JobRecord) {
        let key = record.job_key();
        for dependant in self.dependants.remove(&key).unwrap_or_default() {
            self.on_cancel(
                dependant,
                format!("job {} was removed before it was collected", record.id),
            );
        }
        if record.keeps_files {
            for node in self.sessions.values().copied().collect::<Vec<_>>() {
                if let Some(orders) = self.orders(node) {
                    orders.current().removed_jobs.push(key.0);
                }
            }
        }
        self.effects.changed.push(key);
    }

    /// Brings every changed job's place in the queue up to date, and lets go of finished ones.
    pub fn settle(&mut self) {
        while let Some(key) = self.unsettled.pop_first() {
            let Some(job) = self.jobs.get_mut(&key) else { continue };
            let was_ready = job.seat.is_ready();
            let over = job.record.finished || job.has_nothing_left();
            let newly_finished = over && !std::mem::replace(&mut job.record.finished, true);
            self.queue.update(job);
            set_member(&mut self.wanting_items, key, job.wants_items());
            if !job.seat.is_ready() {
                self.to_fill.append(&mut job.reserved);
            } else if !was_ready {
                job.waiting_since = self.now.elapsed;
                self.to_offer.insert(key);
            }
            if over {
                self.retire(key, newly_finished);
            }
        }
    }

    pub(super) fn revive(&mut self, key: JobKey) {
        let Some(job) = self.job_mut(key) else { return };
        job.record.finished = false;
        job.record.finished_unix_micros = 0;
        self.start_clocks(key);
    }

    pub(super) fn on_max_time(&mut self, key: JobKey) {
        self.on_cancel(key, "it ran past --max-time".to_owned());
    }

    pub(super) fn stop_job(&mut self, key: JobKey, stop: Stop, reason: String) {
        let Some(job) = self.job_mut(key) else { return };
        let overrides = job.record.stop() == Stop::Halted && stop == Stop::Cancelled;
        if job.record.finished || (job.record.is_stopped() && !overrides) {
            return;
        }
        let record = &mut job.record;
        record.set_stop(stop);
        record.reason = reason;
        record.paused = false;
        record.cut_short |= std::mem::take(&mut record.open);
        job.window = Default::default();
        let (requeued, live): (Vec<u64>, Vec<u64>) =
            job.live.keys().partition(|task| job.requeued.contains(task));
        for task in requeued {
            self.end_as(key, task, Cause::Cancelled, String::new());
        }
        if stop == Stop::Halted {
            self.recall_job(key);
        } else {
            live.into_iter().for_each(|task| self.order_cancel(key, task));
        }
    }

    pub(super) fn order_cancel(&mut self, key: JobKey, task: u64) {
        let Some(job) = self.jobs.get(&key) else { return };
        let booking = job.live.get(&task).and_then(|live| live.booking);
        if let (Some(booking), Some(attempt)) = (booking, job.attempt_id(task))
            && let Some(orders) = self.orders(booking.node)
        {
            orders.verdicts().cancel.push(attempt.into());
        }
    }

    fn start_clocks(&mut self, key: JobKey) {
        let Some(job) = self.jobs.get(&key).filter(|job| !job.record.finished) else { return };
        if let Some(max_time) = job.spec.max_time() {
            // Only the wall clock can tell how long the coordinator was down.
            let spent = self.now.unix_micros.saturating_sub(job.record.round_unix_micros);
            let left = max_time.saturating_sub(Duration::from_micros(spent.max(0) as u64));
            self.timers.set(Timer::MaxTime(key), self.now.elapsed + left);
        }
        if job.record.waits_for_job {
            self.dependants.entry(JobKey(job.spec.wire().after_job)).or_default().push(key);
        }
        self.expect_submitter(key);
    }

    fn retire(&mut self, key: JobKey, newly_finished: bool) {
        let Some(mut job) = self.jobs.remove(&key) else { return };
        self.queue.unseat(&job.seat);
        for timer in [Timer::Delay, Timer::MaxTime, Timer::Absence, Timer::Suspicion] {
            self.timers.clear(timer(key));
        }
        job.nodes.iter().for_each(|node| self.forget_on_node(key, *node));
        if newly_finished {
            job.record.finished_unix_micros = self.now.unix_micros;
            job.record.paused = false;
            self.release_data(&mut job);
        }
        self.decide_dependants(&job.record);
        if self.unsaved.remove(&key) || newly_finished {
            self.effects.writes.push(Write::Job(job.saved_record()));
            self.effects.changed.push(key);
        }
    }

    fn release_data(&mut self, job: &mut Job) {
        let (record, pipe) = (&mut job.record, job.spec.wire().pipe);
        let may_reopen = record.cut_short && record.round == 0 && !record.is_stopped();
        if job.spec.moves_data() && !may_reopen {
            self.effects.writes.push(Write::ReleaseInputs { job: record.id, pipe });
        }
        if pipe && !job.spec.has_outputs() && record.stop() == Stop::Cancelled {
            record.uncollected = 0;
            self.effects.writes.push(Write::AbandonOutputs { job: record.id });
        }
    }

    fn decide_dependants(&mut self, record: &JobRecord) {
        let succeeded = record.has_succeeded();
        if succeeded && record.uncollected > 0 {
            return;
        }
        for key in self.dependants.remove(&record.job_key()).unwrap_or_default() {
            if !succeeded {
                self.on_cancel(key, format!("job {} did not succeed", record.id));
            } else if let Some(job) = self.job_mut(key) {
                job.record.waits_for_job = false;
            }
        }
    }
}
