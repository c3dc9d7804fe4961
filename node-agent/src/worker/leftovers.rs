//! Decides about the processes that a command leaves behind when it exits.
//!
//! One that reads from a pipe, as behind `> >(xz >out)`, is part of the command's work, and runs
//! to its end with all that it starts. The others get a moment, and are then killed and named.

use std::time::{Duration, Instant};

use procfs::process::FDTarget;
use rustc_hash::FxHashSet;
use rustix::process::{Pid, Signal};

use super::supervise::{KILL_PATIENCE, TREE_INTERVAL};
use crate::processes::{self, Process};

/// The others get SIGTERM once all have slept for `LONGEST_SLEEP`, or after `LONGEST_STAY`.
const LONGEST_SLEEP: Duration = Duration::from_millis(150);
const LONGEST_STAY: Duration = Duration::from_millis(800);
const GRACE: Duration = Duration::from_millis(200);
/// Unless the command itself has a `>(`, a reader may be a server that will never end.
const LONGEST_READER_SLEEP: Duration = Duration::from_secs(5);
/// While only readers are left. The last one's exit is noticed at once.
const READER_INTERVAL: Duration = Duration::from_millis(100);

pub struct Leftovers {
    since: Instant,
    others_active_at: Instant,
    terminated_at: Option<Instant>,
    /// `None` once they have slept for too long, and count among the others.
    readers: Option<Readers>,
    /// The names of those that were killed.
    pub killed: Vec<String>,
}

struct Readers {
    /// A reader stays one after it has closed its pipe.
    known: FxHashSet<Pid>,
    has_substitution: bool,
    active_at: Instant,
    cpu_ticks: u64,
}

impl Leftovers {
    pub fn new(has_substitution: bool, now: Instant) -> Self {
        let known = FxHashSet::default();
        Self {
            since: now,
            others_active_at: now,
            terminated_at: None,
            readers: Some(Readers { known, has_substitution, active_at: now, cpu_ticks: 0 }),
            killed: Vec::new(),
        }
    }

    /// Whether the command's work was still going on at the last check.
    pub fn has_readers(&self) -> bool {
        self.readers.as_ref().is_some_and(|readers| !readers.known.is_empty())
    }

    /// Does what is due, and says how soon to check again. `None` if a process will not die.
    pub fn check(&mut self, now: Instant) -> Option<Duration> {
        let mut others = processes::descendants();
        others.retain(|process| !process.has_ended());
        if self.readers.take_if(|readers| readers.have_stalled(now)).is_some() {
            self.terminated_at = None;
        }
        if let Some(readers) = &mut self.readers {
            readers.take_from(&mut others, now);
        }
        if others.is_empty() {
            return Some(READER_INTERVAL);
        }
        match self.terminated_at {
            None => {
                if others.iter().any(Process::is_active) {
                    self.others_active_at = now;
                }
                if now >= (self.since + LONGEST_STAY).min(self.others_active_at + LONGEST_SLEEP) {
                    self.terminated_at = Some(now);
                    self.signal(&others, &[Signal::TERM, Signal::CONT]);
                }
            }
            Some(then) if now < then + GRACE => {}
            Some(then) if now < then + KILL_PATIENCE || self.has_readers() => {
                self.signal(&others, &[Signal::KILL]);
            }
            Some(_) => return None,
        }
        Some(TREE_INTERVAL)
    }

    fn signal(&mut self, processes: &[Process], signals: &[Signal]) {
        for process in processes {
            signals.iter().for_each(|signal| process.signal(*signal));
            super::wire::note_killed(&mut self.killed, process.name());
        }
    }
}

impl Readers {
    /// Takes the readers out of a list that has parents first.
    fn take_from(&mut self, processes: &mut Vec<Process>, now: Instant) {
        let before = std::mem::take(&mut self.known);
        let (mut cpu_ticks, mut is_active) = (0, false);
        processes.retain(|process| {
            let is_reader = before.contains(&process.pid)
                || process.parent().is_some_and(|parent| self.known.contains(&parent))
                || self.looks_like_one(process);
            if is_reader {
                self.known.insert(process.pid);
                cpu_ticks += process.cpu_ticks();
                is_active = is_active || process.is_active();
            }
            !is_reader
        });
        if std::mem::replace(&mut self.cpu_ticks, cpu_ticks) != cpu_ticks || is_active {
            self.active_at = now;
        }
    }

    fn looks_like_one(&self, process: &Process) -> bool {
        match process.stdin() {
            Some(FDTarget::Pipe(_)) => true,
            Some(FDTarget::Path(path)) if path.as_os_str() == "/dev/null" => false,
            // It may have read all and gone on, as in `>(cat >a; xz <a >b)`. What bash starts with
            // `&` ignores SIGINT.
            _ => {
                self.has_substitution
                    && !process.ignores(Signal::INT)
                    && !process.is_in_another_session()
            }
        }
    }

    fn have_stalled(&self, now: Instant) -> bool {
        !self.has_substitution
            && !self.known.is_empty()
            && now >= self.active_at + LONGEST_READER_SLEEP
    }
}
