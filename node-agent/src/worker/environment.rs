//! The variables that a job's tasks get, and whether bash would leave them as they are.

use std::{
    collections::BTreeMap,
    env,
    ffi::{CStr, CString, OsStr},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

use cluster_proto::pb;

/// Set for each stage, so a value from elsewhere (an enclosing task, say) must not show through.
const PER_STAGE: [&str; 7] = [
    "CLUSTER_TASK",
    "CLUSTER_ATTEMPT",
    "CLUSTER_SLOT",
    "CLUSTER_CPUS",
    "CLUSTER_STAGE",
    "CLUSTER_SCRATCH",
    "_",
];

/// Beside `BASH*`: these change how bash runs a command, or are rewritten by it on the way.
const SPECIAL_TO_BASH: [&str; 19] = [
    "SHELLOPTS",
    "POSIXLY_CORRECT",
    "POSIX_PEDANTIC",
    "EXECIGNORE",
    "IFS",
    "PS4",
    "PPID",
    "LINENO",
    "OPTIND",
    "OPTERR",
    "RANDOM",
    "SRANDOM",
    "SECONDS",
    "EPOCHSECONDS",
    "EPOCHREALTIME",
    "HISTCMD",
    "GROUPS",
    "FUNCNAME",
    "COMP_WORDBREAKS",
];

pub struct Environment {
    /// Each name, with its whole `NAME=VALUE`.
    entries: BTreeMap<Vec<u8>, CString>,
    /// Whether a program started directly sees what it would see through bash.
    pub same_without_bash: bool,
}

impl Environment {
    pub fn new(surroundings: &pb::Surroundings, job: u64, node: &str) -> Self {
        let mut this = Self { entries: BTreeMap::new(), same_without_bash: false };
        if !surroundings.replace_environment {
            env::vars_os().for_each(|(name, value)| this.set(name.into_vec(), value.into_vec()));
        }
        for entry in &surroundings.environment {
            if let Some(equals) = memchr::memchr(b'=', entry) {
                this.set(&entry[..equals], &entry[equals + 1..]);
            }
        }
        PER_STAGE.iter().for_each(|name| this.remove(name));
        this.set("CLUSTER_JOB", job.to_string());
        this.set("CLUSTER_NODE", node);
        this.same_without_bash = surroundings.shell.is_empty() && this.imitate_bash();
        this
    }

    /// Makes the changes that `bash -c` makes before it becomes a program, if they can be foreseen.
    fn imitate_bash(&mut self) -> bool {
        let is_special = |name: &Vec<u8>| {
            (name.starts_with(b"BASH") && !name.starts_with(b"BASH_FUNC_"))
                || SPECIAL_TO_BASH.iter().any(|special| special.as_bytes() == name)
        };
        let is_plain_level =
            |level: &[u8]| matches!(level, [b'0'..=b'9'] | [b'1'..=b'9', b'0'..=b'9']);
        if self.entries.keys().any(is_special) || !self.get("SHLVL").is_none_or(is_plain_level) {
            return false;
        }
        if self.get("SHLVL").is_none() {
            self.set("SHLVL", "0");
        }
        if !self.get("OLDPWD").is_some_and(|path| Path::new(OsStr::from_bytes(path)).is_dir()) {
            self.remove("OLDPWD");
        }
        self.remove("PS1");
        self.remove("PS2");
        true
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.entries.get(name.as_bytes()).map(|entry| &entry.as_bytes()[name.len() + 1..])
    }

    pub fn set(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.entries.insert(name.as_ref().to_vec(), variable(name, value));
    }

    pub fn remove(&mut self, name: &str) {
        self.entries.remove(name.as_bytes());
    }

    pub fn has_function(&self, name: &[u8]) -> bool {
        self.entries.contains_key(&[b"BASH_FUNC_", name, b"%%"].concat())
    }

    /// Every entry, with a stage's own in place of those with the same names.
    pub fn with<'a>(&'a self, own: &'a [CString]) -> impl Iterator<Item = &'a CStr> {
        let is_replaced = |name: &[u8]| {
            let rest = |entry: &'a CString| entry.as_bytes().strip_prefix(name);
            own.iter().filter_map(rest).any(|rest| rest.starts_with(b"="))
        };
        let kept = self.entries.iter().filter(move |(name, _)| !is_replaced(name));
        kept.map(|(_, entry)| entry).chain(own).map(CString::as_c_str)
    }
}

/// `NAME=VALUE`. Checked specifications, paths and numbers hold no NUL.
pub fn variable(name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> CString {
    CString::new([name.as_ref(), b"=", value.as_ref()].concat()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(entry: &'static str, shell: &'static str) -> Environment {
        let surroundings = pb::Surroundings {
            environment: vec![entry.into()],
            replace_environment: true,
            shell: shell.into(),
            ..Default::default()
        };
        Environment::new(&surroundings, 1, "node")
    }

    #[test]
    fn a_function_a_startup_file_or_another_shell_keeps_the_shell() {
        let with_function = environment("BASH_FUNC_cp%%=() { :; }", "");
        assert!(with_function.same_without_bash);
        assert!(with_function.has_function(b"cp") && !with_function.has_function(b"ls"));
        for entry in ["BASH_ENV=/x", "SHELLOPTS=errexit", "BASHOPTS=extglob"] {
            assert!(!environment(entry, "").same_without_bash, "{entry}");
        }
        assert!(!environment("A=1", "dash").same_without_bash);
    }
}
