//! A worker: a small single-threaded process of the agent that runs one stage at a time.
//!
//! It is a child subreaper, so every process that it has belongs to the present stage, even after
//! `setsid`, or to the resident that does its job's stages. When its pipe from the agent closes,
//! it kills them all and exits.

mod capture;
mod cgroup;
mod channel;
mod direct;
mod environment;
mod execution;
mod image;
mod job;
mod leftovers;
mod redirections;
mod resident;
mod signal_message;
mod start;
mod supervise;
pub mod wire;

use std::{env, fs::File, io, os::fd::OwnedFd, process::ExitCode};

use cluster_proto::pb::{self, Cause};
use cluster_task::template::Values;
use rustix::fs::{Mode, OFlags};

use self::{
    capture::Capture,
    cgroup::Cgroup,
    channel::Channel,
    execution::Execution,
    job::{Defaults, Job, bad_input},
    redirections::Mounts,
    resident::Resident,
    start::NotStarted,
    supervise::Supervisor,
    wire::{Ended, Order, Reply},
};
use crate::sys::{self, Spawner};

/// The first argument that makes the `cluster` binary a worker. The second is the file that it
/// keeps locked, by which the next agent knows whether it is still there, and the third is the
/// pipe of offers.
pub const WORKER_ARGUMENT: &str = "__worker";

/// Only the pages that a read fills become resident, so quiet tasks cost none of it.
const BUFFER_BYTES: usize = 256 << 10;
/// Enough that, short of memory, the kernel picks any task before the agent.
const OOM_SCORE_ADJUSTMENT: i16 = 1000;

pub fn worker_main() -> ExitCode {
    match Worker::new() {
        Ok(worker) => {
            worker.serve();
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: cannot start a worker: {error}");
            ExitCode::FAILURE
        }
    }
}

struct Worker {
    /// The agent gives a worker that may have one no other job. It is dropped before the channel,
    /// whose end tells the agent that all is gone.
    resident: Option<Resident>,
    channel: Channel,
    signals: OwnedFd,
    spawner: Spawner,
    cgroup: Option<Cgroup>,
    mounts: Mounts,
    offers: Option<OwnedFd>,
    /// Whether the last stage left no reason to wait for the agent.
    may_go_on: bool,
    buffer: Vec<u8>,
    _lock: Option<File>,
}

impl Worker {
    fn new() -> io::Result<Self> {
        let signals = sys::watch_signals()?;
        sys::leave_terminal();
        // Tasks must not get what the agent itself inherited.
        close_fds::set_fds_cloexec(3, &[]);
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        // Started from /proc/self/exe, it would otherwise be listed as `exe`.
        rustix::thread::set_name(c"cluster-worker")?;
        // Tasks inherit it. Some sandboxes refuse, and tasks can run without.
        let _ = procfs::process::Process::myself()
            .and_then(|own| own.set_oom_score_adj(OOM_SCORE_ADJUSTMENT));
        // If the agent's folder is away just now, tasks that need none of it can still run.
        let lock = env::args_os().nth(2).and_then(|path| File::open(path).ok());
        let _lock = lock.filter(|lock| lock.try_lock_shared().is_ok());
        let (channel, spawner, mounts) =
            (Channel::from_stdio()?, Spawner::new(), Mounts::default());
        // Without it the worker only waits a little longer for each stage.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let offers = env::args_os()
            .nth(3)
            .and_then(|path| rustix::fs::open(path, flags, Mode::empty()).ok());
        Ok(Self {
            channel,
            signals,
            spawner,
            cgroup: None,
            mounts,
            offers,
            may_go_on: false,
            buffer: vec![0; BUFFER_BYTES],
            resident: None,
            _lock,
        })
    }

    fn serve(mut self) {
        let defaults = Defaults::of_this_process();
        let mut job = Err(pb::Outcome::new(Cause::NodeFault, "the worker was given no job"));
        let mut taken = None;
        while !self.channel.is_closed() {
            match taken.take().map(Order::Stage).or_else(|| self.channel.next_order()) {
                None => self.channel.receive(&mut self.buffer),
                Some(Order::Job(definition)) => job = Job::enter(*definition, &defaults),
                Some(Order::Stage(stage)) => {
                    let (slot, gpus) = (stage.slot, stage.gpus.clone());
                    let mut ended = match &mut job {
                        Ok(job) => self.run(job, stage),
                        Err(outcome) => Ended { outcome: outcome.clone(), ..Ended::default() },
                    };
                    taken =
                        self.take_offer(&mut ended).map(|next| wire::Stage { slot, gpus, ..next });
                    let retiring = ended.retiring;
                    self.channel.send(&Reply { ended: Some(ended), ..Reply::default() });
                    if retiring {
                        return;
                    }
                }
                Some(Order::Kill(_) | Order::Read(_)) => {}
            }
        }
        if self.resident.take().is_some_and(Resident::leaves_a_line) {
            self.channel.send(&Reply { out_of_step: true, ..Reply::default() });
        }
    }

    /// Only after a success that leaves nothing to upload is the next task sure to be welcome.
    fn take_offer(&self, ended: &mut Ended) -> Option<wire::Stage> {
        let wire::Output { stdout, stderr } = &ended.output;
        let is_welcome = self.may_go_on
            && ended.outcome.cause() == Cause::Succeeded
            && stdout.spilled_bytes + stderr.spilled_bytes == 0;
        let offer = wire::read_offer(self.offers.as_ref().filter(|_| is_welcome)?)?;
        if sys::now().as_micros() >= offer.start_by_micros.into() {
            ended.declined = Some(offer.stage.run);
            return None;
        }
        ended.took = Some(offer.stage.run);
        Some(offer.stage)
    }

    fn run(&mut self, job: &mut Job, mut stage: wire::Stage) -> Ended {
        let ended = self.try_to_run(job, &mut stage);
        let overrun = self.cgroup.as_mut().filter(|_| ended.is_ok()).and_then(Cgroup::overrun);
        let mut ended = ended.unwrap_or_else(|NotStarted { outcome, is_shortage }| {
            let output = std::mem::take(&mut stage.output);
            let postponed = is_shortage.then(|| Box::new(stage));
            Ended { outcome, output, postponed, retiring: is_shortage, ..Ended::default() }
        });
        if let Some((outcome, limit)) =
            overrun.filter(|_| ended.outcome.cause() != Cause::Cancelled)
        {
            ended.outcome = outcome;
            ended.usage.peak_memory_bytes = ended.usage.peak_memory_bytes.max(limit);
        }
        if job.container.take().is_some_and(|container| !container.end(&mut ended)) {
            job.image.iter_mut().for_each(image::Image::doubt);
        }
        ended
    }

    /// Readies the container and the cgroup that a command is about to start in.
    fn contain(&mut self, job: &mut Job, stage: &wire::Stage) -> Result<(), pb::Outcome> {
        if let Some(image) = &mut job.image {
            job.container = Some(image.prepare(stage, &mut self.channel)?);
        }
        let Some(parent) = &job.cgroups else { return Ok(()) };
        let made = Cgroup::prepare(&mut self.cgroup, parent, stage.memory_bytes);
        if let Some(folder) = made.map_err(|error| node_fault("cannot set up a cgroup", error))? {
            self.spawner.cgroup = Some(folder);
        }
        self.cgroup.iter_mut().for_each(|cgroup| cgroup.is_spent = job.container.is_some());
        Ok(())
    }

    fn try_to_run(&mut self, job: &mut Job, stage: &mut wire::Stage) -> Result<Ended, NotStarted> {
        if job.spec.wire().has_residents() {
            return resident::run(self, job, stage);
        }
        let values = Values { values: &stage.values, task: stage.task, slot: stage.slot };
        let script = job.templates.expand(stage.stage as usize, &values).map_err(bad_input)?;
        self.contain(job, stage)?;
        job.change_directory(stage)?;
        let execution = Execution::start(job, stage, &script, self)?;
        let earlier = std::mem::take(&mut stage.output);
        let capture = Capture::new(earlier, &job.spill_prefix, stage.run);
        let mut ended = Supervisor::new(self, execution, capture, job.limits(stage)).run();
        job.explain(&mut ended);
        Ok(ended)
    }
}

/// The outcome of something that went wrong on the node's side.
fn node_fault(what: impl std::fmt::Display, error: impl Into<io::Error>) -> pb::Outcome {
    pb::Outcome::new(Cause::NodeFault, format!("{what}: {}", error.into()))
}
