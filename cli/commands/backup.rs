//! `cluster backup`: copies a running coordinator's store.

use std::{fs, io, path::PathBuf};

use cluster_coordinator::backup;
use cluster_proto::{
    pb::{self, blobs_client::BlobsClient},
    transfer::blocking,
};

use super::Globals;
use crate::{
    client,
    error::{Error, Exit, Result},
    render,
};

/// Copy the coordinator's jobs, blobs and authority to a folder, while it runs
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder that is new or empty
    dir: PathBuf,
}

const EXAMPLES: &str = "\
Examples:
  cluster backup /backups/cluster-$(date +%F)

Run it on the coordinator's host, with its home. The copy is of one moment, and has the authority's
key, so keep it private. To restore, stop the coordinator, and put the folder in the place of
`coordinator` in its home.";

pub async fn run(Args { dir }: Args, globals: &Globals) -> Result<Exit> {
    match fs::read_dir(&dir).map(|mut entries| entries.next().is_none()) {
        Ok(true) => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Ok(false) => {
            return Err(Error::usage(format!("{} is not empty", dir.display()))
                .hint("a backup replaces nothing: name a new folder"));
        }
        Err(error) => return Err(Error::usage(format!("cannot use {}: {error}", dir.display()))),
    }
    let client = client::connect(globals).await?;
    let home = client.home();
    let from = if client.is_local() { home.local_dir() } else { home.coordinator_dir() };
    let mut blobs = BlobsClient::new(client.channel());
    // The snapshot lasts as long as this call.
    let mut call = blobs.hold_snapshot(pb::HoldSnapshotRequest {}).await?.into_inner();
    let snapshot = call.message().await?.ok_or(cluster_client::Error::NoAnswer)?;
    let into = dir.clone();
    let size = render::size(blocking(move || backup::write(&from, &snapshot, &into)).await?);
    render::notice(globals.quiet, format_args!("backed up {size} to {}", dir.display()));
    Ok(Exit::Success)
}
