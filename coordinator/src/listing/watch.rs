//! The next ended tasks for a watcher.

use cluster_proto::{ids::TaskNumber, pb};

use super::{Page, TASKS_PER_PAGE, ended_task};
use crate::{
    core::JobRecord,
    store::{Result, Tables},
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
    for (sequence, number) in endings {
        // A task that a retry ran again is here twice, and counts where it ended last.
        if let Some(task) =
            ended_task(tables, record, number)?.filter(|task| task.sequence == sequence)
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
    tables: &Tables,
    record: &JobRecord,
    position: &mut pb::WatchRequest,
    page: &mut Page,
) -> Result<bool> {
    for _ in 0..page.limit {
        let next = match record.is_finished() {
            true => tables.next_ended(record.job_id(), position.after_task)?,
            false if record.only_tasks.is_empty() => {
                Some(TaskNumber(position.after_task.saturating_add(1)))
            }
            // The tasks that this round leaves out have ended before, or will not.
            false => {
                let named = &record.only_tasks;
                let due = named.get(named.partition_point(|task| *task <= position.after_task));
                let ended = tables.next_ended(record.job_id(), position.after_task)?;
                due.copied().map(TaskNumber).into_iter().chain(ended).min()
            }
        };
        let Some(number) = next else { return Ok(false) };
        match ended_task(tables, record, number)? {
            Some(task) if task.sequence > position.after_sequence => page.push(task),
            None if !record.is_finished() && record.is_in_round(number) => return Ok(false),
            _ => {}
        }
        position.after_task = number.0;
        if page.is_full() {
            break;
        }
    }
    Ok(true)
}
