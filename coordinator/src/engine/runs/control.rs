//! What users do to a run that they do to no other job, or do otherwise.

use cluster_proto::{
    identity::Caller,
    ids::{JobKey, TaskNumber},
    pb::{self, Cause},
    spec::{InvalidSpec, Spec},
};
use prost::Message;
use tonic::Status;

use super::Engine;
use crate::{
    core::{EndedRecord, Intake, JobRecord},
    edge::{check_steps, step_spec},
    engine::Result,
    store,
};

impl Engine {
    pub fn add_to_run(&mut self, caller: &Caller, request: pb::AddToRunRequest) -> Result<()> {
        let key = JobKey(request.job);
        let record = self.own_job(caller, key)?;
        let refuse = |why: String| {
            Err(Status::failed_precondition(format!("job {} {why}", record.id)).into())
        };
        let Some(pages) = record.run.as_ref().map(|run| run.pages) else {
            return refuse("is no run of a workflow".to_owned());
        };
        if record.is_stopped() || request.number < pages {
            return Ok(());
        }
        if record.intake() != Intake::Open && !record.may_reopen() {
            return refuse("takes no more pages".to_owned());
        }
        if request.number > pages {
            return refuse(format!(
                "has {pages} pages, so the next is not number {}",
                request.number
            ));
        }
        let page = request.page.unwrap_or_default().encode_to_vec();
        self.store.batch.add_page(record.job_id(), pages, page.into());
        self.core.reopen(key);
        self.core.on_page_added(key, request.last);
        Ok(())
    }

    pub(in crate::engine) fn cancel_in_run(
        &mut self,
        key: JobKey,
        tasks: &[TaskNumber],
    ) -> store::Result<()> {
        for &number in tasks {
            // A result of this turn is in no row until it has been judged.
            self.core.settle();
            self.with_run(key, |engine, run| {
                engine.judge_results(key, run)?;
                if engine.core.cancel_step_task(key, number)
                    || engine.run_record(key).0.is_stopped()
                    || engine.standing_result(key, number)?.is_some()
                {
                    return Ok(());
                }
                run.sources.forget_task(number);
                if run.handed_out.remove(&number) {
                    run.planner().on_failed(engine.task_of(key, number));
                }
                let item = engine.store.load_task(engine.row_in_run(key, number))?.item;
                let result = pb::TaskResult::bare(pb::Outcome::new(Cause::Cancelled, ""));
                engine.end_unrun(key, number, EndedRecord { item, result, ..Default::default() })
            })?;
        }
        Ok(())
    }

    /// For a run whose specification has just had these settings applied.
    pub(in crate::engine) fn change_steps(&mut self, key: JobKey, settings: &pb::Settings) {
        self.core.on_steps_changed(key, settings);
        let steps = self.run_record(key).1.steps.iter().enumerate();
        let specs = steps.map(|(index, step)| {
            step_spec(self.run_spec(key), index, step.learned_memory_bytes)
                .expect("the changed steps have been checked")
        });
        let specs = specs.collect();
        self.core.revise_steps(key, specs);
    }

    /// Starts a round in which only these results, and those of no task that is done, are void.
    pub(in crate::engine) fn retry_in_run(
        &mut self,
        key: JobKey,
        tasks: &[u64],
    ) -> store::Result<()> {
        tasks.iter().try_for_each(|task| self.make_pending(key, TaskNumber(*task)).map(drop))
    }
}

/// A run's specification, with settings applied to each of its steps.
pub fn changed_run(run: &Spec, settings: &pb::Settings) -> Result<Spec, InvalidSpec> {
    let mut wire = run.wire().clone();
    wire.steps.iter_mut().for_each(|step| step.apply(settings));
    let pb::Settings { max_running, delay_micros, priority, .. } = *settings;
    wire.apply(&pb::Settings { max_running, delay_micros, priority, ..Default::default() });
    check_steps(&wire)?;
    Spec::new(wire)
}

/// Refuses to retry a run that never had all its pages.
pub fn require_pages(job: &JobRecord) -> Result<(), Status> {
    match job.run.is_some() && job.intake() != Intake::Complete {
        true => Err(Status::failed_precondition(format!(
            "job {} never had all its lists and files: run the workflow again",
            job.id
        ))),
        false => Ok(()),
    }
}
