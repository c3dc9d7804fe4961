//! A core on a bench, with a clock that tests move and a record of what it did.

mod connection;
mod offers;
mod pauses;
mod reporting;
mod scheduling;

use std::{collections::BTreeMap, mem, time::Duration};

use cluster_proto::{
    pb::{self, Cause, agent_message::Message},
    resources::{GPUS, Resources, SLOT},
};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(30);

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A job's key and a task's number.
type Name = (u64, u64);

fn id((job, task): Name) -> pb::AttemptId {
    pb::AttemptId { job, task, attempt: 1 }
}

fn names(attempts: &[pb::AttemptId]) -> Vec<Name> {
    attempts.iter().map(|attempt| (attempt.job, attempt.task)).collect()
}

fn needing(needs: pb::Needs) -> pb::JobSpec {
    pb::JobSpec { needs: Some(needs), ..Default::default() }
}

fn cpus(cpus: u32) -> pb::JobSpec {
    needing(pb::Needs { cpus, ..Default::default() })
}

fn per_node(tasks: u32) -> pb::JobSpec {
    let node_limit = Some(pb::job_spec::NodeLimit::TasksPerNode(tasks));
    pb::JobSpec { node_limit, ..Default::default() }
}

fn with_files() -> pb::JobSpec {
    let files = Some(pb::Files { inputs: vec!["{}".into()], ..Default::default() });
    pb::JobSpec { files, ..Default::default() }
}

/// One stage for each per-node limit.
fn staged(limits: &[u32]) -> pb::JobSpec {
    let stages = limits.iter().map(|&per_node| pb::Stage { per_node, ..Default::default() });
    pb::JobSpec { stages: stages.collect(), ..Default::default() }
}

struct Bench {
    core: Core,
    now: Duration,
    answers_pings: bool,
    /// Whether uploads stay under way until a test ends them.
    slow_uploads: bool,
    hellos: Vec<pb::Hello>,
    reports: Vec<pb::Report>,
    demand: pb::Demand,
    running: BTreeMap<Name, Launch>,
    offers: Vec<Launch>,
    preparing: BTreeMap<Name, RunId>,
    uploading: BTreeMap<Name, (RunId, pb::TaskResult)>,
    /// The effects that the bench does not act on.
    others: Vec<Effect>,
    shortage: Option<String>,
}

impl Bench {
    /// A connected node with 2 GPUs.
    fn new(slots: u64) -> Self {
        Self::with_idle_timeout(slots, None)
    }

    fn with_idle_timeout(slots: u64, idle_timeout: Option<Duration>) -> Self {
        let capacity = Resources::new(slots * SLOT, 8 << 30, [(GPUS.into(), 2)].into());
        let settings =
            Settings { name: "node".into(), process: 7, capacity, labels: vec![], idle_timeout };
        let mut bench = Self {
            core: Core::new(settings, Duration::ZERO),
            now: Duration::ZERO,
            answers_pings: true,
            slow_uploads: false,
            hellos: Vec::new(),
            reports: Vec::new(),
            demand: pb::Demand::default(),
            running: BTreeMap::new(),
            offers: Vec::new(),
            preparing: BTreeMap::new(),
            uploading: BTreeMap::new(),
            others: Vec::new(),
            shortage: None,
        };
        bench.settle(Vec::new());
        bench.connect(pb::Orders::default());
        bench.reports.clear();
        bench.others.clear();
        bench
    }

    /// Completes the connection that the core is dialling, with these first orders.
    fn connect(&mut self, orders: pb::Orders) {
        self.happen(Event::Connected { kept_jobs: Vec::new() });
        let welcome = Some(pb::Welcome { timeout_micros: micros(TIMEOUT) });
        self.order(pb::Orders { welcome, ..orders });
    }

    fn happen(&mut self, event: Event) {
        self.settle(vec![event]);
    }

    fn order(&mut self, orders: pb::Orders) {
        self.happen(Event::OrdersArrived(orders));
    }

    /// Defines a job and grants these of its tasks.
    fn grant(&mut self, job: u64, spec: pb::JobSpec, tasks: impl IntoIterator<Item = u64>) {
        let jobs = vec![pb::JobDefinition { key: job, id: job, spec: Some(spec), shared: vec![] }];
        let grant = |task| pb::Grant { attempt: Some(id((job, task))), ..Default::default() };
        let grants = tasks.into_iter().map(grant).collect();
        self.order(pb::Orders { jobs, grants, ..Default::default() });
    }

    fn end(&mut self, name: Name, cause: Cause, ran_for: Duration) {
        let run = self.running.remove(&name).expect("the task runs").run;
        let usage = pb::StageUsage { wall_micros: micros(ran_for), ..Default::default() };
        self.happen(Event::StageEnded { run, outcome: pb::Outcome::new(cause, ""), usage });
    }

    fn succeed(&mut self, name: Name) {
        self.end(name, Cause::Succeeded, ms(1));
    }

    fn prepared(&mut self, name: Name) {
        let run = self.preparing.remove(&name).expect("the task downloads");
        self.happen(Event::Prepared { run, result: Ok(()) });
    }

    fn prepare_all(&mut self) {
        while let Some(&name) = self.preparing.keys().next() {
            self.prepared(name);
        }
    }

    /// Moves the clock, stopping at each deadline as a driver would.
    fn wait(&mut self, time: Duration) {
        let until = self.now + time;
        while let Some(deadline) = self.core.deadline().filter(|deadline| *deadline <= until) {
            assert!(deadline > self.now, "the driver would spin");
            self.now = deadline;
            self.settle(Vec::new());
        }
        self.now = until;
    }

    fn settle(&mut self, mut events: Vec<Event>) {
        let mut effects = Vec::new();
        loop {
            let settled = events.is_empty();
            for event in mem::take(&mut events) {
                self.core.handle(self.now, event, &mut effects);
            }
            if settled {
                self.core.advance(self.now, &mut effects);
            }
            self.core.check_invariants();
            for effect in effects.drain(..) {
                let withdrawn =
                    self.offers.extract_if(.., |_| matches!(effect, Effect::WithdrawOffers));
                events.extend(withdrawn.map(|launch| Event::OfferReturned(launch.run)));
                events.extend(self.perform(effect));
            }
            if settled && events.is_empty() {
                return;
            }
        }
    }

    fn perform(&mut self, effect: Effect) -> Option<Event> {
        let name = |attempt: AttemptId| (attempt.job.0, attempt.task);
        match effect {
            Effect::Send(pb::AgentMessage { message }) => match message? {
                Message::Hello(hello) => self.hellos.push(hello),
                Message::Report(report) => {
                    let pong = report.ping;
                    self.demand = report.demand.clone().expect("every report has a demand");
                    self.reports.push(report);
                    let orders = pb::Orders { pong, ..Default::default() };
                    return self.answers_pings.then_some(Event::OrdersArrived(orders));
                }
            },
            Effect::Launch(launch) => drop(self.running.insert(name(launch.attempt), launch)),
            Effect::Offer { launch, .. } => self.offers.push(launch),
            Effect::Prepare { run, attempt, .. } => drop(self.preparing.insert(name(attempt), run)),
            Effect::Finish { run, attempt, result } if self.slow_uploads => {
                self.uploading.insert(name(attempt), (run, result));
            }
            Effect::Finish { run, result, .. } => return Some(Event::Finished { run, result }),
            Effect::SampleLoad => {
                let shortage = self.shortage.clone();
                return Some(Event::LoadSampled { load: pb::HostLoad::default(), shortage });
            }
            other => self.others.push(other),
        }
        None
    }

    fn running(&self) -> Vec<Name> {
        self.running.keys().copied().collect()
    }

    fn idle_slots(&self) -> f64 {
        self.demand.idle.as_ref().unwrap().microslots as f64 / SLOT as f64
    }

    fn returned(&self) -> Vec<Name> {
        self.reports.iter().flat_map(|report| names(&report.returned)).collect()
    }

    fn started(&self) -> Vec<Name> {
        self.reports.iter().flat_map(|report| names(&report.started)).collect()
    }

    fn results(&self) -> Vec<(Name, Cause)> {
        let all = self.reports.iter().flat_map(|report| &report.finished);
        let summary = |finished: &pb::Finished| {
            let attempt = finished.attempt.unwrap();
            ((attempt.job, attempt.task), finished.result.as_ref().unwrap().cause())
        };
        all.map(summary).collect()
    }

    fn count(&self, is_wanted: impl Fn(&Effect) -> bool) -> usize {
        self.others.iter().filter(|effect| is_wanted(effect)).count()
    }
}
