//! Takes in jobs, items and inputs.

use cluster_proto::{
    identity::Caller,
    ids::{JobId, JobKey, TaskNumber},
    limits,
    pb::{self, Cause},
    spec::Spec,
};
use prost::Message;
use tonic::Status;

use super::{Engine, Result};
use crate::{
    core::{Intake, JobRecord},
    edge::check_steps,
    store::RowId,
};

/// Room for an item's framing, beside the bytes that its limit counts.
const ITEM_OVERHEAD: usize = limits::ITEM_BYTES;

impl Engine {
    /// Returns whether the job is new.
    pub fn submit(
        &mut self,
        caller: &Caller,
        key: JobKey,
        request: pb::SubmitRequest,
    ) -> Result<bool> {
        if self.find_record(key)?.is_some() {
            self.own_record(caller, key)?;
            return Ok(false);
        }
        if self.core.owner_of(key) != key {
            return Err(Status::already_exists("that key is in use").into());
        }
        let spec = Spec::new(request.spec.unwrap_or_default())
            .and_then(|spec| check_steps(spec.wire()).map(|()| spec))
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        check_items(&spec, 0, &request.items)?;
        for earlier in spec.earlier_jobs() {
            self.record(earlier)?;
        }
        self.require_no_namesake(caller.name(), spec.wire())?;

        let id = self.store.create_job(key, caller.name(), &spec.wire().name);
        let definition = pb::JobDefinition {
            key: key.0,
            id: id.0,
            spec: Some(spec.wire().clone()),
            shared: Vec::new(),
        };
        self.store.batch.save_definition(&definition);
        let record = JobRecord::new(id, key, caller.name(), &spec, self.core.now().unix_micros);
        // Read back from the store, the specification does not keep the whole request in memory.
        self.load_job(record)?;
        self.record_forced_steps(key);
        self.append(key, id, 0, &request.items, request.open);
        self.consult_earlier_jobs(key)?;
        Ok(true)
    }

    pub fn add_items(&mut self, caller: &Caller, request: pb::AddItemsRequest) -> Result<()> {
        let key = JobKey(request.job);
        let record = self.own_job(caller, key)?;
        if record.run.is_some() {
            return Err(Status::failed_precondition("a run takes pages, and no items").into());
        }
        let total = record.counts.total;
        let Some(known) =
            (total + 1).checked_sub(request.first_task).filter(|_| request.first_task > 0)
        else {
            let message = format!(
                "job {} has {total} items, so the next is not number {}",
                record.id, request.first_task
            );
            return Err(Status::failed_precondition(message).into());
        };
        let items = request.items.get(known as usize..).unwrap_or_default();
        let repeated = items.is_empty() && (request.open || known > request.items.len() as u64);
        // A submitter that fell asleep before the reply would take a closed job for its end.
        if repeated && request.open && !request.items.is_empty() {
            self.core.reopen(key);
        }
        if record.is_stopped() || repeated {
            return Ok(());
        }
        if record.intake() != Intake::Open && !record.may_reopen() {
            let refusal =
                Status::failed_precondition(format!("job {} takes no more items", record.id));
            return if items.is_empty() { Ok(()) } else { Err(refusal.into()) };
        }
        if let Some(spec) = self.core.spec(key) {
            check_items(spec, total, items)?;
        }
        self.core.reopen(key);
        self.append(key, record.job_id(), total, items, request.open);
        Ok(())
    }

    pub fn provide(&mut self, caller: &Caller, request: pb::ProvideRequest) -> Result<()> {
        let key = JobKey(request.job);
        let record = self.own_record(caller, key)?;
        let Some(spec) =
            self.core.spec(key).filter(|_| !record.is_finished() && !record.is_stopped())
        else {
            return Ok(());
        };
        if request.round != record.round {
            return Err(
                Status::failed_precondition(format!("job {} has been retried", record.id)).into()
            );
        }
        check_inputs(spec, &record, &request)?;
        if request.through <= record.provided {
            return Ok(());
        }
        let shared = (record.provided == 0).then_some(request.shared);
        for inputs in request.tasks.iter().filter(|inputs| inputs.task > record.provided) {
            let task = RowId::of(record.job_id(), TaskNumber(inputs.task));
            self.store.batch.save_inputs(task, Some(inputs));
        }
        self.core.on_provided(key, request.through, shared);
        Ok(())
    }

    /// Refuses to start a singleton beside another job of its owner's with its name.
    pub(super) fn require_no_namesake(
        &self,
        owner: &str,
        spec: &pb::JobSpec,
    ) -> Result<(), Status> {
        match spec.singleton.then(|| self.core.unfinished_job_named(owner, &spec.name)).flatten() {
            Some(id) => Err(Status::already_exists(format!(
                "job {id} is named {:?} too, and has not finished",
                spec.name
            ))),
            None => Ok(()),
        }
    }

    /// Has the core look at the jobs that one runs after, which may have finished long ago.
    pub(super) fn consult_earlier_jobs(&mut self, key: JobKey) -> Result<()> {
        let mut unloaded = Vec::new();
        for earlier in self.core.awaited_jobs(key) {
            match self.find_record(earlier)? {
                None => self.core.on_earlier_job_gone(key, earlier),
                Some(record) if self.core.record(earlier).is_none() => unloaded.push(record),
                Some(_) => {}
            }
        }
        Ok(self.load_jobs(unloaded)?)
    }

    fn append(&mut self, key: JobKey, id: JobId, after: u64, items: &[pb::Item], open: bool) {
        self.store.batch.add_items(id, after, items);
        self.core.on_items_added(key, items.len() as u64, open);
    }
}

fn check_items(spec: &Spec, after: u64, items: &[pb::Item]) -> Result<(), Status> {
    if !items.is_empty() && !spec.wire().steps.is_empty() {
        return Err(Status::invalid_argument("a run takes pages, and no items"));
    }
    if after + items.len() as u64 > limits::TASKS_PER_JOB {
        return Err(Status::out_of_range(format!(
            "a job may have at most {} tasks",
            limits::TASKS_PER_JOB
        )));
    }
    for (item, task) in items.iter().zip(after + 1..) {
        let bytes: usize = item.values.iter().map(|value| value.len()).sum();
        let fault = if bytes > limits::ITEM_BYTES
            || item.encoded_len() > limits::ITEM_BYTES + ITEM_OVERHEAD
        {
            "is larger than 1 MiB"
        } else if spec.wire().stages.is_empty() && item.values.len() != 1 {
            "must have exactly one value, its command, since the job has no stages"
        } else if item.keep.is_some() {
            "cannot keep its outputs on its node, which only a run's steps do"
        } else {
            continue;
        };
        return Err(Status::invalid_argument(format!("item {task} {fault}")));
    }
    Ok(())
}

fn check_inputs(
    spec: &Spec,
    record: &JobRecord,
    request: &pb::ProvideRequest,
) -> Result<(), Status> {
    let too_long = |files: &[pb::File]| {
        files.iter().map(Message::encoded_len).sum::<usize>() > limits::MANIFEST_BYTES
    };
    let may_end =
        |outcome: &pb::Outcome| matches!(outcome.cause(), Cause::Skipped | Cause::BadInput);
    let fault = if !spec.has_inputs() || record.run.is_some() {
        "the job declares no inputs"
    } else if request.through > record.counts.total
        || request.tasks.iter().any(|inputs| inputs.task > request.through)
    {
        "inputs were given for a task that the job does not have"
    } else if too_long(&request.shared)
        || request.tasks.iter().any(|inputs| too_long(&inputs.files))
    {
        "a list of files is too long"
    } else if !request.tasks.iter().flat_map(|inputs| &inputs.outcome).all(may_end) {
        "a submitter may end a task only as skipped or as bad input"
    } else {
        return Ok(());
    };
    Err(Status::invalid_argument(fault))
}
