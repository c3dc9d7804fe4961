//! Leaving the cluster, on request, after idling or at a deadline: hand work back, say goodbye, exit.

use std::time::Duration;

use cluster_proto::pb::{self, Cause};

use super::{
    Core, Effect, RunId,
    task::{Ending, Phase},
};

/// Finished tasks get this long to upload, since that saves running them again.
const UPLOAD_GRACE: Duration = Duration::from_secs(5);
/// After this the agent exits, whether or not the coordinator has answered.
const STOP_LIMIT: Duration = Duration::from_secs(8);

/// The last tenth of a lifetime is for leaving, but no more than this.
const TIME_TO_LEAVE: Duration = Duration::from_secs(70);

/// By this a machine's owner gives notice. Slurm sends it to the agent's tasks too.
pub const NOTICE_SIGNAL: i32 = libc::SIGUSR1;

/// The signal that a command died of, unless its worker sent that.
pub fn fatal_signal(outcome: &pb::Outcome) -> Option<i32> {
    // A shell passes a signal on as an exit status.
    let signal = outcome.signal.or(outcome.exit_code.map(|code| code - 128));
    signal.filter(|_| matches!(outcome.cause(), Cause::Signalled | Cause::Exited))
}

/// What is known beforehand of the agent's leaving.
#[derive(Default)]
pub struct Departure {
    stop_at: Option<Duration>,
    pub has_notice: bool,
}

impl Departure {
    pub fn set_lifetime(&mut self, left: Duration, now: Duration) {
        self.stop_at = now.checked_add(left - TIME_TO_LEAVE.min(left / 10));
    }

    pub fn has_killed(&self, outcome: &pb::Outcome) -> bool {
        self.has_notice && fatal_signal(outcome) == Some(NOTICE_SIGNAL)
    }

    pub fn time_left(&self, now: Duration) -> Option<Duration> {
        self.stop_at.map(|at| at.saturating_sub(now))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Working { idle_since: Option<Duration> },
    Stopping { since: Duration },
    Exited,
}

impl Core {
    pub(super) fn begin_stopping(&mut self, effects: &mut Vec<Effect>) {
        if !matches!(self.life, Life::Working { .. }) {
            return;
        }
        self.life = Life::Stopping { since: self.now };
        if self.is_empty() && !self.session.is_open() {
            self.session.close();
        }
        self.session.skip_back_off(self.now);
        for run in self.sorted_runs() {
            match self.tasks[&run].phase {
                Phase::Queued(_) => self.give_back(run, effects),
                Phase::Finishing => {}
                _ => self.cut_short(run, Ending::NodeStopped, effects),
            }
        }
    }

    pub(super) fn watch_life(&mut self, effects: &mut Vec<Effect>) {
        match self.life {
            Life::Working { idle_since } => {
                self.return_what_cannot_finish(effects);
                let idle_since = self.is_empty().then(|| idle_since.unwrap_or(self.now));
                self.life = Life::Working { idle_since };
                if self.life_deadline().is_some_and(|deadline| deadline <= self.now) {
                    self.begin_stopping(effects);
                }
            }
            Life::Stopping { since } => {
                if self.session.is_closed() || since + UPLOAD_GRACE <= self.now {
                    self.abandon_uploads(effects);
                }
            }
            Life::Exited => {}
        }
    }

    pub(super) fn life_deadline(&self) -> Option<Duration> {
        match self.life {
            Life::Working { .. } if self.departure.has_notice && self.is_empty() => Some(self.now),
            Life::Working { idle_since } => {
                let idle = || idle_since?.checked_add(self.settings.idle_timeout?);
                idle().into_iter().chain(self.departure.stop_at).min()
            }
            Life::Stopping { since } if self.now < since + UPLOAD_GRACE => {
                Some(since + UPLOAD_GRACE)
            }
            Life::Stopping { since } => Some(since + STOP_LIMIT),
            Life::Exited => None,
        }
    }

    /// The goodbye, once there is nothing else left to tell.
    pub(super) fn goodbye(&self) -> Option<pb::Goodbye> {
        let stopping = matches!(self.life, Life::Stopping { .. });
        let all_told = self.tasks.is_empty() && self.outbox.unsent() == 0;
        // Each of these marks a machine that comes and goes, each time under a new name.
        let Departure { stop_at, has_notice } = self.departure;
        let forget = self.settings.idle_timeout.is_some() || stop_at.is_some() || has_notice;
        (stopping && all_told).then_some(pb::Goodbye { forget })
    }

    pub(super) fn exit_if_done(&mut self, effects: &mut Vec<Effect>) {
        let Life::Stopping { since } = self.life else { return };
        if (self.session.is_closed() && self.tasks.is_empty()) || since + STOP_LIMIT <= self.now {
            self.life = Life::Exited;
            effects.push(Effect::Exit);
        }
    }

    fn return_what_cannot_finish(&mut self, effects: &mut Vec<Effect>) {
        let (left, has_notice) = (self.departure.time_left(self.now), self.departure.has_notice);
        if self.queued == 0 || (left.is_none() && !has_notice) {
            return;
        }
        let unfit = self.active.all.iter().map(|key| &self.jobs[key]).filter(|job| {
            (has_notice && !job.spec.wire().broadcast)
                || left.is_some_and(|left| job.spec.outlasts(left))
        });
        let runs: Vec<RunId> = unfit.flat_map(|job| &job.queue).map(|&(_, run)| run).collect();
        runs.into_iter().for_each(|run| self.give_back(run, effects));
    }

    fn abandon_uploads(&mut self, effects: &mut Vec<Effect>) {
        for run in self.sorted_runs() {
            let task = &self.tasks[&run];
            if task.phase == Phase::Finishing {
                self.abandon(run, task.ending.unwrap_or(Ending::NodeStopped).outcome(), effects);
            }
        }
    }

    fn sorted_runs(&self) -> Vec<RunId> {
        let mut runs: Vec<RunId> = self.tasks.keys().copied().collect();
        runs.sort_unstable();
        runs
    }
}
