//! One task's turn with a resident: hands over the item, reads the answer, and keeps the limits.

use std::{
    io::{Read, Write},
    os::{fd::AsFd, unix::process::ExitStatusExt},
    thread,
    time::{Duration, Instant},
};

use cluster_proto::pb::{self, Cause};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::{
    Resident,
    messages::{Answer, LATE_LINE, TOO_MANY_LINES},
    reading::{Activity, SURVEY_AFTER},
};
use crate::{
    processes::{self, Process, memory_beyond},
    sys,
    worker::{
        Worker,
        capture::Capture,
        job::Job,
        supervise::{
            GRACE, LAST_READS, Limits, STOP_ORDER_WAIT, TREE_INTERVAL, outcome_of,
            shows_stop_signal,
        },
        wire::{self, Ended, Offsets, Order, Reply},
    },
};

const MEASURE_INTERVAL: Duration = Duration::from_millis(100);
/// One that says when it is ready has this long for that, even under a shorter timeout.
const TIME_TO_START: Duration = Duration::from_secs(600);
/// One that may yet answer gets only a hint, after this long.
const SILENCE_BEFORE_HINT: Duration = Duration::from_secs(2);

const FLUSH: &str = "it must print a line for each item and flush it, as with `python3 -u`, \
                     `sed -u` or `stdbuf -oL`";
const BLIND: &str = "a resident is not seen to come to rest between items, so a second line for \
                     one item could pass for the next one's answer";

pub struct Exchange<'a> {
    worker: &'a mut Worker,
    resident: &'a mut Resident,
    capture: Capture<'a>,
    limits: Limits,
    answer: Answer,
    is_framed: bool,
    began: Instant,
    times_out_at: Option<Instant>,
    answered_at: Option<Instant>,
    /// Whether the last look found that it could never answer.
    seemed_stuck: bool,
    has_hinted: bool,
    usage: pb::StageUsage,
    wanted_output: Option<Offsets>,
    told_to_kill: bool,
    was_signalled: bool,
}

/// An outcome that is the resident's end too.
type Fatal = pb::Outcome;

impl<'a> Exchange<'a> {
    pub fn new(
        worker: &'a mut Worker,
        resident: &'a mut Resident,
        job: &'a Job,
        stage: &wire::Stage,
        is_new: bool,
    ) -> Self {
        let (began, limits) = (Instant::now(), job.limits(stage));
        let is_framed = job.spec.wire().resident() == pb::Resident::Frames;
        let least = if is_framed && is_new { TIME_TO_START } else { Duration::ZERO };
        Self {
            worker,
            resident,
            capture: Capture::new(wire::Output::default(), &job.spill_prefix, stage.run),
            times_out_at: limits.time.and_then(|time| began.checked_add(time.max(least))),
            limits,
            answer: if is_framed { Answer::Header(Vec::new()) } else { Answer::Line },
            is_framed,
            began,
            answered_at: None,
            seemed_stuck: false,
            has_hinted: false,
            usage: pb::StageUsage::default(),
            wanted_output: None,
            told_to_kill: false,
            was_signalled: false,
        }
    }

    pub fn run(mut self, message: &[u8]) -> Ended {
        let answered = self.converse(message);
        self.usage.wall_micros = self.began.elapsed().as_micros() as u64;
        self.resident.has_answered = true;
        let (outcome, retiring) = match answered {
            Ok(outcome) if self.resident.status.is_none() => (outcome, false),
            Ok(outcome) | Err(outcome) => self.end_resident(outcome),
        };
        let is_stopping = self.was_signalled || self.told_to_kill || retiring;
        self.worker.may_go_on = !(is_stopping || self.worker.channel.is_closed());
        let (outcome, output) = match self.capture.finish() {
            Ok(output) => (outcome, output),
            Err(failure) => (failure, Default::default()),
        };
        Ended { outcome, usage: self.usage, output, retiring, ..Ended::default() }
    }

    fn converse(&mut self, mut unsent: &[u8]) -> Result<pb::Outcome, Fatal> {
        if !self.is_framed && self.resident.has_answered && self.wait(Duration::ZERO, false)[2] {
            // Another try would hide that a result which stands may be wrong.
            return Err(pb::Outcome::new(Cause::BadInput, LATE_LINE));
        }
        loop {
            self.send(&mut unsent);
            self.obey_orders();
            if self.told_to_kill || self.capture.has_failed() || self.worker.channel.is_closed() {
                return Err(pb::Outcome::new(Cause::Cancelled, ""));
            }
            let now = Instant::now();
            let mut pause = self.enforce_limits(now)?;
            if let Some(answered_at) = self.answered_at {
                // It is usually back at its input within microseconds.
                let waited = now - answered_at;
                // Even the shortest sleep lasts 50 µs.
                let is_soon = waited < SURVEY_AFTER / 5;
                pause = if is_soon { Duration::ZERO } else { pause.min(waited / 2) };
                thread::yield_now();
            }
            let [signalled, ordered, stdout, stderr] = self.wait(pause, !unsent.is_empty());
            self.read([stdout, stderr])?;
            if ordered {
                self.worker.channel.receive(&mut self.worker.buffer);
            }
            if signalled {
                let signals = sys::take_signals(&self.worker.signals);
                self.was_signalled |= signals.iter().any(|it| sys::STOP_SIGNALS.contains(it));
                self.resident.reap();
            }
            if let Some(status) = self.resident.status {
                self.empty_pipes()?;
                return match (outcome_of(status), &self.answer) {
                    (_, &Answer::Whole { succeeded }) if status.success() || self.is_framed => {
                        Ok(answered(succeeded))
                    }
                    _ if status.success() => Err(fault("the resident exited without an answer")),
                    (outcome, _) => Err(outcome),
                };
            }
            if let Answer::Whole { succeeded } = self.answer
                && (self.is_framed || self.has_settled()?)
            {
                self.empty_pipes()?;
                return Ok(answered(succeeded));
            }
        }
    }

    /// Writes what the pipe will take. If nobody reads it any more, the resident's end will tell.
    fn send(&mut self, unsent: &mut &[u8]) {
        let Some(input) = self.resident.input.as_mut().filter(|_| !unsent.is_empty()) else {
            return;
        };
        match input.write(unsent) {
            Ok(count) => *unsent = &unsent[count..],
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            Err(_) => *unsent = &[],
        }
    }

    /// Which are readable: signals, orders, standard output, standard error.
    fn wait(&self, pause: Duration, has_unsent: bool) -> [bool; 4] {
        let Worker { signals, channel, .. } = &*self.worker;
        let [stdout, stderr] = &self.resident.readers;
        let input = self.resident.input.as_ref().filter(|_| has_unsent);
        let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        let mut fds = [
            readable(signals.as_fd()),
            readable(channel.as_fd()),
            readable(stdout.as_fd()),
            readable(stderr.as_fd()),
            input.map_or(readable(signals.as_fd()), |input| PollFd::new(input, PollFlags::OUT)),
        ];
        // An interrupted call finds nothing ready, and is made again.
        let _ = rustix::event::poll(&mut fds, Timespec::try_from(pause).ok().as_ref());
        std::array::from_fn(|index| !fds[index].revents().is_empty())
    }

    fn read(&mut self, [stdout, stderr]: [bool; 2]) -> Result<(), Fatal> {
        let (readers, buffer) = (&self.resident.readers, &mut self.worker.buffer);
        if stderr {
            self.capture.read(1, &readers[1], buffer);
        }
        if stdout {
            let count = (&readers[0]).read(buffer).unwrap_or(0);
            // The line too many may be an earlier item's, and another try would hide that.
            let is_sure = self.resident.watch.is_sure;
            let cause = if is_sure { Cause::MissingOutput } else { Cause::BadInput };
            let piece = self.answer.take(&buffer[..count]);
            let piece = piece.map_err(|problem| pb::Outcome::new(cause, problem))?;
            self.capture.append(0, piece.output);
            if piece.became_ready {
                self.times_out_at = self.limits.time.and_then(|it| Instant::now().checked_add(it));
            }
        }
        Ok(())
    }

    fn empty_pipes(&mut self) -> Result<(), Fatal> {
        for _ in 0..LAST_READS {
            match self.wait(Duration::ZERO, false) {
                [_, _, false, false] => break,
                [_, _, stdout, stderr] => self.read([stdout, stderr])?,
            }
        }
        Ok(())
    }

    fn has_read_its_item(&self) -> bool {
        self.resident.input.as_ref().is_some_and(|input| rustix::io::ioctl_fionread(input) == Ok(0))
    }

    /// Whether a resident that has printed a line is known to be done with its item.
    fn has_settled(&mut self) -> Result<bool, Fatal> {
        if self.answered_at.is_none() && !self.has_read_its_item() {
            return Err(match self.resident.has_answered {
                true => pb::Outcome::new(Cause::BadInput, LATE_LINE),
                false => fault(TOO_MANY_LINES),
            });
        }
        let waited = self.answered_at.get_or_insert_with(Instant::now).elapsed();
        // The rest of the wait is not the item's doing, and has its own bounds.
        self.times_out_at = None;
        let had_given_up = self.resident.watch.has_given_up();
        let is_done = self.resident.watch.is_done(&self.resident.readers[0], waited);
        if self.resident.watch.has_given_up() && !had_given_up {
            self.worker.channel.send(&Reply { notice: BLIND.into(), ..Reply::default() });
        }
        Ok(is_done)
    }

    fn obey_orders(&mut self) {
        while let Some(order) = self.worker.channel.next_order() {
            match order {
                Order::Kill(run) => self.told_to_kill |= run == self.capture.run,
                Order::Read(at) if at.run == self.capture.run => self.wanted_output = Some(at),
                _ => {}
            }
        }
        let pieces = self.wanted_output.map(|offsets| self.capture.pieces_after(offsets));
        if let Some(pieces) = pieces.filter(|pieces| !pieces.is_empty()) {
            self.wanted_output = None;
            self.worker.channel.send(&Reply { pieces, ..Reply::default() });
        }
    }

    /// Says how long it is until they next need a look.
    fn enforce_limits(&mut self, now: Instant) -> Result<Duration, Fatal> {
        if self.times_out_at.is_some_and(|deadline| deadline <= now) {
            return Err(killed(Cause::TimedOut, String::new()));
        }
        if self.resident.measured.0 + MEASURE_INTERVAL <= now {
            self.measure(now)?;
            if self.answer == Answer::Line && now >= self.began + MEASURE_INTERVAL {
                self.look_for_buffering(now)?;
            }
        }
        let next = self.resident.measured.0 + MEASURE_INTERVAL;
        Ok(self.times_out_at.map_or(next, |deadline| deadline.min(next)) - now)
    }

    /// The CPU time of tasks that ended since the last measurement goes to this one.
    fn measure(&mut self, now: Instant) -> Result<(), Fatal> {
        let tree = processes::descendants();
        let ticks: u64 = tree.iter().map(Process::cpu_ticks).sum();
        let (_, before) = std::mem::replace(&mut self.resident.measured, (now, ticks));
        self.usage.cpu_micros +=
            ticks.saturating_sub(before) * 1_000_000 / procfs::ticks_per_second();
        let resident_bytes = tree.iter().map(Process::resident_bytes).sum();
        self.usage.peak_memory_bytes = self.usage.peak_memory_bytes.max(resident_bytes);
        let Some(limit) = self.limits.memory_bytes else { return Ok(()) };
        let Some(used) = memory_beyond(limit) else { return Ok(()) };
        let (used, limit) = (used.div_ceil(1 << 20), limit >> 20);
        Err(killed(Cause::OutOfMemory, format!("it used {used} MiB, and --mem allows {limit} MiB")))
    }

    fn look_for_buffering(&mut self, now: Instant) -> Result<(), Fatal> {
        let threads = if self.has_read_its_item() {
            self.resident.watch.survey(&self.resident.readers[0])
        } else {
            vec![]
        };
        let reads = threads.contains(&Activity::ReadsInput);
        let waits = |it: &Activity| matches!(it, Activity::ReadsInput | Activity::WaitsForProcess);
        // An answer may have come since the last read, and one survey may catch a hand-over.
        let is_stuck = reads && threads.iter().all(waits) && !self.wait(Duration::ZERO, false)[2];
        if std::mem::replace(&mut self.seemed_stuck, is_stuck) && is_stuck {
            return Err(fault(format!(
                "the resident waits for more input without an answer: {FLUSH}"
            )));
        }
        if (reads || threads.contains(&Activity::MayWaitForInput))
            && !(self.has_hinted || self.resident.has_answered || threads.contains(&Activity::Runs))
            && now >= self.began + SILENCE_BEFORE_HINT
        {
            self.has_hinted = true;
            let notice =
                format!("a resident is idle, and has not answered its first item: {FLUSH}");
            self.worker.channel.send(&Reply { notice, ..Reply::default() });
        }
        Ok(())
    }

    /// Also says whether one of its processes would not die.
    fn end_resident(&mut self, mut outcome: pb::Outcome) -> (pb::Outcome, bool) {
        let grace = if outcome.cause() == Cause::OutOfMemory { MEASURE_INTERVAL } else { GRACE };
        let (capture, buffer) = (&mut self.capture, &mut self.worker.buffer);
        let mut read_errors = |resident: &Resident, pause: Duration| {
            let mut errors = [PollFd::new(&resident.readers[1], PollFlags::IN)];
            let pause = Timespec::try_from(pause).unwrap_or_default();
            let has_more = rustix::event::poll(&mut errors, Some(&pause)) == Ok(1);
            if has_more {
                capture.read(1, &resident.readers[1], buffer);
            }
            has_more
        };
        let has_died = self.resident.kill(grace, |resident| {
            read_errors(resident, TREE_INTERVAL);
        });
        (0..LAST_READS).find(|_| !read_errors(self.resident, Duration::ZERO));
        if outcome.signal.is_some() {
            outcome.signal = self.resident.status.and_then(|it| it.signal()).or(outcome.signal);
        }
        if self.was_stopped_with_agent(&outcome) {
            outcome = pb::Outcome::new(Cause::Cancelled, "");
        }
        (outcome, !has_died)
    }

    /// A shutdown signals the agent and its tasks together, and the agent's order may come last.
    fn was_stopped_with_agent(&mut self, outcome: &pb::Outcome) -> bool {
        if !self.was_signalled && !shows_stop_signal(outcome) {
            return false;
        }
        let deadline = Instant::now() + STOP_ORDER_WAIT;
        self.obey_orders();
        while !self.told_to_kill && !self.worker.channel.is_closed() && Instant::now() < deadline {
            thread::sleep(TREE_INTERVAL);
            if self.wait(Duration::ZERO, false)[1] {
                self.worker.channel.receive(&mut self.worker.buffer);
                self.obey_orders();
            }
        }
        self.told_to_kill
    }
}

fn answered(succeeded: bool) -> pb::Outcome {
    let (cause, code) = if succeeded { (Cause::Succeeded, 0) } else { (Cause::Exited, 1) };
    pb::Outcome { exit_code: Some(code), ..pb::Outcome::new(cause, "") }
}

fn fault(detail: impl Into<String>) -> Fatal {
    pb::Outcome::new(Cause::MissingOutput, detail.into())
}

/// The signal stands unless another one ends the command.
fn killed(cause: Cause, detail: String) -> Fatal {
    pb::Outcome { signal: Some(libc::SIGTERM), ..pb::Outcome::new(cause, detail) }
}
