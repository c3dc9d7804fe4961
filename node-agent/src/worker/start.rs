//! Starts the processes of a stage, programs or the shell, with its variables and streams.

use std::{
    env,
    ffi::{CStr, CString},
    fs::File,
    io::{self, PipeReader, PipeWriter, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::ffi::OsStrExt,
    },
};

use cluster_proto::pb;
use rustix::{
    fs::{Access, MemfdFlags},
    process::Pid,
};

use super::{
    environment::variable,
    job::{Job, as_path, bad_input},
    node_fault, wire,
};
use crate::{
    host::is_shortage,
    sys::{ProcessGroup, Spawner, Stdio},
};

const USUAL_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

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

/// What all the processes of one stage start with.
pub struct Launcher<'a> {
    pub job: &'a Job,
    variables: Vec<CString>,
    stdin: Option<File>,
    /// Standard output and error.
    pub readers: [PipeReader; 2],
    /// While these stay open the pipes never signal an end, so an exit wakes the worker just once.
    writers: [PipeWriter; 2],
}

/// Where one process goes.
#[derive(Clone, Copy)]
pub struct Wiring<'a> {
    pub stdio: Stdio<'a>,
    pub group: ProcessGroup,
}

impl<'a> Launcher<'a> {
    pub fn new(job: &'a Job, stage: &wire::Stage) -> Result<Self, NotStarted> {
        let stdin = open_stdin(&stage.stdin)?;
        let pipe = || io::pipe().map_err(|error| NotStarted::because("cannot make a pipe", error));
        let ((stdout_reader, stdout), (stderr_reader, stderr)) = (pipe()?, pipe()?);
        let (readers, writers) = ([stdout_reader, stderr_reader], [stdout, stderr]);
        Ok(Self { job, variables: variables(job, stage), stdin, readers, writers })
    }

    /// The stage's own streams.
    pub fn stdio(&self) -> Stdio<'_> {
        let [stdout, stderr] = &self.writers;
        [self.stdin.as_ref().map(File::as_fd), Some(stdout.as_fd()), Some(stderr.as_fd())]
    }

    /// Also gives the file that holds the script, if it was too long for an argument.
    pub fn spawn_shell(
        &self,
        spawner: &mut Spawner,
        script: Vec<u8>,
        wiring: Wiring,
    ) -> Result<(Pid, Option<File>), NotStarted> {
        let job = self.job;
        let script = CString::new(script).map_err(|_| bad_input("the command holds a NUL byte"))?;
        if let Some(container) = &job.container {
            let own: Vec<_> = self.variables.iter().map(CString::as_c_str).collect();
            let spawned = container.spawn(spawner, job, &own, script.as_bytes(), wiring);
            let failed = |error| NotStarted::because("cannot start a container", error);
            return spawned.map(|pid| (pid, None)).map_err(failed);
        }
        // Under sshd, Debian's bash would otherwise read ~/.bashrc for every task.
        let (shell, options): (&[u8], &[&CStr]) = match &job.surroundings.shell[..] {
            b"" => (b"bash", &[c"--norc", c"-c", c"--"]),
            shell => (shell, &[c"-c", c"--"]),
        };
        let program = self.find_shell(shell).ok_or_else(|| job.shell_not_found(shell))?;
        let name = CString::new(shell).unwrap_or_default();
        let mut run = |script: &CStr| {
            let words = [name.as_c_str()].into_iter().chain(options.iter().copied());
            self.spawn(spawner, &program, words.chain([script]), [].into_iter(), wiring)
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

    pub fn spawn<'b>(
        &'b self,
        spawner: &mut Spawner,
        program: &CStr,
        words: impl Iterator<Item = &'b CStr>,
        assignments: impl Iterator<Item = &'b CStr>,
        Wiring { stdio, group }: Wiring,
    ) -> io::Result<Pid> {
        let own: Vec<_> = self.variables.iter().map(CString::as_c_str).chain(assignments).collect();
        // This shortens the words' lifetime to that of `own`.
        let words = words.map(|word| -> &CStr { word });
        spawner.spawn(program, words, self.job.environment.with(&own), stdio, group)
    }
}

pub fn directories(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b':')
}

/// Searches afresh for each task, since an earlier one may have installed the program. To check a
/// remembered answer would take the same calls.
pub fn find_program<'a>(
    name: &[u8],
    mut search: impl Iterator<Item = &'a [u8]>,
) -> Option<CString> {
    if name.contains(&b'/') {
        return CString::new(name).ok();
    }
    let mut path = Vec::with_capacity(128);
    let is_found = search.any(|directory| {
        let slash: &[u8] = if matches!(directory, [] | [.., b'/']) { b"" } else { b"/" };
        path.clear();
        [directory, slash, name].iter().for_each(|part| path.extend_from_slice(part));
        rustix::fs::access(&path[..], Access::EXEC_OK).is_ok()
    });
    CString::new(is_found.then_some(path)?).ok()
}

/// A file that holds `script`, and a short script that runs it. Going by the worker's own
/// descriptor, the task inherits none.
fn script_in_memory(script: &CStr) -> io::Result<(File, CString)> {
    let mut file = File::from(rustix::fs::memfd_create(c"command", MemfdFlags::CLOEXEC)?);
    file.write_all(script.to_bytes())?;
    let source = format!(". /proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    Ok((file, CString::new(source)?))
}
