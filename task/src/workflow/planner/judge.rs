//! Decides from its key and its record whether a task is done, and if not, why.

use bytes::Bytes;
use cluster_proto::pb::{self, ReasonKind};

use super::{Event, Phase, Planner, Work, World};
use crate::{
    key::{Digest, Part, TaskKey, digest},
    workflow::{
        Task,
        disk::{hash, mode, stands_for},
        graph::ReadId,
        record::{step_identity, ticket},
    },
};

/// How many tasks of a step are likely to be judged at about the same time.
const NEIGHBOURS: u32 = 256;

pub(super) fn reason(kind: ReasonKind, path: Bytes) -> pb::Reason {
    pb::Reason { kind: kind.into(), path }
}

impl Planner {
    pub(super) fn judge(&mut self, task: Task, world: &mut impl World) {
        let state = self.state(task);
        if state.phase != Phase::Waiting || state.unknown > 0 {
            return;
        }
        let forced_by = self.forced_by(task, world);
        let (identity, asked) =
            (self.identity(task), pb::TaskRecord { forced_by, ..self.ask(task) });
        if self.state(task).record.is_none() {
            self.load_record(task, &identity, world);
            self.mention_replacements(task);
        }
        let verdict = match self.why_outdated(task, &asked) {
            Some(reason) => Err(reason),
            // What is under way will deliver its files, so its end must be judged too.
            None if self.state(task).is_out => Err(pb::Reason::default()),
            None => self.results_to_deliver(task, world),
        };
        let [deliver, present] = match verdict {
            Ok(results) => results,
            Err(reason) => return self.want(task, ticket(&identity, &asked), reason),
        };
        let job = self.job.0;
        let state = self.state_mut(task);
        let record = state.record.as_deref_mut().filter(|_| !deliver.is_empty()).map(|record| {
            record.job = job;
            (identity, record.clone())
        });
        if !std::mem::replace(&mut state.has_ended, true) || !deliver.is_empty() {
            self.events.push(Event::Skipped { task, deliver, present, record });
        }
        self.finish(task, false, world);
    }

    pub(super) fn want(&mut self, task: Task, ticket: Bytes, reason: pb::Reason) {
        self.set_phase(task, Phase::Wanted);
        let state = self.state_mut(task);
        (state.order, state.has_ended) = (Some(Box::new((ticket, reason))), false);
        self.work.push_front(Work::Supply(task));
    }

    /// What finds a task's record again, whatever else has changed: its first output.
    pub(super) fn identity(&self, task: Task) -> Digest {
        let start = [self.graph.directory.clone()].into_iter();
        match self.graph.outputs(task).next() {
            Some(output) => digest(start.chain([output.as_glob()])),
            None => {
                let name = Bytes::from(self.graph.step(task).name.clone());
                digest(start.chain([Bytes::new(), name]).chain(self.graph.values(task)))
            }
        }
    }

    pub(super) fn load_record(&mut self, task: Task, identity: &Digest, world: &mut impl World) {
        let first = task.index / NEIGHBOURS * NEIGHBOURS;
        let neighbours =
            (first..self.steps[task.step as usize].tasks.len() as u32).take(NEIGHBOURS as usize);
        world.expect_records(
            identity,
            neighbours.map(|index| self.identity(Task { index, ..task })),
        );
        self.state_mut(task).record = world.record(identity).map(Box::new);
    }

    pub(super) fn forced_by(&mut self, task: Task, world: &mut impl World) -> u64 {
        let identity = || step_identity(&self.graph.directory, &self.graph.step(task).name);
        let look_up = || world.record(&identity()).map_or(0, |step| step.job);
        *self.steps[task.step as usize].forced_by.get_or_insert_with(look_up)
    }

    /// The record that a task needs to be done, without outputs.
    fn ask(&mut self, task: Task) -> pb::TaskRecord {
        let reads: Vec<ReadId> = self.graph.inputs(task).collect();
        let inputs: Vec<Digest> = reads.into_iter().map(|id| self.digest(id)).collect();
        // One that has no key will fail when it is taken.
        let key =
            self.item(task).ok().and_then(|item| self.key(task, &item, inputs.as_flattened()));
        pb::TaskRecord {
            key: key.map_or_else(Bytes::new, |key| Bytes::copy_from_slice(key.as_bytes())),
            inputs: inputs.iter().map(|input| Bytes::copy_from_slice(input)).collect(),
            ..Default::default()
        }
    }

    pub(super) fn key(&self, task: Task, item: &pb::Item, inputs: &[u8]) -> Option<TaskKey> {
        let number = self.steps[task.step as usize].first + u64::from(task.index) + 1;
        self.graph.step(task).keys.of(number, item, inputs).ok()
    }

    /// Of the names and bytes of a read's files.
    pub(super) fn digest(&mut self, id: ReadId) -> Digest {
        let digest = self.read(id).digest.unwrap_or_else(|| {
            let mut files: Vec<&pb::File> = self.files(id).collect();
            files.sort_by_key(|file| &file.path);
            digest(files.into_iter().map(|file| {
                let hash = hash(file).map_or([0; 32], Into::into);
                [&hash[..], &[mode(file)], &file.path].concat()
            }))
        });
        *self.read_mut(id).digest.insert(digest)
    }

    /// The reason that holds whatever a task's key is.
    pub(super) fn why_unrecorded(&self, task: Task) -> Option<ReasonKind> {
        let (options, record) = (&self.graph.step(task).options, &self.state(task).record);
        let forced_by = self.steps[task.step as usize].forced_by.filter(|job| *job != 0);
        match record {
            Some(record) if record.job == self.job.0 => None,
            _ if options.forced => Some(ReasonKind::Forced),
            _ if options.always => Some(ReasonKind::Always),
            Some(record) if forced_by.is_some_and(|job| job != record.forced_by) => {
                Some(ReasonKind::ForcedEarlier)
            }
            Some(_) => None,
            None => Some(ReasonKind::New),
        }
    }

    fn why_outdated(&self, task: Task, asked: &pb::TaskRecord) -> Option<pb::Reason> {
        if let Some(kind) = self.why_unrecorded(task) {
            return Some(reason(kind, Bytes::new()));
        }
        let record = self.state(task).record.as_ref()?;
        let [Some(old), Some(new)] = [record, asked].map(|it| TaskKey::from_bytes(&it.key)) else {
            return Some(reason(ReasonKind::New, Bytes::new()));
        };
        let part = old.difference(&new)?;
        let inputs = self.graph.inputs(task).zip(record.inputs.iter().zip(&asked.inputs));
        let mut changed =
            inputs.filter(|(_, (old, new))| old != new).map(|(id, _)| &self.graph.read(id).pattern);
        // Other matches make another command of `{in}`, though the user has changed none.
        let names_matches = part == Part::Commands && self.graph.step(task).names_inputs;
        let input =
            changed.find(|it| part == Part::Inputs || (names_matches && it.glob().is_some()));
        Some(match input {
            Some(input) => reason(ReasonKind::InputChanged, input.text()),
            None => reason(kind_of(part), Bytes::new()),
        })
    }

    /// Those of a recorded task's results that the user lacks, and the others, unless one cannot be had.
    fn results_to_deliver(
        &self,
        task: Task,
        world: &mut impl World,
    ) -> Result<[Vec<pb::File>; 2], pb::Reason> {
        if self.state(task).record.as_ref().is_some_and(|record| record.job == self.job.0) {
            return Ok(Default::default());
        }
        let (results, mut deliver, mut present) = (self.graph.results_of(task), vec![], vec![]);
        let comes_home =
            |file: &&pb::File| results.iter().any(|it| it.matched(&file.path).is_some());
        for file in self.outputs(task).iter().filter(comes_home) {
            let kind = match self.disk.present(&file.path) {
                Some(found) if stands_for(found, file) => {
                    present.extend(found.content.is_some().then(|| found.clone()));
                    continue;
                }
                Some(_) => ReasonKind::ResultChanged,
                None => ReasonKind::ResultMissing,
            };
            let blob = file.content.as_ref().and_then(pb::Content::blob);
            if blob.is_some_and(|hash| !world.has_bytes(hash, file.size())) {
                return Err(reason(kind, file.path.clone()));
            }
            deliver.push(file.clone());
        }
        Ok([deliver, present])
    }
}

pub(super) fn kind_of(part: Part) -> ReasonKind {
    match part {
        Part::Commands => ReasonKind::CommandsChanged,
        Part::Paths | Part::Directory => ReasonKind::PathsChanged,
        Part::Position => ReasonKind::PositionChanged,
        Part::Image => ReasonKind::ImageChanged,
        Part::Shell => ReasonKind::ShellChanged,
        Part::Environment => ReasonKind::EnvironmentChanged,
        Part::Block | Part::Inputs => ReasonKind::InputChanged,
    }
}
