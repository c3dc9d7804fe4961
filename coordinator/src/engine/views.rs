//! Answers questions about jobs, tasks and the cluster.

use std::time::Duration;

use cluster_proto::{
    identity::Caller,
    ids::{JobId, JobKey},
    pb::{self, JobState, get_job_request},
};
use tonic::Status;

use super::{Engine, Result};
use crate::{
    core::{self, JobRecord},
    ledger::Shortage,
    listing::{self, JobListing, TaskListing, WatchPage},
};

/// A waiting upload asks again more often than this.
pub const SHORTAGE_LASTS: Duration = Duration::from_secs(2);
const FREE_THE_DISK: &str =
    "free some room there, or `cluster remove` jobs; work then goes on by itself";

impl Engine {
    pub fn describe_cluster(&self) -> pb::Cluster {
        let capabilities = cluster_proto::spec::CAPABILITIES.iter();
        let mut cluster = pb::Cluster {
            version: cluster_proto::VERSION.to_owned(),
            capabilities: capabilities.map(|name| (*name).to_owned()).collect(),
            ..self.core.describe_cluster()
        };
        self.ledger.describe(&mut cluster);
        cluster
    }

    pub fn describe_job(&mut self, key: JobKey) -> Result<pb::Job> {
        let record = self.record(key)?;
        let spec = match self.core.spec(key) {
            Some(spec) => Ok(Some(spec.wire().clone())),
            None => self.store.definition(record.job_id()).map(|definition| definition.spec),
        };
        Ok(pb::Job { spec: Some(listing::public_spec(spec)?), ..self.progress(&record) })
    }

    /// As [`Self::describe_job`], without the specification.
    pub fn describe_progress(&mut self, key: JobKey) -> Result<pb::Job> {
        let record = self.record(key)?;
        Ok(self.progress(&record))
    }

    pub fn find_job(&self, caller: &Caller, request: pb::GetJobRequest) -> Result<JobKey> {
        let selector = match request.job {
            Some(get_job_request::Job::Key(key)) => return Ok(JobKey(key)),
            Some(get_job_request::Job::Selector(selector)) => selector,
            None => return Err(Status::invalid_argument("no job was named").into()),
        };
        let tables = self.store.tables();
        let (found, missing) = match (selector.parse().map(JobId), selector.as_str()) {
            (Ok(id), _) => (tables.job_with_id(id)?, format!("there is no job {id}")),
            (_, "last") => (tables.newest_job(caller.name(), None)?, "you have no jobs".to_owned()),
            // The reply is a header, which a long name would not fit.
            (_, name) => (
                tables.newest_job(caller.name(), Some(name))?,
                format!("you have no job named {:?}", format!("{name:.200}")),
            ),
        };
        Ok(found.ok_or_else(|| Status::not_found(missing))?)
    }

    pub fn job_listing(&self, request: pb::ListJobsRequest) -> Result<JobListing> {
        let progress = |record: &JobRecord| self.progress(record);
        Ok(JobListing::new(self.store.tables(), request, self.core.now(), progress)?)
    }

    pub fn task_listing(&mut self, request: &pb::ListTasksRequest) -> Result<TaskListing> {
        let record = self.record(JobKey(request.job))?;
        Ok(TaskListing::new(&self.core, record, request))
    }

    /// Makes a listing and reads it on this thread.
    pub fn list_tasks(&mut self, request: pb::ListTasksRequest) -> Result<pb::ListTasksResponse> {
        Ok(self.task_listing(&request)?.read(self.store.tables())?)
    }

    /// The rows that a watcher wants were mostly just written, so they are read here, from the cache.
    pub fn watch(&mut self, position: &mut pb::WatchRequest) -> Result<WatchPage> {
        let record = self.record(JobKey(position.job))?;
        Ok(listing::watch(self.store.tables(), &record, self.progress(&record), position)?)
    }

    fn progress(&self, record: &JobRecord) -> pb::Job {
        let Some(mut job) = self.core.describe_job(record.job_key()) else {
            return core::describe_job(record, self.core.now());
        };
        job.wanted_sources = self.wanted_sources(record.job_key());
        let is_idle = job.tasks.is_some_and(|tasks| tasks.running == 0);
        if !job.wanted_sources.is_empty() && is_idle && job.state() != JobState::Paused {
            job.reason = "it waits for its input files".to_owned();
            job.hint = format!("if its submitter is gone, `cluster wait {}` sends them", job.id);
            job.stuck = false;
            job.set_obstacle(pb::Obstacle::Submitter);
        }
        let could_run = matches!(job.state(), JobState::Pending | JobState::Running)
            && !job.waits_for_job
            && !job.stuck;
        let wait = self.lack_of_room(&job).or_else(|| self.bucket_outage(record));
        if let Some((reason, hint)) = wait.filter(|_| could_run) {
            (job.reason, job.hint) = (reason, hint);
            job.set_obstacle(pb::Obstacle::Spool);
        }
        job
    }

    /// The reason and hint of a job that has blobs, while those cannot move.
    fn bucket_outage(&self, record: &JobRecord) -> Option<(String, String)> {
        let error = self.ledger.outage().filter(|_| record.has_blobs)?;
        let reason = format!("files and large output wait for the coordinator's bucket: {error}");
        Some((reason, "work goes on by itself once that is mended".to_owned()))
    }

    /// The reason and hint of a job that waits for room on the coordinator.
    fn lack_of_room(&self, job: &pb::Job) -> Option<(String, String)> {
        let full_disk = || {
            let reason = format!("the coordinator's disk is full, at {}", self.disk.display());
            Some((reason, FREE_THE_DISK.to_owned()))
        };
        if self.ledger.is_disk_full()
            || self.agents.has_waiting_result(JobKey(job.key))
            || self.lacks_room_to_deliver(JobKey(job.key))
        {
            return full_disk();
        }
        let &(_, Shortage { of_inputs, largest_job, disk_left, .. }) =
            self.shortages.get(&JobKey(job.key))?;
        match (of_inputs, disk_left, largest_job) {
            (true, ..) if !self.is_idle_for_inputs(job) => None,
            (_, Some(_), _) | (.., None) => full_disk(),
            (true, _, Some(id)) => Some((
                format!("the coordinator's spool is full of inputs, most of them job {id}'s"),
                match id.0 == job.id {
                    true => {
                        "a larger `coordinator --spool-limit` lets more of its tasks run at once"
                            .to_owned()
                    }
                    false => format!("they go as job {id} runs; `cluster cancel {id}` frees them"),
                },
            )),
            (false, _, Some(id)) => Some((
                format!(
                    "the coordinator's spool is full of outputs that nobody has collected, most of them job {id}'s"
                ),
                format!(
                    "`cluster wait {id}` collects them; once that job has ended or is cancelled, `cluster remove {id}` deletes them"
                ),
            )),
        }
    }

    /// Inputs that wait their turn behind tasks that are ready, or that fill every slot, keep
    /// nothing idle.
    fn is_idle_for_inputs(&self, job: &pb::Job) -> bool {
        let is_running = job.tasks.is_some_and(|tasks| tasks.running > 0);
        job.obstacle() == pb::Obstacle::Submitter
            || (is_running
                && self.core.queued_tasks(JobKey(job.key)) == 0
                && self.core.describe_cluster().idle_slots > 0)
    }
}
