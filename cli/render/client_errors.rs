//! The words, hint and exit status for each of the client's errors.

use std::fmt::Display;

use super::{client_notices::describe_conflict, printable, size};
use crate::error::Error;

impl From<cluster_client::Error> for Error {
    fn from(error: cluster_client::Error) -> Self {
        use cluster_client::Error::*;
        match error {
            NoHome => Self::usage(error).hint("set CLUSTER_HOME"),
            HomeUnwritable { .. } => {
                Self::usage(error).hint("set CLUSTER_HOME to a folder that you can write to")
            }
            NoSuchFolder { .. } | SelectorTooLong(_) | NoSuchTask(_) | Template(_) => Self::usage(error),
            AgentOnly { .. } => Self::cluster(error).hint(
                "join with a token for the role `user`, or pass --local to use this machine alone",
            ),
            LocalCluster(error) => error.downcast().map_or_else(Self::cluster, |own| *own),
            Dial(error) => error.into(),
            Call(status) => status.into(),
            CoordinatorTooOld { .. } => Self::cluster(safe(error)).hint("upgrade it first"),
            NoAnswer | BlockNotStored { .. } => Self::cluster(error),
            NoRandomBytes(_) | SharedNotStored(_) | RecordUnwritable(_) => Self::failure(safe(error)),
            OutputIsInput(path) => {
                Self::usage(format!("--out {} would replace an input", safe(path.display())))
                    .hint("add --in-place if that is what you want")
            }
            Conflict { task, conflict } => {
                Self::failure(safe(format_args!("task {task}: {}", describe_conflict(conflict))))
                    .hint("give each task's outputs names of their own, with a placeholder")
            }
            BucketTooLate(_) => Self::usage(error)
                .hint("give the items in a file, or put one with an s3:// path first"),
            SourceNotStored(_) => Self::failure(safe(error))
                .hint("`cluster run` starts anew from the files as they are, and skips what is done"),
            SharedUnreadable(cause) => Self::usage(format!("cannot read --shared {}", safe(cause))),
            SpoolFull(_) => Self::cluster(error).hint(
                "leave out --detach, so that input flows through as tasks end, or raise --spool-limit",
            ),
            SpoolTooSmall { needed, room } => {
                let (needed, room) = (size(needed), size(room));
                SpoolFull(format!("it needs at least {needed}, and the spool has room for {room}")).into()
            }
            HistoryUnreadable(_) => Self::failure(safe(error)),
            OtherCollector(_) => Self::cluster(safe(error)).hint("let that command finish, or stop it"),
            OutputTaken { job } => Self::failure(format!(
                "another command took some of job {job}'s output, so what this one got has gaps"
            ))
            .hint(format!("submit it again with `--resume {job}`")),
            RecordDamaged(_) => Self::failure(safe(error))
                .hint("delete that folder, and collect the outputs with `cluster fetch --to DIR`"),
            BadDestination { job, .. } => Self::usage(safe(error))
                .hint(format!("choose a folder with `cluster fetch {job} --to DIR`")),
        }
    }
}

fn safe(text: impl Display) -> String {
    printable(text.to_string().as_bytes())
}
