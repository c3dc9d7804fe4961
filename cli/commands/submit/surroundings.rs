//! Works out what tasks get of the submitter's directory and environment.

use std::{
    collections::{BTreeMap, HashSet},
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{self, Path, PathBuf},
};

use bytes::Bytes;
use cluster_proto::pb;
use rustix::{fs::Mode, process::umask};

use super::SurroundingsArgs;
use crate::{
    error::{Error, Result},
    render::printable,
};

/// What `--env-all` leaves out, since it would be wrong on another host. A final `*` matches any
/// ending.
#[rustfmt::skip]
const HOST_VARIABLES: &[&str] = &[
    "_", "CLUSTER_*", "COLORTERM", "COLUMNS", "CREDENTIALS_DIRECTORY", "CUDA_VISIBLE_DEVICES",
    "DBUS_*", "DISPLAY", "GPG_*", "HOME", "HOST", "HOSTNAME", "INVOCATION_ID", "JOURNAL_STREAM",
    "KRB5CCNAME", "LINES", "LISTEN_FDS", "LISTEN_PID", "LOGNAME", "MAIL", "MANAGERPID",
    "NOTIFY_SOCKET", "OLDPWD", "PWD", "SHELL", "SHLVL", "SSH_*", "STY", "SUDO_*", "SYSTEMD_*",
    "TERM", "TERM_*", "TMPDIR", "TMUX", "TMUX_PANE", "USER", "WATCHDOG_*", "WAYLAND_DISPLAY",
    "WINDOWID", "XAUTHORITY", "XDG_*",
];

/// Values are quoted for a POSIX shell, and these would read the quotes another way.
const OTHER_INTERPRETERS: &[&str] =
    &["csh", "tcsh", "fish", "nu", "pwsh", "rc", "elvish", "xonsh", "perl", "python", "python3"];

impl SurroundingsArgs {
    /// On the local cluster a task is as good as this process's child. On a fleet it gets only
    /// what was asked for.
    pub fn resolve(&self, local: bool, spec: &pb::JobSpec) -> Result<pb::Surroundings> {
        let bytes = |path: &Path| Bytes::copy_from_slice(path.as_os_str().as_bytes());
        Ok(pb::Surroundings {
            directory: bytes(&self.directory(local)?),
            directory_required: local || self.workdir.is_some(),
            environment: self.environment(local)?,
            replace_environment: local,
            umask: local.then(current_umask),
            shell: bytes(&self.shell(local && spec.image.is_empty())?),
            nice: self.nice.unwrap_or(0),
            resident_setup: Bytes::new(),
        })
    }

    fn directory(&self, local: bool) -> Result<PathBuf> {
        let directory = match &self.workdir {
            Some(given) if given.as_os_str() == "..." => {
                return Err(Error::usage("--workdir has no special value `...`")
                    .hint("with --in, --out or --shared, each task has a scratch folder"));
            }
            Some(given) => path::absolute(given),
            None => env::current_dir(),
        }
        .map_err(|error| Error::usage(format!("cannot find the working folder: {error}")))?;
        if local && !directory.is_dir() {
            return Err(Error::usage(format!("--workdir {} is not a folder", directory.display())));
        }
        Ok(directory)
    }

    fn shell(&self, is_this_hosts: bool) -> Result<PathBuf> {
        let Some(shell) = self.shell.as_ref().filter(|shell| shell.as_os_str() != "bash") else {
            return Ok(PathBuf::new());
        };
        let refusal = |problem| Error::usage(format!("--shell {} {problem}", shell.display()));
        let name = shell.file_name().unwrap_or_default();
        if OTHER_INTERPRETERS.iter().any(|other| name == *other) {
            return Err(refusal("is not a POSIX shell")
                .hint("call it from the template instead, with the item as an argument"));
        }
        if is_this_hosts && !is_program(shell.as_os_str()) {
            return Err(refusal("was not found"));
        }
        if shell.components().count() > 1 {
            return path::absolute(shell).map_err(|_| refusal("was not found"));
        }
        Ok(shell.clone())
    }

    fn environment(&self, local: bool) -> Result<Vec<Bytes>> {
        let mut variables: BTreeMap<OsString, OsString> = env::vars_os()
            .filter(|(name, _)| local || (self.env_all && !is_about_the_host(name.as_bytes())))
            .collect();
        variables.extend(self.explicit_variables()?);
        Ok(entries(variables))
    }

    /// The `NAME=VALUE` entries of `--env` alone, sorted by name.
    pub fn explicit_environment(&self) -> Result<Vec<Bytes>> {
        self.explicit_variables().map(entries)
    }

    fn explicit_variables(&self) -> Result<BTreeMap<OsString, OsString>> {
        self.env.iter().map(|entry| variable(entry)).collect()
    }

    /// The variables that are exported here, and that a fleet's tasks will not get. Every host
    /// is expected to have its own `PATH` and the like.
    pub fn unsent_variables(&self) -> Result<HashSet<String>> {
        let sent = self.explicit_variables()?;
        Ok(env::vars_os()
            .filter(|(name, _)| !self.env_all && !sent.contains_key(name))
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(|name| !is_about_the_host(name.as_bytes()) && name != "PATH")
            .collect())
    }
}

fn entries(variables: BTreeMap<OsString, OsString>) -> Vec<Bytes> {
    let entry = |(name, value): (OsString, OsString)| {
        [name.as_bytes(), b"=", value.as_bytes()].concat().into()
    };
    variables.into_iter().map(entry).collect()
}

/// Whether the word is the path of a file, or the name of one on `PATH`.
pub fn is_program(word: &OsStr) -> bool {
    if word.as_bytes().contains(&b'/') {
        return Path::new(word).is_file();
    }
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(word).is_file())
}

fn variable(entry: &OsStr) -> Result<(OsString, OsString)> {
    let text = entry.as_bytes();
    let owned = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
    match text.iter().position(|byte| *byte == b'=') {
        Some(0) => Err(Error::usage(format!("--env {} has no name", printable(text)))),
        Some(equals) => Ok((owned(&text[..equals]), owned(&text[equals + 1..]))),
        None => [entry.to_owned(), owned(&[b"BASH_FUNC_", text, b"%%"].concat())]
            .into_iter()
            .find_map(|name| env::var_os(&name).map(|value| (name, value)))
            .ok_or_else(|| {
                let name = printable(text);
                Error::usage(format!(
                    "--env {name}: there is no such variable or exported function"
                ))
                .hint(if name.contains(',') {
                    "give --env once for each name".to_owned()
                } else {
                    format!("run `export {name}` or `export -f {name}`, or give --env {name}=VALUE")
                })
            }),
    }
}

fn is_about_the_host(name: &[u8]) -> bool {
    HOST_VARIABLES.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix.as_bytes()),
        None => name == pattern.as_bytes(),
    })
}

/// It can be read only by setting it, so this errs on the private side for that instant.
fn current_umask() -> u32 {
    let mask = umask(Mode::RWXG | Mode::RWXO);
    umask(mask);
    mask.bits()
}
