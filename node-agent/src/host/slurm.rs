//! Keeps the end of a task from being judged while Slurm is signalling the agent's job.
//!
//! Slurm signals one process after another, the agent perhaps last. A task that it reaches first may
//! exit 0 with its work cut short. One thread of `slurmstepd` sends them all without a pause, so the
//! agent has had its own once each thread has been seen asleep.

use std::{
    env, io, iter,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use procfs::process::Process;

/// Slurm sends SIGCONT before SIGTERM, and that is all there is to go by where `/proc` hides root's
/// processes. This is the time from one until the other has surely come.
const SIGNAL_GAP: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_micros(200);
/// A thread may hang on a disk, and the agent must go on reporting.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub struct SlurmSignals {
    was_continued: Arc<AtomicBool>,
    step_daemon: Option<Process>,
}

impl SlurmSignals {
    pub fn watch() -> io::Result<Self> {
        let mut this = Self { was_continued: Arc::default(), step_daemon: None };
        if env::var_os("SLURM_JOB_ID").is_some() {
            signal_hook::flag::register(libc::SIGCONT, this.was_continued.clone())?;
            let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
            this.step_daemon = iter::successors(Process::myself().ok(), parent)
                .find(|process| process.stat().is_ok_and(|stat| stat.comm == "slurmstepd"));
        }
        Ok(this)
    }

    /// Call it after a task has ended. It blocks until any signal that the task had has come here.
    pub fn wait_out(&self) {
        let began = Instant::now();
        for thread in self.step_daemon.iter().flat_map(Process::tasks).flatten().flatten() {
            while thread.stat().is_ok_and(|stat| matches!(stat.state, 'R' | 'D'))
                && began.elapsed() < LONGEST_WAIT
            {
                thread::sleep(LOOK_INTERVAL);
            }
        }
        if self.was_continued.swap(false, Ordering::SeqCst) {
            thread::sleep(SIGNAL_GAP);
        }
    }
}
