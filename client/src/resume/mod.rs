//! Decides what a resuming job skips: tasks whose key has a success, and whose files are intact.

mod edits;
mod load;
mod namesakes;
mod objects;
mod replaced;
mod standing;
mod verdict;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use cluster_proto::{
    ids::{JobId, JobKey, TaskNumber},
    pb,
    spec::Spec,
};
use cluster_task::{
    key::{Digest, Environment, Keys, TaskKey},
    layout::TaskLayout,
};

use self::{edits::Edits, objects::ObjectCheck, standing::Standing};
pub use self::{edits::wording, load::has_printed, replaced::check_objects, verdict::Verdict};
use crate::{
    Client, Error, Notice, RerunReason, Result,
    history::{History, JobEntry, Success},
    inputs::{Scanner, SharedFiles, digest},
};

pub struct Resume {
    client: Client,
    /// The job that it resumes, if that is known.
    earlier: Option<EarlierJob>,
    /// The new job's, like the two below.
    keys: Keys,
    files: pb::Files,
    directory: PathBuf,
    /// What the earlier job did, by each task's identity. Each success excuses only one task.
    done: Done,
    /// Tasks with inputs may be asked about twice.
    skipped: HashSet<u64>,
    /// Absent if the new job has no outputs, or this is a dry run.
    standing: Option<Standing>,
    edits: Edits,
    objects: ObjectCheck,
    /// As in [`JobEntry`].
    pub(crate) covers_namesakes: bool,
}

/// The job that another resumes, which is where to look for the output of skipped tasks.
#[derive(Clone, Copy, Debug)]
pub struct EarlierJob {
    pub id: JobId,
    pub is_removed: bool,
    /// Other jobs ran some of what counts as done.
    pub is_in_series: bool,
    /// Some of what counts as done is known to have written to standard output.
    pub has_printed: bool,
    pub(crate) key: JobKey,
    pub(crate) series: JobKey,
}

enum Done {
    /// Tasks without files differ only as their jobs do, so counting them is enough. There is one
    /// count for each shell, folder and environment that earlier jobs had.
    Counts(Vec<(Keys, HashMap<Digest, u32>)>),
    /// Oldest first.
    Successes(HashMap<Digest, Vec<Success>>),
}

impl Resume {
    /// Finds what the job named by `selector` has done, in the cluster of `source`. The other
    /// arguments are the new job's.
    pub async fn load(
        client: &Client,
        (source, selector): (&Client, &str),
        spec: &Spec,
        directory: PathBuf,
        environment: Environment,
    ) -> Result<Self> {
        let in_place = works_in_place(spec.wire());
        let (earlier, done) = load::what_is_done(source, selector, environment, in_place).await?;
        Self::new(client, Some(earlier), spec.wire(), directory, environment, done)
    }

    /// Finds what any of the caller's jobs with the new job's name has done, in the clusters of
    /// `sources`. There may be none.
    pub async fn load_namesakes(
        client: &Client,
        sources: &[Client],
        spec: &Spec,
        directory: PathBuf,
        environment: Environment,
    ) -> Result<Self> {
        let (earlier, done, edits) = namesakes::what_is_done(sources, spec, environment).await?;
        let resume = Self::new(client, earlier, spec.wire(), directory, environment, done)?;
        Ok(Self { covers_namesakes: spec.has_outputs(), edits, ..resume })
    }

    /// Carries on for a job whose submitter did not get to judge every task, or whose work in place
    /// another job has taken up since.
    pub(crate) fn inherited_by(
        client: &Client,
        job: &pb::Job,
        directory: PathBuf,
    ) -> Result<Option<Self>> {
        let (history, mut inherited) = (History::of(client), Vec::new());
        history.read_successes(JobKey(job.key), &mut 0, |success| {
            inherited.extend(success.inherited.then_some(success));
            Ok(())
        })?;
        let is_due = |spec: &&pb::JobSpec| !inherited.is_empty() || works_in_place(spec);
        let Some(spec) = job.spec.as_ref().filter(is_due) else { return Ok(None) };
        let entry = history.find_job(|entry| entry.key == job.key)?;
        if works_in_place(spec) {
            let series = entry.as_ref().map_or(JobKey(job.key), JobEntry::series);
            history.add_rest_of_series(series, JobKey(job.key), &mut inherited)?;
        }
        let started_unix_micros = entry.as_ref().map_or(0, |entry| entry.started_unix_micros);
        let environment = entry.and_then(|entry| entry.environment());
        let Some(environment) = environment.filter(|_| !inherited.is_empty()) else {
            return Ok(None);
        };
        let done = load::by_identity(inherited, environment);
        let resume = Self::new(client, None, spec, directory, environment, done)?;
        let standing = Some(Standing::new(client, JobKey(job.key), started_unix_micros));
        Ok(Some(Self { standing, ..resume }))
    }

    fn new(
        client: &Client,
        earlier: Option<EarlierJob>,
        spec: &pb::JobSpec,
        directory: PathBuf,
        environment: Environment,
        done: Done,
    ) -> Result<Self> {
        let (keys, files) =
            (Keys::new(spec, Some(environment))?, spec.files.clone().unwrap_or_default());
        let (client, skipped) = (client.clone(), HashSet::new());
        Ok(Self {
            client,
            earlier,
            keys,
            files,
            directory,
            done,
            skipped,
            standing: None,
            edits: Edits::default(),
            objects: ObjectCheck::new(spec),
            covers_namesakes: false,
        })
    }

    pub fn earlier(&self) -> Option<EarlierJob> {
        self.earlier
    }

    /// Gives the new job all the successes, so that none is forgotten if it too is interrupted.
    pub(crate) fn hand_on(&mut self, heir: &JobEntry) -> Result<()> {
        let job = JobKey(heir.key);
        let has_objects = |success: &Success| success.objects.is_some();
        match &self.done {
            Done::Successes(done)
                if !self.files.outputs.is_empty() || done.values().flatten().any(has_objects) =>
            {
                self.standing = Some(Standing::new(&self.client, job, heir.started_unix_micros));
                History::of(&self.client).add_successes(job, done.values().flatten())
            }
            _ => Ok(()),
        }
    }

    /// Judges a task of the new job. It reads the task's outputs, and so blocks.
    pub(crate) fn judge(&mut self, task: u64, item: &pb::Item, input_digest: &[u8]) -> Verdict {
        if self.skipped.contains(&task) {
            return Verdict::Done;
        }
        // An item that does not fit the templates fails when it runs.
        let Ok(key) = self.keys.of(task, item, digest::whole(input_digest)) else {
            return Verdict::New;
        };
        let verdict = match &mut self.done {
            Done::Counts(all) => {
                let mut verdict = Verdict::New;
                for (earlier, counts) in all {
                    let Some(left @ 1..) = counts.get_mut(&key.identity()) else { continue };
                    *left -= 1;
                    let reason = self.keys.difference(earlier).map(RerunReason::Changed);
                    let reason = reason.or_else(|| self.edits.objection(item));
                    verdict = reason.map_or(Verdict::Done, Verdict::RunAgain);
                    if verdict == Verdict::Done {
                        break;
                    }
                }
                verdict
            }
            Done::Successes(done) => {
                let success = done.get_mut(&key.identity()).and_then(Vec::pop);
                self.judge_with_files(task, item, key, input_digest, success)
            }
        };
        let number = TaskNumber(task);
        match &verdict {
            Verdict::Done => {
                self.skipped.extend((!input_digest.is_empty()).then_some(task));
                if let Some(doubt) = self.edits.take_doubt(number, item) {
                    self.client.notify(doubt);
                }
            }
            Verdict::RunAgain(reason) => {
                self.client.notify(Notice::TaskRunsAgain { task: number, reason: reason.clone() });
            }
            _ => {}
        }
        verdict
    }

    fn judge_with_files(
        &mut self,
        task: u64,
        item: &pb::Item,
        key: TaskKey,
        input_digest: &[u8],
        success: Option<Success>,
    ) -> Verdict {
        let Ok(layout) = &TaskLayout::new(&self.keys.templates, task, &item.values) else {
            return Verdict::New;
        };
        let (directory, in_place) = (&self.directory, self.files.in_place);
        let mut verdict = Verdict::New;
        if let Some(success) = &success {
            verdict =
                verdict::Task { key, input_digest, layout, directory, in_place }.judge(success);
            if verdict == Verdict::Done {
                let edit = self.edits.objection(item);
                let objects = || self.objects.objection(layout, success.objects.as_deref());
                verdict = edit.or_else(objects).map_or(verdict, Verdict::RunAgain);
            }
        }
        // If the record cannot be used, delivery says so, and replaces nothing.
        let Some(standing) = &mut self.standing else { return verdict };
        if let Some(success) = success.filter(|_| verdict == Verdict::Done) {
            match standing.claim_done(task as u32, (directory, layout), &success) {
                // Whichever of the two ends last will name the other.
                Ok(false) => verdict = Verdict::New,
                _ => return verdict,
            }
        }
        standing.claim_due(task as u32, layout).ok().flatten().map_or(verdict, Verdict::Barred)
    }

    /// For a dry run. It reads the shared files.
    pub fn preview(self) -> Result<ResumePreview> {
        let mut scanner = None;
        if !self.files.inputs.is_empty() || !self.files.shared.is_empty() {
            let (client, files) = (&self.client, &self.files);
            let scanner = scanner.insert(Scanner::new(&self.directory, files, client.wording()));
            let shared =
                SharedFiles::list(&self.directory, files).map_err(Error::SharedUnreadable)?;
            scanner.reserve_names(&shared);
            scanner.read_shared(&shared).map_err(Error::SharedUnreadable)?;
        }
        Ok(ResumePreview { resume: self, scanner })
    }
}

fn works_in_place(spec: &pb::JobSpec) -> bool {
    spec.files.as_ref().is_some_and(|files| files.in_place)
}

pub struct ResumePreview {
    resume: Resume,
    scanner: Option<Scanner>,
}

impl ResumePreview {
    /// Whether the job would skip a task. Ask in task order.
    pub fn skips(&mut self, task: u64, item: &pb::Item) -> bool {
        let digest = match &mut self.scanner {
            None => Some(bytes::Bytes::new()),
            Some(scanner) => TaskLayout::new(&self.resume.keys.templates, task, &item.values)
                .ok()
                .and_then(|layout| Some(scanner.read_task(&layout).ok()?.digest)),
        };
        digest.is_some_and(|digest| self.resume.judge(task, item, &digest) == Verdict::Done)
    }
}
