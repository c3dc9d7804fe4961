//! Decides where each of a task's outputs lands, and refuses any that was not declared.
//!
//! The part of a path that the user wrote may lead through symbolic links. The part that the task
//! chose never does.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    fs,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use cluster_proto::{ids::JobId, pb};
use cluster_task::{
    layout::{AtPath, Excludes, PathError, TaskLayout, as_path, checked_name},
    template::Templates,
};

use super::{has_failed, in_place::InputsAsRead, newer_jobs::NewerJobs};
use crate::{
    Conflict, Wording,
    history::DeliveredFile,
    record::{Record, claims::Claims, path_map::hash_path, run::RunRecord},
    steps::ByStep,
};

/// Whose account of the job's paths counts.
pub enum PathSource {
    Home(Record),
    HomeRun(RunRecord),
    Coordinator(ByStep<Templates>),
}

pub struct Destinations {
    pub path_source: PathSource,
    /// The submitter's directory under `true_paths`, and otherwise where everything lands.
    pub base: PathBuf,
    pub true_paths: bool,
    pub claims: Claims,
    pub excludes: Excludes,
    pub newer_jobs: NewerJobs,
    pub wording: Wording,
}

/// An output and its canonical place.
pub struct Target {
    pub file: pb::File,
    pub path: PathBuf,
    /// The permissions of the file that it replaces.
    pub replaced_mode: Option<u32>,
}

/// The folders that one batch has checked or made.
#[derive(Default)]
pub struct Folders {
    canonical: HashMap<(OsString, OsString), PathBuf>,
    pub made: HashSet<PathBuf>,
}

impl Target {
    pub fn as_delivered(&self) -> DeliveredFile {
        DeliveredFile { place: hash_path(&self.path).into(), ..DeliveredFile::from(&self.file) }
    }
}

impl Destinations {
    /// Takes in what other processes have done. Call it before each group of tasks.
    pub fn refresh(&mut self) -> Result<(), String> {
        self.newer_jobs.is_stale = true;
        self.claims.refresh().map_err(|error| format!("cannot read the job's record: {error}"))
    }

    /// Claims the places of a task's outputs, and makes the folders on the way.
    pub fn plan(
        &mut self,
        task: &pb::Task,
        started_unix_micros: i64,
        folders: &mut Folders,
    ) -> Result<Vec<Target>, String> {
        let layout = match (&self.path_source, &task.item) {
            (PathSource::Home(record), _) => record.layout(task)?,
            (PathSource::HomeRun(record), _) => record.layout(task)?,
            (PathSource::Coordinator(templates), item) => {
                let templates = templates.of(task).ok_or("the job has no such step")?;
                let values = item.as_ref().map_or(&[][..], |item| &item.values);
                TaskLayout::new(templates, task.number, values)?
            }
        };
        let number = u32::try_from(task.number).map_err(|error| error.to_string())?;
        let outputs = task.result.iter().flat_map(|result| &result.outputs);
        let targets = outputs.map(|file| match as_path(&file.path) {
            name if has_failed(task) && !layout.is_log(name) => {
                Err(PathError::new(name, "the job declares no such log"))
            }
            _ => self.target(&layout, number, file, folders),
        });
        let targets = targets.collect::<Result<Vec<_>, _>>();
        let claimed = targets.and_then(|targets| {
            if matches!(self.path_source, PathSource::Home(_)) && self.true_paths {
                let inputs =
                    InputsAsRead::new(&task.input_digest, &layout, &self.base, started_unix_micros);
                self.check_unchanged(&targets, &inputs)?;
            }
            self.claim(&targets, number, started_unix_micros).map(|()| targets)
        });
        claimed.map_err(|error| describe(error, &self.base))
    }

    fn check_unchanged(&self, targets: &[Target], inputs: &InputsAsRead) -> Result<(), PathError> {
        for target in targets.iter().filter(|target| target.replaced_mode.is_some()) {
            if inputs.has_changed(target).at(&target.path)? {
                let problem = (self.wording)(Conflict::InputChangedSince);
                return Err(PathError::new(&target.path, problem));
            }
        }
        Ok(())
    }

    fn claim(
        &mut self,
        targets: &[Target],
        task: u32,
        started_unix_micros: i64,
    ) -> Result<(), PathError> {
        for target in targets.iter().filter(|target| target.replaced_mode.is_some()) {
            let newer = self.newer_jobs.objection(&target.as_delivered(), started_unix_micros);
            if let Some(job) = newer.at(&target.path)? {
                let conflict =
                    Conflict::NewerJobDelivered { job: (job != 0).then_some(JobId(job)) };
                return Err(PathError::new(&target.path, (self.wording)(conflict)));
            }
        }
        let mut files = targets.iter().filter(|target| target.file.content.is_some());
        files.try_for_each(|target| self.claims.note(&target.path, task).at(&target.path))
    }

    fn target(
        &self,
        layout: &TaskLayout,
        task: u32,
        file: &pb::File,
        folders: &mut Folders,
    ) -> Result<Target, PathError> {
        let name = checked_name(&file.path)?;
        let (output, rest) = layout
            .output_with(name)
            .filter(|(output, _)| !output.place.is_in_bucket())
            .ok_or_else(|| PathError::new(name, "the job declares no such output"))?;
        let (declared, rest) = match self.true_paths {
            true => (self.base.join(&output.place.origin), rest),
            false => (self.base.clone(), name),
        };
        if file.content.is_none() {
            let path = folders.ensure(&declared, rest)?;
            return Ok(Target { file: file.clone(), path, replaced_mode: None });
        }
        let path = match (rest.parent().zip(rest.file_name()), declared.file_name()) {
            (Some((parent, name)), _) => folders.ensure(&declared, parent)?.join(name),
            (None, Some(name)) => {
                folders.ensure(declared.parent().unwrap_or(&declared), rest)?.join(name)
            }
            (None, None) => return Err(PathError::new(declared, "a file cannot replace a folder")),
        };
        let replaced_mode = replaceable(&path).at(&path)?;
        if let Some(objection) =
            self.claims.objection(&path, task, replaced_mode.is_some(), &self.excludes).at(&path)?
        {
            return Err(PathError::new(path, (self.wording)(objection)));
        }
        Ok(Target { file: file.clone(), path, replaced_mode })
    }
}

pub fn describe(error: PathError, base: &Path) -> String {
    format!("cannot deliver {}", error.seen_from(base))
}

/// The permissions of the file at `path`, if there is one. A link is replaced, not written through.
fn replaceable(path: &Path) -> io::Result<Option<u32>> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => Ok(Some(metadata.mode() & 0o777)),
        Ok(metadata) if metadata.is_dir() => {
            Err(io::Error::other("a file cannot replace a folder"))
        }
        Ok(_) => Err(io::Error::other("what is there is not a regular file")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

impl Folders {
    /// Makes the folder `declared/chosen`, and returns its canonical path.
    fn ensure(&mut self, declared: &Path, chosen: &Path) -> Result<PathBuf, PathError> {
        // Folders come before what they hold, so the nearest one that is known is mostly the parent.
        let known = chosen.ancestors().find_map(|above| {
            let path = self.canonical.get(&(declared.into(), above.into()))?;
            Some((path.clone(), above.as_os_str().len()))
        });
        let (mut path, length) = match known {
            Some(known) => known,
            None => (self.ensure_declared(declared)?, 0),
        };
        let rest = as_path(&chosen.as_os_str().as_encoded_bytes()[length..]);
        for name in rest.iter().filter(|name| *name != "/") {
            path.push(name);
            self.ensure_plain(&path)?;
        }
        self.canonical.insert((declared.into(), chosen.into()), path.clone());
        Ok(path)
    }

    fn ensure_declared(&mut self, path: &Path) -> Result<PathBuf, PathError> {
        match (fs::canonicalize(path), path.parent().zip(path.file_name())) {
            (Ok(found), _) if found.is_dir() => Ok(found),
            (Ok(_), _) => Err(PathError::new(path, "a folder cannot replace a file")),
            (Err(error), Some((parent, name))) if error.kind() == ErrorKind::NotFound => {
                let path = self.ensure_declared(parent)?.join(name);
                self.ensure_plain(&path).map(|()| path)
            }
            (Err(error), _) => Err(PathError::new(path, error)),
        }
    }

    fn ensure_plain(&mut self, path: &Path) -> Result<(), PathError> {
        match fs::create_dir(path) {
            Ok(()) => {
                self.made.insert(path.to_owned());
                Ok(())
            }
            Err(error) => match fs::symlink_metadata(path) {
                Ok(found) if found.is_dir() => Ok(()),
                Ok(found) if found.is_symlink() => {
                    Err(PathError::new(path, "it is a symbolic link, which outputs do not follow"))
                }
                Ok(_) => Err(PathError::new(path, "a folder cannot replace a file")),
                Err(_) => Err(PathError::new(path, error)),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use tempfile::TempDir;

    use super::*;
    use crate::{history::History, record::recorded_for_test};

    fn item(value: &str) -> pb::Item {
        pb::Item { values: vec![Bytes::copy_from_slice(value.as_bytes())], ..Default::default() }
    }

    /// A job of items `a` and `b` with one `--out`. The folder is the record and the base alike.
    fn job(output: &'static str) -> (TempDir, Destinations) {
        let folder = tempfile::tempdir().unwrap();
        let spec = pb::JobSpec {
            stages: vec![pb::Stage { template: "true {}".into(), ..Default::default() }],
            files: Some(pb::Files { outputs: vec![output.into()], ..Default::default() }),
            ..Default::default()
        };
        let record = recorded_for_test(folder.path(), &spec, &[item("a"), item("b")]);
        let destinations = Destinations {
            path_source: PathSource::Home(record),
            base: folder.path().canonicalize().unwrap(),
            true_paths: true,
            claims: Claims::open(folder.path()).unwrap(),
            excludes: Excludes::default(),
            newer_jobs: NewerJobs::new(
                History::at(folder.path()),
                cluster_proto::ids::JobKey(1),
                0,
            ),
            wording: |conflict| format!("{conflict:?}"),
        };
        (folder, destinations)
    }

    fn plan(
        to: &mut Destinations,
        number: u64,
        value: &str,
        name: &str,
    ) -> Result<PathBuf, String> {
        let path = Bytes::copy_from_slice(name.as_bytes());
        let file = pb::File { path, content: Some(pb::Content::default()), ..Default::default() };
        let result = Some(pb::TaskResult {
            outputs: vec![file],
            ..pb::TaskResult::bare(pb::Outcome::new(pb::Cause::Succeeded, ""))
        });
        let task = pb::Task { number, item: Some(item(value)), result, ..Default::default() };
        to.plan(&task, 0, &mut Folders::default()).map(|mut targets| targets.remove(0).path)
    }

    #[test]
    fn a_name_that_the_job_did_not_declare_is_refused() {
        let (_folder, mut to) = job("out/{}.txt");
        assert_eq!(plan(&mut to, 1, "a", "out/a.txt"), Ok(to.base.join("out/a.txt")));
        for name in ["out/b.txt", "out/a.txt2", "other", "../a.txt", "/a.txt", "out/a.txt/../b"] {
            assert!(plan(&mut to, 1, "a", name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_task_that_failed_delivers_no_output_but_a_log() {
        let (_folder, mut to) = job("out");
        let failed = pb::TaskResult::bare(pb::Outcome::new(pb::Cause::Exited, ""));
        let outputs = vec![pb::File { path: "out".into(), ..Default::default() }];
        let result = Some(pb::TaskResult { outputs, ..failed });
        let task = pb::Task { number: 1, item: Some(item("a")), result, ..Default::default() };
        let refused = to.plan(&task, 0, &mut Folders::default()).err();
        assert!(refused.unwrap().contains("no such log"));
    }

    #[test]
    fn an_item_that_this_home_did_not_submit_is_refused() {
        let (_folder, mut to) = job("{}");
        for number in [0, 1, 3] {
            assert!(plan(&mut to, number, "c", "c").unwrap_err().contains("not the one"));
        }
    }

    #[test]
    fn only_the_declared_part_of_a_path_may_be_a_link() {
        let ((_folder, mut to), elsewhere) = (job("out"), tempfile::tempdir().unwrap());
        let elsewhere = elsewhere.path().canonicalize().unwrap();
        std::os::unix::fs::symlink(&elsewhere, to.base.join("out")).unwrap();
        std::os::unix::fs::symlink(&to.base, elsewhere.join("link")).unwrap();
        assert_eq!(plan(&mut to, 1, "a", "out/x"), Ok(elsewhere.join("x")));
        assert!(plan(&mut to, 1, "a", "out/link/x").unwrap_err().contains("symbolic link"));
    }

    #[test]
    fn a_file_belongs_to_the_first_task_that_wrote_it_even_in_a_later_process() {
        let (folder, mut to) = job("same");
        plan(&mut to, 1, "a", "same").unwrap();
        to.claims.save().unwrap();
        to.claims = Claims::open(folder.path()).unwrap();
        to.claims.refresh().unwrap();
        assert!(
            plan(&mut to, 2, "b", "same").unwrap_err().contains("WrittenBy { task: TaskNumber(1)")
        );
        assert!(plan(&mut to, 1, "a", "same").is_ok());
    }
}
