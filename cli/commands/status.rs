//! `cluster status`: the list of jobs, or one job and why it waits.

use cluster_client::{Client, Home};
use cluster_proto::pb;

use super::{Globals, nodes};
use crate::{
    client,
    error::{Exit, Result},
    follow,
    render::{self, Table, count, excerpt, micros, notice, printable, size},
    slurm,
};

/// The newest jobs, which the table shows even if they have finished.
const RECENT: usize = 20;
const COLUMNS: &[&str] =
    &["JOB", "NAME", "OWNER", "STATE", "DONE", "RUNNING", "FAILED", "TIME", "COMMAND", "NOTE"];

/// List jobs, or show one job: why it waits, its settings, and how to submit it again
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A job's id or name, or `last`
    job: Option<String>,
    /// List every job, not only the 20 newest and the unfinished
    #[arg(short, long, conflicts_with = "job")]
    all: bool,
    /// Print JSON: one object for a job, or a line for each of all jobs
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  cluster status                      Jobs, newest first
  cluster status last                 Your newest job
  cluster status 7 --json | jq .tasks.failed";

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    if globals.slurm && args.job.is_none() {
        return list_slurm_jobs(&args, globals.quiet).await;
    }
    let client = client::connect(globals).await?;
    match &args.job {
        Some(job) if args.json => {
            render::print_json(&render::job_json(&client.find_job(job).await?))?
        }
        Some(job) => {
            let job = client.find_job(job).await?;
            let mut advice = Vec::new();
            if job.finished && job.state() != pb::JobState::Succeeded {
                // A job whose tasks cannot be listed must still be shown.
                advice = follow::advise(&client, &job).await.unwrap_or_default();
            }
            render::print(describe(&job, &advice, client::program(&client)))?
        }
        None => list(&client, &args, globals).await?,
    }
    Ok(Exit::Success)
}

async fn list(client: &Client, args: &Args, globals: &Globals) -> Result<()> {
    let mut table = Table::new(COLUMNS);
    let abridged = !args.all && !args.json;
    let limit = if abridged { RECENT as u32 } else { 0 };
    let mut pages = client.pages(pb::ListJobsRequest { limit, ..<_>::default() }).without_waiting();
    while let Some(jobs) = pages.next().await? {
        match args.json {
            true => render::print_json_lines(jobs.iter().map(render::job_json))?,
            false => table.print(jobs.iter().map(row))?,
        }
        if pages.has_more() {
            (pages.request.limit, pages.request.unfinished_only) = (0, abridged);
        }
    }
    if pages.request.unfinished_only {
        notice(globals.quiet, "`cluster status --all` also lists older jobs that have finished");
    } else if table.is_empty() && !args.json {
        notice(globals.quiet, "there are no jobs; `cluster submit` starts one");
    }
    nodes::mention_scalers(client, globals.quiet).await.map(drop)
}

async fn list_slurm_jobs(args: &Args, quiet: bool) -> Result<Exit> {
    let limit = if args.all || args.json { usize::MAX } else { RECENT };
    let jobs = slurm::jobs(&Home::locate()?, limit).await?;
    match args.json {
        true => render::print_json_lines(jobs.iter().map(render::job_json))?,
        false if jobs.is_empty() => notice(quiet, "no job has been run with --slurm"),
        false => Table::new(COLUMNS).print(jobs.iter().map(row))?,
    }
    if jobs.len() == limit {
        notice(quiet, "`cluster status --slurm --all` also lists older jobs");
    }
    Ok(Exit::Success)
}

fn row(job: &pb::Job) -> Vec<String> {
    let (tasks, spec) = (job.tasks.unwrap_or_default(), job.spec.clone().unwrap_or_default());
    let more = if job.open { "+" } else { "" };
    let work = spec.stages.first().map(|stage| &stage.template).or(spec.sources.first());
    vec![
        job.id.to_string(),
        spec.name.clone(),
        job.owner.clone(),
        render::job_state(job.state()).to_owned(),
        format!("{}/{}{more}", tasks.succeeded + tasks.skipped, tasks.total),
        tasks.running.to_string(),
        (tasks.failed + tasks.lost).to_string(),
        micros(render::job_micros(job)),
        work.map(|text| excerpt(text, 32)).unwrap_or_default(),
        note(job),
    ]
}

fn note(job: &pb::Job) -> String {
    let reason = excerpt(job.reason.as_bytes(), 60);
    if !job.finished || job.uncollected == 0 {
        return reason;
    }
    let uncollected = format!("outputs of {} not collected", count(job.uncollected, "task"));
    if reason.is_empty() { uncollected } else { format!("{reason}; {uncollected}") }
}

fn describe(job: &pb::Job, advice: &[String], cluster: &str) -> String {
    let (tasks, spec) = (job.tasks.unwrap_or_default(), job.spec.clone().unwrap_or_default());
    let mut text = String::new();
    let mut line = |label: &str, value: &str| {
        if !value.is_empty() {
            text.push_str(&format!("{label:<11}{}\n", printable(value.as_bytes())));
        }
    };
    line("job", &job.id.to_string());
    line("name", &spec.name);
    line("owner", &job.owner);
    line("state", render::job_state(job.state()));
    line("why", &job.reason);
    line("hint", &job.hint);
    let more = if job.open { " so far" } else { "" };
    line("tasks", &format!("{}{more}: {}", tasks.total, render::describe_counts(&tasks)));
    for step in cluster_client::steps::of(job) {
        let state = match step.is_open {
            true => "its tasks are not known yet".to_owned(),
            false => render::describe_counts(&step.tasks),
        };
        line("step", &format!("{}: {state}", step.name));
    }
    spec.sources.iter().for_each(|source| line("input", &printable(source)));
    for (index, stage) in spec.stages.iter().enumerate() {
        let template = excerpt(&stage.template, 1000);
        match spec.stages.len() {
            1 => line("command", &template),
            _ => line("stage", &format!("{}: {template}", render::stage_name(&spec, index))),
        }
    }
    line("settings", &render::describe_settings(&spec));
    if spec.learned_memory_bytes > 0 {
        let learned = size(spec.task_memory_bytes());
        line("memory", &format!("tasks have needed more, and now start with {learned}"));
    }
    line("folder", &printable(&spec.surroundings.clone().unwrap_or_default().directory));
    line("again", &render::submit_line(&spec, cluster).unwrap_or_default());
    if spec.command_line.as_ref().is_some_and(|given| given.arguments_omitted) {
        line("note", "add its items or files to that: they were too many to keep");
    }
    line("submitted", &render::local_time(job.submitted_unix_micros));
    line("elapsed", &micros(render::job_micros(job)));
    if job.wall_micros > 0 {
        let (wall, cpu) = (micros(job.wall_micros), micros(job.cpu_micros));
        line("usage", &format!("ended tasks ran for {wall} in all, and used {cpu} of CPU"));
    }
    line("moved", &format!("{} in, {} out", size(job.bytes_in), size(job.bytes_out)));
    job.notices.iter().for_each(|said| line("notice", said));

    let id = job.id;
    if job.uncollected > 0 {
        let held = count(job.uncollected, "task");
        line("next", &format!("`{cluster} wait {id}` collects the outputs of {held}"));
    }
    if tasks.failed + tasks.lost > 0 {
        line("next", &format!("`{cluster} tasks {id} --state failed,lost` lists the failures"));
    }
    advice.iter().for_each(|step| line("next", step));
    text
}
