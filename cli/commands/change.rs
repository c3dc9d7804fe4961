//! `cluster change`: gives a job other settings while it runs.

use std::time::Duration;

use cluster_client::{JobHandle, steps};
use cluster_proto::pb::{self, job_spec::NodeLimit};

use super::{Globals, submit::values};
use crate::{
    client,
    error::{Error, Exit, Result},
    follow,
    render::{self, notice},
    units::parse_duration,
};

/// Change the pace, priority or limits of a job that has not finished
///
/// It applies at once to every task that has not started. Those that run are left alone.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub struct Args {
    /// A job's id or name, or `last`
    job: String,
    #[command(flatten)]
    settings: SettingsArgs,
}

const EXAMPLES: &str = "\
Examples:
  cluster change last -j 2                  Leave room on every node
  cluster change 7 --priority 10            Let it go first
  cluster change 7 --timeout 2h --retries 1
  cluster change 7 --max-running none";

#[derive(Debug, clap::Args)]
pub struct SettingsArgs {
    /// At most N of this job's tasks at once on a node, or N% of its slots. It may exceed them
    #[arg(short, long, short_alias = 'P', value_name = "N")]
    #[arg(value_parser = values::node_limit, allow_negative_numbers = true)]
    jobs: Option<NodeLimit>,
    /// At most N tasks at once in the whole cluster
    #[arg(long, value_name = "N|none", value_parser = count_or_none)]
    max_running: Option<u32>,
    /// The least time between two starts, such as 0.5 or 2m; 0 for none
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Jobs with a higher number go first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// The memory that a task holds, such as 4G. One that uses more fails
    #[arg(long, value_name = "SIZE", value_parser = values::memory)]
    mem: Option<u64>,
    /// Run a task that outgrows --mem again with twice as much, up to this
    #[arg(long, value_name = "SIZE", value_parser = values::memory)]
    max_mem: Option<u64>,
    /// Kill a task that runs longer than this, such as 90 or 10m
    #[arg(long, value_name = "DURATION|none", value_parser = duration_or_none)]
    timeout: Option<Duration>,
    /// Try a failed task N more times
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
}

fn count_or_none(text: &str) -> Result<u32, String> {
    match (text, text.parse()) {
        ("none", _) => Ok(0),
        (_, Ok(count @ 1..)) => Ok(count),
        _ => Err("expected `none` or a whole number from 1; `cluster pause` starts no task".into()),
    }
}

fn duration_or_none(text: &str) -> Result<Duration, String> {
    if text == "none" { Ok(Duration::ZERO) } else { values::positive_duration(text) }
}

impl SettingsArgs {
    /// Refuses what would be of no use to this job.
    pub fn resolve(&self, job: &pb::Job) -> Result<pb::Settings> {
        let micros = |duration: Duration| duration.as_micros() as u64;
        let settings = pb::Settings {
            node_limit: self.jobs.map(Into::into),
            max_running: self.max_running,
            delay_micros: self.delay.map(micros),
            priority: self.priority,
            memory_bytes: self.mem,
            max_memory_bytes: self.max_mem,
            timeout_micros: self.timeout.map(micros),
            retries: self.retries,
        };
        let mut spec = job.spec.clone().unwrap_or_default();
        // A run's limits are those of its steps.
        for step in &mut spec.steps {
            step.apply(&settings);
            values::check_max_memory(step)?;
        }
        if steps::is_run(&spec) {
            return Ok(settings);
        }
        spec.apply(&settings);
        if self.mem.is_some() && spec.has_only_own_memory() {
            let id = job.id;
            return Err(Error::usage(format!("every stage of job {id} has its own `mem`"))
                .hint(format!("edit the pipeline, and submit it again with `--resume {id}`")));
        }
        values::check_max_memory(&spec)?;
        Ok(settings)
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let client = client::connect(globals).await?;
    let mut handle = JobHandle::new(&client, client.find_job(&args.job).await?);
    let (job, cluster) = (handle.job(), client::program(&client));
    let (id, settings) = (job.id, args.settings.resolve(job)?);
    if settings == pb::Settings::default() {
        return Err(Error::usage("no setting was given").hint(format!(
            "`{cluster} status {id}` shows them, and `cluster change -h` names them"
        )));
    }
    if job.finished {
        let state = render::job_state(job.state());
        let error = Error::usage(format!("job {id} has already ended ({state})"));
        return Err(match job.state() {
            pb::JobState::Succeeded => error,
            _ => error.hint(format!("`{cluster} retry {id}` takes the same options")),
        });
    }
    handle.change(settings).await?;
    let job = handle.job();
    notice(globals.quiet, format_args!("job {id} now has {}", describe(job)));
    if job.obstacle() == pb::Obstacle::NoNode {
        follow::explain_wait(job, false);
    }
    Ok(Exit::Success)
}

/// A run's own settings come first, and then those of its steps, grouped where they are the same.
fn describe(job: &pb::Job) -> String {
    let spec = job.spec.clone().unwrap_or_default();
    let mut groups: Vec<(String, Vec<String>)> = Vec::new();
    for step in &spec.steps {
        let flags = render::describe_settings(&pb::JobSpec { priority: 0, ..step.clone() });
        let name = render::printable(step.name.as_bytes());
        match groups.iter_mut().find(|(other, _)| *other == flags) {
            Some((_, names)) => names.push(name),
            None => groups.push((flags, vec![name])),
        }
    }
    let of_steps = groups.iter().filter(|(flags, _)| !flags.is_empty()).map(|(flags, names)| {
        let whose = if groups.len() == 1 { "every step".to_owned() } else { names.join(", ") };
        format!("{flags} in {whose}")
    });
    let own = Some(render::describe_settings(&spec)).filter(|flags| !flags.is_empty());
    let parts = Vec::from_iter(own.into_iter().chain(of_steps));
    if parts.is_empty() { "the default settings".to_owned() } else { parts.join("; ") }
}
