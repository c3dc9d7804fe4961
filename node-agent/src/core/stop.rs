//! Leaving the cluster, on request or after idling: hand work back, say goodbye, exit.

use std::time::Duration;

use cluster_proto::pb;

use super::{
    Core, Effect, RunId,
    task::{Ending, Phase},
};

/// Finished tasks get this long to upload, since that saves running them again.
const UPLOAD_GRACE: Duration = Duration::from_secs(5);
/// After this the agent exits, whether or not the coordinator has answered.
const STOP_LIMIT: Duration = Duration::from_secs(8);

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
            Life::Working { idle_since } => idle_since?.checked_add(self.settings.idle_timeout?),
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
        // An idle timeout marks a machine that comes and goes, each time under a new name.
        let forget = self.settings.idle_timeout.is_some();
        (stopping && all_told).then_some(pb::Goodbye { forget })
    }

    pub(super) fn exit_if_done(&mut self, effects: &mut Vec<Effect>) {
        let Life::Stopping { since } = self.life else { return };
        if (self.session.is_closed() && self.tasks.is_empty()) || since + STOP_LIMIT <= self.now {
            self.life = Life::Exited;
            effects.push(Effect::Exit);
        }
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
