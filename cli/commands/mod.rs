//! The command line: one module for each command.

pub mod agent;
mod backup;
mod broadcast;
mod cancel;
mod certs;
mod change;
mod completions;
mod coordinator;
mod deploy;
mod doctor;
mod drain;
mod fetch;
mod init;
mod join;
mod local_cluster;
mod logs;
mod man;
mod migrate;
mod nodes;
mod pause;
mod remove;
mod report;
mod retry;
mod revoke;
mod run;
mod scale;
mod service;
mod slurm;
mod status;
mod submit;
mod tasks;
mod token;
mod top;
mod wait;
mod web;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

pub use crate::client::Globals;
use crate::error::{Error, Exit, Result};

/// Run many commands in parallel, on this machine or across hosts
#[derive(Debug, Parser)]
#[command(name = "cluster", version, max_term_width = 100, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
    /// The jobs that the command names.
    #[arg(skip)]
    jobs: Vec<String>,
}

const EXAMPLES: &str = "\
Examples:
  cluster submit jobs.txt                       Run each line, with no set-up
  find . -name '*.wav' | cluster submit -c 'flac {}'
  cluster init --address head:7447              Then, for a fleet:
  cluster service start coordinator
  cluster deploy node1 node2

Exit status: 0 all succeeded, 1 a task did not, 2 bad usage or input,
3 the cluster is unreachable or refused, 128+N stopped by signal N.";

/// Each command's help is on its `Args`.
#[derive(Debug, Subcommand)]
enum Command {
    Submit(Box<submit::Args>),
    Run(run::Args),
    Status(status::Args),
    Tasks(tasks::Args),
    Logs(logs::Args),
    Wait(wait::Args),
    Fetch(fetch::Args),
    Cancel(cancel::Args),
    Change(change::Args),
    Retry(retry::Args),
    Remove(remove::Args),
    Pause(pause::PauseArgs),
    Unpause(pause::UnpauseArgs),
    Nodes(nodes::Args),
    Drain(drain::DrainArgs),
    Undrain(drain::UndrainArgs),
    Broadcast(broadcast::Args),
    Top(top::Args),
    Web(web::Args),
    Report(report::Args),
    Init(init::Args),
    Coordinator(coordinator::Args),
    Token(token::Args),
    Join(join::Args),
    Agent(agent::Args),
    Service(service::Args),
    Deploy(deploy::Args),
    Scale(scale::Args),
    Certs(certs::Args),
    Revoke(revoke::Args),
    Backup(backup::Args),
    Migrate(migrate::Args),
    Doctor(doctor::Args),
    Completions(completions::Args),
    Man(man::Args),
    #[command(hide = true)]
    LocalCluster(local_cluster::Args),
    #[command(hide = true)]
    Bridge,
    #[command(hide = true)]
    SlurmAgent,
}

pub fn run() -> Result<Exit> {
    let Cli { command, globals, jobs } = match parse(submit::arguments()?) {
        Ok(cli) => cli,
        Err(error) => return submit::explain_parse_error(error),
    };
    if globals.slurm {
        return block_on(slurm::perform(command, jobs, globals));
    }
    match command {
        Command::Submit(args) => block_on(submit::run(*args, &globals)),
        Command::Run(args) => block_on(run::run(args, &globals)),
        Command::Status(args) => block_on(status::run(args, &globals)),
        Command::Tasks(args) => block_on(tasks::run(args, &globals)),
        Command::Logs(args) => block_on(logs::run(args, &globals)),
        Command::Wait(args) => block_on(wait::run(args, &globals)),
        Command::Fetch(args) => block_on(fetch::run(args, &globals)),
        Command::Cancel(args) => block_on(cancel::run(args, &globals)),
        Command::Change(args) => block_on(change::run(args, &globals)),
        Command::Retry(args) => block_on(retry::run(args, &globals)),
        Command::Remove(args) => block_on(remove::run(args, &globals)),
        Command::Pause(args) => block_on(pause::pause(args, &globals)),
        Command::Unpause(args) => block_on(pause::unpause(args, &globals)),
        Command::Nodes(args) => block_on(nodes::run(args, &globals)),
        Command::Drain(args) => block_on(drain::drain(args, &globals)),
        Command::Undrain(args) => block_on(drain::undrain(args, &globals)),
        Command::Broadcast(args) => block_on(broadcast::run(args, &globals)),
        Command::Top(args) => block_on(top::run(args, &globals)),
        Command::Web(args) => block_on(web::run(args, &globals)),
        Command::Report(args) => block_on(report::run(args, &globals)),
        Command::Init(args) => block_on(init::run(args, &globals)),
        Command::Coordinator(args) => coordinator::run(args, &globals),
        Command::Token(args) => block_on(token::run(args, &globals)),
        Command::Join(args) => block_on(join::run(args, &globals)),
        Command::Agent(args) => agent::run(args, &globals),
        Command::Service(args) => block_on(service::run(args, &globals)),
        Command::Deploy(args) => block_on(deploy::run(args, &globals)),
        Command::Scale(args) => scale::run(args, &globals),
        Command::SlurmAgent => block_on(crate::slurm::agent::serve()),
        Command::Certs(args) => block_on(certs::run(args, &globals)),
        Command::Revoke(args) => block_on(revoke::run(args, &globals)),
        Command::Backup(args) => block_on(backup::run(args, &globals)),
        Command::Migrate(args) => block_on(migrate::run(args, &globals)),
        Command::Doctor(args) => block_on(doctor::run(args, &globals)),
        Command::Completions(args) => block_on(completions::run(args, &globals)),
        Command::Man(args) => block_on(man::run(args, &globals)),
        Command::Bridge => block_on(submit::bridge::run(&globals)),
        Command::LocalCluster(args) => local_cluster::run(args, &globals),
    }
}

fn parse(words: Vec<OsString>) -> Result<Cli, clap::Error> {
    let mut parser = Cli::command();
    let matches = parser.try_get_matches_from_mut(words)?;
    let mut cli = Cli::from_arg_matches(&matches)?;
    if let (Command::Submit(args), Some((name, given))) = (&mut cli.command, matches.subcommand()) {
        let flags = parser.find_subcommand(name).expect("it has just been parsed");
        args.command_line = submit::command_line(flags, given);
    }
    if let Some((_, given)) = matches.subcommand() {
        let named = ["job", "jobs"].map(|id| given.try_get_many::<String>(id).ok().flatten());
        cli.jobs = named.into_iter().flatten().flatten().cloned().collect();
    }
    Ok(cli)
}

/// Runs a command on one thread, which starts fastest and is all that a client needs.
pub fn block_on(command: impl Future<Output = Result<Exit>>) -> Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Error::failure(format!("cannot start the async runtime: {error}")))?;
    let result = runtime.block_on(command);
    // Dropping the runtime would wait for a thread that is still blocked on standard input.
    runtime.shutdown_background();
    result
}
