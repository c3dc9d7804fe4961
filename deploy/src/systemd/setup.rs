//! Readies a host for a service, and makes the unit that will run it.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use cluster_client::{Home, home::create_private_dir};
use cluster_proto::tls::{Address, Credentials, Token};

use super::{
    Manager, PasswordFile, Scope, Service, State, Unit,
    system::{self, Account},
};
use crate::{
    Error, Result,
    error::Context,
    identity::{self, AgentIdentity},
};

/// How a service is to run.
pub struct Setup {
    pub manager: Manager,
    /// The caller's, which a system unit does not share.
    pub home: Home,
    /// Passed to the service as they are.
    pub arguments: Vec<String>,
    pub memory_limit: Option<u64>,
    pub work_dir: Option<PathBuf>,
    /// Whether it is a coordinator with a database and a bucket.
    pub needs_passwords: bool,
    /// A coordinator's is the default.
    pub enrolment: Enrolment,
}

/// Done before the unit starts, because anyone may read a unit and so it must hold no token.
#[derive(Default)]
pub struct Enrolment {
    pub name: Option<String>,
    pub token: Option<Token>,
    pub patience: Option<Duration>,
    /// With these, the program enrols as above, with the token on standard input, and exits.
    pub arguments: Vec<String>,
}

/// Whose a unit is, when it is not the caller's.
pub enum Owner {
    Home(PathBuf),
    Cluster(Option<Address>),
}

impl Setup {
    /// There is only one unit of a name. `in_use` is the identity that it has, if it is an agent.
    pub fn other_owner(&self, state: &State, in_use: Option<AgentIdentity>) -> Option<Owner> {
        let load = |dir: PathBuf| Credentials::load(&dir).ok();
        match (self.manager.service, self.manager.scope) {
            (_, Scope::User) | (Service::Scale, _) => {
                let theirs = state.home.clone()?;
                let is_other = theirs.canonicalize().ok() != self.home.root().canonicalize().ok();
                is_other.then_some(Owner::Home(theirs))
            }
            (Service::Coordinator, Scope::System) => {
                system::has_own_coordinator(&self.home).then_some(Owner::Cluster(None))
            }
            (Service::Agent, Scope::System) => {
                let theirs = load(in_use?.dir())?;
                let agents = self.home.enrolled_agents();
                let agents = agents.iter().map(|name| identity::identity_dir(&self.home, name));
                let held = agents.chain([self.home.identity_dir()]).find_map(load);
                let invited = self.enrolment.token.as_ref().map(Token::authority);
                let own = invited.or(held.map(|own| own.authority()))?;
                (own != theirs.authority()).then(|| Owner::Cluster(Some(theirs.address().clone())))
            }
        }
    }

    /// Gives an installed system unit the caller's program, and any newer identity of theirs.
    pub fn refresh(&self, state: &State, in_use: Option<AgentIdentity>) -> Result<()> {
        if self.manager.scope == Scope::User {
            return Ok(());
        }
        if let Some(current) = in_use {
            hand_over_newer(&self.home, &current)?;
        }
        system::refresh_copy(&own_binary()?, state)
    }

    /// A system coordinator's store is moved, so it must not be open.
    pub async fn prepare(&self) -> Result<Unit> {
        self.prepare_with(&own_binary()?).await
    }

    pub(crate) async fn prepare_with(&self, binary: &Path) -> Result<Unit> {
        let Manager { service, scope } = self.manager;
        let program = match (service, scope) {
            (Service::Agent, Scope::System) => self.prepare_system_agent(binary).await?,
            (Service::Agent, Scope::User) => {
                let Enrolment { name, token, patience, .. } = &self.enrolment;
                let identity = AgentIdentity::choose(&self.home, name.clone(), token.clone())?;
                // The unit starts only on hosts that have this folder.
                create_private_dir(&self.home.agents_dir())?;
                // In an admin's home the agent enrols itself, whenever the coordinator is up.
                if token.is_some() {
                    identity.enrol(*patience).await?;
                }
                binary.to_owned()
            }
            (Service::Coordinator, Scope::System) => {
                Account::create(service)?.take_coordinator(&self.home)?;
                system::shared_binary(binary)?
            }
            (Service::Coordinator, Scope::User) | (Service::Scale, _) => binary.to_owned(),
        };

        let mut environment = Vec::new();
        // A user's tasks, or provider, should be found as they would be in the foreground.
        let inherited: &[&str] = match (service, scope) {
            (Service::Agent, Scope::User) => &["PATH"],
            (Service::Scale, _) => &["PATH", "KUBECONFIG", "SLURM_CONF", "SLURM_CLUSTERS"],
            _ => &[],
        };
        for name in inherited.iter().chain(&["CLUSTER_LOG"]) {
            environment.extend(env::var(name).map(|value| format!("{name}={value}")));
        }
        let (program, home) = (text(&program)?, text(self.manager.home()?.root())?);
        let (arguments, memory_limit) = (self.arguments.clone(), self.memory_limit);
        // A system unit may also be given a store in its own `config.toml`.
        let takes_variables = self.needs_passwords;
        let passwords = match takes_variables
            || (service, scope) == (Service::Coordinator, Scope::System)
        {
            true => {
                Some(PasswordFile { path: text(&self.manager.password_path()?)?, takes_variables })
            }
            false => None,
        };
        Ok(Unit { service, scope, home, program, arguments, environment, passwords, memory_limit })
    }

    /// Gives the binary that the unit can run.
    async fn prepare_system_agent(&self, binary: &Path) -> Result<PathBuf> {
        let Enrolment { name, token, patience, arguments } = &self.enrolment;
        let system_home = self.manager.home()?;
        let to_hand_over =
            match (token, AgentIdentity::choose(&system_home, name.clone(), None).ok()) {
                (None, None) => Some(AgentIdentity::choose(&self.home, name.clone(), None)?),
                (None, Some(current)) => hand_over_newer(&self.home, &current).map(|()| None)?,
                _ => None,
            };
        let account = Account::create(Service::Agent)?;
        self.work_dir.iter().try_for_each(|folder| account.make_folder(folder))?;
        let binary = system::shared_binary(binary)?;
        if let Some(token) = token {
            account.enrol(&binary, arguments, token.to_string().as_bytes())?;
        }
        if let Some(own) = to_hand_over {
            own.enrol(patience.or(Some(Duration::ZERO))).await?;
            account.take_files(
                &own.dir(),
                &identity::identity_dir(&system_home, own.requested_name()),
            )?;
        }
        Ok(binary)
    }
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

fn own_binary() -> Result<PathBuf> {
    env::current_exe().cannot("find this program's own file")
}

fn text(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).ok_or_else(|| Error::NotUtf8(path.to_owned()))
}
