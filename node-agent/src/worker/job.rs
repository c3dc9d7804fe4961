//! What a worker sets up once for all the stages of one job.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use cluster_proto::{
    pb::{self, Cause},
    spec::Spec,
};
use cluster_task::template::Templates;
use rustix::{
    fs::Mode,
    process::{self, Resource, Rlimit},
};

use super::{
    direct::Direct,
    environment::Environment,
    image::{Container, Image},
    node_fault,
    supervise::Limits,
    wire::{self, Ended},
};

const COMMAND_NOT_FOUND: i32 = 127;

/// What the worker inherited from the agent.
pub struct Defaults {
    umask: Mode,
    nice: i32,
}

impl Defaults {
    pub fn of_this_process() -> Self {
        Self {
            // It can only be read by setting it, and each job sets it again.
            umask: process::umask(Mode::empty()),
            nice: process::getpriority_process(None).unwrap_or(0),
        }
    }
}

pub struct Job {
    pub spec: Spec,
    pub templates: Templates,
    pub surroundings: pb::Surroundings,
    pub environment: Environment,
    pub direct: Option<Direct>,
    pub image: Option<Image>,
    /// The one that the present stage starts in.
    pub container: Option<Container>,
    /// Where the worker makes its cgroup, if anywhere.
    pub cgroups: Option<PathBuf>,
    pub node: String,
    pub spill_prefix: PathBuf,
    spare_directory: PathBuf,
    /// Where the last stage ran, if `PWD` has been set to match.
    place: Option<Place>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Scratch,
    Chosen,
    Spare,
}

impl Job {
    /// Gives this process, for tasks to inherit, the job's umask, niceness and limits.
    pub fn enter(definition: wire::Job, defaults: &Defaults) -> Result<Self, pb::Outcome> {
        let templates = Templates::parse(&definition.spec).map_err(bad_input)?;
        let surroundings = definition.spec.surroundings.clone().unwrap_or_default();
        process::umask(surroundings.umask.map_or(defaults.umask, Mode::from_raw_mode));
        if definition.nice > 0 {
            let nice = defaults.nice.saturating_add_unsigned(definition.nice);
            process::setpriority_process(None, nice.min(19))
                .map_err(|error| node_fault("cannot set the task's niceness", error))?;
        }
        let limit =
            Rlimit { current: definition.open_files, ..process::getrlimit(Resource::Nofile) };
        process::setrlimit(Resource::Nofile, limit)
            .map_err(|error| node_fault("cannot set the limit on open files", error))?;
        let mut environment = Environment::new(&surroundings, definition.id, &definition.node);
        let image = Image::of(&definition)?;
        Ok(Self {
            spec: Spec::new(definition.spec).map_err(bad_input)?,
            templates,
            direct: image
                .is_none()
                .then(|| Direct::allow(&surroundings.shell, &mut environment))
                .flatten(),
            image,
            container: None,
            cgroups: (!definition.cgroups.is_empty()).then(|| as_path(&definition.cgroups).into()),
            environment,
            surroundings,
            node: definition.node,
            spill_prefix: as_path(&definition.spill_prefix).into(),
            spare_directory: as_path(&definition.spare_directory).into(),
            place: None,
        })
    }

    /// Moves to where the stage runs. It is done for each, since a task may replace the directory.
    pub fn change_directory(&mut self, stage: &wire::Stage) -> Result<(), pb::Outcome> {
        let place = if self.spec.wire().runs_in_scratch() {
            enter(as_path(&stage.scratch))?;
            Place::Scratch
        } else {
            self.enter_chosen_directory()?
        };
        if self.place.replace(place) != Some(place) || place == Place::Scratch {
            self.correct_pwd()?;
        }
        Ok(())
    }

    fn enter_chosen_directory(&self) -> Result<Place, pb::Outcome> {
        let chosen = as_path(&self.surroundings.directory);
        match env::set_current_dir(chosen) {
            Ok(()) => Ok(Place::Chosen),
            Err(error) if self.surroundings.directory_required => Err(bad_input(format!(
                "cannot enter the working directory {} on {}: {error}",
                chosen.display(),
                self.node
            ))),
            Err(_) => {
                let spare = &self.spare_directory;
                let failed =
                    |error| node_fault(format!("cannot create {}", spare.display()), error);
                crate::staging::work_folder::make_folders(spare).map_err(failed)?;
                enter(spare).map(|()| Place::Spare)
            }
        }
    }

    /// As a shell does: keeps `PWD`, symbolic links and all, only if it leads here.
    fn correct_pwd(&mut self) -> Result<(), pb::Outcome> {
        let identity = |path: &Path| fs::metadata(path).map(|file| (file.dev(), file.ino())).ok();
        let claimed = self.environment.get("PWD").map(as_path).filter(|path| path.is_absolute());
        if claimed.is_none_or(|claimed| identity(claimed) != identity(Path::new("."))) {
            let here = env::current_dir()
                .map_err(|error| node_fault("cannot name the working directory", error))?;
            self.environment.set("PWD", here.as_os_str().as_bytes());
        }
        Ok(())
    }

    pub fn limits(&self, stage: &wire::Stage) -> Limits {
        Limits {
            time: stage.timeout_micros.map(Duration::from_micros),
            memory_bytes: Some(stage.memory_bytes).filter(|bytes| *bytes > 0),
        }
    }

    /// Adds what the job's owner cannot see from afar.
    pub fn explain(&self, ended: &mut Ended) {
        if self.place == Some(Place::Spare) {
            let entries = fs::read_dir(&self.spare_directory);
            ended.spare_directory_filled = Some(entries.is_ok_and(|mut all| all.next().is_some()));
        }
        if ended.outcome.exit_code == Some(COMMAND_NOT_FOUND) {
            ended.outcome.detail = format!("command not found on {}", self.node);
            if self.image.is_some() {
                ended.outcome.detail = "command not found in the image".into();
            } else if !self.surroundings.replace_environment {
                ended.outcome.detail +=
                    "; tasks get the agent's PATH unless --env PATH sends yours";
            }
        }
    }

    pub fn shell_not_found(&self, shell: &[u8]) -> pb::Outcome {
        let detail =
            format!("the shell {} was not found on {}", as_path(shell).display(), self.node);
        pb::Outcome {
            exit_code: Some(COMMAND_NOT_FOUND),
            ..pb::Outcome::new(Cause::Exited, detail)
        }
    }
}

fn enter(directory: &Path) -> Result<(), pb::Outcome> {
    env::set_current_dir(directory)
        .map_err(|error| node_fault(format!("cannot enter {}", directory.display()), error))
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn bad_input(reason: impl ToString) -> pb::Outcome {
    pb::Outcome::new(Cause::BadInput, reason.to_string())
}
