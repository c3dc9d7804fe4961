//! Prepares a host for system units: their users, their homes, and a binary that they can reach.

use std::{
    fs::{self, File},
    io,
    os::unix::{
        self,
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use cluster_client::{Home, home::create_private_dir};

use super::{Service, State, unit};
use crate::{
    error::{Context, Error, Result},
    program,
};

const USERS: &str = include_str!("../../systemd/sysusers.conf");
/// Where a binary from someone's home is copied to, by `service` and by `deploy`.
const BINARY_DIR: &str = "/usr/local/lib/cluster";

pub fn user_name(service: Service) -> &'static str {
    match service {
        Service::Agent => "cluster",
        Service::Coordinator => "cluster-coordinator",
        Service::Scale => unreachable!("it is never a system unit"),
    }
}

pub fn home_path(service: Service) -> PathBuf {
    Path::new("/var/lib").join(service.identifier())
}

/// The unprivileged user of a system unit.
pub(super) struct Account {
    uid: u32,
    gid: u32,
    home: Home,
}

impl Account {
    /// Makes the user and its home, unless they exist.
    pub fn create(service: Service) -> Result<Self> {
        let users = program::input(USERS.as_bytes())?;
        program::run(Command::new("systemd-sysusers").arg("-").stdin(users))?;
        let id = |option: &str| -> Result<u32> {
            let number = program::run(Command::new("id").args([option, user_name(service)]))?;
            number.trim().parse().map_err(io::Error::other).cannot("read what `id` printed")
        };
        let (uid, gid, path) = (id("-u")?, id("-g")?, home_path(service));
        create_private_dir(&path)?;
        unix::fs::chown(&path, Some(uid), Some(gid))
            .cannot(format!("change the owner of {}", path.display()))?;
        Ok(Self { uid, gid, home: Home::at(&path)? })
    }

    /// Makes a folder for this account. One that is there already is left as it is.
    pub fn make_folder(&self, path: &Path) -> Result<()> {
        if path.symlink_metadata().is_ok() {
            return Ok(());
        }
        let (uid, gid) = (Some(self.uid), Some(self.gid));
        let made = fs::create_dir_all(path).and_then(|()| unix::fs::lchown(path, uid, gid));
        made.cannot(format!("make {}", path.display()))
    }

    /// Moves the store and the authority into this account's home, and leaves a link behind.
    pub fn take_coordinator(&self, from: &Home) -> Result<()> {
        let (source, target) = (from.coordinator_dir(), self.home.coordinator_dir());
        if has_own_coordinator(from) {
            if target.exists() {
                return Err(Error::TwoCoordinators { own: source, system: target });
            }
            let real = source.canonicalize().cannot("find the coordinator's folder")?;
            // Unlike a rename, `mv` also crosses filesystems.
            program::run(Command::new("mv").arg("-T").arg(&real).arg(&target))?;
            unix::fs::symlink(&target, &real)
                .cannot(format!("make the link {}", real.display()))?;
        }
        // Root may have run the coordinator in the foreground since, and left files of its own.
        let owner = format!("{}:{}", self.uid, self.gid);
        program::run(Command::new("chown").args(["-hR", &owner]).arg(&target)).map(drop)
    }

    /// Has `binary` enrol in this account's home. It reports its own errors.
    pub fn enrol(&self, binary: &Path, arguments: &[String], input: &[u8]) -> Result<()> {
        let status = self.command(binary).args(arguments).stdin(program::input(input)?).status();
        let status = status.cannot(format!("run {}", binary.display()))?;
        if status.success() { Ok(()) } else { Err(Error::NotEnrolled(status)) }
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("CLUSTER_HOME", self.home.root());
        command.uid(self.uid).gid(self.gid).current_dir("/");
        command
    }

    /// Moves a folder of plain files into this account's home.
    ///
    /// The account itself does the writing: tasks run as it, and may have left links for root.
    pub fn take_files(&self, source: &Path, target: &Path) -> Result<()> {
        const STORE: &str = r#"umask 077 && mkdir -p "$1" && cat >"$1/$2" && sync "$1/$2""#;
        let read = format!("read {}", source.display());
        for entry in fs::read_dir(source).cannot(&read)? {
            let entry = entry.cannot(&read)?;
            let bytes = fs::read(entry.path()).cannot(&read)?;
            let mut shell = self.command(Path::new("/bin/sh"));
            shell.args(["-c", STORE, "sh"]).arg(target).arg(entry.file_name());
            program::run(shell.stdin(program::input(&bytes)?))?;
        }
        fs::remove_dir_all(source).cannot(format!("remove {}", source.display()))
    }
}

/// Whether `home` has a coordinator's folder that is not yet the system unit's.
pub fn has_own_coordinator(home: &Home) -> bool {
    let system = home_path(Service::Coordinator);
    let system = system.canonicalize().unwrap_or(system);
    home.coordinator_dir().canonicalize().is_ok_and(|real| !real.starts_with(system))
}

/// `binary` itself if it is installed for everyone, and otherwise a copy that is.
pub(super) fn shared_binary(binary: &Path) -> Result<PathBuf> {
    let is_open_to_all = |path: &Path| path.metadata().is_ok_and(|found| found.mode() & 0o001 != 0);
    let is_installed = binary.starts_with("/usr") || binary.starts_with("/opt");
    if is_installed && binary.ancestors().all(is_open_to_all) {
        return Ok(binary.to_owned());
    }
    copy_binary(binary, Path::new(BINARY_DIR))
}

/// If an installed unit runs a copy, makes that a copy of `binary`.
pub(super) fn refresh_copy(binary: &Path, state: &State) -> Result<()> {
    let command = state.file_text.as_deref().and_then(unit::command_in).unwrap_or_default();
    let dir = Path::new(BINARY_DIR);
    let runs_copy = command.first().is_some_and(|program| Path::new(program).starts_with(dir));
    if runs_copy && !binary.starts_with(dir) {
        copy_binary(binary, dir)?;
    }
    Ok(())
}

/// Puts `binary` in `dir`, in place of any earlier one.
pub(crate) fn copy_binary(binary: &Path, dir: &Path) -> Result<PathBuf> {
    let target = dir.join("cluster");
    let copy = || {
        let executable = fs::Permissions::from_mode(0o755);
        fs::create_dir_all(dir)?;
        fs::set_permissions(dir, executable.clone())?;
        // A rename leaves alone the other service, which may be running the old copy.
        let mut fresh = tempfile::NamedTempFile::new_in(dir)?;
        io::copy(&mut File::open(binary)?, fresh.as_file_mut())?;
        fresh.as_file().set_permissions(executable)?;
        fresh.as_file().sync_all()?;
        fresh.persist(&target)?;
        io::Result::Ok(())
    };
    copy().cannot(format!("copy {} to {}", binary.display(), target.display()))?;
    Ok(target)
}
