//! Keeps what the user typed, for `status` to show how the job would be submitted again.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use bytes::Bytes;
use clap::{Arg, ArgMatches, Args as _, Command, parser::ValueSource};
use cluster_proto::pb;

use crate::commands::change::SettingsArgs;

/// They travel with every description of the job.
const ARGUMENT_BYTES: usize = 16 << 10;
/// Those that name another job. An earlier one is added by its id, and one to resume was for
/// that run alone.
const OF_OTHER_JOBS: &[&str] = &["after", "after-failure", "resume"];

pub fn command_line(flags: &Command, given: &ArgMatches) -> pb::CommandLine {
    let changeable = SettingsArgs::augment_args(Command::default());
    let is_kept = |flag: &&Arg| {
        given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
            && !flag.is_global_set()
            && flag.get_long().is_none_or(|long| {
                !OF_OTHER_JOBS.contains(&long)
                    && changeable.get_arguments().all(|other| other.get_long() != Some(long))
            })
    };
    let mut line = pb::CommandLine::default();
    for flag in flags.get_arguments().filter(is_kept) {
        let values = given.get_raw(flag.get_id().as_str()).into_iter().flatten();
        let values = values.map(OsStr::as_bytes);
        match name(flag) {
            None => line.arguments.extend(values.map(Bytes::copy_from_slice)),
            Some(name) if !flag.get_action().takes_values() => line.options.push(name.into()),
            Some(name) => line.options.extend(values.flat_map(|value| words(&name, value))),
        }
    }
    if line.arguments.iter().map(|word| word.len() + 1).sum::<usize>() > ARGUMENT_BYTES {
        (line.arguments, line.arguments_omitted) = (Vec::new(), true);
    }
    line
}

fn name(flag: &Arg) -> Option<String> {
    match (flag.get_short(), flag.get_long()) {
        (Some('c'), _) => Some("-c".to_owned()),
        (_, Some(long)) => Some(format!("--{long}")),
        (short, None) => short.map(|short| format!("-{short}")),
    }
}

fn words(name: &str, mut value: &[u8]) -> Vec<Bytes> {
    if name == "--env" {
        // The value may be a secret.
        value = value.split(|byte| *byte == b'=').next().unwrap_or_default();
    }
    match value.starts_with(b"-") {
        true => vec![[name.as_bytes(), b"=", value].concat().into()],
        false => [name.as_bytes(), value].map(Bytes::copy_from_slice).into(),
    }
}
