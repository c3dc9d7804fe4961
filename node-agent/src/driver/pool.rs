//! The worker processes: started when needed, replaced when dead, dismissed when long idle.

use std::{
    collections::VecDeque,
    env,
    future::poll_fn,
    io,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::PathBuf,
    pin::Pin,
    process::{Command, Stdio},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Buf, BytesMut};
use cluster_proto::{ids::JobKey, resources::Resources};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use prost::Message;
use rustc_hash::FxHashMap;
use rustix::{
    io::Errno,
    process::{Pid, Resource, Signal, WaitId, WaitIdOptions, getrlimit, kill_process, waitid},
};
use tokio::{io::AsyncWrite, net::unix::pipe};
use tokio_util::codec::FramedRead;

use super::{
    Alarm, now,
    offers::Offers,
    residents::{self, IdleResident, Share},
    strays,
    variables::is_for_the_agent,
};
use crate::{
    WORKER_ARGUMENT,
    core::{Event, RunId},
    worker::wire::{self, Order, Reply, Request},
};

/// How long an idle worker stays: one for each slot, and those beyond that.
const IDLE_TIME: Duration = Duration::from_secs(60);
const SURPLUS_IDLE_TIME: Duration = Duration::from_secs(5);
const SWEEP_INTERVAL: Duration = Duration::from_millis(10);
/// After this, a dead worker's task is reported even if one of its processes will not die.
const SWEEP_PATIENCE: Duration = Duration::from_secs(10);
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

/// Descriptors that workers leave for connections and transfers, or half of all if that is less.
const SPARED_DESCRIPTORS: u64 = 256;

pub struct WorkerPool {
    slots: usize,
    capacity: Resources,
    workers_lock: PathBuf,
    workers: FxHashMap<Pid, Worker>,
    /// The longest idle first.
    idle: VecDeque<(Pid, Duration)>,
    /// Workers with orders that are not yet written.
    unflushed: Vec<Pid>,
    /// Each worker's replies, and then `None` for its death.
    replies: SelectAll<BoxStream<'static, (Pid, Option<Reply>)>>,
    pub offers: Offers,
    /// Until then, nothing can be in a stage's way.
    has_had_residents: bool,
    /// Jobs whose residents' end somebody waits for.
    ending: Vec<JobKey>,
    sweep: Option<Sweep>,
    alarm: Alarm,
}

struct Worker {
    /// Closed to dismiss it.
    orders: Option<pipe::Sender>,
    unsent: BytesMut,
    job: Arc<wire::Job>,
    run: Option<RunId>,
    /// It was dismissed in mid-task, and may take more offers before it learns of that.
    is_disowned: bool,
    /// Of its latest stage.
    share: Share,
    /// Its orders wait until these, whose residents make way for it, have died.
    awaited: Vec<Pid>,
}

/// The clean-up after dead workers.
struct Sweep {
    began: Duration,
    lost: Vec<RunId>,
}

#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum WorkerEvent {
    Replied(RunId, Reply),
    /// The run's worker died, and its processes have been killed.
    Lost(RunId),
    OfferReturned(RunId),
    OfResidents(Event),
}

impl WorkerPool {
    pub fn new(slots: u32, capacity: Resources, workers_lock: PathBuf) -> io::Result<Self> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        Ok(Self {
            slots: slots as usize,
            capacity,
            workers_lock,
            workers: FxHashMap::default(),
            idle: VecDeque::new(),
            unflushed: Vec::new(),
            replies: SelectAll::new(),
            offers: Offers::new(),
            has_had_residents: false,
            ending: Vec::new(),
            sweep: None,
            alarm: Alarm::new(),
        })
    }

    /// Readies an idle worker, or a new one, for a stage of this run.
    pub fn assign(&mut self, job: &Arc<wire::Job>, run: RunId, share: Share) -> io::Result<Pid> {
        let last_where = |fits: &dyn Fn(&Worker) -> bool| {
            self.idle.iter().rposition(|(pid, _)| fits(&self.workers[pid]))
        };
        let informed = last_where(&|it| match it.job.spec.has_residents() {
            true => it.job.id == job.id && it.share == share,
            false => Arc::ptr_eq(&it.job, job),
        });
        let is_free = |it: &Worker| it.job.nice == job.nice && !it.job.spec.has_residents();
        let pid =
            match informed.or_else(|| last_where(&is_free)).and_then(|at| self.idle.remove(at)) {
                Some((pid, _)) => pid,
                None => self.spawn(job)?,
            };
        self.has_had_residents |= job.spec.has_residents();
        let is_at_home = informed.is_some() && job.spec.has_residents();
        let awaited = if is_at_home { Vec::new() } else { self.make_way(pid, job.id, &share) };
        let worker = self.workers.get_mut(&pid).expect("an idle or new worker is listed");
        (worker.run, worker.share, worker.awaited) = (Some(run), share, awaited);
        if informed.is_none() || !Arc::ptr_eq(&worker.job, job) {
            worker.job = job.clone();
            self.order(pid, Order::Job(Box::new(wire::Job::clone(job))));
        }
        Ok(pid)
    }

    /// Dismisses the idle residents that are in the way of a stage. Gives them, and any other that
    /// is still leaving with something that the stage may need.
    fn make_way(&mut self, taker: Pid, job: u64, share: &Share) -> Vec<Pid> {
        if !self.has_had_residents {
            return Vec::new();
        }
        let mut room = self.capacity.clone();
        let running = self.workers.values().filter(|worker| worker.run.is_some());
        running.map(|worker| &worker.share).chain([share]).for_each(|it| room.take(&it.need));
        let (now, (mut pids, mut idle)) = (now(), (Vec::new(), Vec::new()));
        for (pid, since) in &self.idle {
            let Worker { job: its, share, .. } = &self.workers[pid];
            if its.spec.has_residents() {
                pids.push(*pid);
                idle.push(IdleResident {
                    share,
                    idle_for: now - *since,
                    is_of_same_job: its.id == job,
                });
            }
        }
        let mut verdicts = residents::must_make_way(&idle, share, room).into_iter();
        pids.retain(|_| verdicts.next() == Some(true));
        self.dismiss(|pid, _| pids.contains(&pid));
        let is_leaving = |it: &Worker| it.orders.is_none() && it.job.spec.has_residents();
        let holds_some = |it: &Worker| {
            it.share.need.overlaps(&share.need)
                || it.share.gpus.iter().any(|gpu| share.gpus.contains(gpu))
        };
        let leaving = self
            .workers
            .iter()
            .filter(|(pid, it)| **pid != taker && is_leaving(it) && holds_some(it));
        leaving.map(|(pid, _)| *pid).collect()
    }

    /// For a job that has no task here, and will get none.
    pub fn dismiss_residents(&mut self, job: JobKey) {
        self.dismiss(|_, worker| worker.job.key == job.0 && worker.job.spec.has_residents());
    }

    /// The same, and `poll` tells once they have gone.
    pub fn end_residents(&mut self, job: JobKey) {
        self.dismiss_residents(job);
        self.ending.push(job);
    }

    /// Only idle workers go.
    fn dismiss(&mut self, must_go: impl Fn(Pid, &Worker) -> bool) {
        self.idle.retain(|(pid, _)| {
            let worker = self.workers.get_mut(pid).expect("an idle worker is listed");
            !must_go(*pid, worker) || worker.orders.take().is_none()
        });
    }

    /// Does nothing if the worker has died, which `poll` will tell.
    pub fn order(&mut self, pid: Pid, order: Order) {
        let Some(worker) = self.workers.get_mut(&pid) else { return };
        if worker.unsent.is_empty() {
            self.unflushed.push(pid);
        }
        wire::frame(&Request { order: Some(order) }, &mut worker.unsent);
    }

    /// Pipes, not a socket pair: reading from a socket also wakes its other end, for nothing.
    fn spawn(&mut self, job: &Arc<wire::Job>) -> io::Result<Pid> {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        if 2 * self.workers.len() as u64 >= descriptors - SPARED_DESCRIPTORS.min(descriptors / 2) {
            return Err(Errno::MFILE.into());
        }
        let (their_orders, orders) = io::pipe()?;
        let (replies, their_replies) = io::pipe()?;
        let orders = pipe::Sender::from_owned_fd(orders.into())?;
        let replies = pipe::Receiver::from_owned_fd(replies.into())?;
        // This very binary, even if an upgrade has since replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("cluster").arg(WORKER_ARGUMENT).arg(&self.workers_lock).process_group(0);
        command.args(self.offers.path());
        command.stdin(their_orders).stdout(their_replies).stderr(Stdio::inherit());
        for (name, _) in env::vars_os().filter(|(name, _)| is_for_the_agent(name.as_bytes())) {
            command.env_remove(name);
        }
        #[allow(clippy::zombie_processes, reason = "the sweep after its death collects it")]
        let pid = Pid::from_child(&command.spawn()?);
        let replies = FramedRead::new(replies, wire::frames())
            .map(|frame| Reply::decode(frame.ok()?.freeze()).ok())
            .take_while(|reply| std::future::ready(reply.is_some()))
            .chain(stream::iter([None]));
        self.replies.push(replies.map(move |reply| (pid, reply)).boxed());
        let unsent = BytesMut::new();
        self.workers.insert(
            pid,
            Worker {
                orders: Some(orders),
                unsent,
                job: job.clone(),
                run: None,
                is_disowned: false,
                share: Share::default(),
                awaited: Vec::new(),
            },
        );
        Ok(pid)
    }

    /// Writes pending orders, and passes on whatever has happened.
    pub fn poll(&mut self, context: &mut Context, mut tell: impl FnMut(WorkerEvent)) {
        let workers = &mut self.workers;
        self.unflushed.retain(|pid| workers.get_mut(pid).is_some_and(|to| !to.flush(context)));
        while let Poll::Ready(Some((pid, reply))) = self.replies.poll_next_unpin(context) {
            match reply {
                Some(reply) => self.on_reply(pid, reply, &mut tell),
                None => {
                    self.on_death(pid, &mut tell);
                    // Orders may have waited for it.
                    context.waker().wake_by_ref();
                }
            }
        }
        let is_leaving = |it: &Worker, job: JobKey| it.orders.is_none() && it.job.key == job.0;
        let have_gone = |job: &mut JobKey| !self.workers.values().any(|it| is_leaving(it, *job));
        for job in self.ending.extract_if(.., have_gone) {
            tell(WorkerEvent::OfResidents(Event::ResidentsEnded(job)));
        }
        while self.alarm.poll(context) {
            let now = now();
            self.sweep_up(now, &mut tell);
            self.dismiss_idle(now);
            let unclaimed = self.offers.settle_doubts(now);
            unclaimed.into_iter().map(WorkerEvent::OfferReturned).for_each(&mut tell);
            self.alarm.set(self.offers.deadline(), now);
        }
    }

    /// A simple line that stops its process group stops its worker too, which must go on to
    /// enforce the line's limits and to hear of a cancel.
    pub fn wake_stopped(&self) {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        if matches!(waitid(WaitId::All, options), Ok(Some(_))) {
            for pid in self.workers.keys() {
                let _ = kill_process(*pid, Signal::CONT);
            }
        }
    }

    fn on_reply(&mut self, pid: Pid, mut reply: Reply, tell: &mut impl FnMut(WorkerEvent)) {
        let worker = self.workers.get_mut(&pid).expect("a worker's death is its last event");
        if reply.out_of_step {
            tracing::warn!("a resident of job {} left a line that answers no item", worker.job.id);
            return tell(WorkerEvent::OfResidents(Event::OutOfStep(JobKey(worker.job.key))));
        }
        let Some(run) = worker.run else {
            return assert!(worker.orders.is_none(), "an idle worker says nothing");
        };
        if let Some(ended) = &mut reply.ended {
            let declined = ended.declined.map(RunId).filter(|run| self.offers.close(*run));
            declined.into_iter().for_each(|run| tell(WorkerEvent::OfferReturned(run)));
            // If the offer was put down to a dead worker meanwhile, this one must kill it.
            worker.is_disowned =
                ended.took.take_if(|run| !self.offers.close(RunId(*run))).is_some();
            worker.run = ended.took.map(RunId);
            if ended.retiring || worker.is_disowned {
                worker.orders = None;
            } else if worker.run.is_none() {
                let now = now();
                self.idle.push_back((pid, now));
                self.alarm.set(Some(now + SURPLUS_IDLE_TIME), now);
            }
        }
        tell(WorkerEvent::Replied(run, reply));
    }

    fn on_death(&mut self, pid: Pid, tell: &mut impl FnMut(WorkerEvent)) {
        let worker = self.workers.remove(&pid).expect("a worker dies once");
        if worker.orders.is_some() {
            tracing::warn!("worker {pid} died; another will take its place");
        }
        let now = now();
        if worker.run.is_some() || worker.is_disowned {
            let withdrawn = self.offers.withdraw_after_death(now);
            withdrawn.into_iter().map(WorkerEvent::OfferReturned).for_each(tell);
        }
        self.idle.retain(|(idle, _)| *idle != pid);
        self.workers.values_mut().for_each(|other| other.awaited.retain(|it| *it != pid));
        let sweep = self.sweep.get_or_insert(Sweep { began: now, lost: Vec::new() });
        sweep.lost.extend(worker.run);
        self.alarm.set(Some(now), now);
    }

    fn sweep_up(&mut self, now: Duration, tell: &mut impl FnMut(WorkerEvent)) {
        let Some(sweep) = self.sweep.take() else { return };
        let found = strays::sweep(|pid| self.workers.contains_key(&pid));
        if found && now < sweep.began + SWEEP_PATIENCE {
            self.sweep = Some(sweep);
            self.alarm.set(Some(now + SWEEP_INTERVAL), now);
        } else {
            sweep.lost.into_iter().for_each(|run| tell(WorkerEvent::Lost(run)));
        }
    }

    fn dismiss_idle(&mut self, now: Duration) {
        while let Some(&(pid, since)) = self.idle.front() {
            let stay = if self.idle.len() > self.slots { SURPLUS_IDLE_TIME } else { IDLE_TIME };
            if now < since + stay {
                return self.alarm.set(Some(since + stay), now);
            }
            self.idle.pop_front();
            self.workers.entry(pid).and_modify(|worker| worker.orders = None);
        }
    }

    /// Dismisses every worker, and waits a while for them to kill what they run and exit.
    pub async fn shut_down(mut self) {
        self.workers.values_mut().for_each(|worker| worker.orders = None);
        let gone = poll_fn(|context| {
            self.poll(context, |_| {});
            let done = self.workers.is_empty() && self.sweep.is_none();
            if done { Poll::Ready(()) } else { Poll::Pending }
        });
        if tokio::time::timeout(SHUTDOWN_PATIENCE, gone).await.is_err() {
            tracing::warn!("some processes of tasks have not died yet");
        }
    }
}

impl Worker {
    /// Writes what the pipe will take, and says whether that was all.
    fn flush(&mut self, context: &mut Context) -> bool {
        if !self.awaited.is_empty() {
            return false;
        }
        while let Some(orders) = self.orders.as_mut().filter(|_| !self.unsent.is_empty()) {
            match Pin::new(orders).poll_write(context, &self.unsent) {
                Poll::Ready(Ok(count)) => self.unsent.advance(count),
                // It has died, as its replies will show.
                Poll::Ready(Err(_)) => self.unsent.clear(),
                Poll::Pending => return false,
            }
        }
        true
    }
}
