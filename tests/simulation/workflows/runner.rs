//! A user who runs the workflow until it succeeds, edits something, and runs it again.
//!
//! Like the real client it believes only replies, and repeats a call whose reply was lost.

use std::collections::BTreeMap;

use cluster_coordinator::engine::{Engine, Error};
use cluster_proto::{
    identity::{Caller, Role},
    ids::{AttemptId, JobKey},
    pb::{self, BlobUse, JobState},
};
use fastrand::Rng;

use super::{Workflow, project::files};
use crate::disk::{Disk, reservation};

const SUCCESSES: u32 = 4;

pub struct Runner {
    rng: Rng,
    key: JobKey,
    /// The coordinator that it last attended, by number of starts.
    attended: u32,
    /// The present run, as last seen.
    pub job: Option<pb::Job>,
    position: pb::WatchRequest,
    /// The tasks whose files it has saved and not yet heard to be freed, with their sequences.
    saved: BTreeMap<u64, u64>,
    /// Once it is over, it is retried instead of run anew.
    retries: bool,
    successes: u32,
}

impl Runner {
    pub fn new(seed: u64) -> Self {
        Self::of(JobKey(1), Rng::with_seed(seed), 0)
    }

    fn of(key: JobKey, mut rng: Rng, successes: u32) -> Self {
        let position = pb::WatchRequest { job: key.0, ..Default::default() };
        let (retries, saved) = (rng.bool(), BTreeMap::new());
        Self { rng, key, attended: 0, job: None, position, saved, retries, successes }
    }

    pub fn is_done(&self) -> bool {
        self.successes == SUCCESSES
    }
}

impl Workflow {
    /// Makes this turn's calls.
    pub fn call(&mut self, engine: &mut Engine, starts: u32, disk: &Disk) -> Result<(), Error> {
        let caller = Caller::Member { name: "ada".to_owned(), role: Role::User };
        let Self { runner, project, .. } = self;
        let key = runner.key;
        let Some(job) = &runner.job else {
            let spec = Some(project.spec());
            let request = pb::SubmitRequest { key: key.0, spec, items: Vec::new(), open: true };
            return engine.submit(&caller, key, request).map(drop);
        };
        if std::mem::replace(&mut runner.attended, starts) != starts {
            engine.attend(&caller, pb::AttendRequest { job: key.0, ..Default::default() })?;
        }
        if job.open || job.cut_short {
            let page = Some(project.page());
            return engine.add_to_run(
                &caller,
                pb::AddToRunRequest { job: key.0, number: 0, page, last: true },
            );
        }
        for source in engine.describe_progress(key)?.wanted_sources {
            let owner = AttemptId { job: key, task: 0, attempt: 0 };
            let blobs = [(source.content.as_ref().unwrap(), BlobUse::Input)];
            disk.upload(engine, &caller, &reservation(owner, blobs))?;
        }
        if !runner.saved.is_empty() {
            let (tasks, sequences) = runner.saved.iter().unzip();
            engine.collect(
                &caller,
                pb::CollectRequest { job: key.0, tasks, sequences, ..Default::default() },
            )?;
        } else if job.finished && job.state() == JobState::Failed && runner.retries {
            engine.retry(
                &caller,
                pb::RetryRequest { job: key.0, round: job.round, ..Default::default() },
            )?;
        }
        Ok(())
    }

    /// Takes the replies, saves what has come home, and goes on to the next run if this one is over.
    pub fn hear(&mut self, engine: &mut Engine, disk: &Disk, may_fail: bool) {
        let Self { runner, project, .. } = self;
        runner.saved.clear();
        loop {
            let page = engine.watch(&mut runner.position).unwrap();
            for task in page.response.tasks.iter().filter(|task| !task.collected) {
                let outputs = &task.result.as_ref().unwrap().outputs;
                let is_there = |file: &pb::File| disk.has(file.content.as_ref().unwrap());
                assert!(outputs.iter().all(is_there), "a result's bytes are gone: {task:?}");
                project.disk.extend(files(outputs));
                runner.saved.extend((!outputs.is_empty()).then_some((task.number, task.sequence)));
            }
            runner.job = page.response.job;
            if !page.more {
                break;
            }
        }
        let job = runner.job.as_ref().unwrap();
        if !job.finished || job.cut_short || !runner.saved.is_empty() {
            return;
        }
        assert_eq!(job.uncollected, 0, "{job:?}");
        if job.state() == JobState::Succeeded {
            let counts = job.tasks.unwrap();
            assert_eq!(counts.succeeded + counts.skipped, counts.total);
            project.check_results();
            project.edit(&mut runner.rng);
            runner.successes += 1;
        } else {
            assert!(may_fail, "a run failed with no fault: {job:?}");
            if runner.retries && job.state() == JobState::Failed {
                return;
            }
        }
        *runner = Runner::of(JobKey(runner.key.0 + 1), runner.rng.fork(), runner.successes);
    }
}
