//! The variables that a job's tasks get.

use std::{
    collections::BTreeMap,
    env,
    ffi::{CStr, CString},
    os::unix::ffi::OsStringExt,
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

pub struct Environment {
    /// Each name, with its whole `NAME=VALUE`.
    entries: BTreeMap<Vec<u8>, CString>,
}

impl Environment {
    pub fn new(surroundings: &pb::Surroundings, job: u64, node: &str) -> Self {
        let mut this = Self { entries: BTreeMap::new() };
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

        this
    }

    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.keys().map(Vec::as_slice)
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

    /// Every entry, and then a command's own. Of those with one name, the last stands.
    pub fn with<'a>(&'a self, own: &'a [&'a CStr]) -> impl Iterator<Item = &'a CStr> {
        let lacks = |entries: &[&CStr], name: &[u8]| {
            let mut entries = entries.iter().map(|entry| entry.to_bytes());
            !entries.any(|entry| entry.get(name.len()) == Some(&b'=') && entry.starts_with(name))
        };
        let kept = self.entries.iter().filter(move |(name, _)| lacks(own, name));
        let last = (0..own.len()).filter(move |&at| lacks(&own[at + 1..], split(own[at]).0));
        kept.map(|(_, entry)| entry.as_c_str()).chain(last.map(|at| own[at]))
    }
}

/// The name and the value of `NAME=VALUE`.
pub fn split(entry: &CStr) -> (&[u8], &[u8]) {
    let mut parts = entry.to_bytes().splitn(2, |byte| *byte == b'=');
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// `NAME=VALUE`. Checked specifications, paths and numbers hold no NUL.
pub fn variable(name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> CString {
    let entry = [name.as_ref(), b"=", value.as_ref(), b"\0"].concat();
    CString::from_vec_with_nul(entry).unwrap_or_default()
}
