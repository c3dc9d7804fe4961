//! A page of jobs.

use std::collections::HashMap;

use cluster_proto::{
    ids::{JobId, JobKey},
    limits, pb,
};
use prost::Message;

use super::page_limit;
use crate::{
    core::{self, JobRecord, Now},
    store::{Result, Tables},
};

const JOBS_PER_PAGE: usize = 200;

pub struct JobListing {
    before: Option<JobId>,
    limit: usize,
    unfinished_only: bool,
    /// The progress of each unfinished job that may be on the page.
    unfinished: HashMap<JobKey, pb::Job>,
    now: Now,
}

impl JobListing {
    pub fn new(
        tables: &Tables,
        request: pb::ListJobsRequest,
        now: Now,
        progress: impl Fn(&JobRecord) -> pb::Job,
    ) -> Result<Self> {
        let before = (request.before_id > 0).then_some(JobId(request.before_id));
        let limit = page_limit(request.limit, JOBS_PER_PAGE);
        let records = tables.jobs(before, true, limit)?;
        let unfinished = records.iter().map(|job| (job.job_key(), progress(job))).collect();
        Ok(Self { before, limit, unfinished_only: request.unfinished_only, unfinished, now })
    }

    pub fn read(mut self, tables: &Tables) -> Result<pb::ListJobsResponse> {
        let (mut response, mut bytes) = (pb::ListJobsResponse::default(), 0);
        for record in tables.jobs(self.before, self.unfinished_only, self.limit + 1)? {
            if response.jobs.len() == self.limit || bytes >= limits::BATCH_BYTES {
                response.before_id = record.id + 1;
                break;
            }
            let unfinished = self.unfinished.remove(&record.job_key());
            let mut job = unfinished.unwrap_or_else(|| core::describe_job(&record, self.now));
            let spec = tables.definition(record.job_id()).map(|definition| definition.spec);
            job.spec = Some(public_spec(spec)?);
            bytes += job.encoded_len();
            response.jobs.push(job);
        }
        Ok(response)
    }
}

/// A specification as clients see it: with no environment, and empty if it is damaged.
pub fn public_spec(stored: Result<Option<pb::JobSpec>>) -> Result<pb::JobSpec> {
    let mut spec = match stored {
        Err(error) if error.is_damaged_row() => pb::JobSpec::default(),
        stored => stored?.unwrap_or_default(),
    };
    let of_steps = spec.steps.iter_mut().flat_map(|step| &mut step.surroundings);
    for surroundings in of_steps.chain(&mut spec.surroundings) {
        surroundings.environment.clear();
        surroundings.resident_setup.clear();
    }
    Ok(spec)
}
