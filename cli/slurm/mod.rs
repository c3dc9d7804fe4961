//! `--slurm`: a private fleet inside a Slurm allocation, and its records in the home afterwards.
//!
//! Only one coordinator may have a store, so the home keeps as many as have been needed at once.
//! Job ids run through all of them, and an index says which store has which job.

pub mod agent;
mod fleet;
mod index;
mod intermediates;
mod lock;
mod standby;
mod store;

use cluster_client::{Client, Home};
use cluster_proto::pb;

use self::index::Index;
pub use self::{
    fleet::{Work, run_in_allocation},
    intermediates::Intermediates,
    store::{FIRST_STORE, OpenStore, workflow_store},
};
use crate::error::{Error, Result};

/// Opens the store of the newest job that `selector` means. `None` if there is no such job.
pub async fn store_of(home: &Home, selector: &str) -> Result<Option<OpenStore>> {
    find(home, selector, None).await
}

/// Like [`store_of`], for a command that cannot do without.
pub async fn existing_store_of(home: &Home, selector: &str) -> Result<OpenStore> {
    store_of(home, selector).await?.ok_or_else(|| {
        Error::usage(match selector {
            "last" => "no job has been run with --slurm".to_owned(),
            _ => format!("no job {selector:?} has been run with --slurm"),
        })
        .hint("`cluster status --slurm` lists those that have")
    })
}

/// Where to read what `--resume` names. `own` is the new job's cluster, with or without `--slurm`.
pub async fn store_to_resume(own: &Client, selector: &str) -> Result<OpenStore> {
    let found = match own.home().is_private() {
        true => find(own.home(), selector, Some(own)).await?,
        false => None,
    };
    Ok(found.unwrap_or_else(|| OpenStore::borrowed(own)))
}

/// Every store that may have a job of this name, that with the newest last.
pub async fn stores_with_name(own: &Client, name: &str) -> Result<Vec<OpenStore>> {
    if !own.home().is_private() {
        return Ok(vec![OpenStore::borrowed(own)]);
    }
    let (mut names, mut stores) = (Vec::new(), Vec::new());
    for entry in Index::of(own.home()).newest_first()?.filter(|entry| entry.name == name) {
        if !names.contains(&entry.store) {
            stores.insert(0, OpenStore::read(own.home(), &entry.store, Some(own)).await?);
            names.push(entry.store);
        }
    }
    Ok(stores)
}

/// Newest first.
pub async fn jobs(home: &Home, limit: usize) -> Result<Vec<pb::Job>> {
    let index = Index::of(home);
    let entries = index.newest_first()?.take(limit);
    let mut jobs = Vec::new();
    for name in std::collections::BTreeSet::from_iter(entries.map(|entry| entry.store)) {
        let store = OpenStore::read(home, &name, None).await?;
        jobs.extend(store.client.pages(pb::ListJobsRequest::default()).all().await?);
    }
    jobs.sort_by_key(|job| std::cmp::Reverse(job.id));
    jobs.truncate(limit);
    Ok(jobs)
}

async fn find(home: &Home, selector: &str, own: Option<&Client>) -> Result<Option<OpenStore>> {
    let mut gone = None;
    for entry in Index::of(home).meant_by(selector)? {
        let store = OpenStore::read(home, &entry.store, own).await?;
        // Its job may have been removed, or may not be there yet.
        if store::find_job(&store.client, entry.id).await?.is_some() {
            return Ok(Some(store));
        }
        gone = Some(entry.store);
    }
    // The home's history may still know what a removed job of that store delivered.
    match gone {
        Some(store) => OpenStore::read(home, &store, own).await.map(Some),
        None => Ok(None),
    }
}
