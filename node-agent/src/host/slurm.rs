//! Notices that Slurm is about to end the agent's job.
//!
//! Slurm sends SIGTERM to one process after another, the agent perhaps last. A task that it reaches
//! first may exit 0 with its work cut short. But before that, it sends SIGCONT to them all.

use std::{
    env, io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

/// From Slurm's SIGCONT until its SIGTERM has surely come.
const SIGNAL_GAP: Duration = Duration::from_secs(2);

pub struct SlurmWarning(Arc<AtomicBool>);

impl SlurmWarning {
    pub fn listen() -> io::Result<Self> {
        let is_given = Arc::<AtomicBool>::default();
        if env::var_os("SLURM_JOB_ID").is_some() {
            signal_hook::flag::register(libc::SIGCONT, is_given.clone())?;
        }
        Ok(Self(is_given))
    }

    /// Blocks after a warning, so that no task's end is judged before the agent knows of its own.
    pub fn wait_out(&self) {
        if self.0.swap(false, Ordering::SeqCst) {
            thread::sleep(SIGNAL_GAP);
        }
    }
}
