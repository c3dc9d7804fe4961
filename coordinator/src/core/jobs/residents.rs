//! A job whose residents answer in lines finishes only once they have ended.
//!
//! If one of them has printed a line too many unseen, its last answer is left over then.

use cluster_proto::pb;

use super::Job;
use crate::core::{Stop, Turn};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Residents {
    Working,
    Ending,
    Ended,
}

impl Job {
    pub fn residents(&self) -> Residents {
        self.residents
    }

    pub fn on_residents_ended(&mut self) {
        self.residents = Residents::Ended;
    }

    pub fn fail_as_out_of_step(&mut self, node: &str, turn: &mut Turn) {
        if self.answers_in_lines() {
            self.record.out_of_step = true;
            let reason = format!(
                "a resident on {node} left a line that answers no item, so a task may have \
                 another's result"
            );
            self.stop(Stop::Halted, reason, turn);
        }
    }

    /// For a job that has no task left.
    pub(super) fn waits_for_residents(&mut self) -> bool {
        let waits = self.answers_in_lines()
            && self.residents != Residents::Ended
            && !self.record.is_stopped();
        if waits {
            self.residents = Residents::Ending;
        }
        waits
    }

    fn answers_in_lines(&self) -> bool {
        self.spec.wire().resident() == pb::Resident::Lines
    }
}
