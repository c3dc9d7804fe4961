//! One container: the command that starts it, what it sees of the node, and its removal.

use std::{
    collections::BTreeSet,
    env,
    ffi::{CStr, CString},
    fs, io,
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use cluster_proto::pb::{self, Cause};
use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};

use super::{
    call::{Program, agents_environment, complaint},
    script,
};
use crate::{
    host::Runtime,
    sys::Spawner,
    worker::{
        environment::split,
        job::{Job, as_path},
        start::Wiring,
        supervise::TREE_INTERVAL,
        wire::Ended,
    },
};

/// Podman would copy the streams through two more processes, so the task gets them beside it.
const HAND_OVER_STREAMS: [&str; 4] =
    ["/bin/sh", "-c", r#"exec "$@" 3<&0 4>&1 5>&2 </dev/null"#, "podman"];

/// Without a mapping of users, root in the container is the agent's user outside. A read-only
/// root makes a write to a folder that was not mounted fail, where it would vanish.
const PODMAN_RUN: &str = "run --rm --pull=never --preserve-fds=3 --log-driver=none --read-only \
    --user=0:0 --group-add=keep-groups --network=host --uts=host --no-healthcheck \
    --sdnotify=ignore --image-volume=ignore --security-opt=label=disable --entrypoint=/bin/sh";

/// How long podman may go on tidying up after its container.
const TIDYING_TIME: Duration = Duration::from_secs(10);

const REMOVAL_PATIENCE: Duration = Duration::from_secs(60);

pub struct Container {
    program: Program,
    image: Vec<u8>,
    /// Holds its scripts. Its name is the container's, and starts with the worker's process id.
    folder: PathBuf,
    /// Whether podman may still list it.
    may_remain: bool,
}

impl Container {
    pub fn new(program: Program, image: Vec<u8>, parent: &Path) -> io::Result<Self> {
        let name = format!("cluster-{}-{:016x}", std::process::id(), fastrand::u64(..));
        let folder = parent.join(name);
        fs::DirBuilder::new().mode(0o700).create(&folder)?;
        Ok(Self { may_remain: program.runtime == Runtime::Podman, program, image, folder })
    }

    /// Removes those of workers that were killed, whose scripts hold their tasks' variables.
    pub fn remove_abandoned(parent: &Path) {
        let worker = |name: &str| Pid::from_raw(name.split('-').nth(1)?.parse().ok()?);
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            let worker = entry.file_name().to_str().and_then(worker);
            if worker.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
                // It may be podman's, whichever runtime the present job has.
                && let Some((runtime, path)) = Runtime::find(false)
            {
                let (program, may_remain) = (Program { runtime, path }, runtime == Runtime::Podman);
                drop(Self { program, image: Vec::new(), folder: entry.path(), may_remain });
            }
        }
    }

    /// Starts `command` in it. `own` are the stage's variables.
    pub fn spawn(
        &self,
        spawner: &mut Spawner,
        job: &Job,
        own: &[&CStr],
        command: &[u8],
        Wiring { stdio, group }: Wiring,
    ) -> io::Result<Pid> {
        script::write(&self.folder, self.program.runtime, job, own, command)?;
        let words = self.words(job, own, spawner.cgroup.is_some())?;
        let words = words.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let environment = agents_environment();
        let [arguments, environment] = [&words, &environment].map(|it| it.iter().map(|it| &**it));
        spawner.spawn(&words[0], arguments, environment, stdio, group)
    }

    fn words(&self, job: &Job, own: &[&CStr], has_cgroup: bool) -> io::Result<Vec<Vec<u8>>> {
        let own = |name: &str| own.iter().map(|it| split(it)).find(|it| it.0 == name.as_bytes());
        let has_gpus =
            own("CUDA_VISIBLE_DEVICES").is_some() && Path::new("/dev/nvidiactl").exists();
        let program = self.program.path.as_os_str().as_bytes();
        let mut words: Vec<Vec<u8>> = Vec::new();
        match self.program.runtime {
            Runtime::Podman => {
                words.extend(HAND_OVER_STREAMS.map(Into::into).into_iter().chain([program.into()]));
                words.extend(PODMAN_RUN.split(' ').map(Into::into));
                words.push([b"--name=", self.name()].concat());
                // Its own limit is low. Where it cannot set any, it complains of this too.
                let can_limit = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
                words.extend(can_limit.then(|| "--pids-limit=-1".into()));
                // Otherwise it leaves for a cgroup of its own.
                words.extend(has_cgroup.then(|| "--cgroups=split".into()));
                words.extend(has_gpus.then(|| "--device=nvidia.com/gpu=all".into()));
            }
            Runtime::Apptainer => {
                words.push(program.into());
                words.extend(["--silent", "exec", "--cleanenv", "--pwd=/"].map(Into::into));
                words.extend(has_gpus.then(|| "--nv".into()));
            }
        }
        let here = env::current_dir()?;
        let mut scratch = own("CLUSTER_SCRATCH").map(|(_, path)| as_path(path));
        if job.spec.wire().has_residents() {
            scratch = scratch.and_then(Path::parent);
        }
        let named = ["PWD", "HOME", "TMPDIR"].map(|name| job.environment.get(name).map(as_path));
        let common = ["/tmp", "/var/tmp", "/dev/shm"].map(Path::new);
        let seen = named.into_iter().flatten().chain(scratch).chain(common).chain([&*here]);
        let seen = seen.filter(|it| it.is_absolute() && it.parent().is_some() && it.is_dir());
        // In order, so that a folder is mounted before those in it.
        for folder in seen.collect::<BTreeSet<_>>() {
            words.push(mount(folder, folder));
        }
        words.push(mount(&self.folder, Path::new(script::FOLDER)));
        words.push(self.image.clone());
        words.extend((self.program.runtime == Runtime::Apptainer).then(|| "/bin/sh".into()));
        words.push(script::START.into());
        Ok(words)
    }

    /// How long its runtime's processes may outlive the command, and count as no leftovers.
    pub fn tidying_time(&self) -> Duration {
        if self.program.runtime == Runtime::Podman { TIDYING_TIME } else { Duration::ZERO }
    }

    /// Whether a process runs in a container, as its runtime's own do not. One that may not be
    /// seen has become another user there.
    pub fn has(process: Pid) -> bool {
        Path::new(&format!("/proc/{process}/root{}", script::START)).try_exists().unwrap_or(true)
    }

    /// Tells a failure of the runtime from one of the command, whose standard error it shares.
    pub fn explain(&self, ended: &mut Ended) {
        if ended.outcome.cause() == Cause::Exited && !self.folder.join(script::BEGAN).exists() {
            let said = ended.output.stderr.inline.trim_ascii().rsplit(|it| *it == b'\n').next();
            let (runtime, said) =
                (self.program.runtime.name(), complaint(said.unwrap_or_default()));
            ended.outcome.detail = format!("{runtime} cannot start the container: {said}");
        }
    }

    /// Says whether all went as usual, so that the runtime has removed it.
    pub fn end(mut self, ended: &mut Ended) -> bool {
        self.explain(ended);
        if self.program.runtime == Runtime::Apptainer {
            return true;
        }
        // The task's own processes ended with the container.
        let was_tidy = std::mem::take(&mut ended.killed).is_empty();
        let pb::Outcome { exit_code, .. } = ended.outcome;
        self.may_remain = !was_tidy || exit_code.is_none_or(|code| code >= super::NO_IMAGE);
        !self.may_remain
    }

    fn name(&self) -> &[u8] {
        self.folder.file_name().unwrap_or_default().as_bytes()
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let began = Instant::now();
        let pause = || {
            thread::sleep(TREE_INTERVAL);
            (began.elapsed() < REMOVAL_PATIENCE)
                .then_some(())
                .ok_or(pb::Outcome::new(Cause::TimedOut, ""))
        };
        let remove = [b"rm", &b"--force"[..], b"--ignore", self.name()];
        if self.may_remain && !matches!(self.program.call(&remove, pause), Ok(Ok(_))) {
            // Its folder stays, so that a later worker tries again.
            return eprintln!(
                "warning: cannot remove the container {}",
                self.name().escape_ascii()
            );
        }
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Both runtimes read this as a row of CSV, which lets a path hold any character.
fn mount(source: &Path, target: &Path) -> Vec<u8> {
    let cell = |key: &str, path: &Path| {
        let pieces: Vec<_> = path.as_os_str().as_bytes().split(|byte| *byte == b'"').collect();
        [b",\"", key.as_bytes(), b"=", &pieces.join(&b"\"\""[..]), b"\""].concat()
    };
    [&b"--mount=type=bind"[..], &cell("source", source), &cell("destination", target)].concat()
}
