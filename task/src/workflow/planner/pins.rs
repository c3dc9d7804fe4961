//! Keeps the blobs that unfinished tasks read, and has those that are gone made again.

use std::collections::BTreeSet;

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::pb::ReasonKind;

use super::{Event, Phase, Planner, World, judge::reason};
use crate::workflow::{Key, Mistake, Place, Task, graph::ReadId, mistake::shown, record::ticket};

/// How often a task runs again because what it made was lost while pinned.
const MOST_LOSSES: u8 = 5;

/// Each blob, with each read that pins it and the task that it has it from.
#[derive(Default)]
pub(super) struct Pins(BTreeSet<([u8; 32], ReadId, Task)>);

impl Pins {
    fn of(&self, hash: Hash) -> impl Iterator<Item = (ReadId, Task)> {
        let from = self.0.range((hash.into(), ReadId(0), Task { step: 0, index: 0 })..);
        from.take_while(move |pin| pin.0 == *hash.as_bytes()).map(|pin| (pin.1, pin.2))
    }

    pub fn has(&self, hash: Hash) -> bool {
        self.of(hash).next().is_some()
    }
}

impl Planner {
    /// The blobs with a `Pin` and no `Release` since, in the events so far.
    pub fn pinned(&self) -> impl Iterator<Item = Hash> {
        let mut hashes: BTreeSet<[u8; 32]> = self.pins.0.iter().map(|pin| pin.0).collect();
        // The host has not heard of these yet.
        for event in self.events.iter().rev() {
            match event {
                Event::Pin { hash, .. } => _ = hashes.remove(hash.as_bytes()),
                Event::Release(hash) => _ = hashes.insert(*hash.as_bytes()),
                _ => {}
            }
        }
        hashes.into_iter().map(Hash::from)
    }

    /// The last copy of a blob is gone.
    pub fn on_bytes_lost(&mut self, hash: Hash) {
        let pins: Vec<_> = self.pins.of(hash).collect();
        if !pins.is_empty() {
            self.events.push(Event::Release(hash));
        }
        for (id, maker) in pins {
            self.pins.0.remove(&(hash.into(), id, maker));
            let mut files = self.graph.read(id).pattern.select(self.outputs(maker));
            let lost =
                files.find(|file| file.content.as_ref().and_then(|it| it.blob()) == Some(hash));
            let needed =
                lost.filter(|file| self.read(id).is_secured && self.disk.copy_of(file).is_none());
            if let Some(path) = needed.map(|file| file.path.clone()) {
                drop(files);
                self.count_loss(maker, &path);
                self.await_again(id, maker, path);
            }
        }
    }

    fn count_loss(&mut self, maker: Task, path: &[u8]) {
        let state = self.state_mut(maker);
        state.losses += u8::from(state.phase == Phase::Done && state.losses <= MOST_LOSSES);
        if state.losses > MOST_LOSSES {
            let problem =
                format!("{} was lost again after being made {MOST_LOSSES} more times", shown(path));
            self.fail(Mistake::new(Place::Step(maker.step as usize, Key::Name), problem));
        }
    }

    pub(super) fn recheck(&mut self, task: Task, world: &mut impl World) {
        let files = self
            .graph
            .inputs(task)
            .filter(|id| self.read(*id).is_secured)
            .flat_map(|id| self.files(id));
        let blobs = files.filter_map(|file| Some((file.content.as_ref()?.blob()?, file.size())));
        let pinned = blobs.filter(|(hash, _)| self.pins.has(*hash));
        let lost: Vec<_> = pinned.filter(|(hash, size)| !world.has_bytes(*hash, *size)).collect();
        lost.into_iter().for_each(|(hash, _)| self.on_bytes_lost(hash));
        self.supply(task, world);
    }

    pub(super) fn supply(&mut self, task: Task, world: &mut impl World) {
        if self.state(task).phase == Phase::Wanted {
            self.graph.distinct_inputs(task).into_iter().for_each(|id| self.secure(id, world));
            self.review(task);
        }
    }

    /// Sees to it that each blob of a known read is there, or will be.
    pub(super) fn secure(&mut self, id: ReadId, world: &mut impl World) {
        if std::mem::replace(&mut self.read_mut(id).is_secured, true) {
            return;
        }
        for maker in self.graph.read(id).makers.clone() {
            if let Some(path) = self.pin_what_exists(id, maker, world) {
                self.await_again(id, maker, path);
            }
        }
    }

    /// Pins what an open read has from a known maker. Returns a file that cannot be had, if any.
    pub(super) fn pin_what_exists(
        &mut self,
        id: ReadId,
        maker: Task,
        world: &mut impl World,
    ) -> Option<Bytes> {
        if self.read(id).open == 0 || !self.state(maker).is_known {
            return None;
        }
        let (mut found, mut missing) = (Vec::new(), None);
        for file in self.graph.read(id).pattern.select(self.outputs(maker)) {
            let Some(hash) = file.content.as_ref().and_then(|content| content.blob()) else {
                continue;
            };
            if world.has_bytes(hash, file.size()) {
                found.push((hash, file.size()));
            } else if self.disk.copy_of(file).is_none() {
                missing = missing.or_else(|| Some(file.path.clone()));
            }
        }
        for (hash, size) in found {
            if !self.pins.has(hash) {
                self.events.push(Event::Pin { hash, size });
            }
            if self.pins.0.insert((hash.into(), id, maker)) {
                self.read_mut(id).pinned.push((hash, maker));
            }
        }
        missing
    }

    fn await_again(&mut self, id: ReadId, maker: Task, path: Bytes) {
        let state = self.state(maker);
        if let (Phase::Done, Some(record)) = (state.phase, &state.record) {
            let ticket = ticket(&self.identity(maker), record);
            self.want(maker, ticket, reason(ReasonKind::OutputNeeded, path));
        }
        let awaited = &mut self.read_mut(id).awaited;
        if awaited.insert(maker) && awaited.len() == 1 {
            for reader in self.graph.read(id).tasks() {
                self.steps[reader.step as usize].ready.remove(&reader.index);
            }
        }
    }

    /// Makes a task ready, if it is wanted and its inputs are all there.
    pub(super) fn review(&mut self, task: Task) {
        let is_there = |id| self.read(id).is_secured && self.read(id).awaited.is_empty();
        let state = self.state(task);
        if state.phase == Phase::Wanted && !state.is_out && self.graph.inputs(task).all(is_there) {
            self.steps[task.step as usize].ready.insert(task.index);
        }
    }

    /// One of a read's readers has finished with it.
    pub(super) fn close(&mut self, id: ReadId) {
        let read = self.read_mut(id);
        read.open -= 1;
        if read.open > 0 {
            return;
        }
        (read.is_secured, read.awaited) = Default::default();
        for (hash, maker) in std::mem::take(&mut read.pinned) {
            if self.pins.0.remove(&(hash.into(), id, maker)) && !self.pins.has(hash) {
                self.events.push(Event::Release(hash));
            }
        }
    }
}
