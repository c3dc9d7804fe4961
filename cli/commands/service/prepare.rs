//! Turns a service's arguments into a unit, and readies the host for it.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, FromArgMatches};
use cluster_coordinator::authority::Authority;
use cluster_proto::tls::{Credentials, Token};

use super::{earlier, status::agent_identity};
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
    settings::{AgentFlags, AgentSettings, CoordinatorFlags, CoordinatorSettings, Given},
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
    /// The settings among `ARGS`, and so never a token.
    arguments: Vec<String>,
}

enum Settings {
    Agent(AgentSettings, Enrolment),
    Coordinator(CoordinatorSettings),
}

impl Settings {
    fn given(&self) -> &[Given] {
        match self {
            Self::Agent(settings, _) => &settings.given,
            Self::Coordinator(settings) => &settings.given,
        }
    }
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
        let is_argument = |flag: &String| {
            arguments.iter().any(|word| word.split('=').next() == flag.split('=').next())
        };
        let flags = settings.given().iter().map(|given| given.flag.clone());
        let arguments = flags.filter(is_argument).collect();
        Ok(Self { manager, home, settings, arguments })
    }

    /// With no setting among its `ARGS`, takes those of the last start.
    pub fn or_earlier(mut self, state: &State, quiet: bool) -> Result<Self> {
        if !self.arguments.is_empty() {
            return Ok(self);
        }
        self.arguments = earlier::recall(self.manager)?.unwrap_or_else(|| state.flags.clone());
        if self.arguments.is_empty() {
            return Ok(self);
        }
        let (service, words) = (self.manager.service, self.arguments.join(" "));
        let remedy = format!("`cluster service uninstall {service}` forgets them");
        render::notice(quiet, format!("note: keeping the earlier settings, {words}; {remedy}"));
        match &mut self.settings {
            Settings::Agent(settings, enrolment) => {
                let flags: AgentFlags = parse_arguments("cluster agent", &self.arguments);
                *settings = flags.resolve(&self.home)?;
                enrolment.patience = enrolment.patience.or(settings.idle_timeout);
            }
            Settings::Coordinator(settings) => {
                let flags: CoordinatorFlags =
                    parse_arguments("cluster coordinator", &self.arguments);
                *settings = flags.resolve(&self.home)?;
            }
        }
        Ok(self)
    }

    pub fn arguments(&self) -> &[String] {
        &self.arguments
    }

    /// Whose the running unit is, if it is not the caller's. There is only one of its name.
    pub fn other_owner(&self, state: &State) -> Option<String> {
        let load = |dir: PathBuf| Credentials::load(&dir).ok();
        let own_root = self.home.root();
        match (&self.settings, self.manager.scope) {
            (_, Scope::User) => {
                let theirs = state.home.as_ref()?;
                (theirs.canonicalize().ok() != own_root.canonicalize().ok())
                    .then(|| format!("the home {}", theirs.display()))
            }
            (Settings::Coordinator(_), Scope::System) => {
                system::holds_own_coordinator(&self.home).then(|| "another cluster".to_owned())
            }
            (Settings::Agent(_, Enrolment { token, .. }), Scope::System) => {
                let theirs = load(agent_identity(self.manager, &state.flags)?.dir())?;
                let agents = identity::enrolled_names(&self.home);
                let agents = agents.iter().map(|name| identity::identity_dir(&self.home, name));
                let held = agents.chain([self.home.identity_dir()]).find_map(load);
                let own =
                    token.as_ref().map(Token::authority).or(held.map(|own| own.authority()))?;
                (own != theirs.authority()).then(|| format!("the cluster at {}", theirs.address()))
            }
        }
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
        let given = self.settings.given();
        let needed =
            given.iter().filter(|given| !given.from_file || self.manager.scope == Scope::System);
        needed.map(|given| given.flag.clone()).collect()
    }

    /// Gives an installed system unit the caller's program, and any newer identity of theirs.
    pub fn refresh(&self, own_binary: &Path, state: &State) -> Result<()> {
        if self.manager.scope == Scope::User {
            return Ok(());
        }
        if let Some(current) = agent_identity(self.manager, &state.flags) {
            hand_over_newer(&self.home, &current)?;
        }
        system::refresh_copy(own_binary, state)
    }

    pub async fn prepare(&self, own_binary: &Path, state: &State, quiet: bool) -> Result<Unit> {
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
        let unit_home = self.manager.home()?;
        let in_units_file = || AgentFlags::default().resolve(&unit_home).ok()?.memory;
        let memory_limit = match &self.settings {
            Settings::Agent(settings, _) => settings.memory.or_else(in_units_file),
            Settings::Coordinator(_) => None,
        };
        let (program, flags) = (text(&program)?.to_owned(), self.flags());
        let home = text(unit_home.root())?.to_owned();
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
    let current = AgentIdentity::choose(&system_home, name.clone(), None).ok();
    let to_hand_over = match (&enrolment.token, current) {
        (None, None) => Some(AgentIdentity::choose(home, name.clone(), None)?),
        (None, Some(current)) => hand_over_newer(home, &current).map(|()| None)?,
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

/// Replaces a system agent's identity by one that `cluster join` has put in `home` since.
fn hand_over_newer(home: &Home, current: &AgentIdentity) -> Result<()> {
    let source = identity::identity_dir(home, current.requested_name());
    let Ok(own) = Credentials::load(&source) else { return Ok(()) };
    let is_successor = |old: Credentials| {
        // In an admin's home, `cluster agent` enrols a second node unasked, under another name.
        (own.name() == old.name() || !identity::is_admin(home))
            && own.certificate().issued >= old.certificate().issued
    };
    // The caller may be in the unit's own home.
    let is_elsewhere = source.canonicalize().ok() != current.dir().canonicalize().ok();
    if is_elsewhere && Credentials::load(&current.dir()).ok().is_none_or(is_successor) {
        Account::create(Service::Agent)?.take_files(&source, &current.dir())?;
    }
    Ok(())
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
