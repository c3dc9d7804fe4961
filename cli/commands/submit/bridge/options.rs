//! Makes a job of the options that Python gives, which are those of `submit`.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use clap::{Arg, Args as _, Command, FromArgMatches, parser::ValueSource};
use cluster_client::{Client, NewJob};
use cluster_proto::{
    pb,
    spec::{BUCKETS, RESIDENT, Spec},
};
use cluster_task::template::{Templates, respell_template};

use super::messages::Opening;
use crate::{
    commands::submit::{Args, command_line, order, plan::template_error, resume, spec},
    error::{Error, Result},
    local,
};

/// The others are about reading items and printing, or about outliving the submitter.
fn applies(flag: &Arg) -> bool {
    match flag.get_help_heading() {
        None => matches!(flag.get_long(), Some("command" | "name" | "singleton")),
        Some(heading) => !matches!(heading, "Input" | "Output"),
    }
}

pub async fn new_job(client: &Client, opening: Opening) -> Result<NewJob> {
    let Opening { columns, setup, words } = opening;
    let args = parse(words.iter().map(|word| OsStr::from_bytes(word)))?;
    let (mut spec, _) = spec::from_flags(&args)?;
    spec.tied = true;
    let surroundings = args.surroundings.resolve(client.is_local(), &spec)?;
    spec.surroundings = Some(pb::Surroundings { resident_setup: setup, ..surroundings });
    if columns == 0 {
        spec.set_resident(pb::Resident::Frames);
        spec.require(RESIDENT);
        // No command line would submit it again.
        spec.command_line = None;
    }
    if spec
        .files
        .as_ref()
        .is_some_and(|files| !files.inputs.is_empty() || !files.outputs.is_empty())
    {
        // Any later item may name an object.
        spec.require(BUCKETS);
    }
    let columns = if columns == 0 { u32::MAX } else { columns };
    let options = spec.template_options.insert(pb::TemplateOptions { columns, ..<_>::default() });
    for stage in &mut spec.stages {
        stage.template = respell_template(&stage.template, options).map_err(template_error)?;
    }
    Templates::parse(&spec).map_err(template_error)?;
    order::resolve(client, &args, &mut spec, false).await?;
    if client.is_local() {
        local::confine_job(client, &mut spec, false).await?;
    }
    let spec = Spec::new(spec).map_err(Error::usage)?;
    let (directory, environment) = (resume::files_directory(&spec)?, resume::environment(&args)?);
    Ok(NewJob { environment, ..NewJob::new(spec, directory)? })
}

fn parse<'a>(words: impl Iterator<Item = &'a OsStr>) -> Result<Args> {
    let refusal = |error: clap::Error| {
        let text = error.to_string();
        let problem = text.split("\n\n").next().unwrap_or_default();
        Error::usage(problem.trim_start_matches("error: "))
    };
    let flags = Args::augment_args(Command::new("submit").no_binary_name(true));
    let mut flags = flags.disable_help_flag(true);
    let given = flags.try_get_matches_from_mut(words).map_err(refusal)?;
    let is_given =
        |flag: &&Arg| given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
    if let Some(flag) = flags.get_arguments().filter(is_given).find(|flag| !applies(flag)) {
        return Err(Error::usage(format!("{flag} is only for the command line")));
    }
    let mut args = Args::from_arg_matches(&given).map_err(refusal)?;
    args.command_line = command_line(&flags, &given);
    Ok(args)
}
