//! Turns the `ARGS` of `service` and `deploy` into what a service is set up with.

use std::time::Duration;

use clap::{Args, FromArgMatches};
use cluster_client::Home;
use cluster_coordinator::authority::Authority;
use cluster_deploy::systemd::{
    Enrolment, Manager, Scope, Service, Setup, State, Unit, password_variables, system,
};

use crate::{
    commands::{agent, coordinator, join, scale},
    error::{Error, Result},
    render,
    settings::{AgentFlags, CoordinatorSettings, Given},
};

pub struct Request {
    pub setup: Setup,
    /// The settings among `ARGS`, and so never a token.
    pub arguments: Vec<String>,
    coordinator: Option<CoordinatorSettings>,
}

impl Request {
    /// Finds every mistake in the settings before anything is changed.
    ///
    /// `patience` bounds the wait for the coordinator, unless `--join-timeout` does.
    pub fn parse(manager: Manager, words: &[String], patience: Option<Duration>) -> Result<Self> {
        let (home, enrolment) = (Home::locate()?, Enrolment::default());
        let mut setup = Setup {
            manager,
            home,
            arguments: Vec::new(),
            memory_limit: None,
            work_dir: None,
            needs_passwords: false,
            enrolment,
        };
        let (given, coordinator) = match manager.service {
            Service::Agent => {
                let args: agent::Args = parse_arguments("cluster agent", words);
                if args.lifetime.is_some() || args.temporary {
                    return Err(Error::usage("a service stays, so it cannot be temporary")
                        .hint("run `cluster agent` itself with --lifetime or --temporary"));
                }
                let settings = args.settings.resolve(&setup.home)?;
                let token = join::read_agent_token(args.join.as_deref())?;
                let patience = args.join_timeout.or(patience).or(settings.idle_timeout);
                let mut arguments =
                    ["agent", "--enrol-only", "--join=-"].map(String::from).to_vec();
                arguments.extend(settings.name.iter().map(|name| format!("--name={name}")));
                arguments.extend(
                    patience.map(|limit| format!("--join-timeout={}", limit.as_secs_f64())),
                );
                setup.enrolment = Enrolment { name: settings.name, token, patience, arguments };
                let in_units_file = || AgentFlags::default().resolve(&manager.home().ok()?).ok();
                setup.memory_limit = settings.memory.or_else(|| in_units_file()?.memory);
                setup.work_dir = settings.work_dir;
                (settings.given, None)
            }
            Service::Scale => return Self::for_scale(setup, words),
            Service::Coordinator => {
                let args: coordinator::Args = parse_arguments("cluster coordinator", words);
                let settings = args.settings.resolve(&setup.home)?;
                setup.needs_passwords = settings.shared.is_some();
                (settings.given.clone(), Some(settings))
            }
        };
        let flags = |is_wanted: &dyn Fn(&Given) -> bool| {
            given.iter().filter(|given| is_wanted(given)).map(|given| given.flag.clone()).collect()
        };
        // A user's unit reads the caller's file itself. A system unit cannot, and gets it as flags.
        setup.arguments = flags(&|given| !given.from_file || manager.scope == Scope::System);
        let arguments = flags(&|given| {
            words.iter().any(|word| word.split('=').next() == given.flag.split('=').next())
        });
        Ok(Self { setup, arguments, coordinator })
    }

    /// Its words are no settings, so they are passed on as they are.
    fn for_scale(setup: Setup, words: &[String]) -> Result<Self> {
        if !words.is_empty() || setup.manager.saved_arguments()?.is_none() {
            let args: scale::Args = parse_arguments("cluster scale", words);
            args.check(&setup.home)?;
            if args.is_dry_run() {
                return Err(Error::usage("a service cannot take --dry-run"));
            }
        }
        let setup = Setup { arguments: words.to_vec(), ..setup };
        Ok(Self { setup, arguments: words.to_vec(), coordinator: None })
    }

    /// With no setting among its `ARGS`, takes those of the last start, and gives a note of that.
    pub fn or_earlier(self, state: &State) -> Result<(Self, Option<String>)> {
        if !self.arguments.is_empty() {
            return Ok((self, None));
        }
        let Setup { manager, enrolment, .. } = &self.setup;
        let earlier = manager.saved_arguments()?.unwrap_or_else(|| state.arguments.clone());
        if earlier.is_empty() {
            return Ok((self, None));
        }
        let remedy = format!("`cluster service uninstall {}` forgets them", manager.service);
        let note = format!("note: keeping the earlier settings, {}; {remedy}", earlier.join(" "));
        let mut request = Self::parse(*manager, &earlier, enrolment.patience)?;
        request.setup.enrolment.token = enrolment.token.clone();
        Ok((request, Some(note)))
    }

    /// A setting that is not asked for may have any value.
    pub fn differs_from(&self, flags: &[String]) -> bool {
        let own = &self.setup.arguments;
        match self.setup.manager.service {
            Service::Scale => !own.is_empty() && own != flags,
            _ => own.iter().any(|own| !flags.contains(own)),
        }
    }

    pub async fn prepare(&self, state: &State, quiet: bool) -> Result<Unit> {
        let Setup { manager, home, .. } = &self.setup;
        let target = manager.home()?.coordinator_dir();
        let mut moves_store = false;
        if let Some(settings) = &self.coordinator {
            moves_store = manager.scope == Scope::System && system::has_own_coordinator(home);
            if moves_store || manager.scope == Scope::User || !Authority::exists(&target) {
                coordinator::load_authority(home)?;
            }
            if moves_store && !state.is_running() && settings.shared.is_none() {
                // The store must not be moved from under a coordinator in the foreground.
                coordinator::open(home, settings)?.stop();
            }
        }
        let unit = self.setup.prepare().await?;
        let moved = moves_store
            .then(|| format!("moved the store and the authority to {}", target.display()));
        for notice in moved.into_iter().chain(self.key_warning()) {
            render::notice(quiet, notice);
        }
        Ok(unit)
    }

    /// For after a unit has been made with them.
    pub fn passwords_note(&self) -> Result<Option<String>> {
        let names = password_variables().join(", ");
        if !self.setup.needs_passwords || names.is_empty() {
            return Ok(None);
        }
        let path = self.setup.manager.password_path()?;
        Ok(Some(format!("note: it gets {names} from {}, which is private", path.display())))
    }

    pub fn key_warning(&self) -> Option<String> {
        let Manager { service: Service::Agent, scope: Scope::User } = self.setup.manager else {
            return None;
        };
        let key = agent::readable_key(&self.setup.home)?;
        Some(format!("warning: tasks can read {}, so roles protect nothing here", key.display()))
    }
}

/// Exits on a mistake or `--help`, just as the command itself would.
pub fn parse_arguments<T: Args + FromArgMatches>(name: &'static str, arguments: &[String]) -> T {
    let command = T::augment_args(clap::Command::new(name).no_binary_name(true));
    T::from_arg_matches(&command.get_matches_from(arguments)).unwrap_or_else(|error| error.exit())
}
