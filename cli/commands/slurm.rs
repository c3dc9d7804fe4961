//! `--slurm` on any command: gives it the allocation's nodes, or the records of the job that it names.

use cluster_client::Home;
use futures_util::{FutureExt, future::LocalBoxFuture};

use super::{
    Command, Globals, cancel, change, fetch, logs, nodes, pause, remove, report, retry, run,
    status, submit, tasks, top, wait, web,
};
use crate::{
    error::{Error, Exit, Result},
    slurm::{self, Intermediates, OpenStore, Work},
};

pub async fn perform(command: Command, jobs: Vec<String>, globals: Globals) -> Result<Exit> {
    let home = Home::locate()?;
    let selector = jobs.first().map_or("last", String::as_str);
    let work = match &command {
        Command::Submit(args) if !args.dry_run => Some(work_of_submit(args)?),
        Command::Run(args) if !args.dry_run => {
            refuse(args.detach, "--detach", "the fleet ends with the command, so it must wait")?;
            let name = args.name.clone().unwrap_or_default();
            Some(Work::Run { store: slurm::workflow_store(&args.path())?, name })
        }
        Command::Retry(_) => Some(Work::Retry { selector: selector.to_owned() }),
        _ => None,
    };
    if let Some(work) = work {
        let quiet = globals.quiet;
        let on_fleet = async |home| dispatch(command, Some(home), globals).await;
        return slurm::run_in_allocation(work, quiet, on_fleet).boxed_local().await;
    }
    let store = match &command {
        Command::Status(_) if jobs.is_empty() => None,
        Command::Submit(args) if args.resume.is_none() && !args.incremental => None,
        Command::Submit(_) => Some(OpenStore::read(&home, slurm::FIRST_STORE, None).await?),
        Command::Run(args) => {
            let name = slurm::workflow_store(&args.path())?;
            let store = OpenStore::read(&home, &name, None).await?;
            Intermediates::of(&home, &name).restore()?;
            Some(store)
        }
        Command::Remove(_) if jobs.len() > 1 => {
            return Err(Error::usage("with --slurm, remove takes one job at a time"));
        }
        Command::Status(_)
        | Command::Tasks(_)
        | Command::Logs(_)
        | Command::Wait(_)
        | Command::Fetch(_)
        | Command::Cancel(_)
        | Command::Change(_)
        | Command::Remove(_)
        | Command::Pause(_)
        | Command::Unpause(_)
        | Command::Nodes(_)
        | Command::Top(_)
        | Command::Web(_)
        | Command::Report(_) => Some(slurm::existing_store_of(&home, selector).await?),
        _ => {
            return Err(Error::usage("this command cannot take --slurm").hint(
                "a fleet inside an allocation starts and ends with `cluster submit --slurm`",
            ));
        }
    };
    dispatch(command, store.as_ref().map(|store| store.client.home().clone()), globals).await
}

fn work_of_submit(args: &submit::Args) -> Result<Work> {
    refuse(args.detach, "--detach", "the fleet ends with the command, so it must wait")?;
    let order = "give sbatch --dependency instead, or run the commands one after the other";
    refuse(!args.after.is_empty(), "--after", order)?;
    refuse(!args.after_failure.is_empty(), "--after-failure", order)?;
    refuse(args.singleton, "--singleton", "give sbatch --dependency=singleton instead")?;
    Ok(Work::Submit { name: args.name.clone().unwrap_or_default(), incremental: args.incremental })
}

fn refuse(is_given: bool, flag: &str, hint: &str) -> Result<()> {
    if is_given {
        return Err(Error::usage(format!("{flag} cannot be used with --slurm")).hint(hint));
    }
    Ok(())
}

async fn dispatch(command: Command, private_home: Option<Home>, globals: Globals) -> Result<Exit> {
    begin(command, &Globals { private_home, ..globals }).await
}

/// On the heap, since the futures of all commands together would overflow the stack.
fn begin(command: Command, globals: &Globals) -> LocalBoxFuture<'_, Result<Exit>> {
    match command {
        Command::Submit(args) => submit::run(*args, globals).boxed_local(),
        Command::Run(args) => run::run(args, globals).boxed_local(),
        Command::Retry(args) => retry::run(args, globals).boxed_local(),
        Command::Status(args) => status::run(args, globals).boxed_local(),
        Command::Tasks(args) => tasks::run(args, globals).boxed_local(),
        Command::Logs(args) => logs::run(args, globals).boxed_local(),
        Command::Wait(args) => wait::run(args, globals).boxed_local(),
        Command::Fetch(args) => fetch::run(args, globals).boxed_local(),
        Command::Cancel(args) => cancel::run(args, globals).boxed_local(),
        Command::Change(args) => change::run(args, globals).boxed_local(),
        Command::Remove(args) => remove::run(args, globals).boxed_local(),
        Command::Pause(args) => pause::pause(args, globals).boxed_local(),
        Command::Unpause(args) => pause::unpause(args, globals).boxed_local(),
        Command::Nodes(args) => nodes::run(args, globals).boxed_local(),
        Command::Top(args) => top::run(args, globals).boxed_local(),
        Command::Web(args) => web::run(args, globals).boxed_local(),
        Command::Report(args) => report::run(args, globals).boxed_local(),
        _ => unreachable!("it has been refused"),
    }
}
