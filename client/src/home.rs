//! The folder that holds a user's identity, configuration and state.
//!
//! Many hosts may share one home over NFS, so what belongs to a single host lives under
//! `hosts/NAME`.

use std::{
    env,
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
};

use cluster_proto::tls::Credentials;

use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct Home {
    root: PathBuf,
    private_identity: Option<PathBuf>,
}

impl Home {
    /// Finds the home, without creating it.
    pub fn locate() -> Result<Self> {
        let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
        let root = variable("CLUSTER_HOME")
            .map(PathBuf::from)
            .or_else(|| variable("XDG_STATE_HOME").map(|state| Path::new(&state).join("cluster")))
            .or_else(|| env::home_dir().map(|home| home.join(".local/state/cluster")))
            .ok_or(Error::NoHome)?;
        Self::at(&root)
    }

    pub fn at(root: &Path) -> Result<Self> {
        let root = path::absolute(root)
            .map_err(|cause| Error::NoSuchFolder { path: root.to_owned(), cause })?;
        Ok(Self { root, private_identity: None })
    }

    /// The same home, as the admin of a fleet that is not the one that it belongs to.
    pub fn with_private_fleet(&self, identity_dir: PathBuf) -> Self {
        Self { root: self.root.clone(), private_identity: Some(identity_dir) }
    }

    pub fn is_private(&self) -> bool {
        self.private_identity.is_some()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// This home's certificate and key as a user or admin, and the coordinator's address.
    pub fn identity_dir(&self) -> PathBuf {
        self.private_identity.clone().unwrap_or_else(|| self.root.join("identity"))
    }

    /// A fleet coordinator's store, blobs and certificate authority.
    pub fn coordinator_dir(&self) -> PathBuf {
        self.root.join("coordinator")
    }

    /// What this home remembers of the jobs that it submitted.
    pub fn submissions_dir(&self) -> PathBuf {
        self.root.join("submissions")
    }

    /// What it remembers of them once they are gone, so that later jobs can resume them.
    pub fn history_dir(&self) -> PathBuf {
        self.root.join("history")
    }

    /// The stores of the private fleets that have run in Slurm allocations.
    pub fn slurm_dir(&self) -> PathBuf {
        self.root.join("slurm")
    }

    /// The tokens and logs of machines that have been asked for.
    pub fn scale_dir(&self) -> PathBuf {
        self.root.join("scale")
    }

    /// The local cluster's socket, log, store and scratch space.
    pub fn local_dir(&self) -> PathBuf {
        self.host_dir().join("local")
    }

    /// The identity, scratch space and cache of each agent on this host, in a folder by its name.
    pub fn agents_dir(&self) -> PathBuf {
        self.host_dir().join("agents")
    }

    /// Where `deploy` puts the program. Over NFS, replacing a shared copy would crash other hosts.
    pub fn programs_dir(&self) -> PathBuf {
        self.host_dir().join("bin")
    }

    /// The folder names of this host's enrolled agents, in order.
    pub fn enrolled_agents(&self) -> Vec<String> {
        agents_enrolled_in(&self.agents_dir())
    }

    /// Whether it belongs to a fleet, in any role.
    pub fn has_fleet(&self) -> bool {
        Credentials::exists(&self.identity_dir()) || !self.enrolled_agents().is_empty()
    }

    fn host_dir(&self) -> PathBuf {
        self.root.join("hosts").join(host_name())
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Creates a folder, and any above it, that only this user may enter.
pub fn create_private_dir(dir: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    created.map_err(|cause| Error::HomeUnwritable { path: dir.to_owned(), cause })
}

/// The folder names of the agents that have an identity in `agents_dir`, in order.
pub fn agents_enrolled_in(agents_dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(agents_dir).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| Credentials::exists(&agents_dir.join(name).join("identity")))
        .collect();
    names.sort();
    names
}
