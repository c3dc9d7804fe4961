//! Sees in `/proc` whether a resident is waiting for its next item.
//!
//! Only then, and with its other threads at rest, is it sure to print no more for the last one. If
//! it waits without having answered, the answer is in a buffer.

use std::{
    fs::{self, File},
    io::{self, PipeReader, PipeWriter},
    os::unix::fs::{FileExt, FileTypeExt, MetadataExt},
    path::Path,
    time::Duration,
};

use libc::c_long;
use rustix::process::Pid;

use super::company::{Patience, Solitude, wakes_by_itself};
use crate::{processes, worker::image::Container};

#[cfg(target_arch = "x86_64")]
const OLDER_POLLS: &[c_long] = &[libc::SYS_poll, libc::SYS_select, libc::SYS_epoll_wait];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_POLLS: &[c_long] = &[];
const POLLS: &[c_long] = &[libc::SYS_ppoll, libc::SYS_pselect6, libc::SYS_epoll_pwait];
const EPOLLS: &[c_long] = &[
    libc::SYS_epoll_pwait,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
];
/// Those whose timeout is a number of milliseconds, with its place among the arguments.
const TIMED_POLLS: &[(c_long, usize)] = &[
    (libc::SYS_epoll_pwait, 3),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_epoll_wait, 3),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_poll, 2),
];

/// After an answer: when to look at all its threads, when to take it for an event loop, and when
/// to give up seeing it read.
pub const SURVEY_AFTER: Duration = Duration::from_millis(1);
const EVENT_LOOP_AFTER: Duration = Duration::from_millis(20);
const BLIND_AFTER: Duration = Duration::from_secs(5);
/// An event loop's timers may print more. Those that do not get this long in all, over its life.
const TIMER_PATIENCE: Duration = Duration::from_secs(2);

/// What one thread is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Runs,
    ReadsInput,
    /// For a child, or for another pipe.
    WaitsForProcess,
    /// An event loop may be waiting for input, and so may a thread that cannot be seen.
    MayWaitForInput,
    Sleeps,
}

pub struct InputWatch {
    /// The device and inode of the resident's standard input.
    pipe: (u64, u64),
    /// The `syscall` file of the thread that was last seen reading it, and how that then began.
    /// None for a pipeline, whose first command reads again while later ones still work.
    reader: Option<(File, String)>,
    is_event_loop: bool,
    /// Whether the last survey saw a thread in a poll, which may be for the network.
    has_polling_thread: bool,
    /// The shortest timeout that the last survey saw.
    next_timer: Option<Duration>,
    /// Whether the last survey saw a process with no thread that waits for another.
    has_busy_process: bool,
    has_awaited_timer: bool,
    timer_patience: Duration,
    /// Its reading cannot be seen, so its answers are taken as they come.
    is_blind: bool,
    /// The processes of the runtime are then none of the resident's.
    is_in_container: bool,
    /// The threads that the last survey saw working, or waiting for a timer or the network.
    restless: Vec<(u64, Activity)>,
    patience: Patience,
    /// Set if the last survey saw only the reader, and processes that wait for it.
    solitude: Option<Solitude>,
    /// Whether it was alone after each answer so far, so that none can have been another item's.
    pub is_sure: bool,
}

impl InputWatch {
    pub fn new(input: &PipeWriter, is_in_container: bool) -> io::Result<Self> {
        let pipe = rustix::fs::fstat(input)?;
        Ok(Self {
            pipe: (pipe.st_dev, pipe.st_ino),
            reader: None,
            is_event_loop: false,
            has_polling_thread: false,
            next_timer: None,
            has_busy_process: false,
            has_awaited_timer: false,
            timer_patience: TIMER_PATIENCE,
            is_blind: false,
            is_in_container,
            restless: Vec::new(),
            patience: Patience::new(),
            solitude: None,
            is_sure: true,
        })
    }

    /// Whether it has given up waiting for the resident, or for some of its threads.
    pub fn has_given_up(&self) -> bool {
        self.is_blind || self.patience.has_excused()
    }

    /// Whether an answer may be under way although it seems to rest.
    pub fn has_blind_spot(&self) -> bool {
        self.has_given_up() || self.is_event_loop || self.has_polling_thread
    }

    /// Whether a resident that answered so long ago will print no more for that item.
    pub fn is_done(&mut self, output: &PipeReader, waited: Duration) -> bool {
        let reads = self.reads_again();
        if self.is_blind || (reads && self.solitude.as_ref().is_some_and(Solitude::holds)) {
            return true;
        }
        if !reads && self.reader.is_some() && waited < SURVEY_AFTER {
            return false;
        }
        // One survey may miss work that a thread hands to another.
        let is_done = (0..2).all(|_| self.seems_done(output, waited));
        if is_done {
            self.patience.spend(waited.saturating_sub(SURVEY_AFTER));
            self.is_sure &= self.solitude.is_some();
        }
        is_done
    }

    fn seems_done(&mut self, output: &PipeReader, waited: Duration) -> bool {
        let threads = self.survey(output);
        let is_done = match self.reader {
            Some(_) => threads.contains(&Activity::ReadsInput),
            None => self.all_rest(&threads, waited),
        };
        self.is_blind |= !is_done && waited >= BLIND_AFTER;
        // An event loop's own timers have been waited for.
        let counts = |it: &Activity| self.reader.is_some() || *it != Activity::MayWaitForInput;
        let restless = self.restless.iter().filter(|(_, it)| counts(it)).map(|(id, _)| *id);
        self.is_blind || (is_done && !self.patience.awaits(&Vec::from_iter(restless), waited))
    }

    /// For a pipeline or an event loop.
    fn all_rest(&mut self, threads: &[Activity], waited: Duration) -> bool {
        if self.has_busy_process || threads.contains(&Activity::Runs) {
            return false;
        }
        if !threads.contains(&Activity::ReadsInput) {
            let may_wait = threads.contains(&Activity::MayWaitForInput);
            self.is_event_loop |= may_wait && waited >= EVENT_LOOP_AFTER;
            if !(may_wait && self.is_event_loop) {
                return false;
            }
        }
        let patience = self.timer_patience;
        if waited < patience && self.next_timer.is_some_and(|timer| timer <= patience) {
            self.has_awaited_timer = true;
            return false;
        }
        if std::mem::take(&mut self.has_awaited_timer) {
            self.timer_patience = patience.saturating_sub(waited);
        }
        true
    }

    /// Whether the thread that read before does so now. It takes one system call.
    fn reads_again(&self) -> bool {
        let mut text = [0; 32];
        self.reader.as_ref().is_some_and(|(file, call)| {
            file.read_at(&mut text, 0).is_ok() && text.starts_with(call.as_bytes())
        })
    }

    /// Looks at every thread of every process.
    pub fn survey(&mut self, output: &PipeReader) -> Vec<Activity> {
        (self.next_timer, self.has_busy_process, self.has_polling_thread) = (None, false, false);
        self.restless.clear();
        let living = processes::descendants().into_iter().filter(|process| !process.has_ended());
        let own = living.map(|it| it.pid).filter(|it| !self.is_in_container || Container::has(*it));
        let (own, mut threads) = (Vec::from_iter(own), Vec::new());
        for pid in &own {
            let Ok(list) = fs::read_dir(format!("/proc/{pid}/task")) else { continue };
            let first = threads.len();
            for thread in list.flatten() {
                let (activity, is_restless) = self.look_at(&thread.path(), output);
                let id = thread.file_name().to_str().and_then(|name| name.parse().ok());
                self.restless.extend(id.filter(|_| is_restless).map(|id| (id, activity)));
                threads.push(activity);
            }
            self.has_busy_process |= threads[first..].iter().all(|it| *it == Activity::Sleeps);
        }
        self.solitude = self.reader.as_ref().and_then(|_| solitude(&own, &threads));
        threads
    }

    /// Also says whether it is restless.
    fn look_at(&mut self, thread: &Path, output: &PipeReader) -> (Activity, bool) {
        let read = |file: File| Ok((io::read_to_string(&file)?, file));
        let (text, file) = match File::open(thread.join("syscall")).and_then(read) {
            Ok(found) => found,
            Err(_) if thread.exists() => return (Activity::MayWaitForInput, false),
            Err(_) => return (Activity::Runs, true),
        };
        // The call's number and its arguments, or `running`, or -1 in a page fault.
        let mut words = text.split(' ');
        let (Some(Ok(call @ 0..)), Some(first)) = (words.next().map(str::parse), words.next())
        else {
            return (Activity::Runs, true);
        };
        let descriptor = u64::from_str_radix(first.trim_start_matches("0x"), 16);
        let mut is_restless = wakes_by_itself(call, &text) || timeout(call, &text).is_some();
        self.has_polling_thread |= POLLS.contains(&call) || OLDER_POLLS.contains(&call);
        let activity = match call {
            _ if EPOLLS.contains(&call)
                && descriptor.as_ref().is_ok_and(|set| ignores_input(thread, *set)) =>
            {
                Activity::Sleeps
            }
            libc::SYS_read | libc::SYS_readv => {
                let target =
                    descriptor.map(|number| fs::metadata(thread.join(format!("fd/{number}"))));
                match target {
                    Ok(Ok(target)) if (target.dev(), target.ino()) == self.pipe => {
                        let answers = prints_to(thread, output);
                        self.reader = answers.then(|| (file, format!("{call} {first} ")));
                        Activity::ReadsInput
                    }
                    Ok(Ok(target)) if target.file_type().is_fifo() => Activity::WaitsForProcess,
                    Ok(Ok(target)) => {
                        is_restless = target.is_file() || target.file_type().is_socket();
                        Activity::Sleeps
                    }
                    _ => Activity::Sleeps,
                }
            }
            libc::SYS_wait4 | libc::SYS_waitid => Activity::WaitsForProcess,
            _ if POLLS.contains(&call) || OLDER_POLLS.contains(&call) => {
                self.next_timer = self.next_timer.into_iter().chain(timeout(call, &text)).min();
                Activity::MayWaitForInput
            }
            _ => Activity::Sleeps,
        };
        (activity, is_restless)
    }
}

/// Parents come first, so the reader is the last.
fn solitude(processes: &[Pid], threads: &[Activity]) -> Option<Solitude> {
    let (last, others) = threads.split_last()?;
    let is_alone = threads.len() == processes.len()
        && *last == Activity::ReadsInput
        && others.iter().all(|it| *it == Activity::WaitsForProcess);
    Solitude::of(*processes.last().filter(|_| is_alone)?, processes)
}

/// Whether an epoll set lacks the thread's standard input, as those of a runtime's helpers do.
fn ignores_input(thread: &Path, set: u64) -> bool {
    let input = fs::metadata(thread.join("fd/0")).map(|it| format!(" ino:{:x} ", it.ino()));
    let watched = fs::read_to_string(thread.join(format!("fdinfo/{set}")));
    matches!((input, watched), (Ok(input), Ok(watched)) if !watched.contains(&input))
}

fn prints_to(thread: &Path, output: &PipeReader) -> bool {
    let both = fs::metadata(thread.join("fd/1")).ok().zip(rustix::fs::fstat(output).ok());
    both.is_some_and(|(its, ours)| (its.dev(), its.ino()) == (ours.st_dev, ours.st_ino))
}

fn timeout(call: c_long, text: &str) -> Option<Duration> {
    let (_, place) = TIMED_POLLS.iter().find(|(timed, _)| *timed == call)?;
    let word = text.split(' ').nth(1 + place)?.trim_start_matches("0x");
    // It is a C `int`, and negative for none.
    let milliseconds = u64::from_str_radix(word, 16).ok()? as i32;
    milliseconds.try_into().ok().map(Duration::from_millis)
}
