//! The state that outlives the process.
//!
//! These are stored as Protocol Buffers, so a field may be added but its tag never reused.

mod run;
mod task;

use cluster_proto::{
    ids::{JobId, JobKey, TaskNumber},
    pb::{self, TaskState},
    spec::Spec,
};

pub use self::{
    run::{RunRecord, StepRecord},
    task::{EndedRecord, LiveRecord},
};

/// The reason of a job with [`Pause::AtStart`]. It is how the store and the first release's clients
/// tell that pause from the other, so it cannot be reworded.
const PAUSED_AT_START: &str = "the local cluster stopped before this job had finished";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    Going,
    Paused(Pause),
    /// It starts no more tasks, and nodes still have some.
    Stopping(Stop),
    Finished(Option<Stop>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    ByUser,
    /// The local cluster found the job unfinished when it started.
    AtStart,
}

/// Whether a job has all its items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intake {
    Open,
    Complete,
    /// It was closed without its last item.
    CutShort,
}

/// Why a job starts no more tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Stop {
    Cancelled = 1,
    /// By `--halt soon`.
    Halted = 2,
    /// By `--halt now`.
    HaltedNow = 3,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct JobRecord {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(fixed64, tag = "2")]
    pub key: u64,
    #[prost(string, tag = "3")]
    pub owner: String,

    // These five are how `Intake` and `JobState` are stored.
    #[prost(bool, tag = "4")]
    open: bool,
    #[prost(bool, tag = "5")]
    cut_short: bool,
    #[prost(bool, tag = "6")]
    paused: bool,
    #[prost(int32, tag = "7")]
    stop: i32,
    #[prost(bool, tag = "10")]
    finished: bool,

    /// Why it is paused or stopped.
    #[prost(string, tag = "8")]
    pub reason: String,
    #[prost(bool, tag = "9")]
    pub waits_for_job: bool,
    /// The keys of the earlier jobs that it need no longer wait for.
    #[prost(fixed64, repeated, tag = "40")]
    pub passed_jobs: Vec<u64>,
    /// The earlier jobs that have finished and keep it from running: uncollected, or failed.
    #[prost(uint64, repeated, tag = "41")]
    pub blocking_job_ids: Vec<u64>,
    /// The keys of the jobs that its lack of success has cancelled in this round.
    #[prost(fixed64, repeated, tag = "43")]
    pub cancelled_jobs: Vec<u64>,
    /// This round began with the retry of an earlier job.
    #[prost(bool, tag = "44")]
    pub revived: bool,
    #[prost(uint64, repeated, tag = "45")]
    pub revived_job_ids: Vec<u64>,

    /// Counts the changes to its settings.
    #[prost(uint32, tag = "46")]
    pub revision: u32,
    /// The last `revision` to change a limit that agents enforce.
    #[prost(uint32, tag = "47")]
    pub limits_revision: u32,

    /// The total, and the tasks that have a result that counts in this round.
    #[prost(message, required, tag = "11")]
    pub counts: pb::TaskCounts,
    /// Every task up to this one is live or has ended.
    #[prost(uint64, tag = "12")]
    pub taken: u64,
    #[prost(uint64, tag = "13")]
    pub provided: u64,
    #[prost(uint64, tag = "14")]
    pub sequence: u64,
    /// A retry starts a new round, which voids every result but those of tasks that are done.
    #[prost(uint32, tag = "15")]
    pub round: u32,
    #[prost(uint64, tag = "16")]
    pub round_sequence: u64,
    /// In a partial round, the only tasks that run, in order.
    #[prost(uint64, repeated, tag = "48")]
    pub only_tasks: Vec<u64>,
    /// How many of the latest rounds were partial. Those void only the results of their own tasks.
    #[prost(uint32, tag = "49")]
    pub partial_rounds: u32,
    /// Of the tasks that a partial round leaves out: those with no result, and the failed or lost.
    #[prost(uint64, tag = "50")]
    pub untouched_left_out: u64,
    #[prost(uint64, tag = "51")]
    pub failures_left_out: u64,

    #[prost(int64, tag = "17")]
    pub submitted_unix_micros: i64,
    #[prost(int64, tag = "18")]
    pub round_unix_micros: i64,
    #[prost(int64, tag = "19")]
    pub started_unix_micros: i64,
    #[prost(int64, tag = "20")]
    pub finished_unix_micros: i64,

    #[prost(string, repeated, tag = "21")]
    pub notices: Vec<String>,
    #[prost(uint64, tag = "22")]
    pub uncollected: u64,
    /// Those that nobody waits for since the job was cancelled. A retry makes them count again.
    #[prost(uint64, tag = "42")]
    pub abandoned: u64,
    #[prost(uint64, tag = "23")]
    pub discarding_tasks: u64,
    #[prost(uint64, tag = "24")]
    pub bytes_in: u64,
    #[prost(uint64, tag = "25")]
    pub bytes_out: u64,
    #[prost(uint64, tag = "26")]
    pub wall_micros: u64,
    #[prost(uint64, tag = "27")]
    pub cpu_micros: u64,

    // Tag 28 was its stored bytes, which the store now counts.
    /// It has reserved a blob, so the end of each task must look for holds to release.
    #[prost(bool, tag = "29")]
    pub has_blobs: bool,
    /// A node keeps a directory for it.
    #[prost(bool, tag = "30")]
    pub keeps_files: bool,
    #[prost(int64, tag = "31")]
    pub fed_unix_micros: i64,
    /// The `sequence` at which a client last followed it to its end. Kept only if it `has_blobs`.
    #[prost(uint64, tag = "32")]
    pub followed_sequence: u64,
    /// Present if it is a run of a workflow.
    #[prost(message, optional, boxed, tag = "52")]
    pub run: Option<Box<RunRecord>>,
    /// The `Objects.shared_digest` of the tasks that are done.
    #[prost(bytes = "vec", tag = "53")]
    pub shared_objects: Vec<u8>,
    /// As in `pb::Job`.
    #[prost(bool, tag = "54")]
    pub out_of_step: bool,
}

impl JobRecord {
    /// A job that has no items yet.
    pub fn new(id: JobId, key: JobKey, owner: &str, spec: &Spec, unix_micros: i64) -> Self {
        let steps = spec.wire().steps.len();
        Self {
            id: id.0,
            key: key.0,
            owner: owner.to_owned(),
            open: true,
            waits_for_job: spec.earlier_jobs().next().is_some(),
            submitted_unix_micros: unix_micros,
            round_unix_micros: unix_micros,
            run: (steps > 0).then(|| Box::new(RunRecord::new(steps))),
            ..Self::default()
        }
    }

    /// Stands in for a record that cannot be read: a cancelled job with no tasks.
    pub fn damaged(id: JobId, key: JobKey, owner: String, finished: bool) -> Self {
        let (stop, reason) = (Stop::Cancelled.into(), "its record in the store is damaged".into());
        Self { id: id.0, key: key.0, owner, finished, stop, reason, ..Self::default() }
    }

    pub fn job_key(&self) -> JobKey {
        JobKey(self.key)
    }

    pub fn job_id(&self) -> JobId {
        JobId(self.id)
    }

    pub fn state(&self) -> JobState {
        match self.stop() {
            stop if self.finished => JobState::Finished(stop),
            Some(stop) => JobState::Stopping(stop),
            None if !self.paused => JobState::Going,
            None if self.reason == PAUSED_AT_START => JobState::Paused(Pause::AtStart),
            None => JobState::Paused(Pause::ByUser),
        }
    }

    /// The reason of a stop is for the caller to give.
    pub(super) fn set_state(&mut self, state: JobState) {
        let (stop, reason) = match state {
            JobState::Going | JobState::Finished(None) => (None, Some("")),
            JobState::Paused(Pause::ByUser) => (None, Some("it is paused")),
            JobState::Paused(Pause::AtStart) => (None, Some(PAUSED_AT_START)),
            JobState::Stopping(stop) | JobState::Finished(Some(stop)) => (Some(stop), None),
        };
        self.stop = stop.map_or(0, i32::from);
        self.paused = matches!(state, JobState::Paused(_));
        self.finished = matches!(state, JobState::Finished(_));
        self.finished_unix_micros = 0;
        if let Some(reason) = reason {
            reason.clone_into(&mut self.reason);
        }
    }

    pub fn intake(&self) -> Intake {
        match (self.open, self.cut_short) {
            (true, _) => Intake::Open,
            (_, true) => Intake::CutShort,
            _ => Intake::Complete,
        }
    }

    pub(super) fn set_intake(&mut self, intake: Intake) {
        (self.open, self.cut_short) = (intake == Intake::Open, intake == Intake::CutShort);
    }

    pub fn stop(&self) -> Option<Stop> {
        Stop::try_from(self.stop).ok()
    }

    pub fn is_stopped(&self) -> bool {
        self.stop().is_some()
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Whether it was cut short, and its submitter may yet turn out to have been asleep.
    pub fn may_reopen(&self) -> bool {
        self.cut_short && self.round == 0 && !self.is_stopped()
    }

    pub fn ended_tasks(&self) -> u64 {
        ended(&self.counts)
    }

    pub fn has_succeeded(&self) -> bool {
        let done = self.counts.succeeded + self.counts.skipped;
        self.finished && !self.is_stopped() && !self.cut_short && done == self.counts.total
    }

    /// Whether a stored result still stands.
    pub fn counts_result(&self, state: TaskState, round: u32) -> bool {
        (self.round.saturating_sub(self.partial_rounds)..=self.round).contains(&round)
            || (state.is_done() && round != EndedRecord::VOID)
    }

    pub fn is_in_round(&self, task: TaskNumber) -> bool {
        self.only_tasks.is_empty() || self.only_tasks.binary_search(&task.0).is_ok()
    }

    /// The tasks that are live or pending.
    pub fn tasks_left(&self) -> u64 {
        self.counts.total.saturating_sub(self.ended_tasks() + self.untouched_left_out)
    }

    /// The earlier job whose end is the only reason that this one was cancelled.
    pub fn cancelled_by(&self) -> Option<JobId> {
        self.blocking_job_ids.first().filter(|_| self.is_stopped()).copied().map(JobId)
    }

    /// The state of a task that is not live and has no result.
    pub fn untouched_state(&self, task: TaskNumber) -> TaskState {
        let will_run = !self.finished && !self.is_stopped() && self.is_in_round(task);
        if will_run { TaskState::Pending } else { TaskState::Cancelled }
    }

    pub(super) fn count_mut(&mut self, ended: TaskState) -> &mut u64 {
        count_mut(&mut self.counts, ended)
    }

    /// Moves a run's task between its step's counts. `None` is for a task with no result.
    pub(super) fn recount_in_step(
        &mut self,
        task: TaskNumber,
        from: Option<TaskState>,
        to: Option<TaskState>,
    ) {
        let Some(run) = &mut self.run else { return };
        let (step, _) = run.locate(task).expect("a run's task is in a step");
        let counts = &mut run.steps[step].counts;
        from.into_iter().for_each(|state| *count_mut(counts, state) -= 1);
        to.into_iter().for_each(|state| *count_mut(counts, state) += 1);
    }
}

fn ended(counts: &pb::TaskCounts) -> u64 {
    counts.succeeded + counts.failed + counts.cancelled + counts.lost + counts.skipped
}

fn count_mut(counts: &mut pb::TaskCounts, ended: TaskState) -> &mut u64 {
    match ended {
        TaskState::Succeeded => &mut counts.succeeded,
        TaskState::Skipped => &mut counts.skipped,
        TaskState::Cancelled => &mut counts.cancelled,
        TaskState::Lost => &mut counts.lost,
        _ => &mut counts.failed,
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct NodeRecord {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(fixed64, tag = "2")]
    pub process: u64,
    #[prost(string, tag = "3")]
    pub version: String,
    #[prost(message, required, tag = "4")]
    pub capacity: pb::Resources,
    #[prost(string, repeated, tag = "5")]
    pub labels: Vec<String>,
    #[prost(string, repeated, tag = "6")]
    pub capabilities: Vec<String>,
    #[prost(bool, tag = "7")]
    pub drained: bool,
    /// Why it is lost, if it is.
    #[prost(string, optional, tag = "8")]
    pub lost: Option<String>,
}
