//! Runs a stage's command: a simple line pipeline by pipeline, with the worker in bash's place,
//! and any other through the shell.
//!
//! At the least trouble, such as a missing program or a file that will not open, bash is handed
//! the rest of the line. It then deals with that in its own words, and with its own exit status.

use std::{
    ffi::CString,
    fs::File,
    io::PipeReader,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::{Duration, Instant},
};

use cluster_task::{
    line::{Command, Line},
    template::quote,
};
use rustix::process::Pid;

use super::{
    Worker,
    environment::variable,
    image::Container,
    job::{Job, as_path},
    redirections::Streams,
    signal_message::signal_message,
    start::{Launcher, NotStarted, Wiring, directories, find_program},
    wire,
};
use crate::sys::{self, ProcessGroup};

/// As a script's last command, it keeps bash from becoming the program before it.
const STAY: &[u8] = b"; exit";

pub struct Execution<'a> {
    launcher: Launcher<'a>,
    pub began: Instant,
    /// Whether the command has a `>(`.
    pub has_substitution: bool,
    /// Why the rest of the line could not be started, even by the shell.
    pub failure: Option<NotStarted>,
    /// While the worker stands for the shell: the line, and the pipeline that runs.
    place: Option<(Line<'a>, usize)>,
    /// That pipeline's processes, or else the one process whose end is the command's.
    members: Vec<(Pid, Option<ExitStatus>)>,
    /// Bash looks a name up only once in a line, whatever happens to `PATH`'s folders later.
    remembered: Vec<(Vec<u8>, CString)>,
    was_interrupted: bool,
    script_file: Option<File>,
}

impl<'a> Execution<'a> {
    pub fn start(
        job: &'a Job,
        stage: &wire::Stage,
        script: &'a [u8],
        worker: &mut Worker,
    ) -> Result<Self, NotStarted> {
        let (direct, pipefail) = (job.direct.as_ref(), job.templates.use_pipefail());
        let line = direct.and_then(|direct| direct.line(script, pipefail, &job.environment));
        let mut this = Self {
            launcher: Launcher::new(job, stage)?,
            began: Instant::now(),
            has_substitution: line.is_none() && script.windows(2).any(|pair| pair == b">("),
            failure: None,
            place: None,
            members: Vec::new(),
            remembered: Vec::new(),
            was_interrupted: false,
            script_file: None,
        };
        if line.as_ref().is_some_and(|line| !line.replaces_shell(0)) {
            // What the worker was sent before was not meant for this line.
            sys::take_signals(&worker.signals);
        }
        if line.and_then(|line| this.start_pipeline(line, 0, worker).ok()).is_none() {
            this.hand_to_shell(job.templates.for_shell(script.to_vec()), worker)?;
        }
        Ok(this)
    }

    /// Standard output and error.
    pub fn readers(&self) -> &[PipeReader; 2] {
        &self.launcher.readers
    }

    /// How long processes that outlive the command are left alone at first.
    pub fn tidying_time(&self) -> Duration {
        self.launcher.job.container.as_ref().map_or(Duration::ZERO, Container::tidying_time)
    }

    pub fn stands_for_shell(&self) -> bool {
        self.place.is_some()
    }

    /// Whether that was the last process to wait for, so that it is time for [`Self::go_on`].
    pub fn note_end(&mut self, pid: Pid, status: ExitStatus) -> bool {
        let member = self.members.iter_mut().find(|member| **member == (pid, None));
        member.map(|member| member.1 = Some(status)).is_some()
            && self.members.iter().all(|(_, status)| status.is_some())
    }

    /// A signal for the worker is one for the shell that it stands for, as from `kill 0`. Gives the
    /// command's status if that ends it.
    pub fn note_signal(&mut self, signal: i32) -> Option<ExitStatus> {
        // Bash leaves it to its pipeline whether an interrupt is fatal.
        self.was_interrupted |= signal == libc::SIGINT;
        (self.stands_for_shell() && signal != libc::SIGINT).then(|| ExitStatus::from_raw(signal))
    }

    /// Nothing more of the line starts.
    pub fn abandon_line(&mut self) {
        if self.place.take().is_some() {
            self.members.clear();
        }
    }

    /// What bash would say of the pipeline that has ended.
    pub fn signal_message(&self) -> Option<Vec<u8>> {
        let (line, index) = self.place.as_ref()?;
        let status = Some(self.status()).filter(|status| status.signal().is_some())?;
        let members = self.members.iter().filter_map(|&(pid, status)| Some((pid, status?)));
        signal_message(&line.pipelines[*index].commands, &members.collect::<Vec<_>>(), status)
    }

    /// Starts what follows the pipeline that has ended, or else gives the command's status.
    pub fn go_on(&mut self, worker: &mut Worker) -> Option<ExitStatus> {
        let status = self.status();
        self.members.clear();
        let Some((line, index)) = self.place.take() else { return Some(status) };
        if std::mem::take(&mut self.was_interrupted) && status.signal() == Some(libc::SIGINT) {
            return Some(status);
        }
        let Some(next) = line.next(index, status.success()) else {
            let exit = |signal| ExitStatus::from_raw((128 + signal) << 8);
            return Some(status.signal().map_or(status, exit));
        };
        if let Err(line) = self.start_pipeline(line, next, worker) {
            let ends_in_shell = !line.replaces_shell(line.pipelines.len() - 1);
            let option: &[u8] = if line.pipefail { b"set -o pipefail && " } else { b"" };
            let end = if ends_in_shell { STAY } else { b"" };
            let script = [option, &self.reminders(), line.pipelines[next].rest, end].concat();
            self.failure = self.hand_to_shell(script, worker).err();
        }
        None
    }

    fn status(&self) -> ExitStatus {
        let pipefail = self.place.as_ref().is_some_and(|(line, _)| line.pipefail);
        let mut statuses = self.members.iter().rev().filter_map(|(_, status)| *status);
        statuses.find(|status| !pipefail || !status.success()).unwrap_or_default()
    }

    fn hand_to_shell(&mut self, script: Vec<u8>, worker: &mut Worker) -> Result<(), NotStarted> {
        let wiring = Wiring { stdio: self.launcher.stdio(), group: ProcessGroup::Own };
        let (pid, file) = self.launcher.spawn_shell(&mut worker.spawner, script, wiring)?;
        self.members.push((pid, None));
        self.script_file = file;
        Ok(())
    }

    /// Gives the line back if nothing of the pipeline has started.
    fn start_pipeline(
        &mut self,
        line: Line<'a>,
        index: usize,
        worker: &mut Worker,
    ) -> Result<(), Line<'a>> {
        let (commands, replaces_shell) =
            (&line.pipelines[index].commands, line.replaces_shell(index));
        if self.spawn_all(commands, replaces_shell, worker).is_none() {
            return Err(line);
        }
        self.place = (!replaces_shell).then_some((line, index));
        Ok(())
    }

    fn spawn_all(
        &mut self,
        commands: &[Command],
        replaces_shell: bool,
        worker: &mut Worker,
    ) -> Option<()> {
        let Job { environment, direct, .. } = self.launcher.job;
        let found = commands.iter().map(|command| self.find(command.name()));
        let mut programs: Vec<CString> = found.collect::<Option<_>>()?;
        let here = as_path(environment.get("PWD")?);
        let streams = Streams::open(commands, here, &mut worker.mounts)?;
        // Bash's children are in its group, and lead none: `setsid` and `timeout` can tell.
        let (group, level) = match replaces_shell {
            true => (ProcessGroup::Own, None),
            false => (ProcessGroup::Workers, Some(direct.as_ref()?.child_level.as_c_str())),
        };
        for ((command, program), streams) in commands.iter().zip(&programs).zip(streams) {
            let wiring = Wiring { stdio: streams.over(self.launcher.stdio()), group };
            let (own_path, spawner) = (variable("_", program.as_bytes()), &mut worker.spawner);
            let assignments = command.assignments.iter().map(|word| word.text.as_c_str());
            let variables = assignments.chain(level).chain([own_path.as_c_str()]);
            let words = command.words.iter().map(|word| word.text.as_c_str());
            let spawned = match self.launcher.spawn(spawner, program, words, variables, wiring) {
                Ok(pid) => Ok(pid),
                Err(_) if self.members.is_empty() => return None,
                // It is too late to hand over the pipeline, so bash gets this command alone.
                Err(_) => {
                    let words = command.source_without_redirections();
                    let script = [&self.reminders(), &words, STAY].concat();
                    self.launcher.spawn_shell(spawner, script, wiring).map(|(pid, _)| pid)
                }
            };
            match spawned {
                Ok(pid) => self.members.push((pid, None)),
                Err(failure) => {
                    self.failure = Some(failure);
                    break;
                }
            }
        }
        // What bash looks up for a longer pipeline, it does in a child and forgets.
        if let [only] = commands
            && !replaces_shell
            && !only.name().contains(&b'/')
        {
            self.remembered.push((only.name().to_vec(), programs.remove(0)));
        }
        Some(())
    }

    fn find(&self, name: &[u8]) -> Option<CString> {
        if let Some((_, path)) = self.remembered.iter().find(|(known, _)| known == name) {
            return Some(path.clone());
        }
        // Bash expands `~` in PATH, and has its own ways with relative entries.
        let search = self.launcher.job.environment.get("PATH").into_iter().flat_map(directories);
        find_program(name, search.take_while(|entry| entry.starts_with(b"/")))
    }

    /// The start of a script, which tells bash what it would have remembered.
    fn reminders(&self) -> Vec<u8> {
        let remind = |(name, path): &(Vec<u8>, CString)| {
            [&b"hash -p "[..], &quote(path.as_bytes()), b" ", &quote(name), b" && "].concat()
        };
        self.remembered.iter().flat_map(remind).collect()
    }
}
