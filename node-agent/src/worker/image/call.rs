//! Calls a container runtime between stages, for work that is no task's.

use std::{
    env,
    ffi::CString,
    fs::File,
    io::{self, Read, Seek},
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::PathBuf,
};

use cluster_proto::pb::{self, Cause};
use rustix::{
    event::{PollFd, PollFlags, Timespec},
    fs::{MemfdFlags, memfd_create},
    process::{self, Signal, WaitOptions},
};

use crate::{
    host::Runtime,
    sys::{ProcessGroup, Spawner},
    worker::{
        channel::Channel,
        environment::variable,
        node_fault,
        supervise::TREE_INTERVAL,
        wire::{Order, Reply},
    },
};

const LONGEST_COMPLAINT: usize = 600;

#[derive(Clone)]
pub struct Program {
    pub runtime: Runtime,
    pub path: PathBuf,
}

/// The last line of a call's standard output, or if it failed, of its standard error.
pub type Answer = Result<Vec<u8>, String>;

impl Program {
    /// `pause` passes the time, and ends the call by failing.
    pub fn call(
        &self,
        words: &[&[u8]],
        mut pause: impl FnMut() -> Result<(), pb::Outcome>,
    ) -> Result<Answer, pb::Outcome> {
        let failed = |error| node_fault(format!("cannot run {}", self.path.display()), error);
        let mut outputs = [memory_file().map_err(failed)?, memory_file().map_err(failed)?];
        let words = [self.path.as_os_str().as_bytes()].into_iter().chain(words.iter().copied());
        let words: Vec<_> = words.map(|word| CString::new(word).unwrap_or_default()).collect();
        // The last stage's folder may have gone, and each stage enters its own.
        env::set_current_dir("/").map_err(failed)?;
        let _aside = NoSubreaper::new();
        let spawned = Spawner::new().spawn(
            &words[0],
            words.iter().map(CString::as_c_str),
            agents_environment().iter().map(CString::as_c_str),
            [None, Some(outputs[0].as_fd()), Some(outputs[1].as_fd())],
            ProcessGroup::Own,
        );
        let pid = spawned.map_err(failed)?;
        let status = loop {
            let ended = process::waitpid(Some(pid), WaitOptions::NOHANG);
            if let Some((_, status)) = ended.map_err(|error| failed(error.into()))? {
                break status;
            }
            if let Err(outcome) = pause() {
                let _ = process::kill_process_group(pid, Signal::KILL);
                let _ = process::waitpid(Some(pid), WaitOptions::empty());
                return Err(outcome);
            }
        };
        if status.exit_status() == Some(0) {
            return Ok(Ok(last_line(&mut outputs[0]).map_err(failed)?));
        }
        Ok(Err(complaint(&last_line(&mut outputs[1]).map_err(failed)?)))
    }
}

pub fn complaint(line: &[u8]) -> String {
    String::from_utf8_lossy(line).chars().take(LONGEST_COMPLAINT).collect()
}

/// A runtime gets these, so that a job's `HOME` or `PATH` cannot hide its images or its helpers.
pub fn agents_environment() -> Vec<CString> {
    env::vars_os().map(|(name, value)| variable(name.as_bytes(), value.as_bytes())).collect()
}

fn memory_file() -> io::Result<File> {
    Ok(memfd_create(c"runtime", MemfdFlags::CLOEXEC)?.into())
}

fn last_line(file: &mut File) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut text))?;
    Ok(text.trim_ascii().rsplit(|byte| *byte == b'\n').next().unwrap_or_default().to_vec())
}

/// Podman's first call leaves a process that keeps the user's namespaces for all later ones. While
/// this lives, that passes the worker by, and so is not taken for a task's.
struct NoSubreaper;

impl NoSubreaper {
    fn new() -> Self {
        let _ = process::set_child_subreaper(None);
        Self
    }
}

impl Drop for NoSubreaper {
    fn drop(&mut self) {
        process::set_child_subreaper(Some(process::getpid())).expect("it was one before");
    }
}

/// Listens to the agent while a stage waits for its image.
pub struct Waiter<'a> {
    channel: &'a mut Channel,
    run: u64,
    /// It is for the stage to answer.
    read: Option<Order>,
}

impl<'a> Waiter<'a> {
    pub fn new(channel: &'a mut Channel, run: u64) -> Self {
        Self { channel, run, read: None }
    }

    pub fn notify(&mut self, notice: String) {
        self.channel.send(&Reply { notice, ..Reply::default() });
    }

    /// Fails if the stage is to be killed.
    pub fn pause(&mut self) -> Result<(), pb::Outcome> {
        let mut orders = [PollFd::new(&*self.channel, PollFlags::IN)];
        if rustix::event::poll(&mut orders, Timespec::try_from(TREE_INTERVAL).ok().as_ref())
            == Ok(1)
        {
            self.channel.receive(&mut [0; 512]);
        }
        let mut must_end = self.channel.is_closed();
        while let Some(order) = self.channel.next_order() {
            match order {
                Order::Kill(run) => must_end |= run == self.run,
                Order::Read(_) => self.read = Some(order),
                Order::Job(_) | Order::Stage(_) => {}
            }
        }
        if must_end { Err(pb::Outcome::new(Cause::Cancelled, "")) } else { Ok(()) }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.read.take().into_iter().for_each(|order| self.channel.put_back(order));
    }
}
