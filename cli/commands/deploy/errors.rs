//! Gives each error of `cluster_deploy` its exit status and its hint.

use cluster_deploy::{Error::*, identity::FormerHost, systemd::Scope};

use crate::{
    commands::service::{journal_command, linger_remedy},
    error::Error,
};

impl From<cluster_deploy::Error> for Error {
    fn from(error: cluster_deploy::Error) -> Self {
        let (failure, usage) = (Self::failure(&error), Self::usage(&error));
        match error {
            Client(error) => error.into(),
            NoIdentity { enrolled, .. } if !enrolled.is_empty() => usage
                .hint(format!("pass --join TOKEN, or --name with one of: {}", enrolled.join(", "))),
            NoIdentity { former, .. } => {
                let rename = former.as_deref().map(|FormerHost { dir, agent, own_dir }| {
                    let (dir, own_dir) = (dir.display(), own_dir.display());
                    format!(
                        "{dir} holds the agent {agent}: if that was this host's name, rename it \
                         to {own_dir}; otherwise "
                    )
                });
                let join =
                    "get a token with `cluster token create --role agent`, and pass --join TOKEN";
                usage.hint(rename.unwrap_or_default() + join)
            }
            NotEnrolled(status) => match status.code() {
                Some(2) => Self::usage(""),
                Some(3) => Self::cluster(""),
                Some(_) => Self::failure(""),
                None => failure,
            },
            NoSystemd(service) => {
                usage.hint(format!("run `cluster {service}` in the foreground instead"))
            }
            NoUserManager(service) => failure.hint(format!(
                "run `{}`, or `cluster {service}` in the foreground",
                linger_remedy()
            )),
            NoUserHome => usage.hint("set HOME"),
            NotUtf8(_) => usage,
            AlreadyScaling => failure.hint("`cluster service status scale` shows a service"),
            TwoCoordinators { .. } => {
                usage.hint("move away the one that you no longer need, or use --user")
            }
            Masked(manager) => {
                let option = if manager.scope == Scope::User { " --user" } else { "" };
                let unit = manager.service.unit_name();
                failure.hint(format!("`systemctl{option} unmask {unit}` allows it again"))
            }
            NotStarted { manager, journal, .. } if journal.is_empty() => failure.hint(format!(
                "the journal shows you nothing; `cluster {}` will say why",
                manager.service
            )),
            NotStarted { manager, journal, .. } => {
                let (service, journal) = (manager.service, journal.replace('\n', "\n  "));
                Self::failure(format!(
                    "the {service} did not start; the journal says:\n  {journal}"
                ))
                .hint(format!("see more with `{}`", journal_command(manager)))
            }
            Restored { service, cause, second } => {
                let outcome = match second {
                    None => format!("the {service} runs again with its earlier settings"),
                    Some(second) => {
                        format!("with its earlier settings too, {}", Self::from(*second))
                    }
                };
                let first = Self::from(*cause);
                Self { message: format!("{first}\n{outcome}"), ..first }
            }
            Ssh { may_prompt: false, .. } => {
                failure.hint("if ssh must ask for a password or about a new host, use --jobs 1")
            }
            OtherPlatform { .. } | CannotRun(_) => failure.hint(
                "build cluster for that host, and run `cluster service start agent -- --join \
                 TOKEN` there",
            ),
            Receiver(reported) => Self { hint: reported.hint, ..failure },
            NotConnected { .. } => failure.hint("`journalctl -t cluster-agent` there shows why"),
            StillDrained { node, .. } => {
                failure.hint(format!("it is still drained: run `cluster undrain {node}`"))
            }
            Io { .. }
            | Program { .. }
            | ProgramSilent { .. }
            | Unintelligible { .. }
            | LeftBehind(_)
            | ExitedAtOnce
            | Ssh { .. }
            | SshSilent(_)
            | NoShell
            | ReceiverEnded { .. }
            | Interrupted => failure,
        }
    }
}
