//! Watches a started stage until none of its processes is left: collects their output, holds them
//! to their limits, and kills them when they must go.

use std::{
    os::{fd::AsFd, unix::process::ExitStatusExt},
    process::ExitStatus,
    time::{Duration, Instant},
};

use cluster_proto::pb::{self, Cause};
use rustix::{
    event::{PollFd, PollFlags, Timespec},
    process::Signal,
};

use super::{
    Worker,
    capture::Capture,
    start::Started,
    wire::{Ended, Offsets, Order, Reply},
};
use crate::{
    processes::{self, Process},
    sys::{self, Reaped},
};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// What a command leaves running may be finishing its work, as in `make > >(gzip >log.gz)`. It gets
/// SIGTERM once it has slept for `LEFTOVER_SLEEP`, or at the latest after `LEFTOVER_TIME`.
const LEFTOVER_SLEEP: Duration = Duration::from_millis(150);
const LEFTOVER_TIME: Duration = Duration::from_millis(800);
const LEFTOVER_GRACE: Duration = Duration::from_millis(200);
/// A process may outlive SIGKILL: it hangs on a disk, or has become another user.
const KILL_PATIENCE: Duration = Duration::from_secs(10);
const STOP_ORDER_WAIT: Duration = Duration::from_millis(250);
const TREE_INTERVAL: Duration = Duration::from_millis(15);
const MEMORY_INTERVAL: Duration = Duration::from_millis(100);
/// Empties the largest pipe, yet ends if a process outside the task keeps writing to it.
const LAST_READS: usize = 64;

pub struct Limits {
    pub time: Option<Duration>,
    pub memory_bytes: Option<u64>,
}

pub struct Supervisor<'a> {
    worker: &'a mut Worker,
    started: Started,
    capture: Capture<'a>,
    limits: Limits,
    phase: Phase,
    /// When the phase next needs a look, if ever.
    next_check: Option<Instant>,
    /// The first of the command's own end and a reason to kill it.
    outcome: Option<pb::Outcome>,
    usage: pb::StageUsage,
    wanted_output: Option<Offsets>,
    told_to_kill: bool,
}

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// The command has exited, and has left processes behind.
    Lingering {
        since: Instant,
        last_active: Instant,
    },
    Terminating,
    Killing {
        since: Instant,
    },
}

impl<'a> Supervisor<'a> {
    pub fn new(
        worker: &'a mut Worker,
        started: Started,
        capture: Capture<'a>,
        limits: Limits,
    ) -> Self {
        Self {
            worker,
            started,
            capture,
            limits,
            phase: Phase::Running,
            next_check: None,
            outcome: None,
            usage: pb::StageUsage::default(),
            wanted_output: None,
            told_to_kill: false,
        }
    }

    pub fn run(mut self) -> Ended {
        self.next_check = self.next_limit_check(self.started.at);
        let retiring = loop {
            self.obey_orders();
            let now = Instant::now();
            if self.next_check.is_some_and(|check| check <= now) && !self.check(now) {
                break true;
            }
            let timeout = self.next_check.map(|check| check.saturating_duration_since(now));
            let [child_ended, ordered, stdout, stderr] = self.wait(timeout);
            self.read_output([stdout, stderr]);
            if child_ended && !self.reap() {
                break false;
            }
            if ordered {
                self.worker.channel.receive(&mut self.worker.buffer);
            }
        };
        for _ in 0..LAST_READS {
            match self.wait(Some(Duration::ZERO)) {
                [_, _, false, false] => break,
                [_, _, stdout, stderr] => self.read_output([stdout, stderr]),
            }
        }
        if self.was_stopped_with_agent() {
            self.outcome = Some(pb::Outcome::new(Cause::Cancelled, ""));
        }
        let (outcome, output) = match self.capture.finish() {
            Ok(output) => (self.outcome.unwrap_or_default(), output),
            Err(failure) => (failure, Default::default()),
        };
        Ended { outcome, usage: self.usage, output, spare_directory_filled: None, retiring }
    }

    /// A shutdown, or Slurm, signals the agent and its tasks together. That is no fault of the
    /// task's, though its death may be noticed before the agent's order to kill it.
    fn was_stopped_with_agent(&mut self) -> bool {
        let signal = self.outcome.as_ref().and_then(|outcome| outcome.signal);
        if !matches!(signal, Some(libc::SIGTERM | libc::SIGHUP | libc::SIGINT)) {
            return false;
        }
        let deadline = Instant::now() + STOP_ORDER_WAIT;
        self.obey_orders();
        while !self.told_to_kill && !self.worker.channel.is_closed() && Instant::now() < deadline {
            let left = Timespec::try_from(deadline - Instant::now()).unwrap_or_default();
            let mut orders = [PollFd::new(&self.worker.channel, PollFlags::IN)];
            if rustix::event::poll(&mut orders, Some(&left)) == Ok(1) {
                self.worker.channel.receive(&mut self.worker.buffer);
                self.obey_orders();
            }
        }
        self.told_to_kill
    }

    /// Which are readable: child signals, orders, standard output, standard error.
    fn wait(&self, timeout: Option<Duration>) -> [bool; 4] {
        let Worker { child_signals, channel, .. } = &*self.worker;
        let [stdout, stderr] = &self.started.readers;
        // A closed channel is always readable, so another descriptor takes its place.
        let orders = if channel.is_closed() { child_signals.as_fd() } else { channel.as_fd() };
        let mut fds = [child_signals.as_fd(), orders, stdout.as_fd(), stderr.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // An interrupted call finds nothing ready, and is made again.
        let _ = rustix::event::poll(&mut fds, timeout.as_ref());
        let mut ready = fds.map(|fd| !fd.revents().is_empty());
        ready[1] &= !channel.is_closed();
        ready
    }

    fn read_output(&mut self, ready: [bool; 2]) {
        for index in (0..2).filter(|index| ready[*index]) {
            self.capture.read(index, &self.started.readers[index], &mut self.worker.buffer);
        }
    }

    fn obey_orders(&mut self) {
        while let Some(order) = self.worker.channel.next_order() {
            match order {
                Order::Kill(()) => self.told_to_kill = true,
                Order::Read(offsets) => self.wanted_output = Some(offsets),
                // The agent sends these only to an idle worker.
                Order::Job(_) | Order::Stage(_) => {}
            }
        }
        let pieces = self.wanted_output.map(|offsets| self.capture.pieces_after(offsets));
        if let Some(pieces) = pieces.filter(|pieces| !pieces.is_empty()) {
            self.wanted_output = None;
            self.worker.channel.send(&Reply { pieces, ended: None });
        }
        let must_end = self.told_to_kill || self.capture.has_failed();
        if (must_end || self.worker.channel.is_closed()) && matches!(self.phase, Phase::Running) {
            self.decide(pb::Outcome::new(Cause::Cancelled, ""));
            self.terminate(GRACE);
        }
    }

    /// Collects the children that have ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        // One `signalfd_siginfo`: SIGCHLD is pending at most once.
        let _ = rustix::io::read(&self.worker.child_signals, &mut [0; 128]);
        loop {
            let child = match sys::reap() {
                Reaped::Child(child) => child,
                Reaped::NotYet => return true,
                Reaped::NoneLeft => return false,
            };
            self.usage.cpu_micros += child.cpu_micros;
            self.usage.preemptions += child.preemptions;
            self.usage.peak_memory_bytes =
                self.usage.peak_memory_bytes.max(child.peak_memory_bytes);
            if child.pid == self.started.pid && matches!(self.phase, Phase::Running) {
                self.decide(outcome_of(child.status));
                let now = Instant::now();
                self.phase = Phase::Lingering { since: now, last_active: now };
                self.next_check = Some(now + TREE_INTERVAL);
            }
        }
    }

    fn decide(&mut self, outcome: pb::Outcome) {
        self.usage.wall_micros = self.started.at.elapsed().as_micros() as u64;
        self.outcome = Some(outcome);
    }

    /// Does what the phase has due, and says whether there is any use in waiting on.
    fn check(&mut self, now: Instant) -> bool {
        self.next_check = Some(now + TREE_INTERVAL);
        match self.phase {
            Phase::Running => self.enforce_limits(now),
            Phase::Lingering { since, last_active } => {
                if processes::descendants().iter().any(|process| process.active) {
                    self.phase = Phase::Lingering { since, last_active: now };
                }
                if now >= since + LEFTOVER_TIME || now >= last_active + LEFTOVER_SLEEP {
                    self.terminate(LEFTOVER_GRACE);
                }
            }
            Phase::Terminating => {
                self.phase = Phase::Killing { since: now };
                signal_all(&[Signal::KILL]);
            }
            // Again and again, since a process can fork between the listing and the signal.
            Phase::Killing { since } if now < since + KILL_PATIENCE => signal_all(&[Signal::KILL]),
            Phase::Killing { .. } => return false,
        }
        true
    }

    fn enforce_limits(&mut self, now: Instant) {
        self.next_check = self.next_limit_check(now);
        if self.times_out_at().is_some_and(|deadline| deadline <= now) {
            self.decide(pb::Outcome::new(Cause::TimedOut, ""));
            self.terminate(GRACE);
        } else if let Some(limit) = self.limits.memory_bytes
            && let Some(used) = memory_beyond(limit)
        {
            let detail = format!(
                "it used {} MiB, and --mem allows {} MiB",
                used.div_ceil(1 << 20),
                limit >> 20
            );
            self.usage.peak_memory_bytes = self.usage.peak_memory_bytes.max(used);
            self.decide(pb::Outcome::new(Cause::OutOfMemory, detail));
            // Little grace, in which it would go on growing.
            self.terminate(MEMORY_INTERVAL);
        }
    }

    fn times_out_at(&self) -> Option<Instant> {
        self.started.at.checked_add(self.limits.time?)
    }

    fn next_limit_check(&self, now: Instant) -> Option<Instant> {
        let memory = self.limits.memory_bytes.map(|_| now + MEMORY_INTERVAL);
        self.times_out_at().into_iter().chain(memory).min()
    }

    fn terminate(&mut self, grace: Duration) {
        // A stopped process cannot act on SIGTERM.
        signal_all(&[Signal::TERM, Signal::CONT]);
        self.phase = Phase::Terminating;
        self.next_check = Some(Instant::now() + grace);
    }
}

fn signal_all(signals: &[Signal]) {
    for process in processes::descendants() {
        signals.iter().for_each(|signal| process.signal(*signal));
    }
}

/// The memory that the stage's processes use, if that is more than `limit`.
fn memory_beyond(limit: u64) -> Option<u64> {
    let tree = processes::descendants();
    let resident = |process: &Process| process.resident_pages * sys::page_bytes();
    // Resident sizes are quick to read, and overstate by counting shared pages many times.
    if tree.iter().map(resident).sum::<u64>() <= limit {
        return None;
    }
    let exact = tree.iter().map(|process| process.own_memory_bytes().unwrap_or(0)).sum();
    (exact > limit).then_some(exact)
}

fn outcome_of(status: ExitStatus) -> pb::Outcome {
    let cause = match status.code() {
        Some(0) => Cause::Succeeded,
        Some(_) => Cause::Exited,
        None => Cause::Signalled,
    };
    pb::Outcome { exit_code: status.code(), signal: status.signal(), ..pb::Outcome::new(cause, "") }
}
