//! Resolves what a task does: its stages and its files.

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use bytes::Bytes;
use cluster_proto::pb;

use super::args::Args;
use crate::{
    error::{Error, Result},
    input::pipeline::{self, Pipeline},
};

pub fn bytes(text: &OsString) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

/// The stages and files of `--pipeline`, with those of the other flags.
pub fn from_flags(args: &Args) -> Result<Pipeline> {
    let mut work = args.pipeline.as_deref().map(pipeline::read).transpose()?.unwrap_or_default();
    let stage = |template| pb::Stage { template: bytes(template), ..Default::default() };
    work.stages.extend(args.command.iter().map(stage));
    let files = &mut work.files;
    files.inputs.extend(args.files.inputs.iter().map(bytes));
    files.outputs.extend(args.files.outputs.iter().map(bytes));
    files.shared.extend(args.files.shared.iter().map(bytes));
    files.in_place = args.files.in_place;
    files.keep_failed = args.files.keep_failed;

    let paths = || files.inputs.iter().chain(&files.outputs).chain(&files.shared);
    let has_files = paths().next().is_some();
    if paths().any(Bytes::is_empty) {
        return Err(Error::usage("a path given to --in, --out or --shared is empty"));
    }
    if files.in_place && files.outputs.is_empty() {
        return Err(Error::usage(
            "--in-place lets an output replace an input, but there is no --out",
        ));
    }
    if files.keep_failed && !has_files && work.stages.len() < 2 {
        return Err(Error::usage(
            "--keep-failed keeps a scratch folder, but these tasks have none",
        )
        .hint("tasks get one with --in, --out, --shared or several stages"));
    }
    if has_files && args.surroundings.workdir.is_some() {
        return Err(Error::usage(
            "--workdir cannot be used with --in, --out or --shared, whose tasks run in a scratch folder",
        ));
    }
    Ok(work)
}
