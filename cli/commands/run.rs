//! `cluster run`: does what is not done of a workflow, and follows it.

mod dry_run;

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::PathBuf,
};

use bytes::Bytes;
use clap::ValueHint;
use cluster_client::{Home, NewRun, WorkflowError};
use cluster_proto::{ids::JobKey, pb, spec::Spec};
use cluster_task::key::Environment;

use super::{
    Globals,
    submit::{self, SurroundingsArgs},
    wait,
};
use crate::{
    client,
    error::{Error, Exit, Result},
    follow::{self, Follow, Interrupts, OutputArgs},
    input::{
        notices::Notices,
        variables,
        workflow::{self, Places, Workflow},
    },
    local,
    render::{self, printable},
};

/// Run a workflow: steps that read each other's files. Only what is not done runs
#[derive(Debug, clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// The workflow's file, or a folder that has a workflow.toml
    #[arg(default_value = workflow::DEFAULT_FILE, value_hint = ValueHint::FilePath)]
    file: PathBuf,
    /// Print the tasks that would run, each with its reason, and run nothing
    #[arg(long, conflicts_with_all = ["detach", "keep_order", "tag", "line_buffer", "joblog", "results"])]
    pub dry_run: bool,
    /// Run this step's tasks even if they are done. Repeatable
    #[arg(long, value_name = "STEP")]
    force: Vec<String>,
    /// Also bring these intermediate files home, making them again if need be. Repeatable
    #[arg(long, value_name = "GLOB")]
    get: Vec<OsString>,
    /// Print the job's id once the source files are stored, and do not wait
    #[arg(long, conflicts_with = "OutputArgs")]
    pub detach: bool,
    /// A label that other commands accept in place of the job's id
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten, next_help_heading = "Output")]
    output: OutputArgs,
}

const HELP: &str = "\
A workflow.toml, whose paths start from its folder:
  [lists]
  log = { files = \"logs/*.txt\" }        # Or [\"a\", \"b\"], { table = \"FILE\" }, { lines = \"FILE\" }

  [[step]]
  name = \"count\"
  for = \"log\"
  in = [\"{log}\"]
  out = [\"counts/{log/}\"]
  run = \"wc -l <{in} >{out}\"

  [[step]]
  name = \"gather\"
  in = [\"counts/*\"]
  out = [\"all.txt\"]                     # No step reads it, so it comes home
  run = \"cat {in} >{out}\"

A step also takes always, cpus, mem, max-mem, gpus, resources, jobs, timeout, retries, require,
env and image.

Examples:
  cluster run                           Do what is not done of workflow.toml
  cluster run --dry-run                 What would run, and why
  cluster run --force count             Count again; gather runs only if a count differs
  cluster run --get 'counts/*'          Bring these home too
  cluster run --detach --name nightly   Later: cluster wait nightly";

impl Args {
    pub fn path(&self) -> PathBuf {
        if self.file.is_dir() { self.file.join(workflow::DEFAULT_FILE) } else { self.file.clone() }
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<Exit> {
    let mut run = prepare(&args, globals.quiet)?;
    let client = client::connect(globals).await?;
    let directory = run.spec.workflow.as_ref().map(|it| it.directory.clone()).unwrap_or_default();
    let own = with_variables(&[]).resolve(client.is_local(), &run.spec)?;
    run.spec.surroundings = Some(pb::Surroundings { directory, ..own });
    if args.dry_run {
        return dry_run::print(&client, run, args.output.json, globals.quiet).await;
    }
    if client.is_local() {
        local::confine_job(&client, &mut run.spec, globals.quiet).await?;
    } else if !globals.slurm {
        mention_unsent_variables(&run.spec, globals.quiet)?;
    }
    let follow = Follow::new(&args.output, globals.quiet)?;
    let (mut interrupts, key) = (Interrupts::listen()?, JobKey::random().map_err(Error::failure)?);
    let submitting = async { Ok(run.submit(&client, key, args.detach).await?) };
    let handle = match interrupts.guard(submitting).await {
        Err(error @ Error { exit: Exit::Signal(_), .. }) => {
            // The job may have been created all the same.
            interrupts.guard(follow::cancel(&client, key)).await.ok();
            return Err(error);
        }
        submitted => submitted?,
    };
    let steps = render::count(run.spec.steps.len() as u64, "step");
    let feeding = async {
        handle.add_pages(run).await?;
        Ok(handle.provide_inputs().await?)
    };
    if args.detach {
        return submit::detach(&handle, interrupts, feeding, globals.quiet).await;
    }
    render::notice(globals.quiet, format_args!("job {} submitted with {steps}", handle.job().id));
    wait::follow_with_chain(follow, &handle, interrupts, feeding).await
}

/// Finds every mistake that can be found without a cluster.
fn prepare(args: &Args, quiet: bool) -> Result<NewRun> {
    let path = args.path();
    let Workflow { mut spec, rows, places } = workflow::read(&path, &Notices::new(quiet))?;
    if args.name.as_ref().is_some_and(String::is_empty) {
        return Err(Error::usage("--name is empty"));
    }
    spec.name = args.name.clone().unwrap_or_default();
    spec.sources = vec![Bytes::copy_from_slice(path.as_os_str().as_bytes())];
    spec.keep_order = args.output.keep_order;
    submit::base_spec().capabilities.iter().for_each(|name| spec.require(name));
    spec.workflow.get_or_insert_default().also_results =
        args.get.iter().map(|glob| Bytes::copy_from_slice(glob.as_bytes())).collect();
    force(&mut spec, &args.force)?;
    resolve_variables(&mut spec, &places)?;
    for (index, step) in spec.steps.iter().enumerate() {
        let unnamed = pb::JobSpec { name: String::new(), step: None, ..step.clone() };
        Spec::new(unnamed).map_err(|error| places.in_step(index, Error::usage(error)))?;
    }
    let mut run = NewRun::prepare(&Home::locate()?, spec, rows).map_err(|error| match error {
        WorkflowError::Mistake(mistake) => places.explain(mistake),
        WorkflowError::Unreadable(_) => Error::usage(printable(error.to_string().as_bytes())),
    })?;
    for Error { message, hint, .. } in run.doubts.drain(..).map(|doubt| places.explain(doubt)) {
        render::notice(quiet, format_args!("{message}; {}", hint.unwrap_or_default()));
    }
    Ok(run)
}

fn force(spec: &mut pb::JobSpec, names: &[String]) -> Result<()> {
    for name in names {
        let Some(step) = spec.steps.iter_mut().find(|step| step.name == *name) else {
            let steps = Vec::from_iter(spec.steps.iter().map(|step| &*step.name)).join(", ");
            return Err(Error::usage(format!(
                "--force: there is no step `{}`",
                printable(name.as_bytes())
            ))
            .hint(format!("the steps are {}", render::excerpt(steps.as_bytes(), 1000))));
        };
        step.step.get_or_insert_default().forced = true;
    }
    Ok(())
}

/// Gives values to the variables that steps only name.
fn resolve_variables(spec: &mut pb::JobSpec, places: &Places) -> Result<()> {
    for (index, step) in spec.steps.iter_mut().enumerate() {
        let Some(pb::Surroundings { environment, .. }) = &mut step.surroundings else { continue };
        let resolved = with_variables(environment).explicit_environment();
        *environment = resolved.map_err(|error| places.in_env(index, error))?;
        let (named, options) = (Environment::new(environment), step.step.get_or_insert_default());
        options.environment_digest = Bytes::copy_from_slice(&named.digest);
        options.environment_names_task = named.names_task_number;
    }
    Ok(())
}

fn mention_unsent_variables(spec: &pb::JobSpec, quiet: bool) -> Result<()> {
    for step in &spec.steps {
        let own = step.surroundings.as_ref().map_or(&[][..], |own| &own.environment);
        let mut unsent = with_variables(own).unsent_variables()?;
        let read = step.stages.iter().flat_map(|stage| variables::read_by(&stage.template));
        for name in read.filter(|name| unsent.remove(*name)) {
            let step = printable(step.name.as_bytes());
            let problem =
                format!("step `{step}` reads ${name}, and nodes do not get its value here");
            render::notice(quiet, format!("{problem}: to send it, add env = [\"{name}\"]"));
        }
    }
    Ok(())
}

/// As if each entry had been given to `--env`.
fn with_variables(entries: &[Bytes]) -> SurroundingsArgs {
    let env = entries.iter().map(|entry| OsString::from_vec(entry.to_vec())).collect();
    SurroundingsArgs { env, env_all: false, workdir: None, shell: None, nice: None }
}
