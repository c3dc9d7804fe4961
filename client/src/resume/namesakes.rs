//! Gathers the successes of all the caller's jobs of one name.

use std::collections::{HashMap, hash_map::Entry};

use cluster_proto::{pb, spec::Spec};
use cluster_task::key::Environment;

use super::{Done, EarlierJob, Edits, load, works_in_place};
use crate::{
    Client, Error, Result,
    history::{History, JobEntry, Success},
    record,
};

/// The job that it gives is the newest of the last cluster that has any.
pub async fn what_is_done(
    clusters: &[Client],
    spec: &Spec,
    environment: Environment,
) -> Result<(Option<EarlierJob>, Done, Edits)> {
    let mut all = match record::declared(spec.wire()) {
        Some(_) => Done::Successes(HashMap::new()),
        None => Done::Counts(Vec::new()),
    };
    let mut newest: Option<EarlierJob> = None;
    let mut add = |(mut earlier, done): (EarlierJob, Done)| {
        earlier.is_in_series |= newest.is_some();
        earlier.has_printed |= newest.is_some_and(|before| before.has_printed);
        newest = Some(earlier);
        all.add(done);
    };
    let mut namesakes = Vec::new();
    for client in clusters {
        // Its coordinator may have changed while those before it were read.
        client.reach().await?;
        let jobs = listed(client, &spec.wire().name).await?;
        namesakes.extend(jobs.iter().rev().map(|job| (client, job.clone())));
        visit_oldest_first(client, jobs, spec, environment, &mut add).await?;
    }
    Ok((newest, all, Edits::find(&namesakes, spec.wire(), environment).await?))
}

async fn visit_oldest_first(
    client: &Client,
    mut jobs: Vec<pb::Job>,
    spec: &Spec,
    environment: Environment,
    mut add: impl FnMut((EarlierJob, Done)),
) -> Result<()> {
    let (history, name) = (History::of(client), &spec.wire().name);
    let (cluster, mut entries) = (client.cluster_name(), HashMap::new());
    history.read_jobs(&mut 0, |entry| {
        if entry.name == *name && entry.cluster == cluster && entry.id != 0 {
            entries.insert(entry.key, entry);
        }
    })?;
    if spec.has_outputs() && !works_in_place(spec.wire()) {
        leave_out_inherited(&mut jobs, &mut entries);
    }
    jobs.iter().for_each(|job| drop(entries.remove(&job.key)));
    let mut removed: Vec<JobEntry> = entries.into_values().collect();
    removed.sort_by_key(|entry| entry.submitted_unix_micros);
    let mut removed = removed.into_iter().peekable();
    for job in jobs.iter().rev() {
        while let Some(entry) = removed.next_if(|entry| entry.id < job.id) {
            add(load::of_removed_job(&history, &entry, environment, false)?);
        }
        add(load::of_job(client, job, environment, false).await?);
    }
    for entry in removed {
        add(load::of_removed_job(&history, &entry, environment, false)?);
    }
    Ok(())
}

/// Those that the coordinator still has, newest first.
async fn listed(client: &Client, name: &str) -> Result<Vec<pb::Job>> {
    let newest = match client.find_job(name).await {
        Err(Error::Call(status)) if status.code() == tonic::Code::NotFound => return Ok(Vec::new()),
        found => found?,
    };
    let mut pages = client.pages(pb::ListJobsRequest { before_id: newest.id, ..<_>::default() });
    let (owner, mut jobs) = (newest.owner.clone(), vec![newest]);
    while let Some(page) = pages.next().await? {
        let is_named = |job: &pb::Job| job.spec.as_ref().is_some_and(|spec| spec.name == name);
        jobs.extend(page.into_iter().filter(|job| job.owner == owner && is_named(job)));
    }
    Ok(jobs)
}

/// Drops the jobs whose successes a later one has inherited, so that the thousandth night costs
/// what the second did.
fn leave_out_inherited(jobs: &mut Vec<pb::Job>, entries: &mut HashMap<u64, JobEntry>) {
    let heirs = entries.values().filter(|entry| entry.covers_namesakes);
    let Some(heir) = heirs.max_by_key(|entry| entry.submitted_unix_micros).cloned() else { return };
    let Some(began) = jobs.iter().find(|job| job.key == heir.key) else { return };
    let began = began.submitted_unix_micros;
    jobs.retain(|job| !job.finished || job.uncollected > 0 || job.finished_unix_micros >= began);
    entries.retain(|_, entry| entry.started_unix_micros >= heir.submitted_unix_micros);
}

impl Done {
    /// Takes in a later job's. One with files says nothing of one without, nor the reverse.
    fn add(&mut self, later: Self) {
        match (self, later) {
            (Self::Counts(all), Self::Counts(later)) => {
                for (keys, counts) in later {
                    match all.iter_mut().find(|(other, _)| other.difference(&keys).is_none()) {
                        // Each job also counts what it skipped.
                        Some((_, known)) => counts.into_iter().for_each(|(identity, count)| {
                            let known = known.entry(identity).or_default();
                            *known = count.max(*known);
                        }),
                        None => all.push((keys, counts)),
                    }
                }
            }
            (Self::Successes(all), Self::Successes(later)) => {
                // The time of one that this home did not deliver is not known.
                let time = |all: &[Success]| all.last().map_or(0, |last| last.started_unix_micros);
                for (identity, successes) in later {
                    match all.entry(identity) {
                        // The older job has been retried since.
                        Entry::Occupied(known)
                            if (1..time(known.get())).contains(&time(&successes)) => {}
                        entry => drop(entry.insert_entry(successes)),
                    }
                }
            }
            _ => {}
        }
    }
}
