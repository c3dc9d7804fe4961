//! An error as the user gets it: a message, a hint and an exit status.

use std::{
    fmt::{self, Display},
    io::{self, Write},
    process::ExitCode,
};

use cluster_proto::transport::DialError;
use tonic::Code;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success,
    /// A task did not succeed, or the command itself could not do its work.
    Failure,
    /// Bad usage or input.
    Usage,
    /// The cluster is unreachable or refused.
    Cluster,
    Signal(i32),
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Success => 0,
            Exit::Failure => 1,
            Exit::Usage => 2,
            Exit::Cluster => 3,
            Exit::Signal(signal) => 128 + signal as u8,
        })
    }
}

#[derive(Debug)]
pub struct Error {
    pub exit: Exit,
    /// Empty for a quiet exit.
    pub message: String,
    pub hint: Option<String>,
}

impl Error {
    pub fn failure(message: impl Display) -> Self {
        Self::new(Exit::Failure, message)
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(Exit::Usage, message)
    }

    pub fn cluster(message: impl Display) -> Self {
        Self::new(Exit::Cluster, message)
    }

    /// A failed write to standard output. A reader that went away is not worth a message.
    pub fn stdout(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::new(Exit::Signal(libc::SIGPIPE), ""),
            _ => Self::failure(format!("cannot write to standard output: {error}")),
        }
    }

    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    /// Prints the error, and gives the status to exit with.
    pub fn report(self) -> Exit {
        let mut stderr = io::stderr().lock();
        // With standard error gone too, the exit status is all that is left to say it with.
        if !self.message.is_empty() {
            let _ = writeln!(stderr, "error: {}", self.message);
        }
        if let Some(hint) = self.hint {
            let _ = writeln!(stderr, "hint: {hint}");
        }
        self.exit
    }

    fn new(exit: Exit, message: impl Display) -> Self {
        // The alternate form spells out the causes of an `anyhow::Error`.
        Self { exit, message: format!("{message:#}"), hint: None }
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::failure(error)
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        match status.code() {
            // Only the transport gives a source, and its own words say nothing.
            _ if std::error::Error::source(&status).is_some() => {
                Self::cluster("the connection to the coordinator broke before it had answered")
                    .hint("try again; a change that you asked for may have been made")
            }
            Code::InvalidArgument
            | Code::NotFound
            | Code::FailedPrecondition
            | Code::OutOfRange => Self::usage(status.message()),
            _ => Self::cluster(status.message()),
        }
    }
}

impl From<DialError> for Error {
    fn from(error: DialError) -> Self {
        Self { hint: error.remedy(), ..Self::cluster(error) }
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use tonic::Status;

    use super::*;

    #[test]
    fn a_broken_connection_is_told_from_the_coordinators_own_refusal() {
        let broken = Error::from(Status::from_error(io::Error::other("transport error").into()));
        assert!(broken.exit == Exit::Cluster && broken.message.contains("broke"), "{broken}");
        assert_eq!(Error::from(Status::unavailable("it is stopping")).message, "it is stopping");
    }
}
