//! Users who change a job or retry one of its tasks, and what must follow from that.

use std::time::Duration;

use cluster_coordinator::engine::{Engine, Error};
use cluster_proto::pb::{self, Cause, JobState, settings::NodeLimit};
use tonic::Code;

use crate::{
    coordinator::{Crash, Request},
    faults::Fault,
    for_each_seed,
    history::{History, Run},
    millis,
    plan::JobPlan,
    submitter::{Submitter, Whim},
    world::{Step, World},
};

const LIMIT: Duration = Duration::from_secs(600);

impl Submitter {
    pub fn change(&mut self, engine: &mut Engine, settings: &pb::Settings) -> Result<(), Error> {
        if self.plan.spec.broadcast {
            return Ok(());
        }
        self.was_changed = true;
        match engine.change(&self.caller(), self.key, settings) {
            Err(Error::Refused(status)) if status.code() == Code::FailedPrecondition => Ok(()),
            changed => changed,
        }
    }

    pub fn retry_task(
        &mut self,
        engine: &mut Engine,
        history: &mut History,
        place: usize,
    ) -> Result<(), Error> {
        let job = self.job.as_ref().unwrap();
        let is_done = |task: &u64| self.results.get(task).is_some_and(|of| of.state().is_done());
        let undone = Vec::from_iter((1..=job.tasks.unwrap().total).filter(|task| !is_done(task)));
        let Some(&task) = undone.get(place % undone.len().max(1)) else { return Ok(()) };
        self.was_partly_retried = true;
        history.note_retry(job.key);
        let (job, round) = (job.key, job.round);
        engine.retry(
            &self.caller(),
            pb::RetryRequest { job, round, tasks: vec![task], settings: None },
        )
    }
}

impl World {
    /// Notes, just after a commit, which jobs have failed and which have been revived.
    pub fn note_fates(&mut self, engine: &mut Engine) {
        if self.users.iter().all(|user| user.plan.spec.earlier_jobs().next().is_none()) {
            return;
        }
        for index in 0..self.users.len() {
            let user = &mut self.users[index];
            let Ok(job) = engine.describe_progress(user.key) else { continue };
            user.has_failed |= job.finished && job.state() != JobState::Succeeded;
            let was_done = user.is_done();
            user.is_outdated = user.job.as_ref().is_some_and(|seen| seen.round != job.round);
            if was_done && user.is_outdated {
                self.schedule(self.now, Step::Request(Request::User(index)));
            }
        }
    }
}

/// Two hosts, whose coordinator crashes once at about this time.
fn crashing_world(seed: u64, about: Duration) -> World {
    let mut world = World::new(seed, &[4, 4]);
    world.is_thorough = true;
    (0..2).for_each(|host| world.start_agent(host));
    let when = if seed.is_multiple_of(2) { Crash::BeforeCommit } else { Crash::AfterCommit };
    let at = about + millis(world.rng.u64(..400));
    world.schedule(at, Step::Fault(Fault::CrashCoordinator(when, millis(50))));
    world
}

#[test]
fn once_a_change_is_answered_no_queued_task_starts_under_the_old_limit() {
    for_each_seed(0..12, |seed| {
        let mut world = crashing_world(seed, millis(500));
        let job = world.add_job(JobPlan::uniform(1_200, millis(10)));
        let settings = match seed % 3 {
            0 => pb::Settings { node_limit: Some(NodeLimit::TasksPerNode(1)), ..<_>::default() },
            1 => pb::Settings { max_running: Some(2), ..<_>::default() },
            _ => pb::Settings { memory_bytes: Some(5 << 30), ..<_>::default() },
        };
        world.run_until(LIMIT, |world| world.now > millis(500));
        world.inflict(Fault::Whim(0, Whim::Change(settings)));
        let is_heard = |world: &World| {
            let nodes = world.engine.iter().flat_map(|engine| engine.core.describe_nodes(""));
            world.users[0].whims.is_empty() && nodes.filter(|node| node.connected).count() == 2
        };
        world.run_until(LIMIT, is_heard);
        let reached = world.now + millis(5);
        world.finish(LIMIT);
        let runs = Vec::from_iter(world.history.runs_of(job));
        let later = Vec::from_iter(runs.iter().filter(|run| run.started > reached));
        assert!(later.len() > 100, "the job had ended by then");
        for run in later {
            let is_beside = |other: &&&Run| {
                (other.started..other.ended.unwrap().0).contains(&run.started)
                    && (seed % 3 == 1 || other.host == run.host)
            };
            let most = if seed % 3 == 1 { 2 } else { 1 };
            assert!(runs.iter().filter(is_beside).count() <= most, "{run:?} is one too many");
        }
    });
}

#[test]
fn what_a_job_has_learned_of_its_memory_outlasts_a_crash() {
    for_each_seed(0..8, |seed| {
        let mut world = crashing_world(seed, millis(200));
        let mut plan = JobPlan::uniform(100, millis(50));
        plan.tasks.iter_mut().for_each(|task| task.memory_bytes = 3 << 30);
        let (memory_bytes, max_memory_bytes) = (Some(1 << 30), Some(8 << 30));
        plan.spec.apply(&pb::Settings { memory_bytes, max_memory_bytes, ..<_>::default() });
        let job = world.add_job(plan);
        world.finish(LIMIT);
        assert_eq!(world.users[0].job.as_ref().unwrap().tasks.unwrap().succeeded, 100);
        let outgrew = |run: &&Run| run.ended.unwrap().1 == Cause::OutOfMemory;
        let wasted = world.history.runs_of(job).filter(outgrew).count();
        assert!((2..=32).contains(&wasted), "{wasted} attempts ran out of memory");
    });
}
