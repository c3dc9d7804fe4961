//! Finds the items that the jobs of a name last ran in another way than the new job would.
//!
//! A task with no declared output has no file to show that an edited command has been at its work
//! since it succeeded.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use cluster_proto::{
    ids::{JobId, TaskNumber},
    pb::{self, TaskState},
};
use cluster_task::key::{Digest, Environment, Keys, Part, item_digest};
use prost::Message;

use crate::{
    Client, Notice, RerunReason, Result,
    history::{History, JobEntry},
};

#[derive(Default)]
pub struct Edits {
    /// When each item last ran, and what was different then.
    latest: HashMap<Digest, (i64, Option<Part>)>,
    /// If a job that differed has been removed: the items that have been found done since.
    done_since_removed: Option<HashSet<Digest>>,
    /// Of the newest job, where items are whole commands. An edit makes another item.
    newest_lines: Option<Lines>,
    is_grouped: bool,
}

enum Lines {
    Of(JobId, HashSet<Digest>),
    Removed,
}

impl Edits {
    /// `jobs` are oldest first, each with its cluster.
    pub async fn find(
        jobs: &[(&Client, pb::Job)],
        spec: &pb::JobSpec,
        environment: Environment,
    ) -> Result<Self> {
        let mut edits = Self { is_grouped: is_grouped(spec), ..Self::default() };
        let has_results = spec.files.iter().any(|files| files.outputs.len() > files.logs.len());
        let (Some((client, _)), false) = (jobs.last(), has_results) else { return Ok(edits) };
        let clusters: HashSet<_> = jobs.iter().map(|(client, _)| client.cluster_name()).collect();
        let mut entries = HashMap::new();
        History::of(client).read_jobs(&mut 0, |entry| {
            if entry.name == spec.name && clusters.contains(&entry.cluster) {
                entries.insert(entry.key, entry);
            }
        })?;
        let (own, mut earlier) = (Keys::new(spec, Some(environment))?, Vec::new());
        let mut is_edited = false;
        for (client, job) in jobs {
            let (other, entry) = (job.spec.clone().unwrap_or_default(), entries.remove(&job.key));
            let recorded = entry.as_ref().and_then(JobEntry::environment);
            let keys = Keys::new(&other, recorded.or(Some(environment)))?;
            // Work in another folder has files of its own.
            if keys.has_directory_of(&own) {
                is_edited |= keys.difference(&own).is_some() || wording(&other) != wording(spec);
                // By this home's clock, as for those that have been removed.
                let time = entry.map_or(job.submitted_unix_micros, |it| it.submitted_unix_micros);
                earlier.push((client, job, keys, time));
            }
        }
        // Retention takes the oldest first, and one that is older than all has spoilt nothing.
        let oldest = earlier.iter().map(|(.., time)| *time).min().unwrap_or(i64::MAX);
        let summary = own.summary(&wording(spec));
        let mut removed = Vec::from_iter(entries.into_values().filter(|entry| {
            entry.started_unix_micros > oldest && entry.summary.starts_with(&summary[0])
        }));
        removed.sort_by_key(|entry| entry.started_unix_micros);
        let edit = removed.iter().rfind(|entry| !entry.summary.ends_with(&summary[1]));
        // One job alone has run nothing after itself.
        let is_edited = is_edited && earlier.len() > 1;
        let mut done_since = HashSet::new();
        for (client, job, keys, time) in &earlier {
            let is_since = edit.is_some_and(|edit| edit.started_unix_micros < *time);
            let is_grouped = job.spec.as_ref().is_some_and(is_grouped);
            let visit = |task: &pb::Task, item: &pb::Item| {
                if is_edited {
                    edits.add(task, (item, is_grouped), [keys, &own]);
                }
                if is_since && task.state().is_done() {
                    done_since.extend(members(item, is_grouped));
                }
            };
            if is_edited || is_since {
                visit_tasks(client, job, visit).await?;
            }
        }
        edits.done_since_removed = edit.map(|_| done_since);
        if let (Some((client, job, _, time)), true) = (earlier.last(), spec.stages.is_empty()) {
            if removed.last().is_some_and(|newest| newest.started_unix_micros > *time) {
                edits.newest_lines = Some(Lines::Removed);
            } else if earlier.len() > 1 {
                let mut lines = HashSet::new();
                visit_tasks(client, job, |_, item| _ = lines.insert(item_digest(item))).await?;
                edits.newest_lines = Some(Lines::Of(JobId(job.id), lines));
            }
        }
        Ok(edits)
    }

    /// Why this item's success may not be its last word.
    pub fn objection(&self, item: &pb::Item) -> Option<RerunReason> {
        if self.latest.is_empty() && self.done_since_removed.is_none() {
            return None;
        }
        members(item, self.is_grouped).iter().find_map(|member| {
            let changed = self.latest.get(member).and_then(|(_, part)| *part);
            let is_unsure = self.done_since_removed.iter().any(|done| !done.contains(member));
            changed.map(RerunReason::Changed).or(is_unsure.then_some(RerunReason::EditRemoved))
        })
    }

    /// Says so if the newest job may have had an edit of this line in its place. It answers once.
    pub fn take_doubt(&mut self, task: TaskNumber, item: &pb::Item) -> Option<Notice> {
        let doubt = match self.newest_lines.as_ref()? {
            Lines::Of(_, lines) if lines.contains(&item_digest(item)) => return None,
            Lines::Of(job, _) => Notice::LineIsBack { task, job: *job },
            Lines::Removed => Notice::LinesRemoved,
        };
        self.newest_lines = None;
        Some(doubt)
    }

    fn add(&mut self, task: &pb::Task, (item, is_grouped): (&pb::Item, bool), keys: [&Keys; 2]) {
        let [Ok(then), Ok(now)] = keys.map(|keys| keys.of(task.number, item, b"")) else { return };
        let difference = now.difference(&then);
        // Any start may have spoilt the files, and only a success puts them right.
        if task.state() == TaskState::Succeeded || (task.attempts > 0 && difference.is_some()) {
            for member in members(item, is_grouped) {
                let latest = self.latest.entry(member).or_insert((i64::MIN, None));
                if latest.0 <= task.unix_micros {
                    *latest = (task.unix_micros, difference);
                }
            }
        }
    }
}

fn is_grouped(spec: &pb::JobSpec) -> bool {
    spec.template_options.as_ref().is_some_and(|options| options.grouped)
}

/// The item, or each input of a group, which another job may have had in other company.
fn members(item: &pb::Item, is_grouped: bool) -> Vec<Digest> {
    let alone = |value: &Bytes| pb::Item { values: vec![value.clone()], ..<_>::default() };
    match is_grouped {
        true => item.values.iter().map(|value| item_digest(&alone(value))).collect(),
        false => vec![item_digest(item)],
    }
}

/// Jobs that are equal in this give an item the same commands and paths.
pub fn wording(spec: &pb::JobSpec) -> Vec<u8> {
    let bare = |stage: &pb::Stage| pb::Stage { template: stage.template.clone(), ..<_>::default() };
    let pb::Files { inputs, outputs, logs, .. } = spec.files.clone().unwrap_or_default();
    let options = spec.template_options.clone();
    let wording = pb::JobSpec {
        stages: spec.stages.iter().map(bare).collect(),
        template_options: options.map(|options| pb::TemplateOptions { slots: 0, ..options }),
        files: Some(pb::Files { inputs, outputs, logs, ..<_>::default() }),
        ..<_>::default()
    };
    wording.encode_to_vec()
}

async fn visit_tasks(
    client: &Client,
    job: &pb::Job,
    mut visit: impl FnMut(&pb::Task, &pb::Item),
) -> Result<()> {
    let mut pages = client.pages(pb::ListTasksRequest { job: job.key, ..<_>::default() });
    while let Some(tasks) = pages.next().await? {
        tasks.iter().for_each(|task| task.item.iter().for_each(|item| visit(task, item)));
    }
    Ok(())
}
