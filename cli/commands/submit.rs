//! `cluster submit`: turns a command line and its input into a job, and follows it.

mod args;
pub mod bridge;
mod command_line;
mod dry_run;
mod hints;
mod moved_paths;
mod order;
mod plan;
mod resume;
mod send;
mod spec;
mod strays;
mod surroundings;
pub mod values;
mod work;

use cluster_client::{Batch, Client, JobHandle, NewJob, Resume};
use cluster_proto::spec::Spec;
use tokio::time::Instant;

use self::plan::{Pace, Plan};
pub use self::{
    args::{Args, SurroundingsArgs},
    command_line::command_line,
    hints::{arguments, explain_parse_error},
    spec::base_spec,
    values::positive_duration,
};
use super::{Globals, wait};
use crate::{
    client,
    error::{Error, Exit, Result},
    follow::{self, Follow, Interrupts},
    input::feed::Feed,
    local, render,
};

/// All that is needed to create a job.
struct Prepared {
    client: Client,
    new_job: NewJob,
    pace: Pace,
    first: Batch,
    feed: Feed,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let deadline = args.max_time.map(|limit| Instant::now() + limit);
    let plan = Plan::new(&args, globals.quiet)?;
    if args.dry_run {
        return dry_run::print(plan, &args, globals).await;
    }
    before(deadline, order::refuse_namesake(&args, globals)).await?;
    let mut follow = Follow::new(&args.output, globals.quiet)?;
    follow.deadline = deadline;
    let Some(Prepared { client, new_job, pace, mut first, feed }) =
        before(deadline, prepare(plan, &args, globals)).await?
    else {
        render::notice(globals.quiet, "the input has no items, so there is nothing to run");
        return Ok(Exit::Success);
    };
    let mut interrupts = Interrupts::listen()?;
    let key = new_job.key;
    follow.summary.resumed_job = new_job.resume.as_ref().and_then(Resume::earlier);
    let submitting = async { Ok(new_job.submit(&client, &mut first).await?) };
    let handle = match interrupts.guard(before(deadline, submitting)).await {
        Err(error @ Error { exit: Exit::Signal(_), .. }) => {
            // The job may have been created all the same.
            return Err(match interrupts.guard(follow::cancel(&client, key)).await {
                // With that status, the coordinator has said that there is no such job.
                Ok(_) | Err(Error { exit: Exit::Usage, .. }) => error,
                Err(_) => {
                    error.hint("the job may exist, and was not cancelled: see `cluster status`")
                }
            });
        }
        submitted => submitted?,
    };
    let (job, feeding) = (handle.job(), send::send_rest(&handle, first, feed, pace));
    if args.detach {
        return detach(&handle, interrupts, before(deadline, feeding), globals.quiet).await;
    }
    let tasks = render::count(job.tasks.unwrap_or_default().total, "task");
    let size = if job.open { String::new() } else { format!(" with {tasks}") };
    render::notice(globals.quiet, format_args!("job {} submitted{size}", job.id));
    wait::follow_with_chain(follow, &handle, interrupts, feeding).await
}

/// Waits for the first items. Returns `None` if there are none at all.
async fn prepare(mut plan: Plan, args: &Args, globals: &Globals) -> Result<Option<Prepared>> {
    let client = client::connect(globals).await?;
    // Under --slurm, agents have this process's variables, and pass them on.
    if !client.is_local() && !globals.slurm {
        plan.mention_unsent_variables(&args.surroundings, globals.quiet)?;
    }
    let Plan { mut spec, items, pace, .. } = plan;
    let mut feed = Feed::start(items, pace.is_stream)?;
    spec.surroundings = Some(args.surroundings.resolve(client.is_local(), &spec)?);
    spec.keep_order = args.output.keep_order;
    order::resolve(&client, args, &mut spec, globals.quiet).await?;
    if client.is_local() {
        local::confine_job(&client, &mut spec, globals.quiet).await?;
    }
    let spec = Spec::new(spec).map_err(Error::usage)?;
    let resume = resume::load(&client, args, &spec).await?;
    let first = feed.next().await?;
    if first.items.is_empty() {
        return Ok(None);
    }
    moved_paths::mention(spec.wire(), globals.quiet);
    let (directory, environment) = (resume::files_directory(&spec)?, resume::environment(args)?);
    let new_job =
        NewJob { detach: args.detach, environment, resume, ..NewJob::new(spec, directory)? };
    Ok(Some(Prepared { client, new_job, pace, first, feed }))
}

/// Stores all the input and prints the job's id. A job that is only partly stored must not run on.
pub(super) async fn detach(
    handle: &JobHandle,
    mut interrupts: Interrupts,
    storing: impl Future<Output = Result<()>>,
    quiet: bool,
) -> Result<Exit> {
    let job = handle.job();
    let stored = tokio::select! {
        biased;
        stored = interrupts.guard(storing) => stored,
        error = follow::attend(handle) => Err(error),
    };
    if let Err(error) = stored {
        let exit = error.report();
        // If this fails too, the job ends by itself, as cut short.
        interrupts.guard(follow::abandon(handle, async {}, quiet)).await.ok();
        return Ok(exit);
    }
    if job.spec.iter().any(|spec| spec.earlier_jobs().next().is_some()) {
        interrupts.guard(order::check_stored(handle, quiet)).await?;
    }
    if job.stuck {
        follow::explain_wait(job, false);
    }
    let unnamed = |error: Error| error.hint(format!("job {} is stored, and will run", job.id));
    render::print(format!("{}\n", job.id)).map_err(unnamed)?;
    Ok(Exit::Success)
}

async fn before<T>(deadline: Option<Instant>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(deadline) = deadline else { return work.await };
    let late = |_| Error::failure("the job was not stored within --max-time");
    tokio::time::timeout_at(deadline, work).await.map_err(late)?
}
