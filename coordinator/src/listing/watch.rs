//! The next ended tasks for a watcher.

use cluster_proto::pb;

use super::{Page, TASKS_PER_PAGE, task_if_it_stands};
use crate::{
    core::JobRecord,
    store::{Result, RowId, Tables},
};

pub struct WatchPage {
    pub response: pb::WatchResponse,
    /// More could be sent without waiting for a change.
    pub more: bool,
}

/// `position` is moved past the tasks on the page.
pub fn watch(
    tables: &Tables,
    record: &JobRecord,
    mut progress: pb::Job,
    position: &mut pb::WatchRequest,
) -> Result<WatchPage> {
    let mut page = Page::new(TASKS_PER_PAGE, !position.without_content);
    let more = match (position.progress_only, position.in_task_order) {
        (true, _) => false,
        (_, true) => read_in_task_order(tables, record, position, &mut page)?,
        _ if position.after_sequence >= record.sequence => false,
        (_, false) => read_as_ended(tables, record, position, &mut page)?,
    };
    progress.finished &= !more;
    Ok(WatchPage { response: pb::WatchResponse { job: Some(progress), tasks: page.tasks }, more })
}

fn read_as_ended(
    tables: &Tables,
    record: &JobRecord,
    position: &mut pb::WatchRequest,
    page: &mut Page,
) -> Result<bool> {
    let endings = tables.endings_after(record.job_id(), position.after_sequence, page.limit)?;
    let found_any = !endings.is_empty();
    page.tasks.reserve_exact(endings.len().min(page.limit));
    let tasks = endings.iter().map(|(_, task)| RowId::of(record.job_id(), *task));
    tables.visit_ended_among(&Vec::from_iter(tasks), |place, ended| {
        let number;
        (position.after_sequence, number) = endings[place];
        // A task that a retry ran again is here twice, and counts where it ended last.
        if ended.sequence == position.after_sequence {
            task_if_it_stands(record, number, ended).into_iter().for_each(|it| page.push(it));
        }
        !page.is_full()
    })?;
    if let Some(&(last_sequence, _)) = endings.last().filter(|_| !page.is_full()) {
        position.after_sequence = last_sequence;
    }
    Ok(found_any && position.after_sequence < record.sequence)
}

fn read_in_task_order(
    tables: &Tables,
    record: &JobRecord,
    position: &mut pb::WatchRequest,
    page: &mut Page,
) -> Result<bool> {
    let (mut read, mut more) = (0, false);
    let rest = position.after_task.saturating_add(1)..=u64::MAX;
    tables.visit_ended(RowId::span(record.job_id(), &rest), |number, ended| {
        let task = task_if_it_stands(record, number, ended);
        // Until the job has finished, a task of this round that has no result may still get one.
        let last_passed = number.0 - u64::from(task.is_some());
        if !record.is_finished() && next_in_round(record, position.after_task) <= last_passed {
            return false;
        }
        if let Some(task) = task.filter(|task| task.sequence > position.after_sequence) {
            page.push(task);
        }
        (position.after_task, read) = (number.0, read + 1);
        more = page.is_full() || read == page.limit;
        !more
    })?;
    Ok(more)
}

fn next_in_round(record: &JobRecord, after: u64) -> u64 {
    match record.only_tasks.as_slice() {
        [] => after + 1,
        named => *named.get(named.partition_point(|task| *task <= after)).unwrap_or(&u64::MAX),
    }
}
