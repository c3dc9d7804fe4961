//! Gives the core a window of each step's ready tasks.

use cluster_proto::{
    ids::JobKey,
    pb::{self, Cause, TaskState},
};
use cluster_task::workflow::{self, Ready};
use prost::Message;

use super::{Engine, Run, events::blobs};
use crate::{
    core::{EndedRecord, Work},
    store::Result,
};

/// A step has as many tasks waiting in the core as it has on nodes, within these bounds.
const SMALLEST_WINDOW: u64 = 64;
const LARGEST_WINDOW: u64 = 4_096;
/// What one task may be sent: its item, which must fit a message beside its result, and its inputs.
const MOST_PATH_BYTES: usize = 8 << 20;
const MOST_INPUT_BYTES: usize = 256 << 20;

impl Engine {
    /// Returns whether it took any from the planner.
    pub(super) fn admit_ready_tasks(&mut self, key: JobKey, run: &mut Run) -> Result<bool> {
        let mut has_taken = self.admit_supplied_tasks(key, run)?;
        for step in 0..self.run_record(key).1.steps.len() {
            if run.planner().ready_count(step as u32) == 0
                || !self.run_record(key).1.steps[step].is_expanded()
            {
                continue;
            }
            let load = self.core.step_load(key, step).unwrap_or_default();
            let window = load.granted.clamp(SMALLEST_WINDOW, LARGEST_WINDOW);
            for _ in load.waiting + run.sources.tasks_waiting(step)..window {
                let Some(ready) = run.planner().take_ready(step as u32) else { break };
                has_taken = true;
                self.on_ready(key, run, ready)?;
                // A task that failed here may have halted the run.
                if !self.may_plan(key) {
                    return Ok(true);
                }
            }
        }
        Ok(has_taken)
    }

    pub(super) fn admit(&mut self, key: JobKey, step: usize, mut work: Work) -> Result<()> {
        if self.core.step_load(key, step).is_none() {
            self.open_step(key, step)?;
        }
        work.earlier_attempts = self.make_pending(key, work.task)?;
        let inputs = work.inputs.as_mut().expect("a run's task has its ticket among its inputs");
        inputs.item = Some(std::mem::take(&mut work.item));
        let row = self.row_in_run(key, work.task);
        self.store.batch.save_inputs(row, Some(inputs));
        work.item = inputs.item.take().unwrap_or_default();
        self.core.on_task_ready(key, step, work);
        Ok(())
    }

    fn on_ready(&mut self, key: JobKey, run: &mut Run, ready: Ready) -> Result<()> {
        let (task, number) = (ready.task, self.number_of(key, ready.task));
        // It has been under way since before this planner was built.
        if self.core.has_step_task(key, number) {
            run.handed_out.insert(number);
            return Ok(());
        }
        match self.standing_result(key, number)?.map(|ended| ended.state()) {
            Some(TaskState::Succeeded) if let Some(outputs) = self.outputs_made(key, &ready)? => {
                self.ask_planner(key, run, |planner, facts| {
                    planner.on_succeeded(task, &ready.ticket, outputs, facts);
                })?;
                return self.plan(key, run, 0);
            }
            Some(state) if !state.is_done() => {
                run.planner().on_failed(task);
                return Ok(());
            }
            _ => {}
        }
        let Ready { mut item, mut sources, mut made, ticket, results, after, problem, .. } = ready;
        sources.iter_mut().for_each(|file| file.kept = false);
        let source_count = sources.len();
        for file in &mut made {
            file.kept = file.content.as_ref().is_some_and(|content| content.blob().is_some());
        }
        sources.append(&mut made);
        let after = after.map_or(0, |after| self.number_of(key, after).0);
        let inputs = pb::Inputs {
            task: number.0,
            files: sources,
            digest: ticket,
            after,
            ..Default::default()
        };
        if let Some(problem) = problem.or_else(|| excess(&item, &inputs)) {
            run.planner().on_failed(task);
            let result = pb::TaskResult::bare(pb::Outcome::new(Cause::BadInput, problem));
            let item = run.planner().describe(task);
            return self.end_unrun(key, number, EndedRecord { item, result, ..Default::default() });
        }
        item.keep = Some(pb::Keep { except: results }.into());
        run.handed_out.insert(number);
        let work = Work { task: number, item, inputs: Some(Box::new(inputs)), earlier_attempts: 0 };
        self.admit_once_supplied(key, run, task.step as usize, work, source_count)
    }

    /// What a task made, if it has succeeded in this run just as the planner now asks, and nothing
    /// of that is lost. After a restart a result may overtake the planner.
    fn outputs_made(&self, key: JobKey, ready: &Ready) -> Result<Option<Vec<pb::File>>> {
        let Some((identity, asked)) = workflow::record(&ready.ticket, Vec::new(), key) else {
            return Ok(None);
        };
        let made = self.store.task_record(&self.run_record(key).0.owner, &identity)?;
        let made = made.filter(|made| (made.job, &made.key) == (key.0, &asked.key));
        let is_whole = |files: &Vec<_>| blobs(files).all(|(hash, size)| self.may_have(hash, size));
        Ok(made.map(|made| made.outputs).filter(is_whole))
    }
}

/// Why no node could be sent this task.
fn excess(item: &pb::Item, inputs: &pb::Inputs) -> Option<String> {
    let (what, most) = if item.encoded_len() > MOST_PATH_BYTES {
        ("paths", MOST_PATH_BYTES)
    } else if inputs.encoded_len() > MOST_INPUT_BYTES {
        ("paths and small files", MOST_INPUT_BYTES)
    } else {
        return None;
    };
    let (count, most) = (inputs.files.len(), most >> 20);
    Some(format!("the {what} of its {count} inputs exceed {most} MiB; gather them in two steps"))
}
