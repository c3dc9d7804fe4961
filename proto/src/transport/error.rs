//! Why a connection could not be made, and what to do about it.

use std::{io, path::PathBuf};

use jiff::Timestamp;
use rustls::{AlertDescription, CertificateError, Error as TlsError};
use tonic::{Code, Status};

use crate::tls::{Address, Credentials, CredentialsError};

const REJOIN: &str =
    "ask an admin for a token (`cluster token create`), then run `cluster join TOKEN`";

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("cannot reach the local cluster at {}: {cause}", socket.display())]
    Local { socket: PathBuf, cause: io::Error },
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
    #[error("cannot reach the coordinator at {address}: {cause}")]
    Unreachable { address: String, cause: io::Error },
    #[error("the coordinator at {address} is a standby, and no leader answers")]
    NoLeader { address: String },
    #[error("what answers at {address} is not a coordinator: {cause}")]
    NotCoordinator { address: String, cause: TlsError },
    #[error("the coordinator at {address} belongs to another cluster")]
    WrongCluster { address: String },
    #[error(
        "this host's clock, which says {now:.0}, is more than a day from that of the coordinator \
         at {address}"
    )]
    ClockSkew { address: String, now: Timestamp },
    #[error("the certificate of {name} expired at {expired}, too long ago to be renewed")]
    Lapsed { name: String, expired: Timestamp },
    #[error("the identity {name} was revoked")]
    Revoked { name: String },
    #[error("the coordinator at {address} does not accept the certificate of {name}: {cause}")]
    Rejected { address: String, name: String, cause: TlsError },
    #[error("{} holds an identity in another cluster, at {address}", dir.display())]
    EnrolledElsewhere { dir: PathBuf, address: String },
    /// A call to enrol or renew failed.
    #[error("{}", .0.message())]
    Call(#[from] Status),
}

impl DialError {
    /// Whether trying again can help, with nothing changed on this host but its clock.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Local { cause, .. } => cause.kind() != io::ErrorKind::PermissionDenied,
            Self::Unreachable { .. }
            | Self::NoLeader { .. }
            | Self::NotCoordinator { .. }
            | Self::ClockSkew { .. } => true,
            Self::Call(status) => super::is_transient(status),
            Self::Credentials(error) => error.may_pass(),
            Self::WrongCluster { .. }
            | Self::Lapsed { .. }
            | Self::Revoked { .. }
            | Self::Rejected { .. }
            | Self::EnrolledElsewhere { .. } => false,
        }
    }

    /// Whether an agent that has been at work should stop. Nobody is there to start it again, so
    /// it waits out all but a refusal of its identity by its own coordinator.
    pub fn ends_an_agent(&self) -> bool {
        match self {
            Self::Lapsed { .. } | Self::Revoked { .. } | Self::Rejected { .. } => true,
            Self::Call(status) => {
                matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied)
            }
            _ => false,
        }
    }

    pub fn remedy(&self) -> Option<String> {
        let remedy = match self {
            Self::Local { .. } => return None,
            Self::Credentials(_) => {
                "check that file's owner and disk; `cluster join --force TOKEN` makes a new identity"
            }
            Self::Unreachable { cause, .. } if cause.kind() == io::ErrorKind::ConnectionRefused => {
                "start it on that host with `cluster service start coordinator` or `cluster \
                 coordinator`; if it is running, check the address"
            }
            Self::Unreachable { .. } => {
                "check the address, that the coordinator is running, and that no firewall blocks \
                 its port"
            }
            Self::NoLeader { .. } => {
                "check that the coordinators can reach their database and bucket; their logs say more"
            }
            Self::NotCoordinator { .. } => {
                "check the address, and that no other program has the coordinator's port"
            }
            Self::WrongCluster { .. } => {
                "check the address; if the cluster was created anew, get a token from it and run \
                 `cluster join --force TOKEN`"
            }
            Self::ClockSkew { .. } => {
                "set both clocks, for example with `timedatectl set-ntp true`"
            }
            Self::Lapsed { .. } | Self::Revoked { .. } | Self::Rejected { .. } => REJOIN,
            Self::EnrolledElsewhere { .. } => {
                "replace it with `cluster join --force TOKEN`, or set CLUSTER_HOME to another folder"
            }
            Self::Call(status) => match status.code() {
                Code::Unauthenticated => "ask an admin for a new one: `cluster token create`",
                Code::AlreadyExists => {
                    "choose another with --name; if its holder is gone, an admin frees it with \
                     `cluster revoke NAME`"
                }
                _ => return None,
            },
        };
        Some(remedy.to_owned())
    }

    pub(super) fn is_timeout(&self) -> bool {
        match self {
            Self::Unreachable { cause, .. } => cause.kind() == io::ErrorKind::TimedOut,
            _ => matches!(self, Self::NoLeader { .. }),
        }
    }

    /// Names the cause of a failed TCP connection or handshake.
    pub(super) fn explain(cause: io::Error, address: &Address, own: Option<&Credentials>) -> Self {
        use AlertDescription::{CertificateExpired, CertificateRevoked};
        use CertificateError::{ExpiredContext, NotValidYetContext, UnknownIssuer};

        let (address, now) = (address.to_string(), Timestamp::now());
        let Some(cause) = cause.get_ref().and_then(|inner| inner.downcast_ref()).cloned() else {
            return Self::Unreachable { address, cause };
        };
        let name = own.map_or("this host", Credentials::name).to_owned();
        match cause {
            TlsError::InvalidCertificate(UnknownIssuer) => Self::WrongCluster { address },
            // The coordinator renews its own certificate, so by its clock that is always valid.
            TlsError::InvalidCertificate(ExpiredContext { .. } | NotValidYetContext { .. }) => {
                Self::ClockSkew { address, now }
            }
            TlsError::AlertReceived(CertificateRevoked) => Self::Revoked { name },
            TlsError::AlertReceived(CertificateExpired) => match own.map(Credentials::expiry) {
                Some(expired) if expired <= now => Self::Lapsed { name, expired },
                _ => Self::ClockSkew { address, now },
            },
            TlsError::InconsistentKeys(_)
            | TlsError::AlertReceived(
                AlertDescription::UnknownCA
                | AlertDescription::BadCertificate
                | AlertDescription::DecryptError
                | AlertDescription::UnsupportedCertificate,
            ) => Self::Rejected { address, name, cause },
            _ => Self::NotCoordinator { address, cause },
        }
    }
}
