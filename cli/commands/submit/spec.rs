//! Resolves `submit`'s flags into the part of a job's specification that needs no cluster.

use std::time::Duration;

use cluster_proto::{
    pb,
    resources::GPUS,
    spec::{RESIDENT, SINGLETON},
};

use super::{
    args::{Args, PlacementArgs},
    values::{self, Cpus},
    work,
};
use crate::{
    error::{Error, Result},
    input::pipeline::{Pipeline, Places},
};

/// What every job starts from.
pub fn base_spec() -> pb::JobSpec {
    pb::JobSpec { capabilities: vec!["base".into()], ..Default::default() }
}

pub fn from_flags(args: &Args) -> Result<(pb::JobSpec, Places)> {
    let Pipeline { stages, files, image, places } = work::from_flags(args)?;
    if args.name.as_ref().is_some_and(String::is_empty) {
        return Err(Error::usage("--name is empty"));
    }
    let micros = |duration: Option<Duration>| duration.unwrap_or_default().as_micros() as u64;
    places.check_not_replaced(&files)?;
    let mut spec = pb::JobSpec {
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
        singleton: args.singleton,
        command_line: Some(args.command_line.clone()),
        ..base_spec()
    };
    if let Some(image) = image {
        let named = args.surroundings.env.iter().map(|entry| entry.as_encoded_bytes());
        spec.run_in_image(image, named);
    }
    if args.input.resident {
        spec.set_resident(pb::Resident::Lines);
        spec.require(RESIDENT);
    }
    if spec.singleton {
        spec.require(SINGLETON);
    }
    spec.apply(&pb::Settings { max_memory_bytes: args.placement.max_mem, ..Default::default() });
    values::check_max_memory(&spec)?;
    Ok((spec, places))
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
