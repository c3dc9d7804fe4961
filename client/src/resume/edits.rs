//! Finds the items that the jobs of a name last ran in another way than the new job would.
//!
//! A task with no declared output has no file to show that an edited command has been at its work
//! since it succeeded.

use std::collections::{HashMap, HashSet};

use cluster_proto::{
    ids::JobId,
    pb::{self, TaskState},
};
use cluster_task::key::{Digest, Environment, Keys, Part, item_digest};

use crate::{Client, Result, history::History};

#[derive(Default)]
pub struct Edits {
    /// When each item last ran, and what was different then.
    latest: HashMap<Digest, (i64, Option<Part>)>,
    /// The newest job and its items, where those are whole commands. An edit makes another item.
    newest_lines: Option<(JobId, HashSet<Digest>)>,
}

impl Edits {
    /// `jobs` are oldest first, each with its cluster.
    pub async fn find(
        jobs: &[(&Client, pb::Job)],
        spec: &pb::JobSpec,
        environment: Environment,
    ) -> Result<Self> {
        let mut edits = Self::default();
        let has_results = spec.files.iter().any(|files| files.outputs.len() > files.logs.len());
        // One job alone has run nothing after itself.
        let ([_, .., (client, _)], false) = (jobs, has_results) else { return Ok(edits) };
        let mut environments: HashMap<_, _> = jobs.iter().map(|(_, job)| (job.key, None)).collect();
        History::of(client).read_jobs(&mut 0, |entry| {
            environments.entry(entry.key).and_modify(|known| *known = entry.environment());
        })?;
        let (own, mut earlier) = (Keys::new(spec, Some(environment))?, Vec::new());
        let mut is_edited = false;
        for (client, job) in jobs {
            let other = job.spec.clone().unwrap_or_default();
            let keys = Keys::new(&other, environments[&job.key].or(Some(environment)))?;
            // Work in another folder has files of its own.
            if keys.has_directory_of(&own) {
                is_edited |= keys.difference(&own).is_some() || wording(&other) != wording(spec);
                earlier.push((client, job, keys));
            }
        }
        for (client, job, keys) in earlier.iter().filter(|_| is_edited) {
            visit_tasks(client, job, |task, item| edits.add(task, item, [keys, &own])).await?;
        }
        if let ([_, .., (client, job, _)], true) = (&earlier[..], spec.stages.is_empty()) {
            let mut lines = HashSet::new();
            visit_tasks(client, job, |_, item| _ = lines.insert(item_digest(item))).await?;
            edits.newest_lines = Some((JobId(job.id), lines));
        }
        Ok(edits)
    }

    /// What was different when this item last ran.
    pub fn difference(&self, item: &pb::Item) -> Option<Part> {
        if self.latest.is_empty() { None } else { self.latest.get(&item_digest(item))?.1 }
    }

    /// The newest job, if it may have had an edit of this line in its place. It answers once.
    pub fn take_doubt(&mut self, item: &pb::Item) -> Option<JobId> {
        let doubted = self.newest_lines.take_if(|(_, lines)| !lines.contains(&item_digest(item)));
        doubted.map(|(job, _)| job)
    }

    fn add(&mut self, task: &pb::Task, item: &pb::Item, keys: [&Keys; 2]) {
        let [Ok(then), Ok(now)] = keys.map(|keys| keys.of(task.number, item, b"")) else { return };
        let difference = now.difference(&then);
        // Any start may have spoilt the files, and only a success puts them right.
        if task.state() == TaskState::Succeeded || (task.attempts > 0 && difference.is_some()) {
            let latest = self.latest.entry(item_digest(item)).or_insert((i64::MIN, None));
            if latest.0 <= task.unix_micros {
                *latest = (task.unix_micros, difference);
            }
        }
    }
}

/// Jobs that are equal in this give an item the same commands and paths.
fn wording(spec: &pb::JobSpec) -> impl PartialEq {
    let templates = Vec::from_iter(spec.stages.iter().map(|stage| &stage.template));
    (templates, &spec.template_options, &spec.files)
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
