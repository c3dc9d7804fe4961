//! What each run has outside the core: its scratch directory, worker, output and transfers.

use std::{
    collections::VecDeque,
    fs, mem,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::Context as _;
use cluster_proto::{
    ids::{AttemptId, JobKey},
    pb::{self, Cause},
    spec::Spec,
};
use rustc_hash::FxHashMap;
use rustix::process::{self, Pid, Resource, Rlimit};
use tokio::task::{AbortHandle, JoinSet};

use super::{
    Node,
    job::{Job, describe_stage, to_bytes},
    output::RunOutput,
    pool::{WorkerEvent, WorkerPool},
    residents::Share,
};
use crate::{
    core::{Event, Launch, RunId},
    host::{SlurmSignals, is_shortage},
    staging::{StagedJob, Staging, Workspace},
    worker::wire::{self, Order},
};

type Events = VecDeque<Event>;

pub struct Runs {
    node: Node,
    staging: Staging,
    /// The agent's own limit before it was raised.
    open_files: Option<u64>,
    jobs: FxHashMap<JobKey, Job>,
    runs: FxHashMap<RunId, Run>,
    pool: WorkerPool,
    transfers: JoinSet<(RunId, Transferred)>,
    slurm: SlurmSignals,
}

struct Run {
    job: JobKey,
    workspace: Option<Workspace>,
    transfer: Option<AbortHandle>,
    worker: Option<Pid>,
    output: RunOutput,
    /// While its shared files are being checked: the stage that follows, and the output asked for.
    due: Option<(Launch, Option<wire::Offsets>)>,
    /// A missing output may halt the job, so the stage keeps its slot until that is ruled out.
    checks_outputs: bool,
}

#[allow(clippy::large_enum_variant, reason = "it is moved once")]
enum Transferred {
    In(Result<Workspace, pb::Outcome>),
    Checked(Workspace, Event),
    Out(pb::TaskResult),
}

impl Runs {
    pub fn new(node: Node, staging: Staging) -> anyhow::Result<Self> {
        // Each worker takes two descriptors, and the usual soft limit is 1,024.
        let Rlimit { current: open_files, maximum } = process::getrlimit(Resource::Nofile);
        if let Err(error) =
            process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        {
            tracing::warn!("cannot raise the limit on open files: {error}");
        }
        crate::host::delegated_cgroup();
        let pool = WorkerPool::new(node.slots, node.capacity.clone(), node.workers_lock.clone())
            .context("cannot become a child subreaper")?;
        let (jobs, runs) = Default::default();
        let slurm = SlurmSignals::watch().context("cannot handle SIGCONT")?;
        Ok(Self { node, staging, open_files, jobs, runs, pool, transfers: JoinSet::new(), slurm })
    }

    /// Takes note of the GPUs that the host shows now, if they are more than before.
    pub fn offer_gpus(&mut self, gpus: Vec<String>) -> Option<Event> {
        (gpus.len() > self.node.gpus.len()).then(|| {
            tracing::info!("found more GPUs: now there are {}", gpus.len());
            self.node.gpus = gpus;
            Event::GpusAppeared(self.node.gpus.len() as u64)
        })
    }

    pub fn define_job(&mut self, key: JobKey, id: u64, spec: Arc<Spec>, shared: Vec<pb::File>) {
        let spare_directory = self.staging.job_directory(key, id);
        let mut job = Job::new(key, id, spec, shared, spare_directory, &self.node, self.open_files);
        job.used_spare_directory = self.jobs.get(&key).is_some_and(|job| job.used_spare_directory);
        self.jobs.insert(key, job);
    }

    pub fn forget_job(&mut self, key: JobKey) {
        let Some(job) = self.jobs.remove(&key) else { return };
        self.pool.dismiss_residents(key);
        if job.used_spare_directory {
            // This fails, as it should, if tasks left something there.
            let _ = fs::remove_dir(job.spare_directory);
        }
    }

    pub fn end_residents(&mut self, key: JobKey) {
        self.pool.end_residents(key);
    }

    pub fn remove_job(&mut self, key: JobKey) {
        let staging = self.staging.clone();
        tokio::spawn(async move { staging.remove_job(key).await });
    }

    fn staged(&self, key: JobKey) -> Result<Arc<StagedJob>, pb::Outcome> {
        self.jobs[&key].staged.clone()
    }

    pub fn prepare(
        &mut self,
        run: RunId,
        attempt: AttemptId,
        item: pb::Item,
        mut inputs: Vec<pb::File>,
        events: &mut Events,
    ) {
        let job = match self.staged(attempt.job) {
            Ok(job) => job,
            Err(outcome) => return events.push_back(Event::Prepared { run, result: Err(outcome) }),
        };
        inputs.extend(item.attached_files());
        let staging = self.staging.clone();
        let transfer = self.transfers.spawn(async move {
            (run, Transferred::In(staging.prepare(&job, attempt, &item, &inputs).await))
        });
        self.runs.insert(run, Run { transfer: Some(transfer), ..Run::new(attempt.job) });
    }

    pub fn launch(&mut self, launch: Launch, events: &mut Events) {
        let (id, job) = (launch.run, launch.attempt.job);
        let run = self.runs.entry(id).or_insert_with(|| Run::new(job));
        let Some(workspace) = run.workspace.take_if(|workspace| workspace.needs_confirming())
        else {
            return events.extend(self.start_stage(launch));
        };
        let staging = self.staging.clone();
        let confirming = async move { (id, Transferred::In(staging.confirm(workspace).await)) };
        (run.transfer, run.due) = (Some(self.transfers.spawn(confirming)), Some((launch, None)));
    }

    /// Gives an event if it could not.
    fn start_stage(&mut self, launch: Launch) -> Option<Event> {
        let Launch { run: id, attempt, stage, .. } = launch;
        let Job { for_workers, spec, .. } = &self.jobs[&attempt.job];
        let worker = match self.pool.assign(for_workers, id, Share::of(&launch, spec)) {
            Ok(worker) => worker,
            Err(error) => {
                let outcome =
                    pb::Outcome::new(Cause::NodeFault, format!("cannot start a worker: {error}"));
                return Some(match is_shortage(&error) {
                    true => Event::StagePostponed { run: id, values: launch.values, outcome },
                    false => ended_unstarted(id, outcome),
                });
            }
        };
        let run = self.runs.get_mut(&id).expect("a launched run is known");
        let pb::JobSpec { halt, files, stages, .. } = &self.jobs[&attempt.job].for_workers.spec;
        run.checks_outputs = halt.is_some() && files.is_some() && stage + 1 >= stages.len();
        let workspace = run.workspace.as_ref();
        let stdin = workspace.and_then(Workspace::stdin).filter(|_| stage == 0);
        let gpus: Vec<&str> = launch.gpus.iter().map(|&gpu| self.node.gpus[gpu].as_str()).collect();
        let described = describe_stage(launch);
        let stage = wire::Stage {
            values: workspace.map_or(described.values, |workspace| workspace.values().to_vec()),
            gpus: gpus.join(","),
            scratch: workspace.map(Workspace::directory).map(to_bytes).unwrap_or_default(),
            stdin: stdin.map(to_bytes).unwrap_or_default(),
            output: mem::take(&mut run.output.streams),
            ..described
        };
        self.pool.order(worker, Order::Stage(stage));
        run.worker = Some(worker);
        None
    }

    pub fn offer(&mut self, launch: Launch, start_by: Duration) {
        let start_by_micros = start_by.as_micros() as u64;
        self.pool.offers.add(&wire::Offer { stage: describe_stage(launch), start_by_micros });
    }

    pub fn withdraw_offers(&mut self, events: &mut Events) {
        events.extend(self.pool.offers.withdraw().into_iter().map(Event::OfferReturned));
    }

    pub fn wake_stopped_workers(&self) {
        self.pool.wake_stopped();
    }

    pub fn kill(&mut self, id: RunId, events: &mut Events) {
        let run = self.runs.get_mut(&id).expect("a launched run is known");
        if let Some((_, confirming)) = run.due.take().zip(run.transfer.take()) {
            confirming.abort();
            events.push_back(ended_unstarted(id, pb::Outcome::new(Cause::Cancelled, "")));
        }
        self.order(id, Order::Kill(id.0));
    }

    pub fn read_output(&mut self, run: RunId, stdout: u64, stderr: u64) {
        let offsets = wire::Offsets { run: run.0, stdout, stderr };
        match self.runs.get_mut(&run).and_then(|run| run.due.as_mut()) {
            Some((_, wanted)) => *wanted = Some(offsets),
            None => self.order(run, Order::Read(offsets)),
        }
    }

    /// Does nothing if the stage has ended meanwhile.
    fn order(&mut self, run: RunId, order: Order) {
        if let Some(worker) = self.runs.get(&run).and_then(|run| run.worker) {
            self.pool.order(worker, order);
        }
    }

    pub fn finish(
        &mut self,
        id: RunId,
        attempt: AttemptId,
        mut result: pb::TaskResult,
        events: &mut Events,
    ) {
        let run = self.runs.remove(&id).expect("only a launched run finishes");
        let may_have_spilled = run.output.may_have_spilled;
        let files = run.output.complete(&mut result, &self.node.spill_prefix, id);
        let has_files = run.workspace.is_some() || files.iter().any(Option::is_some);
        let Some(job) = has_files.then(|| self.staged(attempt.job).ok()).flatten() else {
            return events.push_back(Event::Finished { run: id, result });
        };
        let (staging, [stdout, stderr]) = (self.staging.clone(), files);
        let transfer = self.transfers.spawn(async move {
            let result = staging.finish(&job, attempt, run.workspace, stdout, stderr, result).await;
            (id, Transferred::Out(result))
        });
        let mut uploading = Run { transfer: Some(transfer), ..Run::new(attempt.job) };
        uploading.output.may_have_spilled = may_have_spilled;
        self.runs.insert(id, uploading);
    }

    pub fn release(&mut self, id: RunId) {
        // A run that was never prepared or launched has nothing here.
        let Some(run) = self.runs.remove(&id) else { return };
        if let Some(transfer) = run.transfer {
            transfer.abort();
        }
        run.output.discard(&self.node.spill_prefix, id);
    }

    pub fn poll(&mut self, context: &mut Context, events: &mut Events) {
        self.poll_transfers(context, events);
        let (waker, mut has_ends) = (context.waker(), false);
        let Self { pool, runs, jobs, node, transfers, .. } = self;
        pool.poll(context, |event| {
            let (id, mut ended) = match event {
                WorkerEvent::Replied(id, wire::Reply { ended: Some(ended), .. }) => (id, ended),
                WorkerEvent::Replied(run, wire::Reply { notice: text, .. }) if !text.is_empty() => {
                    let job = runs[&run].job.0;
                    return events.push_back(Event::Noticed(pb::Notice { job, text }));
                }
                WorkerEvent::Replied(run, wire::Reply { pieces, .. }) => {
                    return events.push_back(Event::OutputRead { run, pieces });
                }
                WorkerEvent::OfferReturned(run) => {
                    return events.push_back(Event::OfferReturned(run));
                }
                WorkerEvent::OfResidents(event) => return events.push_back(event),
                WorkerEvent::Lost(id) => {
                    let outcome = pb::Outcome::new(Cause::NodeFault, "its worker process died");
                    (id, wire::Ended { outcome, ..Default::default() })
                }
            };
            has_ends = true;
            let run = runs.get_mut(&id).expect("a run is not released while it has a worker");
            if let (Some(filled), Some(job)) =
                (ended.spare_directory_filled, jobs.get_mut(&run.job))
            {
                events.extend(job.use_spare_directory(run.job, &node.name).map(Event::Noticed));
                let kept = filled.then(|| job.for_workers.spare_directory.clone());
                run.output.kept_directory = kept.unwrap_or_default();
            }
            run.output.add_stage(&mut ended);
            let (job, worker) = (run.job, run.worker.take());
            let wire::Ended { mut outcome, usage, postponed, took, .. } = ended;
            if let Some(next) = took.map(RunId) {
                runs.insert(next, Run { worker, ..Run::new(job) });
                return events.push_back(Event::OfferTaken { run: next, after: id, usage });
            }
            let must_check = run.checks_outputs && outcome.cause() == Cause::Succeeded;
            if let Some(workspace) = run.workspace.take_if(|_| must_check) {
                transfers.spawn_blocking(move || {
                    workspace.check_outputs(&mut outcome);
                    let ended = Event::StageEnded { run: id, outcome, usage };
                    (id, Transferred::Checked(workspace, ended))
                });
                // The set must be polled again to hear of its new member.
                return waker.wake_by_ref();
            }
            events.push_back(match postponed {
                Some(stage) => Event::StagePostponed { run: id, values: stage.values, outcome },
                None => Event::StageEnded { run: id, outcome, usage },
            });
        });
        if has_ends {
            self.slurm.wait_out();
        }
    }

    fn poll_transfers(&mut self, context: &mut Context, events: &mut Events) {
        while let Poll::Ready(Some(joined)) = self.transfers.poll_join_next(context) {
            match joined {
                Ok((run, transferred)) => events.extend(self.on_transferred(run, transferred)),
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_aborted) => {}
            }
        }
    }

    fn on_transferred(&mut self, id: RunId, transferred: Transferred) -> Option<Event> {
        match transferred {
            Transferred::In(prepared) => {
                // It may have been released or killed just as its transfer ended.
                let run = self.runs.get_mut(&id).filter(|run| run.transfer.is_some())?;
                let result = prepared.map(|workspace| run.workspace = Some(workspace));
                match (run.due.take(), result) {
                    (None, result) => Some(Event::Prepared { run: id, result }),
                    (Some(_), Err(outcome)) => Some(ended_unstarted(id, outcome)),
                    (Some((launch, wanted)), Ok(())) => {
                        let failure = self.start_stage(launch);
                        wanted.into_iter().for_each(|offsets| self.order(id, Order::Read(offsets)));
                        failure
                    }
                }
            }
            Transferred::Checked(workspace, ended) => {
                self.runs.get_mut(&id).expect("its stage has not ended").workspace =
                    Some(workspace);
                Some(ended)
            }
            Transferred::Out(result) => {
                self.runs.remove(&id)?;
                Some(Event::Finished { run: id, result })
            }
        }
    }

    pub async fn shut_down(mut self) {
        self.pool.offers.withdraw();
        self.transfers.shutdown().await;
        for key in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.forget_job(key);
        }
        self.pool.shut_down().await;
    }
}

impl Run {
    fn new(job: JobKey) -> Self {
        Self {
            job,
            workspace: None,
            transfer: None,
            worker: None,
            output: RunOutput::default(),
            due: None,
            checks_outputs: false,
        }
    }
}

fn ended_unstarted(run: RunId, outcome: pb::Outcome) -> Event {
    Event::StageEnded { run, outcome, usage: pb::StageUsage::default() }
}
