//! `cluster pause` and `cluster unpause`: holding back a job's tasks, and letting them go on.

use cluster_proto::pb;

use super::Globals;
use crate::{
    client,
    error::{Error, Exit, Result},
    render::{self, notice},
};

/// Start no more of a job's tasks; those that are running finish
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  cluster pause last")]
pub struct PauseArgs {
    /// A job's id or name, or `last`
    job: String,
}

/// Let a paused job go on
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  cluster unpause last")]
pub struct UnpauseArgs {
    /// A job's id or name, or `last`
    job: String,
}

pub async fn pause(args: PauseArgs, globals: &Globals) -> Result<Exit> {
    set_paused(&args.job, true, globals).await
}

pub async fn unpause(args: UnpauseArgs, globals: &Globals) -> Result<Exit> {
    set_paused(&args.job, false, globals).await
}

async fn set_paused(selector: &str, paused: bool, globals: &Globals) -> Result<Exit> {
    let client = client::connect(globals).await?;
    let found = client.find_job(selector).await?;
    if !paused && !found.finished {
        client::ensure_agent_for(&client, &found).await?;
    }
    let job = found.key;
    let job = client.jobs().set_paused(pb::SetPausedRequest { job, paused }).await?.into_inner();
    let (id, state) = (job.id, render::job_state(job.state()));
    if job.finished {
        return Err(Error::usage(format!("job {id} has already ended ({state})")));
    }
    let next =
        if paused { format!("; `cluster unpause {id}` lets it go on") } else { String::new() };
    notice(globals.quiet, format_args!("job {id} is {state}{next}"));
    Ok(Exit::Success)
}
