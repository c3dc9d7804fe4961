//! Does a history's steps to the real binary, and has the oracle judge each command.

use std::{
    fs::{self, File},
    io::{self, PipeWriter, Write},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{
    disk::{self, Files},
    oracle::{Oracle, Run, Turn},
    project::Project,
    recipe::{Recipe, Source},
    serial::Work,
    steps::{Action, Change, Command, Interruption, Moment, Step},
};
use crate::harness::*;

/// A moment may never come, as when a stream's rest holds the item. Any other is as good a test.
const LONGEST_WAIT_FOR_A_MOMENT: Duration = Duration::from_secs(1);

struct Job {
    name: String,
    detached: bool,
    /// Its submitter went away, so it may not have read all its inputs, and may never end.
    orphaned: bool,
}

/// A command that has begun.
struct Running {
    command: Command,
    process: Process,
    ready: Option<Vec<bool>>,
    /// The part of a stream that is still to be written.
    rest: Option<(PipeWriter, String)>,
}

pub struct Player<'a> {
    sandbox: &'a Sandbox,
    recipe: &'a Recipe,
    project: Project<'a>,
    oracle: Oracle<'a>,
    jobs: Vec<Job>,
    /// Counts commands, so that no name of a job or folder is used twice.
    turns: usize,
    transcript: &'a mut Vec<String>,
}

impl<'a> Player<'a> {
    pub fn new(sandbox: &'a Sandbox, recipe: &'a Recipe, transcript: &'a mut Vec<String>) -> Self {
        transcript.push(format!("JOB is {}", quoted(&recipe.arguments())));
        let (project, oracle) = (Project::new(sandbox, recipe), Oracle::new(recipe));
        Self { sandbox, recipe, project, oracle, jobs: Vec::new(), turns: 0, transcript }
    }

    /// Ends with a calm in which `--resume` must succeed, so that failing always would not pass.
    pub fn play(mut self, steps: &[Step]) {
        for step in steps {
            match *step {
                Step::Change(change) => self.change(change),
                Step::Run { command, back, interruption } => {
                    self.run(command, back, interruption);
                }
                Step::Cancel => {
                    self.jobs.len().checked_sub(1).into_iter().for_each(|job| self.cancel(job))
                }
                Step::AwaitEnd => self.await_end(),
            }
        }
        self.cancel_orphans();
        self.change(Change::Mend);
        let succeeded = self.run(Command::Submit { resume: true, detach: false }, 0, None);
        assert!(succeeded, "--resume failed although nothing was wrong");
    }

    fn change(&mut self, change: Change) {
        // Otherwise a task could see a pair of versions that were never on disk together.
        if matches!(change, Change::EditShared { .. }) {
            self.cancel_orphans();
        }
        self.transcript.push(format!("# {change:?}"));
        self.project.apply(change);
        let disk = self.disk();
        for job in (0..self.jobs.len()).filter(|&job| self.jobs[job].orphaned) {
            self.oracle.may_read(job, &disk);
        }
    }

    fn cancel(&mut self, job: usize) {
        self.transcript.push(format!("$ cluster cancel {}", self.jobs[job].name));
        self.sandbox.prints(&format!("cancel {}", self.jobs[job].name));
        self.jobs[job].orphaned = false;
    }

    fn cancel_orphans(&mut self) {
        for job in 0..self.jobs.len() {
            if self.jobs[job].orphaned {
                self.cancel(job);
            }
        }
    }

    fn await_end(&mut self) {
        self.project.steering.release();
        if let Some(Job { name, orphaned: false, .. }) = self.jobs.last() {
            self.transcript.push(format!("# {name} ends"));
            eventually("the job has ended", || self.sandbox.job(name)["finished"] == true);
        }
    }

    /// Returns whether the command exited 0.
    fn run(
        &mut self,
        mut command: Command,
        back: usize,
        interruption: Option<Interruption>,
    ) -> bool {
        self.turns += 1;
        if self.jobs.is_empty() && !matches!(command, Command::Submit { resume: false, .. }) {
            command = Command::Submit { resume: false, detach: false };
        }
        let earlier = self.jobs.len().saturating_sub(back + 1);
        let mut turn = Turn {
            job: earlier,
            before: self.disk(),
            folders: vec![String::new()],
            runs: Vec::new(),
        };
        if command == Command::Retry {
            if self.sandbox.job(&self.jobs[earlier].name)["finished"] != true {
                self.cancel(earlier);
            }
            self.oracle.retry(earlier, &tasks(self.sandbox, &self.jobs[earlier]), &turn.before);
        }
        match (interruption.map(|it| it.moment), command) {
            (Some(Moment::Held(item)), _) => self.project.steering.hold(item),
            (
                _,
                Command::Fetch | Command::FetchElsewhere | Command::Submit { detach: true, .. },
            ) => {}
            _ => self.project.steering.release(),
        }
        let mut running = self.begin(command, &mut turn);
        let signalled = interruption.is_some_and(|it| self.interrupt(it, &mut running, &mut turn));
        let run = self.finish(running);
        let succeeded = run.succeeded;
        turn.runs.insert(0, run);

        let is_submit = matches!(command, Command::Submit { .. });
        if is_submit && !succeeded && self.sandbox.job(&self.jobs[turn.job].name).is_null() {
            self.jobs.pop();
            self.oracle.withdraw();
            return false;
        }
        if is_submit || command == Command::Retry {
            let job = &mut self.jobs[turn.job];
            job.orphaned =
                !succeeded && (signalled || self.sandbox.job(&job.name)["finished"] != true);
        }
        self.oracle.judge(&turn, &|job| tasks(self.sandbox, &self.jobs[job]));
        succeeded
    }

    /// Returns whether it sent a signal.
    fn interrupt(
        &mut self,
        interruption: Interruption,
        running: &mut Running,
        turn: &mut Turn,
    ) -> bool {
        let (start, process) = (Instant::now(), &mut running.process);
        eventually("the moment has come", || {
            let has_come = match interruption.moment {
                Moment::Start => true,
                Moment::Held(_) => self.project.steering.is_holding_a_task(),
                Moment::FirstOutput => !process.stdout().is_empty() || self.disk() != turn.before,
            };
            has_come || process.has_exited() || start.elapsed() > LONGEST_WAIT_FOR_A_MOMENT
        });
        thread::sleep(interruption.delay);
        self.transcript.push(format!("# {interruption:?}"));
        let name = self.jobs[turn.job].name.clone();
        // There may be no such job or task yet.
        let cancel =
            |task: &str| drop(self.sandbox.begin(&format!("cancel {name} {task}")).finish());
        match interruption.action {
            Action::Signal(_) if process.has_exited() => return false,
            Action::Signal(signal) => {
                process.signal(signal);
                return true;
            }
            Action::Cancel => cancel(""),
            Action::CancelTask(task) => cancel(&task.to_string()),
            Action::Beside(command) => {
                let beside = self.begin(command, turn);
                thread::sleep(interruption.delay);
                self.project.steering.release();
                end_stream(running);
                turn.runs.push(self.finish(beside));
            }
        }
        self.project.steering.release();
        false
    }

    fn begin(&mut self, command: Command, turn: &mut Turn) -> Running {
        // A job remembers the `-k` of its submitter.
        let is_detached = self.jobs.get(turn.job).is_some_and(|job| job.detached);
        let printing = if is_detached { self.recipe.printing() } else { "" };
        let line = match command {
            Command::Submit { resume, detach } => return self.submit(resume, detach, turn),
            Command::Wait => format!("wait{printing}"),
            Command::Retry => format!("retry{printing}"),
            Command::Fetch => "fetch".to_owned(),
            Command::FetchToImpossibleFolder => "fetch --to shared/below".to_owned(),
            Command::FetchElsewhere => {
                turn.folders.push(format!("fetched{}/", self.turns));
                format!("fetch --to fetched{}", self.turns)
            }
        };
        let job = &self.jobs[turn.job];
        let ready = (!matches!(command, Command::Wait | Command::Retry)).then(|| {
            tasks(self.sandbox, job).iter().map(|task| task["state"] == "succeeded").collect()
        });
        let line = format!("{line} {}", job.name);
        self.transcript.push(format!("$ cluster {line}"));
        Running { command, process: self.sandbox.begin(&line), ready, rest: None }
    }

    /// With `resume`, of the turn's job. The new job then takes its place in the turn.
    fn submit(&mut self, resume: bool, detach: bool, turn: &mut Turn) -> Running {
        let (name, work) = (format!("job{}", self.turns), self.project.work());
        let mut line = format!("submit --name {name} --env WORD={}", self.project.word);
        if resume {
            line += &format!(" --resume {}", self.jobs[turn.job].name);
        }
        line += if detach { " --detach" } else { self.recipe.printing() };
        let items: Vec<_> = work.iter().map(|work| work.item).collect();
        self.transcript.push(format!("$ cluster {line} JOB  # {items:?}"));

        let mut command = self.sandbox.line(&line);
        command.arg(format!("--env=STEERING={}", self.project.steering.script().display()));
        command.args(self.recipe.arguments());
        let records: Vec<String> = work.iter().map(|work| self.record(work)).collect();
        let mut rest = None;
        if self.recipe.source == Source::Arguments {
            command.args(items);
        } else if self.recipe.streamed {
            // Half of the largest input fits a pipe, so this does not block.
            let (reader, mut writer) = io::pipe().unwrap();
            let (first, second) = records.split_at(records.len().div_ceil(2));
            writer.write_all(first.concat().as_bytes()).unwrap();
            command.stdin(reader);
            rest = Some((writer, second.concat()));
        } else {
            let list = self.sandbox.home().with_file_name(&name);
            fs::write(&list, records.concat()).unwrap();
            command.stdin(File::open(list).unwrap());
        }
        self.oracle.submit(work, resume, &turn.before);
        turn.job = self.jobs.len();
        self.jobs.push(Job { name, detached: detach, orphaned: false });
        let process = Process::spawn(&mut command);
        Running { command: Command::Submit { resume, detach }, process, ready: None, rest }
    }

    /// What stands for a task on standard input.
    fn record(&self, work: &Work) -> String {
        match self.recipe.source {
            Source::Blocks => work.stdin.clone(),
            Source::Lines => format!("{}\n", self.recipe.commands(work.item, work.number)[0]),
            Source::List if self.recipe.empty_cell => format!("{},\n", work.item),
            Source::List | Source::Arguments => format!("{}\n", work.item),
        }
    }

    fn finish(&mut self, mut running: Running) -> Run {
        end_stream(&mut running);
        let Running { command, process, ready, .. } = running;
        let output = process.finish();
        let disk = self.disk();
        let stderr: String =
            text(&output.stderr).lines().map(|line| format!("\n    {line}")).collect();
        self.transcript.push(format!("  {command:?} ended with {}{stderr}", output.status));
        assert_ne!(output.status.code(), Some(101), "{command:?} panicked");
        Run {
            command,
            succeeded: output.status.success(),
            saw_end: matches!(output.status.code(), Some(0 | 1)),
            stdout: text(&output.stdout),
            ready,
            disk,
        }
    }

    fn disk(&self) -> Files {
        disk::read(&self.sandbox.path(""))
    }
}

/// Its reader may be dead by now.
fn end_stream(running: &mut Running) {
    if let Some((mut writer, rest)) = running.rest.take() {
        writer.write_all(rest.as_bytes()).ok();
    }
}

/// Empty while there is no such job.
fn tasks(sandbox: &Sandbox, job: &Job) -> Vec<Value> {
    let output = sandbox.begin(&format!("tasks {} --json", job.name)).finish();
    text(&output.stdout).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn quoted(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap()
}
