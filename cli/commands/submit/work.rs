//! Resolves what a task does: its stages and its files.

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use bytes::Bytes;
use cluster_proto::pb;

use super::args::Args;
use crate::{
    error::{Error, Result},
    input::pipeline::{self, Pipeline},
    render::printable,
};

pub fn bytes(text: &OsString) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

/// The stages and files of `--pipeline`, with those of the other flags.
pub fn from_flags(args: &Args) -> Result<Pipeline> {
    let mut work = args.pipeline.as_deref().map(pipeline::read).transpose()?.unwrap_or_default();
    let stage = |template| pb::Stage { template: bytes(template), ..Default::default() };
    work.stages.extend(args.command.iter().map(stage));
    if let Some(image) = args.image.as_ref().map(bytes) {
        pipeline::check_image(&image).map_err(|why| Error::usage(format!("--image: {why}")))?;
        work.image = Some(image);
    }
    let files = &mut work.files;
    files.inputs.extend(args.files.inputs.iter().map(bytes));
    files.outputs.extend(args.files.outputs.iter().map(bytes));
    files.shared.extend(args.files.shared.iter().map(bytes));
    pipeline::add_logs(files, args.files.logs.iter().map(bytes));
    files.excludes.extend(args.files.excludes.iter().map(bytes));
    files.follow_links |= args.files.follow_links;
    files.in_place = args.files.in_place;
    files.keep_failed = args.files.keep_failed;

    let paths = || files.inputs.iter().chain(&files.outputs).chain(&files.shared);
    let has_files = paths().next().is_some();
    if paths().any(Bytes::is_empty) {
        return Err(Error::usage("a path given to --in, --out, --log or --shared is empty"));
    }
    check_selection(files)?;
    check_logs(files)?;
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
            "--workdir cannot be used with --in, --out, --log or --shared, whose tasks run in a scratch folder",
        ));
    }
    Ok(work)
}

fn check_selection(files: &pb::Files) -> Result<()> {
    let used = [("--exclude", !files.excludes.is_empty()), ("--follow-links", files.follow_links)];
    match used.iter().find(|(_, is_used)| *is_used) {
        Some((flag, _)) if files.inputs.is_empty() && files.shared.is_empty() => Err(Error::usage(
            format!("{flag} is about the files that a task gets, but there is no --in or --shared"),
        )),
        _ => Ok(()),
    }
}

/// Even under `--in-place`, since a task that failed would replace its input.
fn check_logs(files: &pb::Files) -> Result<()> {
    let mut logs = files.logs.iter().map(|at| &files.outputs[*at as usize]);
    match logs.find(|log| files.inputs.contains(log) || files.shared.contains(log)) {
        Some(log) => Err(Error::usage(format!("--log {} would replace an input", printable(log)))
            .hint("give the log a name of its own")),
        None => Ok(()),
    }
}
