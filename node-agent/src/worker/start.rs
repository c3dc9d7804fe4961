//! Starts a stage's command: directly where that gives the very result bash would, and otherwise
//! through the shell. This is the tuned path.

use std::{
    env,
    ffi::{CStr, CString},
    fs::File,
    io::{self, PipeReader, PipeWriter, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::ffi::OsStrExt,
    },
    time::Instant,
};

use cluster_proto::pb;
use cluster_task::template::Values;
use rustix::{
    fs::{Access, MemfdFlags},
    process::Pid,
};

use super::{
    direct::Program,
    environment::variable,
    job::{Job, as_path, bad_input},
    node_fault, wire,
};
use crate::{
    host::is_shortage,
    sys::{Spawner, Stdio},
};

const USUAL_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

pub struct Started {
    pub pid: Pid,
    pub at: Instant,
    /// Standard output and error.
    pub readers: [PipeReader; 2],
    /// Whether the command has a `>(`.
    pub has_substitution: bool,
    /// While these stay open the pipes never signal an end, so an exit wakes the worker just once.
    _writers: [PipeWriter; 2],
    _script: Option<File>,
}

pub struct NotStarted {
    pub outcome: pb::Outcome,
    /// The node lacks something that it may have again once other tasks end.
    pub is_shortage: bool,
}

impl NotStarted {
    fn because(what: impl std::fmt::Display, error: io::Error) -> Self {
        Self { is_shortage: is_shortage(&error), outcome: node_fault(what, error) }
    }
}

impl From<pb::Outcome> for NotStarted {
    fn from(outcome: pb::Outcome) -> Self {
        Self { outcome, is_shortage: false }
    }
}

pub fn start(
    job: &mut Job,
    stage: &wire::Stage,
    spawner: &mut Spawner,
) -> Result<Started, NotStarted> {
    let values = Values { values: &stage.values, task: stage.task, slot: stage.slot };
    let line = job.templates.expand(stage.stage as usize, &values).map_err(bad_input)?;
    job.change_directory(stage)?;
    let stdin = open_stdin(&stage.stdin)?;
    let pipe = || io::pipe().map_err(|error| NotStarted::because("cannot make a pipe", error));
    let ((stdout_reader, stdout), (stderr_reader, stderr)) = (pipe()?, pipe()?);
    let stdio = [stdin.as_ref().map(File::as_fd), Some(stdout.as_fd()), Some(stderr.as_fd())];
    let mut launcher = Launcher { variables: variables(job, stage), job, spawner, stdio };
    let at = Instant::now();
    let program = job.direct.as_ref().and_then(|direct| direct.program(&line, &job.environment));
    let has_substitution = program.is_none() && line.windows(2).any(|pair| pair == b">(");
    let (pid, _script) = match program.and_then(|program| launcher.directly(&program)) {
        Some(pid) => (pid, None),
        None => launcher.through_shell(job.templates.for_shell(line))?,
    };
    let readers = [stdout_reader, stderr_reader];
    Ok(Started { pid, at, readers, has_substitution, _writers: [stdout, stderr], _script })
}

fn open_stdin(path: &[u8]) -> Result<Option<File>, pb::Outcome> {
    let opened = (!path.is_empty()).then(|| File::open(as_path(path))).transpose();
    opened.map_err(|error| node_fault(format!("cannot open {}", as_path(path).display()), error))
}

fn variables(job: &Job, stage: &wire::Stage) -> Vec<CString> {
    let index = stage.stage as usize;
    let name = job.spec.wire().stages.get(index).map(|stage| stage.name.clone());
    let name = name.filter(|name| !name.is_empty()).unwrap_or_else(|| (index + 1).to_string());
    let mut variables = Vec::with_capacity(9);
    variables.extend([
        variable("CLUSTER_TASK", stage.task.to_string()),
        variable("CLUSTER_ATTEMPT", stage.attempt.to_string()),
        variable("CLUSTER_SLOT", stage.slot.to_string()),
        variable("CLUSTER_CPUS", stage.cpus.to_string()),
        variable("CLUSTER_STAGE", name),
    ]);
    if !stage.scratch.is_empty() {
        variables.push(variable("CLUSTER_SCRATCH", &stage.scratch));
    }
    if !stage.gpus.is_empty() {
        variables.push(variable("CUDA_VISIBLE_DEVICES", &stage.gpus));
    }
    if job.spec.needs().get(index).is_some_and(|needs| needs.all_cpus || needs.cpus > 0) {
        variables.push(variable("OMP_NUM_THREADS", stage.cpus.to_string()));
    }
    variables
}

struct Launcher<'a> {
    job: &'a Job,
    spawner: &'a mut Spawner,
    variables: Vec<CString>,
    stdio: Stdio<'a>,
}

impl Launcher<'_> {
    /// Gives up at the least trouble, such as a missing program or a script with no `#!`. The
    /// shell then deals with it, in its own words and with its own exit status.
    fn directly(&mut self, program: &Program) -> Option<Pid> {
        self.variables.push(variable("_", program.path.as_bytes()));
        let spawned = self.spawn(&program.path, program.words.iter().map(CString::as_c_str));
        self.variables.pop();
        spawned.ok()
    }

    /// Also gives the file that holds the script, if it was too long for an argument.
    fn through_shell(&mut self, script: Vec<u8>) -> Result<(Pid, Option<File>), NotStarted> {
        let job = self.job;
        let script = CString::new(script).map_err(|_| bad_input("the command holds a NUL byte"))?;
        // Under sshd, Debian's bash would otherwise read ~/.bashrc for every task.
        let (shell, options): (&[u8], &[&CStr]) = match &job.surroundings.shell[..] {
            b"" => (b"bash", &[c"--norc", c"-c", c"--"]),
            shell => (shell, &[c"-c", c"--"]),
        };
        let program = self.find_shell(shell).ok_or_else(|| job.shell_not_found(shell))?;
        let name = CString::new(shell).unwrap_or_default();
        let mut run = |script: &CStr| {
            let words = [name.as_c_str()].into_iter().chain(options.iter().copied());
            self.spawn(&program, words.chain([script]))
        };
        let spawned = match run(&script) {
            Err(error) if error.kind() == io::ErrorKind::ArgumentListTooLong => {
                script_in_memory(&script).and_then(|(file, source)| Ok((run(&source)?, Some(file))))
            }
            spawned => spawned.map(|pid| (pid, None)),
        };
        spawned.map_err(|error| match error.kind() {
            io::ErrorKind::ArgumentListTooLong => bad_input("the environment is too large").into(),
            io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => {
                job.shell_not_found(shell).into()
            }
            _ => NotStarted::because(format!("cannot start {}", as_path(shell).display()), error),
        })
    }

    /// Looks beyond the task's own PATH, which need not hold a shell.
    fn find_shell(&self, shell: &[u8]) -> Option<CString> {
        let own = self.job.environment.get("PATH");
        find_program(shell, own.into_iter().flat_map(directories)).or_else(|| {
            let agents = env::var_os("PATH").unwrap_or_default();
            find_program(shell, directories(agents.as_bytes()).chain(directories(USUAL_PATH)))
        })
    }

    fn spawn<'b>(
        &'b mut self,
        program: &CStr,
        words: impl Iterator<Item = &'b CStr>,
    ) -> io::Result<Pid> {
        self.spawner.spawn(program, words, self.job.environment.with(&self.variables), self.stdio)
    }
}

pub fn directories(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b':')
}

/// Searches afresh for each task, since an earlier one may have installed the program. To check a
/// remembered answer would take the same calls.
pub fn find_program<'a>(name: &[u8], search: impl Iterator<Item = &'a [u8]>) -> Option<CString> {
    if name.contains(&b'/') {
        return CString::new(name).ok();
    }
    let paths = search.map(|directory| as_path(directory).join(as_path(name)));
    let mut paths = paths.filter(|path| rustix::fs::access(path, Access::EXEC_OK).is_ok());
    CString::new(paths.next()?.as_os_str().as_bytes()).ok()
}

/// A file that holds `script`, and a short script that runs it. Going by the worker's own
/// descriptor, the task inherits none.
fn script_in_memory(script: &CStr) -> io::Result<(File, CString)> {
    let mut file = File::from(rustix::fs::memfd_create(c"command", MemfdFlags::CLOEXEC)?);
    file.write_all(script.to_bytes())?;
    let source = format!(". /proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    Ok((file, CString::new(source)?))
}
