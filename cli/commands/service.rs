//! `cluster service`: runs the agent or the coordinator under systemd.

pub mod earlier;
mod prepare;
mod status;

use std::{env, path::PathBuf};

use anyhow::Context;

pub use self::{
    prepare::{Request, keep_manager_alive, parse_arguments},
    status::node_name,
};
use super::Globals;
use crate::{
    error::{Error, Exit, Result},
    logging, render,
    systemd::{self, Manager, Origin, Scope, Service, daemon, system},
};

/// Run the agent or the coordinator under systemd
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

const EXAMPLES: &str = "\
Examples:
  cluster service start coordinator             Until it is stopped, or the host restarts
  cluster service install agent -- --join TOKEN --slots 4 --nice 10 --memory 8G
  cluster service status agent

Root gets a system unit, which runs as an unprivileged user. Anyone else gets a user unit.";

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Start it with systemd-run, and wait until it is ready
    #[command(after_help = "Examples:\n  cluster service start agent -- --slots 4")]
    Start(Launch),
    /// Stop it
    #[command(after_help = "Examples:\n  cluster service stop agent")]
    Stop(Target),
    /// Show whether it runs, and exit with 1 if not
    #[command(after_help = "Examples:\n  cluster service status coordinator --json")]
    Status {
        #[command(flatten)]
        target: Target,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Start or restart it with these settings, now and at every boot
    #[command(after_help = "Examples:\n  cluster service install agent -- --join TOKEN")]
    Install(Launch),
    /// Stop it and remove its unit and its ARGS, keeping its data
    #[command(after_help = "Examples:\n  cluster service uninstall agent")]
    Uninstall(Target),
}

#[derive(Debug, clap::Args)]
struct Target {
    /// Which of the two
    service: Service,
    /// Use a unit of your own, and not one of the system's [default: unless you are root]
    #[arg(long)]
    user: bool,
}

#[derive(Debug, clap::Args)]
struct Launch {
    #[command(flatten)]
    target: Target,
    /// Options for `cluster agent` or `cluster coordinator` [default: the last ones]
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<String>,
}

pub fn manager(service: Service, scope: Scope) -> Result<Manager> {
    if !systemd::is_booted() {
        return Err(Error::usage("this host is not running systemd")
            .hint(format!("run `cluster {service}` in the foreground instead")));
    }
    Ok(Manager { service, scope })
}

impl Target {
    fn manager(&self) -> Result<Manager> {
        manager(self.service, if self.user { Scope::User } else { Scope::of_caller() })
    }

    /// Without `--user`, a service that runs is found whichever manager has it.
    fn existing(&self) -> Result<Manager> {
        let own = self.manager()?;
        if self.user || own.state()?.origin != Origin::Absent {
            return Ok(own);
        }
        let other = own.counterpart();
        Ok(if other.state()?.activity == "stopped" { own } else { other })
    }

    fn controllable(&self) -> Result<Manager> {
        let manager = self.existing()?;
        if manager.scope == Scope::System && Scope::of_caller() == Scope::User {
            return Err(Error::usage(format!("the {} is a system unit", self.service))
                .hint("run this command as root"));
        }
        Ok(manager)
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    daemon::refuse_local(globals)?;
    logging::init();
    let quiet = globals.quiet;
    match args.action {
        Action::Start(launch) => start(launch, quiet).await?,
        Action::Install(launch) => install(launch, quiet).await?,
        Action::Stop(target) => stop(target.controllable()?, quiet)?,
        Action::Uninstall(target) => uninstall(target.controllable()?, quiet)?,
        Action::Status { target, json } => return status::show(target.existing()?, json),
    }
    Ok(Exit::Success)
}

async fn start(launch: Launch, quiet: bool) -> Result<()> {
    let manager = launch.target.manager()?;
    let service = manager.service;
    let request = Request::parse(manager, &launch.arguments)?;
    keep_manager_alive(manager)?;
    let state = manager.state()?;
    if let Some(owner) = request.other_owner(&state).filter(|_| state.is_running()) {
        let message = format!("the {service} that is already running belongs to {owner}");
        return Err(Error::usage(message).hint(format!(
            "there is one such unit at a time; run `cluster {service}` in the foreground instead"
        )));
    }
    let is_installed = state.origin == Origin::Installed;
    if (is_installed || state.is_running()) && request.differs_from(&state.flags) {
        let (situation, remedy) = if is_installed {
            ("installed", format!("change them with `cluster service install {service} -- ARGS`"))
        } else {
            ("running", format!("run `cluster service stop {service}` first"))
        };
        let message = format!("the {service} is already {situation} with other settings");
        return Err(Error::usage(message).hint(remedy));
    }
    if state.is_running() {
        render::notice(quiet, format!("the {service} is already running"));
        return Ok(());
    }
    let binary = own_binary()?;
    if is_installed {
        // Without ARGS, what an earlier `install` prepared stands, whatever home this caller has.
        if !launch.arguments.is_empty() {
            request.prepare(&binary, &state, quiet).await?;
        }
        request.refresh(&binary, &state)?;
        manager.start_installed()?;
    } else {
        let request = request.or_earlier(&state, quiet)?;
        manager.start_transient(&request.prepare(&binary, &state, quiet).await?)?;
        earlier::save(manager, request.arguments())?;
    }
    announce(manager, "started", quiet);
    Ok(())
}

async fn install(launch: Launch, quiet: bool) -> Result<()> {
    let manager = launch.target.manager()?;
    let request = Request::parse(manager, &launch.arguments)?;
    keep_manager_alive(manager)?;
    let state = manager.state()?;
    let request = request.or_earlier(&state, quiet)?;
    let unit = request.prepare(&own_binary()?, &state, quiet).await?;
    manager.install(&unit)?;
    if state.origin == Origin::Installed && unit.flags != state.flags {
        warn_of_shared_unit(manager, NEW_SETTINGS)?;
    }
    earlier::save(manager, request.arguments())?;
    announce(manager, "installed and started", quiet);
    Ok(())
}

fn own_binary() -> Result<PathBuf> {
    Ok(env::current_exe().context("cannot find this program's own file")?)
}

fn announce(manager: Manager, done: &str, quiet: bool) {
    let Manager { service, scope } = manager;
    let owner = match scope {
        Scope::System => format!(", run by {}", system::user_name(service)),
        Scope::User => String::new(),
    };
    let log = manager.journal_command();
    render::notice(quiet, format!("{done} the {service} as a {scope} unit{owner}; log: {log}"));
    warn_unless_lingering(manager);
}

pub fn warn_unless_lingering(manager: Manager) {
    if manager.scope == Scope::User && !systemd::is_lingering() {
        let remedy = systemd::linger_remedy();
        render::notice(false, format!("warning: it will stop when you log out, until `{remedy}`"));
    }
}

pub const NEW_SETTINGS: &str = "take these settings at their next start";

pub fn warn_of_shared_unit(manager: Manager, consequence: &str) -> Result<()> {
    if let Some(hosts) = super::doctor::some_names(&manager.hosts_sharing_unit()?) {
        let warning = format!("warning: other hosts share this unit ({hosts}), and {consequence}");
        render::notice(false, warning);
    }
    Ok(())
}

fn stop(manager: Manager, quiet: bool) -> Result<()> {
    let (service, state) = (manager.service, manager.state()?);
    manager.stop()?;
    let done = match state.activity {
        "stopped" | "failed" => format!("the {service} is not running"),
        _ if state.starts_at_boot => format!("stopped the {service}, until the next boot"),
        _ => format!("stopped the {service}"),
    };
    render::notice(quiet, done);
    Ok(())
}

fn uninstall(manager: Manager, quiet: bool) -> Result<()> {
    let service = manager.service;
    let origin = manager.state()?.origin;
    manager.uninstall()?;
    if origin == Origin::Installed {
        warn_of_shared_unit(manager, "no longer start it at boot")?;
    }
    let had_arguments = earlier::forget(manager)?;
    let done = if origin != Origin::Absent {
        format!("uninstalled the {service}; its data stays in {}", manager.home()?.root().display())
    } else if had_arguments {
        format!("forgot the {service}'s earlier settings")
    } else {
        format!("the {service} is not installed")
    };
    render::notice(quiet, done);
    Ok(())
}
