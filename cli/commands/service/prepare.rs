//! Turns a service's arguments into a unit, and readies the host for it.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, FromArgMatches};
use cluster_coordinator::authority::Authority;
use cluster_proto::tls::Token;

use crate::{
    commands::{
        agent::{
            self,
            identity::{self, AgentIdentity},
        },
        coordinator,
    },
    error::{Error, Result},
    home::{Home, create_private_dir},
    render,
    settings::{AgentSettings, CoordinatorSettings},
    systemd::{
        self, Manager, Scope, Service, State, Unit,
        system::{self, Account},
    },
};

pub struct Request {
    manager: Manager,
    /// The caller's, which a system unit does not share.
    home: Home,
    settings: Settings,
}

enum Settings {
    Agent(AgentSettings, Enrolment),
    Coordinator(CoordinatorSettings),
}

/// Done before the unit starts, because anyone may read a unit and so it must hold no token.
struct Enrolment {
    token: Option<Token>,
    patience: Option<Duration>,
}

impl Request {
    /// Finds every mistake in the settings before anything is changed.
    pub fn parse(manager: Manager, arguments: &[String]) -> Result<Self> {
        let home = Home::locate()?;
        let settings = match manager.service {
            Service::Agent => {
                let args: agent::Args = parse_arguments("cluster agent", arguments);
                let settings = args.settings.resolve(&home)?;
                let token = identity::read_token(args.join.as_deref())?;
                let patience = args.join_timeout.or(settings.idle_timeout);
                Settings::Agent(settings, Enrolment { token, patience })
            }
            Service::Coordinator => {
                let args: coordinator::Args = parse_arguments("cluster coordinator", arguments);
                Settings::Coordinator(args.settings.resolve(&home)?)
            }
        };
        Ok(Self { manager, home, settings })
    }

    /// Bounds the wait for the coordinator, unless the arguments do.
    pub fn with_patience(mut self, limit: Duration) -> Self {
        if let Settings::Agent(_, enrolment) = &mut self.settings {
            enrolment.patience.get_or_insert(limit);
        }
        self
    }

    /// A setting that is not asked for may have any value.
    pub fn differs_from(&self, flags: &[String]) -> bool {
        self.flags().iter().any(|own| !flags.contains(own))
    }

    /// A user's unit reads the caller's file itself. A system unit cannot, and gets it as flags.
    fn flags(&self) -> Vec<String> {
        let given = match &self.settings {
            Settings::Agent(settings, _) => &settings.given,
            Settings::Coordinator(settings) => &settings.given,
        };
        let needed =
            given.iter().filter(|given| !given.from_file || self.manager.scope == Scope::System);
        needed.map(|given| given.flag.clone()).collect()
    }

    pub async fn prepare(self, own_binary: &Path, state: &State, quiet: bool) -> Result<Unit> {
        let Manager { service, scope } = self.manager;
        let program = match (&self.settings, scope) {
            (Settings::Agent(settings, enrolment), Scope::System) => {
                prepare_system_agent(&self.home, settings, enrolment, own_binary).await?
            }
            (Settings::Agent(settings, Enrolment { token, patience }), Scope::User) => {
                let identity =
                    AgentIdentity::choose(&self.home, settings.name.clone(), token.clone())?;
                // The unit starts only on hosts that have this folder.
                create_private_dir(&self.home.agents_dir())?;
                // In an admin's home the agent enrols itself, whenever the coordinator is up.
                if token.is_some() {
                    identity.enrol(*patience).await?;
                }
                if let Some(key) = agent::readable_key(&self.home) {
                    let risk = format!("tasks can read {}", key.display());
                    render::notice(
                        quiet,
                        format!("warning: {risk}, so roles protect nothing here"),
                    );
                }
                own_binary.to_owned()
            }
            (Settings::Coordinator(settings), Scope::System) => {
                prepare_system_coordinator(&self.home, settings, state, quiet)?;
                system::shared_binary(own_binary)?
            }
            (Settings::Coordinator(_), Scope::User) => {
                coordinator::load_authority(&self.home)?;
                own_binary.to_owned()
            }
        };

        let mut environment = Vec::new();
        // A user's tasks should find the programs that they would under `cluster agent`.
        let path = ((service, scope) == (Service::Agent, Scope::User)).then_some("PATH");
        for name in path.into_iter().chain(["CLUSTER_LOG"]) {
            environment.extend(env::var(name).map(|value| format!("{name}={value}")));
        }
        let memory_limit = match &self.settings {
            Settings::Agent(settings, _) => settings.memory,
            Settings::Coordinator(_) => None,
        };
        let (program, flags) = (text(&program)?.to_owned(), self.flags());
        let home = text(self.manager.home()?.root())?.to_owned();
        Ok(Unit { service, scope, home, program, flags, environment, memory_limit })
    }
}

/// Exits on a mistake or `--help`, just as the command itself would.
pub fn parse_arguments<T: Args + FromArgMatches>(name: &'static str, arguments: &[String]) -> T {
    let command = T::augment_args(clap::Command::new(name).no_binary_name(true));
    T::from_arg_matches(&command.get_matches_from(arguments)).unwrap_or_else(|error| error.exit())
}

pub fn keep_manager_alive(manager: Manager) -> Result<()> {
    if manager.scope == Scope::User {
        systemd::start_lingering(manager);
    }
    if manager.is_reachable() {
        return Ok(());
    }
    let (service, remedy) = (manager.service, systemd::linger_remedy());
    Err(Error::failure("systemd is not running a manager for this user")
        .hint(format!("run `{remedy}`, or `cluster {service}` in the foreground")))
}

/// Gives the binary that the unit can run.
async fn prepare_system_agent(
    home: &Home,
    settings: &AgentSettings,
    enrolment: &Enrolment,
    own_binary: &Path,
) -> Result<PathBuf> {
    let (name, system_home) = (&settings.name, Home::at(&system::home_path(Service::Agent))?);
    let is_enrolled = AgentIdentity::choose(&system_home, name.clone(), None).is_ok();
    let to_hand_over = match enrolment.token {
        None if !is_enrolled => Some(AgentIdentity::choose(home, name.clone(), None)?),
        _ => None,
    };
    let account = Account::create(Service::Agent)?;
    let binary = system::shared_binary(own_binary)?;
    if let Some(token) = &enrolment.token {
        let mut words = ["agent", "--enrol-only", "--join=-"].map(String::from).to_vec();
        words.extend(name.iter().map(|name| format!("--name={name}")));
        let patience = enrolment.patience.map(|limit| limit.as_secs_f64());
        words.extend(patience.map(|seconds| format!("--join-timeout={seconds}")));
        account.run_cluster(&binary, &words, token.to_string().as_bytes())?;
    }
    if let Some(own) = to_hand_over {
        own.enrol(enrolment.patience.or(Some(Duration::ZERO))).await?;
        account
            .take_files(&own.dir(), &identity::identity_dir(&system_home, own.requested_name()))?;
    }
    Ok(binary)
}

fn prepare_system_coordinator(
    home: &Home,
    settings: &CoordinatorSettings,
    state: &State,
    quiet: bool,
) -> Result<()> {
    let target = Home::at(&system::home_path(Service::Coordinator))?.coordinator_dir();
    let must_move = system::holds_own_coordinator(home);
    if must_move || !Authority::exists(&target) {
        coordinator::load_authority(home)?;
    }
    if must_move && !state.is_running() {
        // The store must not be moved from under a coordinator in the foreground.
        coordinator::open(home, settings)?.stop();
    }
    Account::create(Service::Coordinator)?.take_coordinator(home)?;
    if must_move {
        let moved = format!("moved the store and the authority to {}", target.display());
        render::notice(quiet, moved);
    }
    Ok(())
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| {
        Error::usage(format!("systemd cannot use {}, which is not UTF-8", path.display()))
    })
}
