//! Resolves `submit`'s flags into the part of a job's specification that needs no cluster.

use std::{ffi::OsString, os::unix::ffi::OsStrExt, time::Duration};

use bytes::Bytes;
use cluster_proto::{pb, resources::GPUS};

use super::{
    args::{Args, PlacementArgs},
    values::Cpus,
};
use crate::{
    error::{Error, Result},
    input::pipeline::{self, Pipeline, Places},
};

/// What every job starts from.
pub fn base_spec() -> pb::JobSpec {
    pb::JobSpec { capabilities: vec!["base".into()], ..Default::default() }
}

pub fn from_flags(args: &Args) -> Result<(pb::JobSpec, Places)> {
    let Pipeline { stages, files, places } = work(args)?;
    if args.name.as_ref().is_some_and(String::is_empty) {
        return Err(Error::usage("--name is empty"));
    }
    let micros = |duration: Option<Duration>| duration.unwrap_or_default().as_micros() as u64;
    places.check_not_replaced(&files)?;
    let spec = pb::JobSpec {
        name: args.name.clone().unwrap_or_default(),
        stages,
        files: (files != pb::Files::default()).then_some(files),
        pipe: args.input.pipe,
        needs: Some(needs(&args.placement)),
        node_limit: args.jobs,
        max_running: args.max_running.unwrap_or(0),
        delay_micros: micros(args.delay),
        retries: args.retries.unwrap_or(0),
        timeout_micros: micros(args.timeout),
        halt: args.halt,
        at_most_once: args.at_most_once,
        tied: args.tied,
        max_time_micros: micros(args.max_time),
        required_labels: args.placement.require.clone(),
        nodes: args.placement.on.clone(),
        priority: args.priority.unwrap_or(0),
        ..base_spec()
    };
    Ok((spec, places))
}

pub fn bytes(text: &OsString) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

/// The stages and files of `--pipeline`, with those of the other flags.
fn work(args: &Args) -> Result<Pipeline> {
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

fn needs(args: &PlacementArgs) -> pb::Needs {
    let gpus = args.gpus.map(|count| (GPUS.to_owned(), u64::from(count)));
    pb::Needs {
        cpus: if let Some(Cpus::Count(count)) = args.cpus { count } else { 0 },
        all_cpus: args.cpus == Some(Cpus::All),
        memory_bytes: args.mem.unwrap_or(0),
        named: args.resource.iter().cloned().chain(gpus).collect(),
    }
}
