//! A host: the real agent core, and what becomes of its effects.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use cluster_node_agent::core::{Core, Effect, Event, Launch, RunId, Settings};
use cluster_proto::{
    ids::{AttemptId, JobKey},
    pb::{self, Cause, agent_message::Message},
    resources::{Resources, SLOT},
    spec::Spec,
};

use crate::{
    coordinator::Request,
    millis,
    network::{Stream, Towards},
    workers::Stage,
    workflows::NodeStep,
    world::{Step, World},
};

pub struct Host {
    pub settings: Settings,
    pub agent: Option<Agent>,
    /// Nothing reaches it or leaves it before this.
    pub cut_until: Duration,
    pub frozen_until: Duration,
    /// Its tasks may move before this, even those that it starts now.
    pub suspect_until: Duration,
    pub drained_until: Duration,
    pub fails_everything: bool,
}

pub struct Agent {
    pub core: Core,
    pub stream: Option<usize>,
    /// When the core has been promised a call.
    wake: Option<Duration>,
    pub specs: BTreeMap<JobKey, Arc<Spec>>,
    pub stages: BTreeMap<RunId, Stage>,
    /// Each with the time by which it must start.
    pub offers: VecDeque<(Launch, Duration)>,
    /// The history's index for each run that has been launched.
    pub launched: BTreeMap<RunId, usize>,
    /// Runs that have been launched, and neither finished nor released.
    pub started: BTreeMap<RunId, AttemptId>,
    /// Runs that have a scratch folder.
    scratch: BTreeMap<RunId, AttemptId>,
    pub uploads: BTreeMap<RunId, (AttemptId, pb::TaskResult)>,
    /// Every result that it has sent.
    sent: Vec<pb::Finished>,
}

#[derive(Debug)]
pub enum HostStep {
    Wake,
    Event(Event),
    FromStream(usize, Event),
    Dial,
    StageOver { run: RunId, stage: usize, killed: bool },
    Upload(RunId),
    Uploaded(RunId),
    Cache(NodeStep),
}

impl Host {
    pub fn new(index: usize, slots: u64) -> Self {
        let gpus = [("gpus".to_owned(), u64::from(index == 0))].into();
        let settings = Settings {
            name: format!("node{index}"),
            process: 0,
            capacity: Resources::new(slots * SLOT, 8 << 30, gpus),
            labels: (index == 0).then(|| "big".to_owned()).into_iter().collect(),
            idle_timeout: None,
        };
        let never = Duration::ZERO;
        Self {
            settings,
            agent: None,
            cut_until: never,
            frozen_until: never,
            suspect_until: never,
            drained_until: never,
            fails_everything: false,
        }
    }

    pub fn can_run(&self, spec: &Spec) -> bool {
        let Settings { capacity, labels, .. } = &self.settings;
        let fits = |stage| capacity.covers(&spec.resources_for(stage, capacity.whole_slots()));
        (0..spec.stage_count()).all(fits)
            && spec.wire().required_labels.iter().all(|label| labels.contains(label))
    }

    /// What no running stage uses.
    pub fn idle(&self) -> Resources {
        let mut idle = self.settings.capacity.clone();
        let stages = self.agent.iter().flat_map(|agent| agent.stages.values());
        stages.for_each(|stage| idle.take(&stage.uses(stage.is_lending)));
        idle
    }

    /// A job's tasks that have started here, and have yet to be reported.
    pub fn in_flight(&self, job: JobKey) -> u32 {
        let runs = self.agent.iter().flat_map(|agent| agent.started.values());
        runs.filter(|attempt| attempt.job == job).count() as u32
    }

    /// Whether a task of at least this priority may be keeping room for its next stage.
    pub fn has_task_between_stages(&self, priority: i32) -> bool {
        self.agent.iter().any(|agent| {
            let is_busy = |run| agent.stages.contains_key(run) || agent.uploads.contains_key(run);
            let mut waiting = agent.started.iter().filter(|(run, _)| !is_busy(*run));
            waiting.any(|(_, attempt)| agent.specs[&attempt.job].wire().priority >= priority)
        })
    }

    pub fn is_clean(&self) -> bool {
        self.agent.as_ref().is_none_or(|agent| {
            agent.core.is_empty() && agent.scratch.is_empty() && agent.stages.is_empty()
        })
    }
}

impl World {
    pub fn start_agent(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        if host.agent.is_some() {
            return;
        }
        host.settings.process = self.rng.u64(..);
        host.agent = Some(Agent {
            core: Core::new(host.settings.clone(), self.now),
            stream: None,
            wake: None,
            specs: BTreeMap::new(),
            stages: BTreeMap::new(),
            offers: VecDeque::new(),
            launched: BTreeMap::new(),
            started: BTreeMap::new(),
            scratch: BTreeMap::new(),
            uploads: BTreeMap::new(),
            sent: Vec::new(),
        });
        self.later(index, Duration::ZERO, HostStep::Wake);
    }

    /// Its workers kill their stages, and the kernel closes its stream.
    pub fn end_agent(&mut self, index: usize) {
        self.hang_up(index);
        self.history.excuse_host(index);
        if self.workflow.is_some() {
            self.forget_pins(index);
        }
        for run in self.hosts[index]
            .agent
            .take()
            .into_iter()
            .flat_map(|agent| agent.launched.into_values())
        {
            self.history.runs[run].ended.get_or_insert((self.now, Cause::NodeLost));
        }
    }

    pub fn later(&mut self, host: usize, delay: Duration, step: HostStep) {
        let process = self.hosts[host].settings.process;
        self.schedule(self.now + delay, Step::Host { host, process, step });
    }

    pub fn step_host(&mut self, index: usize, step: HostStep) {
        let (now, reachable) = (self.now, self.is_reachable(index));
        let Some(agent) = &mut self.hosts[index].agent else { return };
        let event = match step {
            HostStep::Wake => {
                agent.wake = agent.wake.filter(|wake| *wake > now);
                None
            }
            HostStep::Event(event) => Some(event),
            HostStep::FromStream(stream, _) if agent.stream != Some(stream) => return,
            HostStep::FromStream(stream, event) => {
                agent.stream = agent.stream.filter(|_| !matches!(event, Event::Disconnected));
                agent.stages.values_mut().for_each(|stage| stage.note_lending(&event));
                let is_welcome = matches!(&event, Event::OrdersArrived(it) if it.welcome.is_some());
                if let (Event::OrdersArrived(orders), Some(workflow)) = (&event, &mut self.workflow)
                {
                    workflow.check_orders(orders);
                }
                if is_welcome && self.workflow.is_some() {
                    self.open_exchange(index, stream);
                }
                Some(event)
            }
            HostStep::Dial if reachable => {
                agent.stream = Some(self.streams.len());
                self.streams.push(Stream::new(index));
                Some(Event::Connected { kept_jobs: Vec::new() })
            }
            HostStep::Dial => Some(Event::Disconnected),
            HostStep::StageOver { run, stage, killed } => {
                self.end_stage_and_take_offer(index, run, stage, killed)
            }
            HostStep::Upload(run) => return self.try_upload(index, run),
            HostStep::Cache(step) => return self.step_cache(index, step),
            HostStep::Uploaded(run) => agent.uploads.remove(&run).map(|(_, result)| {
                agent.scratch.remove(&run);
                agent.started.remove(&run);
                Event::Finished { run, result }
            }),
        };
        let agent = self.agent(index);
        let mut effects = Vec::new();
        if let Some(event) = event {
            agent.core.handle(now, event, &mut effects);
        }
        agent.core.advance(now, &mut effects);
        if self.is_thorough {
            self.agent(index).core.check_invariants();
        }
        let agent = self.agent(index);
        if let Some(deadline) =
            agent.core.deadline().filter(|due| agent.wake.is_none_or(|wake| *due < wake))
        {
            agent.wake = Some(deadline);
            self.later(
                index,
                deadline.saturating_sub(now).max(Duration::from_micros(1)),
                HostStep::Wake,
            );
        }
        effects.into_iter().for_each(|effect| self.perform(index, effect));
    }

    pub fn agent(&mut self, index: usize) -> &mut Agent {
        self.hosts[index].agent.as_mut().unwrap()
    }

    /// A result may arrive again at any time, even while a later attempt runs on the same node.
    fn repeat_old_result(&mut self, index: usize, report: &mut pb::Report) {
        let back = self.rng.usize(..12);
        let sent = &mut self.hosts[index].agent.as_mut().unwrap().sent;
        if self.is_thorough {
            let old = sent.iter().rev().nth(back).cloned();
            sent.extend_from_slice(&report.finished);
            report.finished.extend(old);
        }
    }

    fn hang_up(&mut self, index: usize) {
        if let Some(stream) = self.hosts[index].agent.as_mut().and_then(|agent| agent.stream.take())
        {
            self.transmit(stream, Towards::Coordinator, Step::Request(Request::Closed(stream)));
        }
    }

    fn perform(&mut self, index: usize, effect: Effect) {
        self.trace(|| format!("node{index} does {effect:?}"));
        let pause = millis(self.rng.u64(..8));
        // A run that is ended between two stages has no stage to tell of it.
        if let Effect::Finish { run, .. } | Effect::Release(run) = effect
            && let Some(&entry) = self.agent(index).launched.get(&run)
        {
            self.history.runs[entry].ended.get_or_insert((self.now, Cause::Cancelled));
        }
        let has_workflow = self.workflow.is_some();
        if let (Effect::Finish { run, .. } | Effect::Release(run), true) = (&effect, has_workflow) {
            self.end_fetches(index, *run);
        }
        let agent = self.agent(index);
        match effect {
            Effect::Connect => self.later(index, pause, HostStep::Dial),
            Effect::Disconnect => self.hang_up(index),
            Effect::Send(mut message) => {
                let stream = agent.stream.expect("sent with no stream");
                if let Some(Message::Report(report)) = &mut message.message {
                    self.repeat_old_result(index, report);
                }
                self.transmit(
                    stream,
                    Towards::Coordinator,
                    Step::Request(Request::Message(stream, message)),
                );
            }
            Effect::DefineJob { key, spec, .. } => self.define_job(index, key, spec),
            Effect::ForgetJob(key) => drop(agent.specs.remove(&key)),
            Effect::Prepare { run, attempt, item, inputs } if has_workflow => {
                agent.scratch.insert(run, attempt);
                self.fetch_inputs(index, run, attempt, item, inputs);
            }
            Effect::Prepare { run, attempt, .. } => {
                agent.scratch.insert(run, attempt);
                let disk_full = self.is_stormy() && self.rng.u8(..30) == 0;
                let result = if disk_full {
                    self.history.note_node_fault(attempt.job);
                    Err(pb::Outcome::new(Cause::NodeFault, "disk full"))
                } else {
                    Ok(())
                };
                self.later(index, pause, HostStep::Event(Event::Prepared { run, result }));
            }
            Effect::Launch(launch) => self.launch(index, launch),
            Effect::Offer { launch, start_by } => agent.offers.push_back((launch, start_by)),
            Effect::WithdrawOffers => self.withdraw_offers(index),
            Effect::Kill(run) => {
                let stage = agent.stages[&run].launch.stage;
                self.later(index, pause, HostStep::StageOver { run, stage, killed: true });
            }
            Effect::Finish { run, attempt, result } => self.finish_run(index, run, attempt, result),
            Effect::Release(run) => {
                assert!(!agent.stages.contains_key(&run), "released a run that has a process");
                agent.scratch.remove(&run);
                agent.started.remove(&run);
                agent.uploads.remove(&run);
            }
            Effect::SampleLoad => {
                let sampled = Event::LoadSampled { load: pb::HostLoad::default(), shortage: None };
                self.later(index, Duration::ZERO, HostStep::Event(sampled));
            }
            Effect::Exit => {
                assert!(agent.stages.is_empty(), "the agent left a process behind");
                self.end_agent(index);
                self.schedule(self.now + 50 * pause, Step::StartAgent(index));
            }
            Effect::RemoveJob(_) | Effect::EndResidents(_) | Effect::ReadOutput { .. } => {}
        }
    }
}
