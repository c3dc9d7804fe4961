//! A resident: a command that a worker starts once, and hands one task after another.

mod company;
mod exchange;
mod messages;
mod reading;

use std::{
    fs,
    io::{self, PipeReader, PipeWriter},
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    process::ExitStatus,
    thread,
    time::{Duration, Instant},
};

use cluster_proto::pb;
use cluster_task::template::Values;
use rustix::process::{Pid, Signal};

use self::{exchange::Exchange, reading::InputWatch};
use super::{
    Worker,
    image::Container,
    job::{Job, as_path, bad_input},
    node_fault,
    start::{Launcher, NotStarted, Wiring},
    supervise::{GRACE, KILL_PATIENCE, TREE_INTERVAL},
    wire::{self, Ended},
};
use crate::{
    host::is_shortage,
    processes,
    staging::make_empty,
    sys::{self, ProcessGroup, Reaped},
};

/// A thread that was not waited for gets this long to print, since the end of input may kill it.
const LAST_WORD_TIME: Duration = Duration::from_secs(1);

/// They would be those of its first task for ever.
const UNSET: &[u8] = b"unset CLUSTER_TASK CLUSTER_ATTEMPT CLUSTER_SCRATCH; ";

pub struct Resident {
    pid: Pid,
    /// Set once the command has exited.
    status: Option<ExitStatus>,
    input: Option<PipeWriter>,
    /// Standard output and error. While the writers stay open, neither signals an end.
    readers: [PipeReader; 2],
    _writers: [PipeWriter; 2],
    watch: InputWatch,
    has_answered: bool,
    /// What was still in its input when that was closed.
    unread_bytes: u64,
    /// When its memory and CPU time were last measured, and the CPU time then.
    measured: (Instant, u64),
    /// Holds the job's shared files, since each task's scratch goes with that task.
    folder: Option<PathBuf>,
    _script_file: Option<fs::File>,
    /// A runtime outlives the container's last reader. With this, an item then stays in the pipe.
    _reader: Option<PipeReader>,
    container: Option<Container>,
}

/// Has the worker's resident do a task, and starts one first if there is none.
pub fn run(
    worker: &mut Worker,
    job: &mut Job,
    stage: &mut wire::Stage,
) -> Result<Ended, NotStarted> {
    let is_framed = job.spec.wire().resident() == pb::Resident::Frames;
    let mut message = Vec::new();
    let mut living = worker.resident.take();
    living.iter_mut().for_each(|resident| _ = resident.reap());
    let gone = living.take_if(|resident| resident.status.is_some());
    if gone.is_some_and(|gone| !is_framed && gone.has_unread_output()) {
        return Err(bad_input(messages::LATE_LINE).into());
    }
    if is_framed {
        if living.is_none() {
            messages::add_field(&job.surroundings.resident_setup, &mut message);
        }
        messages::add_request(stage, &mut message);
    } else {
        message = messages::line(&stage.values).map_err(bad_input)?;
    }
    let (mut resident, is_new) = match living {
        Some(resident) => (resident, false),
        None => (Resident::start(worker, job, stage, is_framed)?, true),
    };
    let mut ended = Exchange::new(worker, &mut resident, job, stage, is_new).run(&message);
    // It was on its way out when the item came, which in a container takes a while.
    if !is_new
        && resident.unread_bytes >= message.len() as u64
        && resident.status.is_some_and(|status| status.success())
        && ended.outcome.cause() == pb::Cause::MissingOutput
        && worker.may_go_on
    {
        drop(resident);
        return run(worker, job, stage);
    }
    job.explain(&mut ended);
    resident.container.iter().for_each(|container| container.explain(&mut ended));
    worker.resident = resident.input.is_some().then_some(resident);
    Ok(ended)
}

impl Resident {
    fn start(
        worker: &mut Worker,
        job: &mut Job,
        stage: &wire::Stage,
        is_framed: bool,
    ) -> Result<Self, NotStarted> {
        let values = Values { values: &[], task: stage.task, slot: stage.slot };
        let script = job.templates.expand(0, &values).map_err(bad_input)?;
        worker.contain(job, stage)?;
        // One that takes frames is told each task's scratch, and goes there itself.
        let folder = (job.spec.wire().runs_in_scratch() && !is_framed)
            .then(|| link_scratch(stage))
            .transpose()?;
        let scratch = folder.as_ref().map(|folder| folder.as_os_str().as_bytes().to_vec().into());
        let scratch = scratch.unwrap_or_else(|| stage.scratch.clone());
        job.change_directory(&wire::Stage { scratch, ..Default::default() })?;

        let failed = |error: io::Error| NotStarted {
            is_shortage: is_shortage(&error),
            outcome: node_fault("cannot make a pipe", error),
        };
        let (their_input, input) = io::pipe().map_err(failed)?;
        let ((out, their_out), (err, their_err)) =
            (io::pipe().map_err(failed)?, io::pipe().map_err(failed)?);
        rustix::io::ioctl_fionbio(&input, true).map_err(|error| failed(error.into()))?;
        let watch = InputWatch::new(&input, job.container.is_some()).map_err(failed)?;
        let stdio = [their_input.as_fd(), their_out.as_fd(), their_err.as_fd()].map(Some);
        let (pid, _script_file) = Launcher::new(job, stage)?.spawn_shell(
            &mut worker.spawner,
            [UNSET, &script].concat(),
            Wiring { stdio, group: ProcessGroup::Own },
        )?;
        Ok(Self {
            pid,
            status: None,
            input: Some(input),
            readers: [out, err],
            _writers: [their_out, their_err],
            watch,
            has_answered: false,
            unread_bytes: 0,
            measured: (Instant::now(), 0),
            folder,
            _script_file,
            _reader: job.container.is_some().then_some(their_input),
            container: job.container.take(),
        })
    }

    /// Ends it. What it prints on its way out is no answer if it was seen to have none under way.
    pub fn leaves_a_line(mut self) -> bool {
        let began = Instant::now();
        while self.watch.has_given_up()
            && !self.has_unread_output()
            && began.elapsed() < LAST_WORD_TIME
        {
            thread::sleep(TREE_INTERVAL);
        }
        let had_left_one = self.has_unread_output();
        self.end();
        had_left_one || (self.watch.has_blind_spot() && self.has_unread_output())
    }

    /// The end of its input tells it to exit, which lets it finish files of its own.
    fn end(&mut self) {
        if self.input.take().is_some() {
            let began = Instant::now();
            while self.reap() && self.status.is_none() && began.elapsed() < GRACE {
                thread::sleep(TREE_INTERVAL.min(began.elapsed()));
            }
            self.kill(GRACE, |_| thread::sleep(TREE_INTERVAL));
        }
    }

    fn has_unread_output(&self) -> bool {
        rustix::io::ioctl_fionread(&self.readers[0]).is_ok_and(|bytes| bytes > 0)
    }

    /// Collects the worker's children that have ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match sys::reap() {
                Reaped::Child(child) if child.pid == self.pid => self.status = Some(child.status),
                Reaped::Child(_) => {}
                Reaped::NotYet => return true,
                Reaped::NoneLeft => return false,
            }
        }
    }

    /// Ends all its processes, and says whether they died. `pause` passes the time meanwhile.
    fn kill(&mut self, grace: Duration, mut pause: impl FnMut(&Self)) -> bool {
        let unread = self.input.take().and_then(|input| rustix::io::ioctl_fionread(input).ok());
        self.unread_bytes = unread.unwrap_or(0);
        let began = Instant::now();
        let mut signals: &[Signal] = &[Signal::TERM, Signal::CONT];
        while self.reap() {
            if began.elapsed() >= grace + KILL_PATIENCE {
                return false;
            }
            for process in processes::descendants() {
                signals.iter().for_each(|signal| process.signal(*signal));
            }
            pause(self);
            signals = if began.elapsed() < grace { &[] } else { &[Signal::KILL] };
        }
        true
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        self.end();
        self.folder.iter().for_each(|folder| remove(folder));
    }
}

/// Makes a folder beside the stage's scratch, with links to the same files.
fn link_scratch(stage: &wire::Stage) -> Result<PathBuf, pb::Outcome> {
    let scratch = as_path(&stage.scratch);
    let folder = scratch.with_extension("resident");
    link_tree(scratch, &folder).map_err(|error| {
        remove(&folder);
        node_fault(format!("cannot fill {}", folder.display()), error)
    })?;
    Ok(folder)
}

/// What stays goes when the agent next starts.
fn remove(folder: &Path) {
    let _ = make_empty(folder).and_then(|()| fs::remove_dir(folder));
}

fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() { link_tree(&from, &to) } else { fs::hard_link(from, to) }
    })
}
