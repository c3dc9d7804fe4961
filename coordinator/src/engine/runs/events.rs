//! Tells a run's job what its planner has found: the tasks of a step, and those that are done.

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{
    ids::{JobKey, TaskNumber},
    pb::{self, Cause},
};
use cluster_task::{
    key::Digest,
    workflow::{Event, Task},
};

use super::{Engine, Run};
use crate::{
    core::{EndedRecord, Ending},
    store::{Hold, HoldKind, Result, RowId},
};

const NUMBERED_AT_ONCE: u32 = 16_384;
/// So many done tasks' files may be on their way from nodes to the spool.
const MOST_REDELIVERIES: usize = 64;

/// A task that is done, with the files of it that must come home again.
pub struct Redelivery {
    task: Task,
    files: Vec<pb::File>,
    present: Vec<pb::File>,
    /// How much of the files had to come from nodes.
    pulled_bytes: u64,
    /// It counts the files as delivered, so it is stored only with the result that names them.
    record: Option<(Digest, pb::TaskRecord)>,
}

impl Redelivery {
    pub fn blobs(&self) -> impl Iterator<Item = (Hash, u64)> {
        blobs(&self.files)
    }

    pub fn needs(&self, blob: Hash) -> bool {
        self.blobs().any(|(hash, _)| hash == blob)
    }
}

pub fn blobs(files: &[pb::File]) -> impl Iterator<Item = (Hash, u64)> {
    files.iter().filter_map(|file| Some((file.content.as_ref()?.blob()?, file.size())))
}

impl Run {
    pub(super) fn is_awaiting_pulls(&self) -> bool {
        self.redeliveries.len() >= MOST_REDELIVERIES
    }
}

impl Engine {
    /// Leaves those that would make the turn too long.
    pub(super) fn apply_events(&mut self, key: JobKey, run: &mut Run) -> Result<()> {
        while self.may_plan(key)
            && !run.is_awaiting_pulls()
            && let Some(event) = run.events.pop_front()
        {
            match event {
                Event::Expanded { step, count, digest } => {
                    if !self.number_step(key, run, step, count, digest) {
                        run.events.push_front(Event::Expanded { step, count, digest });
                        break;
                    }
                }
                Event::Skipped { task, deliver: files, present, record } => {
                    let on_nodes =
                        blobs(&files).filter(|(hash, size)| !self.ledger.is_whole(*hash, *size));
                    let pulled_bytes = on_nodes.map(|(_, size)| size).fold(0, u64::saturating_add);
                    self.on_skipped(
                        key,
                        run,
                        Redelivery { task, files, present, pulled_bytes, record },
                    )?;
                }
                Event::Notice(text) => self.core.on_run_notice(key, text),
                Event::Fatal(reason) => self.core.on_run_failed(key, reason),
                Event::Pin { .. } | Event::Release(_) => unreachable!("pins are never queued"),
            }
        }
        Ok(())
    }

    /// Ends the done tasks whose files have all reached the spool.
    pub(super) fn finish_redeliveries(&mut self, key: JobKey, run: &mut Run) -> Result<()> {
        let has_arrived =
            |due: &mut Redelivery| due.blobs().all(|(hash, size)| self.ledger.is_whole(hash, size));
        let arrived: Vec<_> = run.redeliveries.extract_if(.., has_arrived).collect();
        for redelivery in arrived {
            let pulled: Vec<_> = redelivery.blobs().collect();
            self.skip(key, run, redelivery)?;
            pulled.into_iter().for_each(|(hash, _)| self.release(hash));
        }
        Ok(())
    }

    pub(super) fn number_of(&self, key: JobKey, task: Task) -> TaskNumber {
        self.run_record(key).1.steps[task.step as usize].task(task.index.into())
    }

    pub(super) fn task_of(&self, key: JobKey, number: TaskNumber) -> Task {
        let (step, index) = self.run_record(key).1.locate(number).expect("the run has the task");
        Task { step: step as u32, index: index as u32 }
    }

    pub(super) fn row_in_run(&self, key: JobKey, number: TaskNumber) -> RowId {
        RowId::of(self.run_record(key).0.job_id(), number)
    }

    /// A task's result, if it has one that counts.
    pub(super) fn standing_result(
        &mut self,
        key: JobKey,
        task: TaskNumber,
    ) -> Result<Option<EndedRecord>> {
        self.flush()?;
        let ended = self.store.ended(self.row_in_run(key, task))?;
        Ok(ended.filter(|ended| self.run_record(key).0.counts_result(ended.state(), ended.round)))
    }

    /// Moves whatever result a task has into its history, and returns its attempts so far.
    pub(super) fn make_pending(&mut self, key: JobKey, task: TaskNumber) -> Result<u32> {
        self.flush()?;
        let row = self.row_in_run(key, task);
        let Some(ended) = self.store.ended(row)? else { return Ok(0) };
        if self.run_record(key).0.counts_result(ended.state(), ended.round) {
            self.core.on_task_reopened(key, task, ended.state());
        }
        self.void_single_result(key, row)?;
        Ok(ended.attempts)
    }

    /// Gives a result to a task that is on no node and in no step's queue.
    pub(super) fn end_unrun(
        &mut self,
        key: JobKey,
        task: TaskNumber,
        ended: EndedRecord,
    ) -> Result<()> {
        let (attempts, unix_micros) = (self.make_pending(key, task)?, self.core.now().unix_micros);
        let ended = EndedRecord { attempts, unix_micros, ..ended };
        self.core.on_task_judged(key, Ending::unrun(self.run_record(key).0, task, ended));
        Ok(())
    }

    /// Stores some of a step's items, and returns whether the job now has them all.
    fn number_step(
        &mut self,
        key: JobKey,
        run: &mut Run,
        step: u32,
        count: u32,
        digest: Digest,
    ) -> bool {
        let (record, of_run) = self.run_record(key);
        let known = &of_run.steps[step as usize];
        if known.is_expanded() {
            if known.counts.total != u64::from(count) || known.digest != digest[..] {
                let name = &self.run_spec(key).steps[step as usize].name;
                let reason = format!(
                    "the files that step {name} has a task for were made again, and are others now; run the workflow again"
                );
                self.core.on_run_failed(key, reason);
            }
            return true;
        }
        let (id, after) = (record.job_id(), record.counts.total + u64::from(run.numbered));
        let indexes = run.numbered..count.min(run.numbered.saturating_add(NUMBERED_AT_ONCE));
        run.numbered = indexes.end;
        let items: Vec<_> =
            indexes.map(|index| run.planner().describe(Task { step, index })).collect();
        self.store.batch.add_items(id, after, &items);
        if run.numbered < count {
            return false;
        }
        run.numbered = 0;
        self.core.on_step_expanded(
            key,
            step as usize,
            count.into(),
            Bytes::copy_from_slice(&digest),
        );
        true
    }

    fn on_skipped(&mut self, key: JobKey, run: &mut Run, done: Redelivery) -> Result<()> {
        if done.blobs().all(|(hash, size)| self.ledger.is_whole(hash, size)) {
            return self.skip(key, run, done);
        }
        for (hash, size) in done.blobs() {
            self.keep(hash, size);
            self.pull(hash);
        }
        run.redeliveries.push(done);
        Ok(())
    }

    fn skip(&mut self, key: JobKey, run: &mut Run, done: Redelivery) -> Result<()> {
        let Redelivery { task, mut files, present, pulled_bytes, record } = done;
        let number = self.number_of(key, task);
        let has_ended = self
            .standing_result(key, number)?
            .is_some_and(|ended| files.is_empty() || !ended.state().is_done());
        // One that is under way will deliver its own files.
        if has_ended || run.handed_out.contains(&number) {
            return Ok(());
        }
        if self.core.has_step_task(key, number) {
            run.misjudged.insert(number);
            return Ok(());
        }
        // What it delivered before must not take the new holds with it.
        self.make_pending(key, number)?;
        let row = self.row_in_run(key, number);
        for (hash, size) in blobs(&files) {
            self.ledger.hold(&mut self.store, &Hold { row, kind: HoldKind::Output, hash, size })?;
            self.core.record_mut(key).expect("the core has the run").has_blobs = true;
        }
        files.iter_mut().for_each(|file| file.kept = false);
        let result = pb::TaskResult::bare(pb::Outcome::new(Cause::Skipped, ""));
        let ended = EndedRecord {
            item: run.planner().describe(task),
            result: pb::TaskResult { outputs: files, present, bytes_out: pulled_bytes, ..result },
            input_digest: record
                .map(|record| self.save_task_record(key, record))
                .unwrap_or_default(),
            ..EndedRecord::default()
        };
        self.end_unrun(key, number, ended)
    }
}
