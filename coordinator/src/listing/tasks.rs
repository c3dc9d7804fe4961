//! A page of one job's tasks, filtered by state or searched for.

use std::{collections::BTreeMap, ops::ControlFlow};

use cluster_proto::{
    ids::{JobId, TaskNumber},
    pb::{self, TaskState},
};
use memchr::memmem::Finder;
use prost::Message;

use super::{Page, TASKS_PER_PAGE, ended_task, page_limit};
use crate::{
    core::{Core, JobRecord},
    store::{Result, RowId, Tables},
};

/// How many tasks a filtered listing may pass over in one call, and how many at a time.
const TASKS_SCANNED: u64 = 32_768;
const SCAN_STEP: u64 = 1_024;

pub struct TaskListing {
    record: JobRecord,
    states: Vec<TaskState>,
    search: Finder<'static>,
    with_history: bool,
    /// The last task looked at so far, or 0.
    after: u64,
    /// The live tasks that may be on the page, up to task `horizon`.
    live: BTreeMap<TaskNumber, pb::Task>,
    horizon: u64,
    page: Page,
}

impl TaskListing {
    pub fn new(core: &Core, record: JobRecord, request: &pb::ListTasksRequest) -> Self {
        let (key, total) = (record.job_key(), record.counts.total);
        let mut listing = Self {
            states: request.states().collect(),
            search: Finder::new(&request.search).into_owned(),
            with_history: request.with_history,
            after: request.after_task.min(total),
            live: BTreeMap::new(),
            horizon: total,
            page: Page::new(page_limit(request.limit, TASKS_PER_PAGE), request.with_content),
            record,
        };
        let unended = [TaskState::Running, TaskState::Pending, TaskState::Cancelled];
        let wanted =
            if unended.iter().any(|state| listing.wants(*state)) { TASKS_PER_PAGE } else { 0 };
        let only_running = listing.is_only(&[TaskState::Running]);
        let live = core.live_tasks(key, listing.after);
        let described =
            live.filter(|task| !only_running || task.state() == TaskState::Running).take(wanted);
        listing.live = described.map(|task| (TaskNumber(task.number), task)).collect();
        listing.horizon = listing.live.keys().nth(TASKS_PER_PAGE - 1).map_or(total, |last| last.0);
        listing
    }

    pub fn read(mut self, tables: &Tables) -> Result<pb::ListTasksResponse> {
        // Running tasks and failures are few, and have an index each.
        if self.is_only(&[TaskState::Running]) {
            self.look_up(tables, self.live.keys().copied().collect())?;
        } else if self.is_only(&[TaskState::Failed, TaskState::Lost]) {
            self.look_up(tables, tables.failures(self.job(), self.after, TASKS_PER_PAGE as u32)?)?;
        } else {
            self.scan(tables)?;
        }
        let more = self.after < self.record.counts.total;
        Ok(pb::ListTasksResponse { tasks: self.page.tasks, after_task: self.after, more })
    }

    fn look_up(&mut self, tables: &Tables, candidates: Vec<TaskNumber>) -> Result<()> {
        self.after =
            candidates.get(TASKS_PER_PAGE - 1).map_or(self.record.counts.total, |last| last.0);
        for number in candidates {
            match ended_task(tables, &self.record, number)? {
                Some(task) => self.offer(tables, task)?,
                None => tables.visit_items(self.job(), &(number.0..=number.0), |_, item| {
                    self.offer_unended(tables, number, item).map(ControlFlow::Break)
                })?,
            }
            if self.page.is_full() {
                self.after = number.0;
                break;
            }
        }
        Ok(())
    }

    /// Goes through tasks in order until the page is full.
    fn scan(&mut self, tables: &Tables) -> Result<()> {
        let end = self.horizon.min(self.after + TASKS_SCANNED);
        while self.after < end && !self.page.is_full() {
            let tasks = self.after + 1..=end.min(self.after + SCAN_STEP);
            let ended = tables.ended_states(self.job(), &tasks)?;
            tables.visit_items(self.job(), &tasks, |number, item| {
                self.after = number.0;
                let stands = |(state, round): &&(_, _)| self.record.counts_result(*state, *round);
                match ended.get(&number).filter(stands) {
                    // Cheap tests first: the encoded item holds every value that could match.
                    Some((state, _)) if !self.wants(*state) => {}
                    _ if self.search.find(item).is_none() => {}
                    Some(_) => {
                        let task = ended_task(tables, &self.record, number)?;
                        task.map_or(Ok(()), |task| self.offer(tables, task))?;
                    }
                    None => self.offer_unended(tables, number, item)?,
                }
                Ok(if self.page.is_full() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                })
            })?;
        }
        Ok(())
    }

    fn offer_unended(&mut self, tables: &Tables, number: TaskNumber, item: &[u8]) -> Result<()> {
        let state = self.record.untouched_state(number).into();
        let untouched = || pb::Task { number: number.0, state, ..pb::Task::default() };
        let task = self.live.remove(&number).unwrap_or_else(untouched);
        self.offer(tables, pb::Task { item: Some(pb::Item::decode(item)?), ..task })
    }

    fn offer(&mut self, tables: &Tables, mut task: pb::Task) -> Result<()> {
        let mut values = task.item.iter().flat_map(|item| &item.values);
        let is_found = self.search.needle().is_empty()
            || values.any(|value| self.search.find(value).is_some());
        if is_found && self.wants(task.state()) {
            if self.with_history {
                let stored =
                    tables.earlier_attempts(RowId::of(self.job(), TaskNumber(task.number)))?;
                task.earlier_attempts = without_repeats(stored, &task);
            }
            self.page.push(task);
        }
        Ok(())
    }

    fn wants(&self, state: TaskState) -> bool {
        self.states.is_empty() || self.states.contains(&state)
    }

    fn is_only(&self, allowed: &[TaskState]) -> bool {
        !self.states.is_empty() && self.states.iter().all(|state| allowed.contains(state))
    }

    fn job(&self) -> JobId {
        self.record.job_id()
    }
}

/// An attempt that was given up for lost may have been taken up again, and then its last word counts.
fn without_repeats(
    mut history: Vec<pb::EarlierAttempt>,
    task: &pb::Task,
) -> Vec<pb::EarlierAttempt> {
    history.reverse();
    history.dedup_by_key(|earlier| earlier.attempt);
    history.reverse();
    let has_run = task.result.as_ref().is_some_and(|result| !result.stages.is_empty());
    if has_run || task.state() == TaskState::Running {
        history.retain(|earlier| earlier.attempt != task.attempts);
    }
    history
}
