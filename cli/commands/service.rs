//! `cluster service`: runs the agent, the coordinator or `scale` under systemd.

mod request;
mod status;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use cluster_deploy::systemd::{
    self, Activity, Manager, Owner, Scope, Service, State, UnitSource, system,
};

use self::status::agent_identity;
pub use self::{
    request::{Request, parse_arguments},
    status::{activity_name, node_name},
};
use super::{Globals, doctor::some_names};
use crate::{
    error::{Error, Exit, Result},
    logging, render,
};

/// Run the agent, the coordinator or `scale` under systemd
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
  cluster service start scale -- slurm --max-nodes 20 --cpus 32 -- --partition=batch
  cluster service status agent

Root gets a system unit, which runs as an unprivileged user. Anyone else gets a user unit,
and so does `scale`. A coordinator with --store gets your PG* and AWS_* variables through a
private file, never through its unit.";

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
    /// Which one
    #[arg(value_parser = service_parser())]
    service: Service,
    /// Use a unit of your own, and not one of the system's [default: unless you are root]
    #[arg(long)]
    user: bool,
}

#[derive(Debug, clap::Args)]
struct Launch {
    #[command(flatten)]
    target: Target,
    /// Options for `cluster agent`, `coordinator` or `scale` [default: the last ones]
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<String>,
}

fn service_parser() -> impl TypedValueParser<Value = Service> {
    let names = PossibleValuesParser::new(["agent", "coordinator", "scale"]);
    names.map(|name| match name.as_str() {
        "agent" => Service::Agent,
        "coordinator" => Service::Coordinator,
        _ => Service::Scale,
    })
}

impl Target {
    fn manager(&self) -> Result<Manager> {
        let scope = if self.is_users() { Scope::User } else { Scope::of_caller() };
        Ok(Manager::new(self.service, scope)?)
    }

    fn is_users(&self) -> bool {
        self.user || self.service == Service::Scale
    }

    /// Without `--user`, a service that runs is found whichever manager has it.
    fn existing(&self) -> Result<Manager> {
        let own = self.manager()?;
        if self.is_users() || own.state()?.source != UnitSource::Absent {
            return Ok(own);
        }
        let other = own.counterpart();
        Ok(if other.state()?.activity == Activity::Stopped { own } else { other })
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
    globals.refuse_local()?;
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
    let request = Request::parse(manager, &launch.arguments, None)?;
    manager.keep_alive()?;
    let state = manager.state()?;
    let identity = || agent_identity(manager, &state.arguments);
    if let Some(owner) =
        request.setup.other_owner(&state, identity()).filter(|_| state.is_running())
    {
        let owner = match owner {
            Owner::Home(home) => format!("the home {}", home.display()),
            Owner::Cluster(Some(address)) => format!("the cluster at {address}"),
            Owner::Cluster(None) => "another cluster".to_owned(),
        };
        let message = format!("the {service} that is already running belongs to {owner}");
        return Err(Error::usage(message).hint(format!(
            "there is one such unit at a time; run `cluster {service}` in the foreground instead"
        )));
    }
    let is_installed = state.source == UnitSource::Installed;
    if (is_installed || state.is_running()) && request.differs_from(&state.arguments) {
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
    if is_installed {
        // Without ARGS, what an earlier `install` prepared stands, whatever home this caller has.
        if !launch.arguments.is_empty() {
            request.prepare(&state, quiet).await?;
        }
        request.setup.refresh(&state, identity())?;
        manager.start_installed()?;
    } else {
        let (request, note) = request.or_earlier(&state)?;
        note.into_iter().for_each(|note| render::notice(quiet, note));
        manager.start_transient(&request.prepare(&state, quiet).await?)?;
        manager.save_arguments(&request.arguments)?;
        request.passwords_note()?.into_iter().for_each(|note| render::notice(quiet, note));
    }
    announce(manager, "started", quiet);
    warn(linger_warning(manager));
    Ok(())
}

async fn install(launch: Launch, quiet: bool) -> Result<()> {
    let manager = launch.target.manager()?;
    let request = Request::parse(manager, &launch.arguments, None)?;
    manager.keep_alive()?;
    let state = manager.state()?;
    let (request, note) = request.or_earlier(&state)?;
    note.into_iter().for_each(|note| render::notice(quiet, note));
    manager.install(&request.prepare(&state, quiet).await?)?;
    manager.save_arguments(&request.arguments)?;
    request.passwords_note()?.into_iter().for_each(|note| render::notice(quiet, note));
    announce(manager, "installed and started", quiet);
    warn(shared_settings_warning(&request, &state)?);
    warn(linger_warning(manager));
    Ok(())
}

fn announce(manager: Manager, done: &str, quiet: bool) {
    let Manager { service, scope } = manager;
    let owner = match scope {
        Scope::System => format!(", run by {}", system::user_name(service)),
        Scope::User => String::new(),
    };
    let log = journal_command(manager);
    render::notice(quiet, format!("{done} the {service} as a {scope} unit{owner}; log: {log}"));
}

/// What a person types to read the log.
pub fn journal_command(manager: Manager) -> String {
    let option = if manager.scope == Scope::User { "--user-unit" } else { "-u" };
    format!("journalctl {option} {}", manager.service.identifier())
}

pub fn linger_remedy() -> String {
    format!("sudo loginctl enable-linger {}", systemd::user_name())
}

pub fn linger_warning(manager: Manager) -> Option<String> {
    (manager.scope == Scope::User && !systemd::is_lingering())
        .then(|| format!("warning: it will stop when you log out, until `{}`", linger_remedy()))
}

pub fn shared_settings_warning(request: &Request, before: &State) -> Result<Option<String>> {
    if before.source != UnitSource::Installed || request.setup.arguments == before.arguments {
        return Ok(None);
    }
    shared_unit_warning(request.setup.manager, "take these settings at their next start")
}

fn shared_unit_warning(manager: Manager, consequence: &str) -> Result<Option<String>> {
    let hosts = some_names(&manager.hosts_sharing_unit()?);
    Ok(hosts
        .map(|hosts| format!("warning: other hosts share this unit ({hosts}), and {consequence}")))
}

fn warn(warning: Option<String>) {
    warning.into_iter().for_each(|warning| render::notice(false, warning));
}

fn stop(manager: Manager, quiet: bool) -> Result<()> {
    let (service, state) = (manager.service, manager.state()?);
    manager.stop()?;
    let done = match state.activity {
        Activity::Stopped | Activity::Failed => format!("the {service} is not running"),
        _ if state.starts_at_boot => format!("stopped the {service}, until the next boot"),
        _ => format!("stopped the {service}"),
    };
    render::notice(quiet, done);
    Ok(())
}

fn uninstall(manager: Manager, quiet: bool) -> Result<()> {
    let service = manager.service;
    let source = manager.state()?.source;
    manager.uninstall()?;
    if source == UnitSource::Installed {
        warn(shared_unit_warning(manager, "no longer start it at boot")?);
    }
    let had_arguments = manager.forget_arguments()?;
    let done = if source != UnitSource::Absent {
        format!("uninstalled the {service}; its data stays in {}", manager.home()?.root().display())
    } else if had_arguments {
        format!("forgot the {service}'s earlier settings")
    } else {
        format!("the {service} is not installed")
    };
    render::notice(quiet, done);
    Ok(())
}
