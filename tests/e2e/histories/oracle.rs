//! What each command may leave behind, and what it must have done if it exits 0.
//!
//! `submit` is held to the serial run outright. A later command on the same job may leave out
//! only what an earlier one was seen to print or deliver, or what a newer job has replaced.

use std::{collections::BTreeMap, rc::Rc};

use serde_json::Value;

use super::{
    disk::{Files, abridged, is_partial},
    recipe::{Output, Recipe, Source},
    serial::{Outcome, Serial, Work},
    steps::Command,
};

struct Task {
    work: Work,
    /// One for each state of its inputs that it may have read. None if they were missing.
    outcomes: Vec<Rc<Outcome>>,
    /// Those of its earlier rounds, whose logs a retry may yet deliver.
    earlier: Vec<Rc<Outcome>>,
    /// The current round of the job is to run it.
    in_round: bool,
    /// Its files were once in place. What the user does to them afterwards is not the job's affair.
    delivered: bool,
    printed: bool,
}

impl Task {
    /// `folders` are prefixes of paths.
    fn is_on(&self, disk: &Files, folders: &[String]) -> bool {
        let is_in = |outcome: &Outcome, folder: &str| {
            outcome
                .files
                .iter()
                .all(|(path, text)| disk.get(&format!("{folder}{path}")) == Some(text))
        };
        self.outcomes.iter().any(|outcome| folders.iter().any(|folder| is_in(outcome, folder)))
    }

    fn logs(&self) -> impl Iterator<Item = (&String, &String)> {
        self.outcomes.iter().chain(&self.earlier).flat_map(|outcome| &outcome.logs)
    }

    fn files(&self) -> impl Iterator<Item = (&String, &String)> {
        self.outcomes.iter().flat_map(|outcome| &outcome.files)
    }
}

struct Job {
    tasks: Vec<Task>,
    resumes: bool,
    retried: bool,
    fetched_elsewhere: bool,
    /// What its killed deliveries left.
    partial_files: Vec<String>,
}

/// A command that has ended.
pub struct Run {
    pub command: Command,
    pub succeeded: bool,
    /// No signal ended it, and it met no error but those of tasks.
    pub saw_end: bool,
    pub stdout: String,
    /// For a fetch, which does not wait: the tasks that had succeeded before it began.
    pub ready: Option<Vec<bool>>,
    /// The working folder as it ended.
    pub disk: Files,
}

/// One command on a job, or two at once.
pub struct Turn {
    pub job: usize,
    pub before: Files,
    /// The true place, which is empty, and that of any `fetch --to`.
    pub folders: Vec<String>,
    /// The first began first, and ended last.
    pub runs: Vec<Run>,
}

/// Gives what `cluster tasks` says of a job.
pub type ListTasks<'a> = &'a dyn Fn(usize) -> Vec<Value>;

pub struct Oracle<'a> {
    recipe: &'a Recipe,
    serial: Serial<'a>,
    jobs: Vec<Job>,
    /// The last job that changed each file or skipped its task, and what it left there.
    writers: BTreeMap<String, (usize, String)>,
}

impl<'a> Oracle<'a> {
    pub fn new(recipe: &'a Recipe) -> Self {
        Self { recipe, serial: Serial::new(recipe), jobs: Vec::new(), writers: BTreeMap::new() }
    }

    pub fn submit(&mut self, work: Vec<Work>, resumes: bool, disk: &Files) {
        let task = |work| Task {
            work,
            outcomes: Vec::new(),
            earlier: Vec::new(),
            in_round: true,
            delivered: false,
            printed: false,
        };
        self.jobs.push(Job {
            tasks: work.into_iter().map(task).collect(),
            // Work in place is skipped whichever job of the series has done it.
            resumes: resumes || self.recipe.output == Output::InPlace,
            retried: false,
            fetched_elsewhere: false,
            partial_files: Vec::new(),
        });
        self.may_read(self.jobs.len() - 1, disk);
    }

    /// The last submitter was stopped before there was a job.
    pub fn withdraw(&mut self) {
        self.jobs.pop();
    }

    /// What did not succeed runs again on fresh inputs, unless it only needs delivering.
    pub fn retry(&mut self, job: usize, listed: &[Value], disk: &Files) {
        self.jobs[job].retried = true;
        for (index, task) in self.jobs[job].tasks.iter_mut().enumerate() {
            let cause = listed.get(index).and_then(|task| task["cause"].as_str());
            task.in_round = !matches!(cause, Some("succeeded" | "skipped" | "undelivered"));
            if task.in_round {
                task.earlier.append(&mut task.outcomes);
                (task.delivered, task.printed) = (false, false);
            }
        }
        self.may_read(job, disk);
    }

    /// The job's tasks may see their inputs as they are now.
    pub fn may_read(&mut self, job: usize, disk: &Files) {
        for task in &mut self.jobs[job].tasks {
            task.outcomes.extend(self.serial.outcome(&task.work, disk));
        }
    }

    pub fn judge(&mut self, turn: &Turn, list: ListTasks) {
        self.check_changes(turn);
        for run in turn.runs.iter().filter(|run| run.succeeded) {
            match run.command {
                Command::Submit { detach: true, .. } => {}
                Command::Submit { .. } | Command::Wait | Command::Retry => {
                    self.check_files(turn, run);
                    self.check_stdout(turn, run, list);
                }
                _ => self.check_files(turn, run),
            }
        }
        self.check_partial_files(turn);
        self.check_logs(turn, list);

        let last = &turn.runs[0];
        if matches!(last.command, Command::Submit { resume: true, .. }) {
            let tasks = self.jobs[turn.job].tasks.iter().zip(list(turn.job));
            let skipped = tasks.filter(|(_, listed)| listed["state"] == "skipped");
            for (path, _) in skipped.flat_map(|(task, _)| task.files()) {
                let left = last.disk.get(path).map(|text| (turn.job, text.clone()));
                self.writers.extend(left.map(|left| (path.clone(), left)));
            }
        }
        // It neither delivers nor skips, so whatever is on disk came from another job.
        let only_stored = last.command == Command::Submit { resume: false, detach: true };
        for task in &mut self.jobs[turn.job].tasks {
            task.printed |= turn.runs.iter().any(|run| printed(task, run));
            if !only_stored || turn.runs.len() > 1 {
                task.delivered |= task.is_on(&last.disk, &turn.folders);
            }
        }
    }

    /// Whatever its exit status, a command writes only whole outputs of its job, and none over a
    /// newer job's.
    fn check_changes(&mut self, turn: &Turn) {
        let (job, after) = (&self.jobs[turn.job], &turn.runs[0].disk);
        for path in turn.before.keys() {
            assert!(after.contains_key(path) || is_partial(path), "{path} was deleted");
        }
        for (path, text) in after {
            if is_partial(path) || turn.before.get(path) == Some(text) {
                continue;
            }
            let is_this = |(name, contents): (&String, &String)| {
                contents == text
                    && turn.folders.iter().any(|folder| *path == format!("{folder}{name}"))
            };
            let is_output =
                job.tasks.iter().flat_map(|task| task.files().chain(task.logs())).any(is_this);
            assert!(is_output, "no serial run gives {path} this: {:?}", abridged(text));
            if let Some((writer, left)) =
                self.writers.insert(path.clone(), (turn.job, text.clone()))
            {
                let was_newer = writer > turn.job && turn.before.get(path) == Some(&left);
                assert!(!was_newer || job.retried, "{path} of a newer job was replaced");
            }
        }
    }

    fn check_files(&self, turn: &Turn, run: &Run) {
        for (index, task) in self.jobs[turn.job].tasks.iter().enumerate() {
            if run.ready.as_ref().is_some_and(|ready| ready.get(index) != Some(&true)) {
                continue;
            }
            let is_right = if is_due(task, run) {
                let folders =
                    if run.command == Command::Retry { &turn.folders } else { &turn.folders[..1] };
                task.is_on(&run.disk, folders)
            } else {
                let untouched =
                    task.files().all(|(path, _)| turn.before.get(path) == run.disk.get(path));
                task.is_on(&run.disk, &turn.folders)
                    || untouched && (task.delivered || self.is_replaced(turn.job, task))
            };
            let found = |(path, _): (&String, _)| {
                (path.clone(), run.disk.get(path).map(|text| abridged(text)))
            };
            assert!(
                is_right,
                "{:?} exited 0, but the files of task {} are {:?}",
                run.command,
                index + 1,
                task.files().map(found).collect::<BTreeMap<_, _>>()
            );
        }
    }

    /// A submitter that stays to the end has the log of each task that ran to its own.
    fn check_logs(&self, turn: &Turn, list: ListTasks) {
        let [run] = &turn.runs[..] else { return };
        let stayed = run.saw_end && matches!(run.command, Command::Submit { detach: false, .. });
        if !(self.recipe.log && stayed) {
            return;
        }
        for (task, listed) in self.jobs[turn.job].tasks.iter().zip(list(turn.job)) {
            let has_run = matches!(listed["cause"].as_str(), Some("succeeded" | "exited"));
            let is_there = task.logs().any(|(path, text)| run.disk.get(path) == Some(text));
            assert!(!has_run || is_there, "the log of task {} is not there", task.work.number);
        }
    }

    /// Whether a job that ran later has delivered to one of the task's paths.
    fn is_replaced(&self, job: usize, task: &Task) -> bool {
        let jobs = self.jobs.iter().enumerate();
        let later = jobs.filter(|(index, other)| *index > job || *index < job && other.retried);
        let delivered = later.flat_map(|(_, other)| &other.tasks).filter(|other| other.delivered);
        delivered.flat_map(Task::files).any(|(path, _)| task.files().any(|(own, _)| own == path))
    }

    fn check_partial_files(&mut self, turn: &Turn) {
        let (job, last) = (&mut self.jobs[turn.job], &turn.runs[0]);
        let is_new = |path: &&String| is_partial(path) && !turn.before.contains_key(*path);
        job.partial_files.extend(last.disk.keys().filter(is_new).cloned());
        job.fetched_elsewhere |= turn.folders.len() > 1;
        let followed = matches!(
            last.command,
            Command::Submit { detach: false, .. } | Command::Wait | Command::Retry
        );
        if last.succeeded && followed && !job.fetched_elsewhere {
            let left = job.partial_files.iter().find(|path| last.disk.contains_key(*path));
            assert!(left.is_none(), "{:?} exited 0, but left {left:?}", last.command);
        }
    }

    fn check_stdout(&self, turn: &Turn, run: &Run, list: ListTasks) {
        let (job, command) = (&self.jobs[turn.job], run.command);
        if !self.recipe.prints {
            return assert!(run.stdout.is_empty(), "{command:?} printed {:?}", run.stdout);
        }
        let shown = split_into_tasks(&run.stdout, &job.tasks);
        assert!(
            !self.recipe.keep_order || shown.is_sorted(),
            "{command:?} printed {shown:?} under -k"
        );
        let mut listed = None;
        for (index, task) in
            job.tasks.iter().enumerate().filter(|(index, _)| !shown.contains(index))
        {
            let may_be_left_out = match (self.recipe.source, command) {
                (Source::Blocks, Command::Submit { .. }) => false,
                // `--pipe` keeps no copy of what was printed.
                (Source::Blocks, _) => {
                    task.printed || turn.runs.iter().any(|run| printed(task, run))
                }
                (_, Command::Retry) if !task.in_round => true,
                _ => {
                    job.resumes
                        && listed.get_or_insert_with(|| list(turn.job))[index]["state"] == "skipped"
                        && self.was_done_before(turn.job, task, list)
                }
            };
            assert!(
                may_be_left_out,
                "{command:?} exited 0 without the output of task {}",
                index + 1
            );
        }
    }

    /// Files answer for a task that has them. For any other, the output must be in another job.
    fn was_done_before(&self, job: usize, task: &Task, list: ListTasks) -> bool {
        let is_same = |other: &Task| other.outcomes.iter().any(|one| task.outcomes.contains(one));
        let has_it = |(index, other): (usize, &Job)| {
            let position = other.tasks.iter().position(is_same).filter(|_| index != job);
            position
                .is_some_and(|at| list(index).get(at).is_some_and(|it| it["state"] == "succeeded"))
        };
        self.recipe.output != Output::Nothing || self.jobs.iter().enumerate().any(has_it)
    }
}

/// Whether this very command was to run the task, or to find that it is done.
fn is_due(task: &Task, run: &Run) -> bool {
    matches!(run.command, Command::Submit { .. }) || run.command == Command::Retry && task.in_round
}

fn printed(task: &Task, run: &Run) -> bool {
    task.outcomes.iter().any(|outcome| run.stdout.contains(&outcome.stdout))
}

/// The tasks whose outputs make up `stdout`, each whole and at most once.
fn split_into_tasks(mut stdout: &str, tasks: &[Task]) -> Vec<usize> {
    let mut shown = Vec::new();
    while !stdout.is_empty() {
        let strip = |(index, task): (usize, &Task)| {
            let rest =
                task.outcomes.iter().find_map(|outcome| stdout.strip_prefix(&outcome.stdout));
            Some((index, rest.filter(|_| !shown.contains(&index))?))
        };
        let Some((index, rest)) = tasks.iter().enumerate().find_map(strip) else {
            panic!("after tasks {shown:?} (from 0), no serial run prints {:?}", abridged(stdout));
        };
        shown.push(index);
        stdout = rest;
    }
    shown
}
