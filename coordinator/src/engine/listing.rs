//! Reads jobs and tasks, a bounded page at a time.

use std::ops::ControlFlow;

use cluster_proto::{
    identity::Caller,
    ids::JobKey,
    limits,
    pb::{self, TaskState, get_job_request},
};
use memchr::memmem::Finder;
use prost::Message;
use tonic::Status;

use super::{Engine, Result};
use crate::{
    core::{self, EndedRecord, JobRecord},
    store,
};

const JOBS_PER_PAGE: usize = 200;
const TASKS_PER_PAGE: usize = 2_048;
/// How many tasks a filtered listing may pass over in one call, and how many at a time.
const TASKS_SCANNED: u64 = 32_768;
const SCAN_STEP: u64 = 1_024;

pub struct WatchPage {
    pub response: pb::WatchResponse,
    /// More could be sent without waiting for a change.
    pub more: bool,
}

/// Tasks gathered for one reply.
struct Page {
    tasks: Vec<pb::Task>,
    limit: usize,
    bytes: usize,
    with_content: bool,
}

impl Page {
    fn new(limit: usize, with_content: bool) -> Self {
        Self { tasks: Vec::new(), limit, bytes: 0, with_content }
    }

    fn push(&mut self, mut task: pb::Task) {
        if !self.with_content {
            task.result.iter_mut().for_each(strip_content);
        }
        self.bytes += task.encoded_len();
        self.tasks.push(task);
    }

    fn is_full(&self) -> bool {
        self.tasks.len() >= self.limit || self.bytes >= limits::BATCH_BYTES
    }
}

impl Engine {
    pub fn describe_job(&mut self, key: JobKey) -> Result<pb::Job> {
        let record = self.record(key)?;
        Ok(self.job_with_spec(&record)?)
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
        let (found, missing) = match (selector.parse::<u64>(), selector.as_str()) {
            (Ok(id), _) => (self.store.job_with_id(id)?, format!("there is no job {id}")),
            (_, "last") => {
                (self.store.newest_job(caller.name(), None)?, "you have no jobs".to_owned())
            }
            (_, name) => (
                self.store.newest_job(caller.name(), Some(name))?,
                format!("you have no job named {name:?}"),
            ),
        };
        Ok(found.ok_or_else(|| Status::not_found(missing))?)
    }

    pub fn list_jobs(&self, request: pb::ListJobsRequest) -> Result<pb::ListJobsResponse> {
        let limit = page_limit(request.limit, JOBS_PER_PAGE);
        let before = if request.before_id == 0 { u64::MAX } else { request.before_id };
        let (mut response, mut bytes) = (pb::ListJobsResponse::default(), 0);
        for record in self.store.jobs_before(before, request.unfinished_only, limit + 1)? {
            if response.jobs.len() == limit || bytes >= limits::BATCH_BYTES {
                response.before_id = record.id + 1;
                break;
            }
            let job = self.job_with_spec(&record)?;
            bytes += job.encoded_len();
            response.jobs.push(job);
        }
        Ok(response)
    }

    pub fn list_tasks(&mut self, request: pb::ListTasksRequest) -> Result<pb::ListTasksResponse> {
        let record = self.record(JobKey(request.job))?;
        let states: Vec<TaskState> = request.states().collect();
        let only = |allowed: &[TaskState]| {
            !states.is_empty() && states.iter().all(|state| allowed.contains(state))
        };
        let finder = Finder::new(&request.search);
        let wanted = |task: &pb::Task| {
            let mut values = task.item.iter().flat_map(|item| &item.values);
            (states.is_empty() || states.contains(&task.state()))
                && (request.search.is_empty() || values.any(|value| finder.find(value).is_some()))
        };
        let mut page = Page::new(page_limit(request.limit, TASKS_PER_PAGE), request.with_content);
        let (total, after) = (record.counts.total, request.after_task.min(record.counts.total));
        // Running tasks and failures are few, and have an index each.
        let candidates = if only(&[TaskState::Running]) {
            self.core.running_tasks(record.job_key(), after).take(TASKS_PER_PAGE).collect()
        } else if only(&[TaskState::Failed, TaskState::Lost]) {
            self.store.failures(record.id, after, TASKS_PER_PAGE as u32)?
        } else {
            let after_task = self.scan(&record, after, &states, &finder, &wanted, &mut page)?;
            return Ok(pb::ListTasksResponse {
                tasks: page.tasks,
                after_task,
                more: after_task < total,
            });
        };
        let mut after_task = candidates.get(TASKS_PER_PAGE - 1).copied().unwrap_or(total);
        for number in candidates {
            let task = match self.ended_task(&record, number)? {
                Some(task) => task,
                None => self.unended_task(&record, number, self.load_work(record.id, number)?.item),
            };
            if wanted(&task) {
                page.push(task);
            }
            if page.is_full() {
                after_task = number;
                break;
            }
        }
        Ok(pb::ListTasksResponse { tasks: page.tasks, after_task, more: after_task < total })
    }

    /// The next tasks for a watcher. `position` is moved past them.
    pub fn watch(&mut self, position: &mut pb::WatchRequest) -> Result<WatchPage> {
        let record = self.record(JobKey(position.job))?;
        let mut page = Page::new(TASKS_PER_PAGE, !position.without_content);
        let more = match (position.progress_only, position.in_task_order) {
            (true, _) => false,
            (_, true) => self.read_in_task_order(&record, position, &mut page)?,
            (_, false) => self.read_as_ended(&record, position, &mut page)?,
        };
        let mut job = self.progress(&record);
        job.finished &= !more;
        Ok(WatchPage { response: pb::WatchResponse { job: Some(job), tasks: page.tasks }, more })
    }

    fn read_as_ended(
        &self,
        record: &JobRecord,
        position: &mut pb::WatchRequest,
        page: &mut Page,
    ) -> store::Result<bool> {
        let endings = self.store.endings_after(record.id, position.after_sequence, page.limit)?;
        let found_any = !endings.is_empty();
        for (sequence, number) in endings {
            // A task that a retry ran again is here twice, and counts where it ended last.
            if let Some(task) =
                self.ended_task(record, number)?.filter(|task| task.sequence == sequence)
            {
                page.push(task);
            }
            position.after_sequence = sequence;
            if page.is_full() {
                break;
            }
        }
        Ok(found_any && position.after_sequence < record.sequence)
    }

    fn read_in_task_order(
        &self,
        record: &JobRecord,
        position: &mut pb::WatchRequest,
        page: &mut Page,
    ) -> store::Result<bool> {
        for _ in 0..page.limit {
            let next = match record.finished {
                true => self.store.next_ended(record.id, position.after_task)?,
                false => Some(position.after_task.saturating_add(1)),
            };
            let Some(number) = next else { return Ok(false) };
            match self.ended_task(record, number)? {
                Some(task) if task.sequence > position.after_sequence => page.push(task),
                None if !record.finished => return Ok(false),
                _ => {}
            }
            position.after_task = number;
            if page.is_full() {
                break;
            }
        }
        Ok(true)
    }

    /// Goes through tasks in order until the page is full, and returns the last one looked at.
    fn scan(
        &self,
        record: &JobRecord,
        mut after: u64,
        states: &[TaskState],
        finder: &Finder,
        wanted: &impl Fn(&pb::Task) -> bool,
        page: &mut Page,
    ) -> store::Result<u64> {
        let end = record.counts.total.min(after + TASKS_SCANNED);
        while after < end && !page.is_full() {
            let tasks = after + 1..=end.min(after + SCAN_STEP);
            after = *tasks.end();
            let mut ended = self.store.ended_states(record.id, &tasks)?.into_iter().peekable();
            self.store.visit_items(record.id, &tasks, |number, item| {
                let stored = ended.next_if(|(task, ..)| *task == number);
                let state = stored
                    .filter(|(_, state, round)| record.counts_result(*state, *round))
                    .map(|(_, state, _)| state);
                // Cheap tests first: the encoded item holds every value that a search could match.
                if state.is_some_and(|state| !states.is_empty() && !states.contains(&state))
                    || finder.find(item).is_none()
                {
                    return Ok(ControlFlow::Continue(()));
                }
                let task = match state {
                    Some(_) => self.ended_task(record, number)?,
                    None => Some(self.unended_task(record, number, pb::Item::decode(item)?)),
                };
                if let Some(task) = task.filter(wanted) {
                    page.push(task);
                }
                if !page.is_full() {
                    return Ok(ControlFlow::Continue(()));
                }
                after = number;
                Ok(ControlFlow::Break(()))
            })?;
        }
        Ok(after)
    }

    fn ended_task(&self, record: &JobRecord, number: u64) -> store::Result<Option<pb::Task>> {
        let stands = |ended: &EndedRecord| record.counts_result(ended.state(), ended.round);
        Ok(self.store.ended(record.id, number)?.filter(stands).map(|ended| pb::Task {
            earlier_attempts: Vec::new(),
            number,
            state: ended.state().into(),
            item: Some(ended.item),
            node: ended.node,
            attempts: ended.attempts,
            result: Some(ended.result),
            sequence: ended.sequence,
            unix_micros: ended.unix_micros,
            collected: ended.collected,
            input_digest: ended.input_digest,
        }))
    }

    fn unended_task(&self, record: &JobRecord, number: u64, item: pb::Item) -> pb::Task {
        let untouched =
            || pb::Task { number, state: record.untouched_state().into(), ..pb::Task::default() };
        let task = self.core.describe_live_task(record.job_key(), number).unwrap_or_else(untouched);
        pb::Task { item: Some(item), ..task }
    }

    fn progress(&self, record: &JobRecord) -> pb::Job {
        self.core
            .describe_job(record.job_key())
            .unwrap_or_else(|| core::describe_job(record, self.core.now()))
    }

    fn job_with_spec(&self, record: &JobRecord) -> store::Result<pb::Job> {
        let mut spec = match self.core.spec(record.job_key()) {
            Some(spec) => spec.wire().clone(),
            None => self.store.definition(record.id)?.spec.unwrap_or_default(),
        };
        if let Some(surroundings) = &mut spec.surroundings {
            surroundings.environment.clear();
        }
        Ok(pb::Job { spec: Some(spec), ..self.progress(record) })
    }
}

fn page_limit(asked: u32, most: usize) -> usize {
    if asked == 0 { most } else { most.min(asked as usize) }
}

/// Leaves the names and sizes of a result's output and files.
fn strip_content(result: &mut pb::TaskResult) {
    let files = result.outputs.iter_mut().filter_map(|file| file.content.as_mut());
    files
        .chain(&mut result.stdout)
        .chain(&mut result.stderr)
        .for_each(|content| content.inline.clear());
}
