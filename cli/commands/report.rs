//! `cluster report`: where a job's time went.

use std::{
    fs::File,
    io::{self, BufWriter},
    path::{Path, PathBuf},
};

use crate::{
    client::{Globals, connect},
    error::{Error, Exit, Result},
    monitor::{
        queries,
        report::{self, JobContext, Report, Tally},
        trace::Trace,
    },
    render,
};

/// Show where a job's time went, and whether more machines would help
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An id, a name, or `last`
    job: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also write a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Estimate for a link of this speed, such as 1Gbit, instead of the measured one
    #[arg(long, value_name = "SPEED", value_parser = report::parse_link_speed)]
    link_speed: Option<f64>,
}

const EXAMPLES: &str = "\
Examples:
  cluster report last
  cluster report 7 --link-speed 10Gbit     How many nodes would a faster link feed?
  cluster report 7 --trace job.json        Then open job.json at ui.perfetto.dev
  cluster report 7 --json | jq .verdict

The verdict is cpu, waiting, network, stragglers or input, or none if there is too little to judge.";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let client = connect(globals).await?;
    let job = client.find_job(&args.job).await?;
    let context = JobContext::fetch(&client, job.clone(), args.link_speed).await?;

    let path = args.trace.as_deref().unwrap_or(Path::new(""));
    let unwritable = |error: io::Error| format!("cannot write {}: {error}", path.display());
    let create = |path| Trace::new(&job, BufWriter::new(File::create(path)?));
    let trace = args.trace.as_ref().map(create).transpose();
    let mut trace = trace.map_err(|error| Error::usage(unwritable(error)))?;

    let mut tally = Tally::new(&job);
    queries::visit_ended(&client, &job, 1..=job.sequence, |tasks| {
        tasks.iter().for_each(|task| tally.add(task));
        let written = trace.as_mut().map_or(Ok(()), |trace| trace.add(tasks));
        written.map_err(|error| Error::failure(unwritable(error)))
    })
    .await?;
    trace.map_or(Ok(()), Trace::finish).map_err(|error| Error::failure(unwritable(error)))?;

    let report = Report::fetch(&client, tally, &context).await?;
    if args.json { render::print_json(&report) } else { report::print(&report) }?;
    Ok(Exit::Success)
}
