//! A host: the real agent core, with pretend workers, disks and transfers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use cluster_node_agent::core::{Core, Effect, Event, Launch, RunId, Settings};
use cluster_proto::{
    ids::{AttemptId, JobKey},
    pb::{self, BlobUse, Cause},
    resources::{Resources, SLOT},
    spec::Spec,
};

use crate::{
    ledger::Run,
    millis,
    network::{Stream, Towards},
    world::{Request, Step, World},
};

/// The size of every input and output.
pub const BLOB_BYTES: u64 = 100;

pub struct Host {
    pub settings: Settings,
    pub agent: Option<Agent>,
    /// Nothing reaches it or leaves it before this.
    pub cut_until: Duration,
    pub frozen_until: Duration,
    /// Its tasks may move before this, even those that it starts now.
    pub suspect_until: Duration,
    pub fails_everything: bool,
}

pub struct Agent {
    pub core: Core,
    pub stream: Option<usize>,
    /// When the core has been promised a call.
    wake: Option<Duration>,
    specs: BTreeMap<JobKey, Arc<Spec>>,
    stages: BTreeMap<RunId, Stage>,
    /// The ledger's index for each run that has been launched.
    launched: BTreeMap<RunId, usize>,
    /// Runs that have a scratch folder.
    scratch: BTreeMap<RunId, AttemptId>,
    uploads: BTreeMap<RunId, (AttemptId, pb::TaskResult)>,
}

struct Stage {
    launch: Launch,
    holds: Resources,
    began: Duration,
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
            fails_everything: false,
        }
    }

    pub fn is_clean(&self) -> bool {
        self.agent.as_ref().is_none_or(|agent| {
            agent.core.is_empty() && agent.scratch.is_empty() && agent.stages.is_empty()
        })
    }
}

pub fn blob(name: impl std::fmt::Debug) -> pb::Content {
    pb::Content::from_blob(blake3::hash(format!("{name:?}").as_bytes()), BLOB_BYTES)
}

pub fn reservation(owner: AttemptId, content: &pb::Content, usage: BlobUse) -> pb::ReserveRequest {
    let blob = pb::BlobRef { hash: content.hash.clone(), size: content.size, r#use: usage.into() };
    pb::ReserveRequest { owner: Some(owner.into()), blobs: vec![blob], wait: true }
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
            launched: BTreeMap::new(),
            scratch: BTreeMap::new(),
            uploads: BTreeMap::new(),
        });
        self.later(index, Duration::ZERO, HostStep::Wake);
    }

    /// Its workers kill their stages, and the kernel closes its stream.
    pub fn end_agent(&mut self, index: usize) {
        self.hang_up(index);
        self.ledger.excuse_host(index);
        for run in self.hosts[index]
            .agent
            .take()
            .into_iter()
            .flat_map(|agent| agent.launched.into_values())
        {
            self.ledger.runs[run].ended.get_or_insert((self.now, Cause::NodeLost));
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
            HostStep::FromStream(_, event) => {
                agent.stream = agent.stream.filter(|_| !matches!(event, Event::Disconnected));
                Some(event)
            }
            HostStep::Dial if reachable => {
                agent.stream = Some(self.streams.len());
                self.streams.push(Stream::new(index));
                Some(Event::Connected { kept_jobs: Vec::new() })
            }
            HostStep::Dial => Some(Event::Disconnected),
            HostStep::StageOver { run, stage, killed } => self.end_stage(index, run, stage, killed),
            HostStep::Upload(run) => return self.try_upload(index, run),
            HostStep::Uploaded(run) => agent.uploads.remove(&run).map(|(_, result)| {
                agent.scratch.remove(&run);
                Event::Finished { run, result }
            }),
        };
        let agent = self.agent(index);
        let mut effects = Vec::new();
        if let Some(event) = event {
            agent.core.handle(now, event, &mut effects);
        }
        agent.core.advance(now, &mut effects);
        if self.checks_invariants {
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

    fn agent(&mut self, index: usize) -> &mut Agent {
        self.hosts[index].agent.as_mut().unwrap()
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
            self.ledger.runs[entry].ended.get_or_insert((self.now, Cause::Cancelled));
        }
        let agent = self.agent(index);
        match effect {
            Effect::Connect => self.later(index, pause, HostStep::Dial),
            Effect::Disconnect => self.hang_up(index),
            Effect::Send(message) => {
                let stream = agent.stream.expect("sent with no stream");
                self.transmit(
                    stream,
                    Towards::Coordinator,
                    Step::Request(Request::Message(stream, message)),
                );
            }
            Effect::DefineJob { key, spec, .. } => drop(agent.specs.insert(key, spec)),
            Effect::ForgetJob(key) => drop(agent.specs.remove(&key)),
            Effect::Prepare { run, attempt, .. } => {
                agent.scratch.insert(run, attempt);
                let disk_full = self.is_stormy() && self.rng.u8(..30) == 0;
                let result = if disk_full {
                    Err(pb::Outcome::new(Cause::NodeFault, "disk full"))
                } else {
                    Ok(())
                };
                self.later(index, pause, HostStep::Event(Event::Prepared { run, result }));
            }
            Effect::Launch(launch) => self.launch(index, launch),
            Effect::Kill(run) => {
                let stage = agent.stages[&run].launch.stage;
                self.later(index, pause, HostStep::StageOver { run, stage, killed: true });
            }
            Effect::Finish { run, attempt, mut result } => {
                let stamp = agent.launched.get(&run).map(|entry| Bytes::from(entry.to_string()));
                result.stdout = stamp.map(pb::Content::from_inline);
                let uploads =
                    agent.specs[&attempt.job].has_outputs() && result.cause() == Cause::Succeeded;
                if uploads {
                    result.outputs =
                        vec![pb::File { content: Some(blob(attempt)), ..pb::File::default() }];
                }
                agent.uploads.insert(run, (attempt, result));
                self.later(
                    index,
                    Duration::ZERO,
                    if uploads { HostStep::Upload(run) } else { HostStep::Uploaded(run) },
                );
            }
            Effect::Release(run) => {
                assert!(!agent.stages.contains_key(&run), "released a run that has a process");
                agent.scratch.remove(&run);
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
            Effect::RemoveJob(_) | Effect::ReadOutput { .. } => {}
        }
    }

    fn launch(&mut self, index: usize, launch: Launch) {
        let Launch { run, attempt, stage, .. } = launch;
        let host = &mut self.hosts[index];
        let (settings, agent) = (&host.settings, host.agent.as_mut().unwrap());
        let (spec, slots) =
            (Arc::clone(&agent.specs[&attempt.job]), settings.capacity.whole_slots());
        assert!(spec.wire().required_labels.iter().all(|label| settings.labels.contains(label)));
        assert!(
            agent.stages.values().all(|other| other
                .launch
                .gpus
                .iter()
                .all(|gpu| !launch.gpus.contains(gpu)))
        );
        let holds = spec.holds(stage, slots);
        assert!(agent.stages.insert(run, Stage { launch, holds, began: self.now }).is_none());

        let mut used = Resources::default();
        agent.stages.values().for_each(|stage| used.add(&stage.holds));
        assert!(settings.capacity.covers(&used), "node{index} is overcommitted: {used:?}");
        let of_job =
            || agent.stages.values().filter(|other| other.launch.attempt.job == attempt.job);
        assert!(spec.node_limit(slots).is_none_or(|limit| of_job().count() as u32 <= limit));
        let of_stage = of_job().filter(|other| other.launch.stage == stage).count() as u32;
        assert!(spec.stage_limit(stage).is_none_or(|limit| of_stage <= limit));

        if stage == 0 {
            let excused = self.now < host.suspect_until;
            let entry = Run { attempt, host: index, started: self.now, ended: None, excused };
            agent.launched.insert(run, self.ledger.begin(entry, spec.at_most_once()));
            let running = self
                .ledger
                .runs_of(attempt.job.0)
                .filter(|run| run.ended.is_none() && !run.excused);
            let limit = spec.wire().max_running as usize;
            assert!(limit == 0 || running.count() <= limit, "more tasks run than --max-running");
        }
        let length = self.task_plan(attempt).length;
        self.later(index, length, HostStep::StageOver { run, stage, killed: false });
    }

    fn end_stage(&mut self, index: usize, run: RunId, stage: usize, killed: bool) -> Option<Event> {
        let agent = self.agent(index);
        agent.stages.get(&run).filter(|running| running.launch.stage == stage)?;
        let Stage { launch: Launch { attempt, .. }, began, .. } = agent.stages.remove(&run)?;
        let (entry, is_last) =
            (agent.launched[&run], stage + 1 == agent.specs[&attempt.job].stage_count());
        let is_doomed = self.ledger.count(attempt.job.0, attempt.task)
            <= self.task_plan(attempt).failures as usize;
        let cause = match () {
            () if killed => Cause::Cancelled,
            () if self.hosts[index].fails_everything || (is_last && is_doomed) => Cause::Exited,
            () => Cause::Succeeded,
        };
        if is_last || cause != Cause::Succeeded {
            self.ledger.runs[entry].ended = Some((self.now, cause));
        }
        let usage = pb::StageUsage {
            wall_micros: (self.now - began).as_micros() as u64,
            ..Default::default()
        };
        Some(Event::StageEnded { run, outcome: pb::Outcome::new(cause, ""), usage })
    }

    /// Asks for room in the spool again and again, until it is given or the run is released.
    fn try_upload(&mut self, index: usize, run: RunId) {
        let Some(&(attempt, _)) = self.agent(index).uploads.get(&run) else { return };
        if self.is_reachable(index) {
            let process = self.hosts[index].settings.process;
            self.schedule(
                self.now,
                Step::Request(Request::Upload { host: index, process, run, attempt }),
            );
        }
        self.later(index, millis(100), HostStep::Upload(run));
    }
}
