//! Lets one client at a time collect a job's outputs, so that two cannot each get a part.

use std::collections::HashMap;

use cluster_proto::{identity::Caller, ids::JobKey, limits, pb};
use tonic::Status;

use super::{Engine, Result};
use crate::core::JobRecord;

/// An open `BeCollector` call, to be handed back when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CollectorCall {
    job: JobKey,
    number: u64,
}

struct Collector {
    id: u64,
    host: String,
    call: CollectorCall,
}

#[derive(Default)]
pub struct Collectors {
    by_job: HashMap<JobKey, Collector>,
    calls: u64,
}

impl Collectors {
    /// Refuses anybody but the job's collector, if it has one.
    pub fn require(&self, job: &JobRecord, id: u64) -> Result<(), Status> {
        match self.by_job.get(&job.job_key()).filter(|collector| collector.id != id) {
            Some(Collector { host, .. }) => Err(Status::already_exists(format!(
                "another command, on {host}, is collecting the outputs of job {}",
                job.id
            ))),
            None => Ok(()),
        }
    }
}

impl Engine {
    pub fn be_collector(
        &mut self,
        caller: &Caller,
        request: pb::BeCollectorRequest,
    ) -> Result<CollectorCall> {
        let pb::BeCollectorRequest { job, collector: id, host } = request;
        if id == 0 {
            return Err(Status::invalid_argument("a collector needs an id").into());
        }
        let record = self.own_record(caller, JobKey(job))?;
        self.collectors.require(&record, id)?;
        self.collectors.calls += 1;
        let call = CollectorCall { job: JobKey(job), number: self.collectors.calls };
        let host = host.chars().filter(|c| !c.is_control()).take(limits::NAME_BYTES).collect();
        self.collectors.by_job.insert(call.job, Collector { id, host, call });
        Ok(call)
    }

    /// A call that a newer one has replaced ends with no effect.
    pub fn stop_collecting(&mut self, call: CollectorCall) {
        if self.collectors.by_job.get(&call.job).is_some_and(|collector| collector.call == call) {
            self.collectors.by_job.remove(&call.job);
        }
    }
}
