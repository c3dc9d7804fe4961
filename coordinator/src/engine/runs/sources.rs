//! Holds back ready tasks until the spool has the user's files that they read, and asks for those.

use std::collections::{BTreeMap, BTreeSet};

use blake3::Hash;
use cluster_proto::{
    ids::{JobKey, TaskNumber},
    pb,
};
use rustc_hash::FxHashSet;

use super::{Engine, Run};
use crate::{
    core::Work,
    store::{Hold, HoldKind, Result, RowId},
};

/// How many files a job asks for at a time.
const MOST_WANTED: usize = 256;

#[derive(Default)]
pub struct Sources {
    /// The blobs that the run has a hold on, and that are whole.
    held: FxHashSet<Hash>,
    /// The files that it lacks, and those of them that an upload has ended for.
    lacking: BTreeMap<[u8; 32], pb::File>,
    uploaded: Vec<Hash>,
    waiting: Vec<Waiting>,
}

struct Waiting {
    step: usize,
    work: Work,
    lacks: BTreeSet<[u8; 32]>,
}

impl Sources {
    pub fn tasks_waiting(&self, step: usize) -> u64 {
        self.waiting.iter().filter(|task| task.step == step).count() as u64
    }

    pub fn forget_task(&mut self, number: TaskNumber) {
        self.waiting.retain(|task| task.work.task != number);
    }

    /// Those of the task that has waited longest come first.
    fn wanted(&self) -> Vec<pb::File> {
        let mut named = BTreeSet::new();
        let hashes =
            self.waiting.iter().flat_map(|task| &task.lacks).filter(|hash| named.insert(*hash));
        hashes.take(MOST_WANTED).map(|hash| self.lacking[hash].clone()).collect()
    }
}

impl Engine {
    pub(in crate::engine) fn wanted_sources(&self, key: JobKey) -> Vec<pb::File> {
        let run = self.runs.by_key.get(&key).filter(|_| self.may_plan(key));
        run.map(|run| run.sources.wanted()).unwrap_or_default()
    }

    /// An upload has ended, well or not.
    pub(in crate::engine) fn note_possible_source(&mut self, hash: Hash) {
        for Run { sources, .. } in self.runs.by_key.values_mut() {
            if sources.lacking.contains_key(hash.as_bytes()) {
                sources.uploaded.push(hash);
            }
        }
    }

    /// The first `sources` of the task's files are the user's.
    pub(super) fn admit_once_supplied(
        &mut self,
        key: JobKey,
        run: &mut Run,
        step: usize,
        work: Work,
        sources: usize,
    ) -> Result<()> {
        let mut lacks = BTreeSet::new();
        for file in work.files()[..sources].iter().filter(|file| file.local_source.is_empty()) {
            let Some(hash) = file.content.as_ref().and_then(pb::Content::blob) else { continue };
            if !self.hold_source(key, &mut run.sources, hash, file.size())? {
                run.sources.lacking.insert(*hash.as_bytes(), file.clone());
                lacks.insert(*hash.as_bytes());
            }
        }
        if lacks.is_empty() {
            return self.admit(key, step, work);
        }
        run.sources.waiting.push(Waiting { step, work, lacks });
        self.core.touch(key);
        Ok(())
    }

    /// Returns whether there were any.
    pub(super) fn admit_supplied_tasks(&mut self, key: JobKey, run: &mut Run) -> Result<bool> {
        let sources = &mut run.sources;
        for hash in std::mem::take(&mut sources.uploaded) {
            if let Some(size) = sources.lacking.get(hash.as_bytes()).map(pb::File::size)
                && self.hold_source(key, sources, hash, size)?
            {
                sources.lacking.remove(hash.as_bytes());
                for task in &mut sources.waiting {
                    task.lacks.remove(hash.as_bytes());
                }
                self.core.touch(key);
            }
        }
        let supplied: Vec<_> =
            sources.waiting.extract_if(.., |task| task.lacks.is_empty()).collect();
        let has_any = !supplied.is_empty();
        supplied.into_iter().try_for_each(|task| self.admit(key, task.step, task.work))?;
        Ok(has_any)
    }

    /// Returns whether the spool has the blob, which then stays until the run ends.
    fn hold_source(
        &mut self,
        key: JobKey,
        sources: &mut Sources,
        hash: Hash,
        size: u64,
    ) -> Result<bool> {
        if !sources.held.contains(&hash) && self.ledger.is_whole(hash, size) {
            let row = RowId::shared(self.run_record(key).0.job_id());
            self.ledger.hold(&mut self.store, &Hold { row, kind: HoldKind::Source, hash, size })?;
            sources.held.insert(hash);
        }
        Ok(sources.held.contains(&hash))
    }
}
