//! The flags that name the files which travel with a task.

use std::ffi::OsString;

use clap::ValueHint;

#[derive(Debug, clap::Args)]
pub struct FilesArgs {
    /// A file, folder or glob to bring to the node, or s3://BUCKET/KEY; a template. Repeatable
    #[arg(long = "in", value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub inputs: Vec<OsString>,
    /// A file, folder or glob to bring back from a task that succeeds, or s3://BUCKET/KEY; a template. Repeatable
    #[arg(long = "out", value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub outputs: Vec<OsString>,
    /// Like --out, but it also comes back from a task that fails, and may be missing. Repeatable
    #[arg(long = "log", value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub logs: Vec<OsString>,
    /// A file, folder or glob that all tasks read, sent once to each node, or s3://BUCKET/KEY. Repeatable
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub shared: Vec<OsString>,
    /// Leave what matches out of the folders and globs of --in and --shared. Repeatable
    #[arg(long = "exclude", value_name = "GLOB")]
    pub excludes: Vec<OsString>,
    /// In those folders, send a copy of what a symbolic link points to, wherever that is
    #[arg(long)]
    pub follow_links: bool,
    /// Let an output replace an input
    #[arg(long)]
    pub in_place: bool,
    /// Keep a failed task's scratch folder on its node, until the job is removed
    #[arg(long)]
    pub keep_failed: bool,
}
