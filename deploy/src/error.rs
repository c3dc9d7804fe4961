//! Why a host could not be prepared, a service started or an agent rolled out.

use std::{io, path::PathBuf, process::ExitStatus, time::Duration};

use crate::{
    identity::FormerHost,
    ssh::Failure,
    systemd::{Manager, Service},
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The text of each states the fact. What to do about it is for the caller to say.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] cluster_client::Error),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("{program} failed ({status}): {stderr}")]
    Program { program: String, status: ExitStatus, stderr: String },
    #[error("{program} did not answer within {limit:?}")]
    ProgramSilent { program: String, limit: Duration },
    #[error("cannot make sense of what {program} answered: {answer:?}")]
    Unintelligible { program: &'static str, answer: String },
    #[error("{} has no identity for an agent named {name}", home.display())]
    NoIdentity {
        home: PathBuf,
        name: String,
        enrolled: Vec<String>,
        former: Option<Box<FormerHost>>,
    },
    /// The process that tried has said why, on our standard error.
    #[error("the agent could not enrol ({0})")]
    NotEnrolled(ExitStatus),

    #[error("this host is not running systemd")]
    NoSystemd(Service),
    #[error("systemd is not running a manager for this user")]
    NoUserManager(Service),
    #[error("cannot find your home folder")]
    NoUserHome,
    #[error("systemd cannot use {}, which is not UTF-8", .0.display())]
    NotUtf8(PathBuf),
    #[error("{} holds another cluster than {}", system.display(), own.display())]
    TwoCoordinators { own: PathBuf, system: PathBuf },
    #[error("{} is masked", .0.service.unit_name())]
    Masked(Manager),
    #[error("it exited at once")]
    ExitedAtOnce,
    #[error("the {} did not start: {cause}", manager.service)]
    NotStarted { manager: Manager, cause: Box<Error>, journal: String },
    /// The earlier unit was put back, and runs unless there is a `second` error.
    #[error("{cause}")]
    Restored { service: Service, cause: Box<Error>, second: Option<Box<Error>> },

    #[error("{stderr}")]
    Ssh { stderr: String, may_prompt: bool },
    #[error("ssh got no answer in {0:?}")]
    SshSilent(Duration),
    #[error("the host's login does not run commands")]
    NoShell,
    #[error("it is {theirs}, and cannot run this program for {own}")]
    OtherPlatform { theirs: String, own: String },
    #[error("it cannot run this program: {0}")]
    CannotRun(String),
    #[error("the program there ended with {status}\n{stderr}")]
    ReceiverEnded { status: ExitStatus, stderr: String },
    #[error("{}", .0.message)]
    Receiver(Failure),
    #[error("its agent runs, but has not connected as {node}")]
    NotConnected { node: String },
    #[error("{cause}")]
    StillDrained { node: String, cause: Box<Error> },

    #[error("another process already asks for these machines")]
    AlreadyScaling,
    #[error("{0} of the machines that were given back have not stopped yet")]
    LeftBehind(usize),
    #[error("interrupted")]
    Interrupted,
}

pub(crate) trait Context<T> {
    /// `action` completes the words "cannot ...".
    fn cannot(self, action: impl ToString) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, action: impl ToString) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.to_string(), cause: cause.into() })
    }
}
