//! Watches a started stage until none of its processes is left: collects their output, enforces
//! their limits, and kills them when they must go.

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
    cgroup::Cgroup,
    execution::Execution,
    leftovers::Leftovers,
    wire::{Ended, Offsets, Order, Reply},
};
use crate::{
    core::{NOTICE_SIGNAL, fatal_signal},
    processes::{self, memory_beyond},
    sys::{self, Reaped},
};

/// From SIGTERM to SIGKILL.
pub const GRACE: Duration = Duration::from_secs(2);

/// A process may outlive SIGKILL: it hangs on a disk, or has become another user.
pub const KILL_PATIENCE: Duration = Duration::from_secs(10);
pub const STOP_ORDER_WAIT: Duration = Duration::from_millis(250);
pub const TREE_INTERVAL: Duration = Duration::from_millis(15);
const MEMORY_INTERVAL: Duration = Duration::from_millis(100);
/// For a long stage in a cgroup, where a look at its memory enforces nothing.
const LONGEST_MEMORY_INTERVAL: Duration = Duration::from_secs(1);
/// Empties the largest pipe, yet ends if a process outside the task keeps writing to it.
pub const LAST_READS: usize = 64;

pub struct Limits {
    pub time: Option<Duration>,
    pub memory_bytes: Option<u64>,
}

pub struct Supervisor<'a> {
    worker: &'a mut Worker,
    execution: Execution<'a>,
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
    /// Whether the worker itself was sent a signal to stop.
    was_signalled: bool,
    leftovers: Option<Leftovers>,
}

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// The command has exited, and has left processes behind.
    Lingering,
    Terminating,
    Killing {
        since: Instant,
    },
}

impl<'a> Supervisor<'a> {
    pub fn new(
        worker: &'a mut Worker,
        execution: Execution<'a>,
        capture: Capture<'a>,
        limits: Limits,
    ) -> Self {
        Self {
            worker,
            execution,
            capture,
            limits,
            phase: Phase::Running,
            next_check: None,
            outcome: None,
            usage: pb::StageUsage::default(),
            wanted_output: None,
            told_to_kill: false,
            was_signalled: false,
            leftovers: None,
        }
    }

    pub fn run(mut self) -> Ended {
        self.next_check = self.next_limit_check(self.execution.began);
        self.end_if_not_started();
        let retiring = loop {
            self.obey_orders();
            let now = Instant::now();
            if self.next_check.is_some_and(|check| check <= now) && !self.check(now) {
                break true;
            }
            let timeout = self.next_check.map(|check| check.saturating_duration_since(now));
            let [signalled, ordered, stdout, stderr] = self.wait(timeout);
            self.read_output([stdout, stderr]);
            if signalled && !self.reap() {
                break false;
            }
            if ordered {
                self.worker.channel.receive(&mut self.worker.buffer);
            }
        };
        self.empty_pipes();
        if self.leftovers.as_ref().is_some_and(Leftovers::has_readers) {
            self.usage.wall_micros = self.execution.began.elapsed().as_micros() as u64;
        }
        if self.was_stopped_with_agent() {
            self.outcome = Some(pb::Outcome::new(Cause::Cancelled, ""));
        }
        self.worker.may_go_on = !(self.was_signalled
            || self.told_to_kill
            || retiring
            || self.worker.channel.is_closed());
        let (outcome, output) = match self.capture.finish() {
            Ok(output) => (self.outcome.unwrap_or_default(), output),
            Err(failure) => (failure, Default::default()),
        };
        let killed = self.leftovers.map(|leftovers| leftovers.killed).unwrap_or_default();
        Ended { outcome, usage: self.usage, output, retiring, killed, ..Ended::default() }
    }

    /// A shutdown, or Slurm, signals the agent and its tasks together. That is no fault of the
    /// task's, though its death may be noticed before the agent's order to kill it.
    fn was_stopped_with_agent(&mut self) -> bool {
        if !self.was_signalled && !self.outcome.as_ref().is_some_and(shows_stop_signal) {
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

    /// Which are readable: signals, orders, standard output, standard error.
    fn wait(&self, timeout: Option<Duration>) -> [bool; 4] {
        let Worker { signals, channel, .. } = &*self.worker;
        let [stdout, stderr] = self.execution.readers();
        // A closed channel is always readable, so another descriptor takes its place.
        let orders = if channel.is_closed() { signals.as_fd() } else { channel.as_fd() };
        let mut fds = [signals.as_fd(), orders, stdout.as_fd(), stderr.as_fd()]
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
            self.capture.read(index, &self.execution.readers()[index], &mut self.worker.buffer);
        }
    }

    fn empty_pipes(&mut self) {
        for _ in 0..LAST_READS {
            match self.wait(Some(Duration::ZERO)) {
                [_, _, false, false] => break,
                [_, _, stdout, stderr] => self.read_output([stdout, stderr]),
            }
        }
    }

    fn obey_orders(&mut self) {
        while let Some(order) = self.worker.channel.next_order() {
            match order {
                Order::Kill(run) => self.told_to_kill |= run == self.capture.run,
                Order::Read(offsets) if offsets.run == self.capture.run => {
                    self.wanted_output = Some(offsets)
                }
                Order::Read(_) => {}
                // The agent sends these only to an idle worker.
                Order::Job(_) | Order::Stage(_) => {}
            }
        }
        let pieces = self.wanted_output.map(|offsets| self.capture.pieces_after(offsets));
        if let Some(pieces) = pieces.filter(|pieces| !pieces.is_empty()) {
            self.wanted_output = None;
            self.worker.channel.send(&Reply { pieces, ..Reply::default() });
        }
        let must_end = self.told_to_kill || self.capture.has_failed();
        let goes_on = matches!(self.phase, Phase::Running | Phase::Lingering);
        if (must_end || self.worker.channel.is_closed()) && goes_on {
            self.decide(pb::Outcome::new(Cause::Cancelled, ""));
            self.terminate(GRACE);
        }
    }

    /// Collects the children that have ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        self.take_signals();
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
            if self.execution.note_end(child.pid, child.status) {
                self.on_pipeline_ended();
            }
        }
    }

    fn take_signals(&mut self) {
        for signal in sys::take_signals(&self.worker.signals) {
            self.was_signalled |= sys::STOP_SIGNALS.contains(&signal);
            if let Some(status) = self.execution.note_signal(signal) {
                self.on_command_ended(status);
            }
        }
    }

    fn on_pipeline_ended(&mut self) {
        if self.execution.stands_for_shell() {
            // What ended the pipeline may have been sent to its whole group.
            self.take_signals();
            if self.outcome.is_some() {
                return;
            }
            if let Some((outcome, _)) = self.worker.cgroup.as_mut().and_then(Cgroup::overrun) {
                self.decide(outcome);
                return self.terminate(Duration::ZERO);
            }
        }
        if let Some(message) = self.execution.signal_message() {
            self.empty_pipes();
            self.capture.append(1, &message);
        }
        match self.execution.go_on(self.worker) {
            Some(status) => self.on_command_ended(status),
            None => self.end_if_not_started(),
        }
    }

    fn end_if_not_started(&mut self) {
        if let Some(failure) = self.execution.failure.take() {
            self.decide(failure.outcome);
            self.terminate(GRACE);
        }
    }

    fn on_command_ended(&mut self, status: ExitStatus) {
        let Some(outcome) = &mut self.outcome else {
            self.decide(outcome_of(status));
            let now = Instant::now();
            let since = now + self.execution.tidying_time();
            self.phase = Phase::Lingering;
            self.leftovers = Some(Leftovers::new(self.execution.has_substitution, since));
            self.next_check = Some(now);
            return;
        };
        if outcome.signal.is_some() {
            outcome.signal = status.signal().or(outcome.signal);
        }
    }

    fn decide(&mut self, outcome: pb::Outcome) {
        self.usage.wall_micros = self.execution.began.elapsed().as_micros() as u64;
        self.outcome = Some(outcome);
        self.execution.abandon_line();
    }

    /// Does what the phase has due, and says whether there is any use in waiting on.
    fn check(&mut self, now: Instant) -> bool {
        self.next_check = Some(now + TREE_INTERVAL);
        match self.phase {
            Phase::Running => {
                self.next_check = self.next_limit_check(now);
                self.enforce_limits(now);
            }
            Phase::Lingering => {
                let leftovers = self.leftovers.as_mut().expect("the command has ended");
                let Some(pause) = leftovers.check(now) else {
                    self.worker.cgroup.iter_mut().for_each(Cgroup::kill);
                    return false;
                };
                self.next_check = Some(now + pause);
                if leftovers.has_readers() {
                    self.enforce_limits(now);
                }
            }
            Phase::Terminating => {
                self.phase = Phase::Killing { since: now };
                self.worker.cgroup.iter_mut().for_each(Cgroup::kill);
                signal_all(&[Signal::KILL]);
            }
            // Again and again, since a process can fork between the listing and the signal.
            Phase::Killing { since } if now < since + KILL_PATIENCE => signal_all(&[Signal::KILL]),
            Phase::Killing { .. } => return false,
        }
        true
    }

    fn enforce_limits(&mut self, now: Instant) {
        // The signal stands unless another one ends the command.
        let beyond = |cause, detail| pb::Outcome {
            signal: Some(libc::SIGTERM),
            ..pb::Outcome::new(cause, detail)
        };
        if self.times_out_at().is_some_and(|deadline| deadline <= now) {
            self.decide(beyond(Cause::TimedOut, String::new()));
            self.terminate(GRACE);
        } else if let Some(cgroup) = &self.worker.cgroup {
            self.usage.peak_memory_bytes = self.usage.peak_memory_bytes.max(cgroup.used_bytes());
        } else if let Some(limit) = self.limits.memory_bytes
            && let Some(used) = memory_beyond(limit)
        {
            let detail = format!(
                "it used {} MiB, and --mem allows {} MiB",
                used.div_ceil(1 << 20),
                limit >> 20
            );
            self.usage.peak_memory_bytes = self.usage.peak_memory_bytes.max(used);
            self.decide(beyond(Cause::OutOfMemory, detail));
            // Little grace, in which it would go on growing.
            self.terminate(MEMORY_INTERVAL);
        }
    }

    fn times_out_at(&self) -> Option<Instant> {
        self.execution.began.checked_add(self.limits.time?)
    }

    fn next_limit_check(&self, now: Instant) -> Option<Instant> {
        let tenth = (now - self.execution.began) / 10;
        let memory = match self.worker.cgroup {
            Some(_) => Some(now + tenth.clamp(MEMORY_INTERVAL, LONGEST_MEMORY_INTERVAL)),
            None => self.limits.memory_bytes.map(|_| now + MEMORY_INTERVAL),
        };
        self.times_out_at().into_iter().chain(memory).min()
    }

    fn terminate(&mut self, grace: Duration) {
        // A stopped process cannot act on SIGTERM.
        signal_all(&[Signal::TERM, Signal::CONT]);
        self.phase = Phase::Terminating;
        self.next_check = Some(Instant::now() + grace);
    }
}

/// Whether it died of a signal that the agent may be about to hear of too.
pub fn shows_stop_signal(outcome: &pb::Outcome) -> bool {
    fatal_signal(outcome).is_some_and(|it| it == NOTICE_SIGNAL || sys::STOP_SIGNALS.contains(&it))
}

fn signal_all(signals: &[Signal]) {
    for process in processes::descendants() {
        signals.iter().for_each(|signal| process.signal(*signal));
    }
}

pub fn outcome_of(status: ExitStatus) -> pb::Outcome {
    let cause = match status.code() {
        Some(0) => Cause::Succeeded,
        Some(_) => Cause::Exited,
        None => Cause::Signalled,
    };
    pb::Outcome { exit_code: status.code(), signal: status.signal(), ..pb::Outcome::new(cause, "") }
}
