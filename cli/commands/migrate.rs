//! `cluster migrate`: moves a fleet's store to PostgreSQL and a bucket.

use cluster_client::Home;
use cluster_coordinator::{
    StoreError,
    ledger::parse_bucket,
    migration::{self, Outcome},
};

use super::{Globals, coordinator::load_authority};
use crate::{
    error::{Error, Exit, Result},
    logging, render,
    settings::parse_database,
};

/// Move a stopped coordinator's jobs and members to PostgreSQL, and its blobs to a bucket
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A database that no coordinator has used
    #[arg(long, value_name = "postgres://HOST/DATABASE")]
    store: String,
    /// Where to keep files and large output
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    blobs: String,
}

const EXAMPLES: &str = "\
Examples:
  cluster migrate --store postgres://db/cluster --blobs s3://bucket/prefix
  cluster coordinator --store postgres://db/cluster --blobs s3://bucket/prefix

Passwords and keys come from the PG* and AWS_* variables. Running tasks go on meanwhile. The SQLite
store stays as it was, and if this is interrupted, run it again.";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    globals.refuse_local()?;
    // Not parsed by clap, which would repeat a URL that has a password.
    let database =
        parse_database(&args.store).map_err(|why| Error::usage(format!("--store: {why}")))?;
    let prefix =
        parse_bucket(&args.blobs).map_err(|why| Error::usage(format!("--blobs: {why}")))?;
    let home = Home::locate()?;
    let cluster = load_authority(&home)?.fingerprint();
    logging::init();
    let outcome = migration::migrate(&home.coordinator_dir(), cluster, &database, prefix).await;
    let outcome = outcome.map_err(|error| match error.downcast_ref() {
        Some(StoreError::InUse { .. }) => {
            Error::failure(error).hint("stop it first; running tasks go on")
        }
        _ => Error::failure(error),
    })?;
    let done = match outcome {
        Outcome::Moved { blobs, blob_bytes } => {
            let (blobs, size) = (render::count(blobs, "blob"), render::size(blob_bytes));
            format!("moved the store to {database}, and {blobs} ({size}) to the bucket")
        }
        Outcome::MovedBefore => format!("the store is in {database} already"),
    };
    let next = "start the coordinator with the same --store and --blobs";
    render::notice(globals.quiet, format_args!("{done}; {next}"));
    Ok(Exit::Success)
}
