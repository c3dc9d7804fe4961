//! Follows a job to its end: prints its output, delivers its files, and says how it went.

mod advice;
mod console;
mod content;
mod interrupt;
mod job_control;
mod joblog;
mod json;
mod lines;
mod printer;
mod progress;
mod results;
mod summary;

use std::{
    cell::RefCell,
    env, io,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::builder::{PathBufValueParser, TypedValueParser};
use cluster_client::{Client, Event, EventsWanted, JobHandle, ParentTask, steps::ByStep};
use cluster_proto::{ids::JobKey, pb};
use cluster_task::template::Templates;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub use self::{
    advice::{Blocker, advise, blocker},
    content::Contents,
    interrupt::{Interrupts, cancel, pass_on_ctrl_c},
    printer::{Printer, Tag},
    progress::explain_wait,
    summary::name_failed_nodes,
};
use self::{joblog::JobLog, progress::Progress, results::Results, summary::Summary};
use crate::{
    client,
    error::{Error, Exit, Result},
    render::{self, notice},
};

const TICK: Duration = Duration::from_millis(200);
/// The coordinator keeps `--max-time` too, and ends the job more gracefully.
const MAX_TIME_GRACE: Duration = Duration::from_millis(100);
/// How long the coordinator has to answer past `--max-time`, and a stopped job's output to be read.
const OVERTIME: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, clap::Args)]
pub struct OutputArgs {
    /// Print output in the order of the input, and not as tasks end
    #[arg(short, long)]
    pub keep_order: bool,
    /// Start each line of output with its item and a tab
    #[arg(long)]
    tag: bool,
    /// Print whole lines as they come, and not when their task has ended
    #[arg(long, aliases = ["lb", "linebuffer"])]
    line_buffer: bool,
    /// Write a row for each task to FILE, in GNU parallel's columns; +FILE appends, - prints
    #[arg(long, value_name = "FILE")]
    joblog: Option<PathBuf>,
    /// Print a line of JSON for each ended task, with its values, columns, stdout and stderr
    #[arg(long, conflicts_with_all = ["tag", "line_buffer"])]
    pub json: bool,
    /// Save each task's output as DIR/COLUMN/VALUE/stdout and stderr, and do not print it
    #[arg(long, aliases = ["result", "res"], value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    #[arg(value_parser = PathBufValueParser::new().try_map(results::check_folder))]
    #[arg(conflicts_with_all = ["tag", "line_buffer"])]
    results: Option<PathBuf>,
}

impl OutputArgs {
    pub fn joblog(&self) -> Option<&Path> {
        self.joblog.as_deref()
    }
}

pub struct Follow {
    wanted: EventsWanted,
    quiet: bool,
    joblog: Option<JobLog>,
    json: bool,
    results: Option<Results>,
    pub tag: Tag,
    pub summary: Summary,
    /// The end of `--max-time`.
    pub deadline: Option<Instant>,
}

impl Follow {
    /// Creates the job log and the folder for results, so call it before anything runs.
    pub fn new(args: &OutputArgs, quiet: bool) -> Result<Self> {
        if args.json && args.joblog().is_some_and(|path| matches!(path.to_str(), Some("-" | "+-")))
        {
            return Err(Error::usage("--json and `--joblog -` cannot share standard output"));
        }
        Ok(Self {
            wanted: EventsWanted { in_task_order: args.keep_order, live_output: args.line_buffer },
            quiet,
            json: args.json,
            results: args.results.as_deref().map(Results::create).transpose()?,
            joblog: args.joblog.as_deref().map(JobLog::create).transpose()?,
            tag: if args.tag { Tag::Item } else { Tag::Nothing },
            summary: Summary::default(),
            deadline: None,
        })
    }

    /// `feeding` sends the job what it still needs, and is dropped if the job ends first. If the
    /// handle set the job going, stopping the command cancels it.
    pub async fn run(
        self,
        handle: &JobHandle,
        mut interrupts: Interrupts,
        feeding: impl Future<Output = Result<()>>,
    ) -> Result<Exit> {
        let (client, job, quiet, deadline) =
            (handle.client(), handle.job(), self.quiet, self.deadline);
        let spec = job.spec.clone().unwrap_or_default();
        let progress = RefCell::new(Progress::new(job, quiet));
        let feeding = async {
            feeding.await?;
            std::future::pending::<Result<Error>>().await
        };
        let mut printing = Box::pin(self.print_events(handle, &progress).fuse());
        let (error, cancels) = tokio::select! {
            biased;
            error = interrupts.next() => (error, true),
            fed = feeding => (fed.unwrap_or_else(|error| error), true),
            ended = &mut printing => match ended {
                Ok((job, summary)) => {
                    progress.borrow_mut().silence();
                    return interrupts.guard(summary::conclude(client, &job, &spec, &summary, quiet)).await;
                }
                Err(error) => {
                    let reader_left = matches!(error.exit, Exit::Signal(_));
                    (error, reader_left)
                }
            },
            error = attend(handle) => (error, false),
            error = tick(&progress) => (error, true),
            error = run_out(client, job, deadline) => return Err(error),
        };
        progress.borrow_mut().silence();
        let (id, cluster) = (job.id, client::program(client));
        if handle.started_job() && cancels {
            let exit = error.report();
            let is_interrupted = matches!(exit, Exit::Signal(libc::SIGINT | libc::SIGTERM));
            // Finished output may be waiting behind a task that is now cancelled. A block of
            // `--pipe` is better kept than printed after a gap.
            let print_rest = async move {
                if is_interrupted && !spec.pipe && timeout(OVERTIME, printing).await.is_err() {
                    notice(quiet, format!("`{cluster} logs {id}` prints all of its output"));
                }
            };
            let abandoned = interrupts.guard(abandon(handle, print_rest, quiet)).await;
            let trouble = abandoned.err().map(Error::report);
            return Ok(trouble.filter(|_| !is_interrupted).unwrap_or(exit));
        }
        match error {
            Error { exit: Exit::Signal(libc::SIGPIPE), .. } | Error { hint: Some(_), .. } => {
                Err(error)
            }
            // Bad usage at this point means that the job is gone.
            _ if job.finished || error.exit == Exit::Usage => Err(error),
            _ => {
                Err(error
                    .hint(format!("job {id} is not cancelled: `{cluster} wait {id}` follows it")))
            }
        }
    }

    /// Returns the finished job, once all its output is printed and all its files are on disk.
    async fn print_events(
        mut self,
        handle: &JobHandle,
        progress: &RefCell<Progress>,
    ) -> Result<(pb::Job, Summary)> {
        let (client, spec) = (handle.client(), handle.job().spec.clone().unwrap_or_default());
        let mut events = handle.events(self.wanted).await?;
        let printer = Printer::new(client, handle.job(), self.tag).in_json(handle.job(), self.json);
        let mut printer = printer.saving(self.results.take());
        let templates = self.joblog.as_ref().map(|_| ByStep::try_new(&spec, Templates::parse));
        let templates = templates.transpose().map_err(Error::cluster)?;
        while let Some(event) = events.next().await? {
            let (job, tasks) = match event {
                Event::Progress { job, ended } => (job, ended),
                Event::Output(piece) => {
                    if !printer.print_live(&piece).await? {
                        events.replay_output();
                    }
                    continue;
                }
            };
            progress.borrow_mut().update(&job);
            self.summary.add(&tasks);
            printer.print_ended(&tasks).await?;
            if let (Some(joblog), Some(templates)) = (&mut self.joblog, &templates) {
                joblog.add(templates, &tasks)?;
            }
        }
        Ok((events.finish().await?, self.summary))
    }
}

/// Goes on until it is dropped or refused. A command that runs in a task lends that task's slots.
pub async fn attend(handle: &JobHandle) -> Error {
    let number = |name: &str| env::var(name).ok()?.parse().ok();
    let parent = number("CLUSTER_JOB").zip(number("CLUSTER_TASK"));
    handle.attend(parent.map(|(job_id, task)| ParentTask { job_id, task })).await.into()
}

async fn tick(progress: &RefCell<Progress>) -> Error {
    loop {
        sleep(TICK).await;
        progress.borrow_mut().show();
        if console::reader_is_gone() {
            return Error::stdout(io::ErrorKind::BrokenPipe.into());
        }
    }
}

/// Returns only if the job's ending does not come through soon after the deadline.
async fn run_out(client: &Client, job: &pb::Job, deadline: Option<Instant>) -> Error {
    let Some(deadline) = deadline else { return std::future::pending().await };
    sleep_until(deadline + MAX_TIME_GRACE).await;
    let error = Error::failure(format!("job {} ran past --max-time", job.id));
    let Ok(Ok(found)) = timeout(OVERTIME, client.get_job(JobKey(job.key))).await else {
        return error.hint("the coordinator does not answer, and cancels the job once it is back");
    };
    if !found.finished && found.state() != pb::JobState::Cancelled {
        notice(false, &error.message);
    }
    if cancel(client, JobKey(job.key)).await.is_ok() {
        sleep(OVERTIME).await;
    }
    error
}

/// Cancels the job, and keeps the outputs of the tasks that had finished.
pub async fn abandon(
    handle: &JobHandle,
    print_rest: impl Future<Output = ()>,
    quiet: bool,
) -> Result<()> {
    let (client, job) = (handle.client(), handle.job());
    let (id, cluster) = (job.id, client::program(client));
    notice(quiet, format_args!("cancelling job {id}"));
    let cancelled = cancel(client, JobKey(job.key)).await.map_err(|error| {
        error.hint(format!("job {id} may still be running: `{cluster} cancel {id}` stops it"))
    })?;
    print_rest.await;
    if cancelled.uncollected > 0 {
        handle.deliver_rest().await?;
    }
    let counts = render::describe_counts(&cancelled.tasks.unwrap_or_default());
    notice(quiet, format_args!("job {id}: {counts}"));
    Ok(())
}
