//! The folder that holds a user's identity, configuration and state.
//!
//! Many hosts may share one home over NFS, so what belongs to a single host lives under
//! `hosts/NAME`.

use std::{
    env,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
};

use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct Home {
    root: PathBuf,
}

impl Home {
    /// Finds the home, without creating it.
    pub fn locate() -> Result<Self> {
        let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
        let root = variable("CLUSTER_HOME")
            .map(PathBuf::from)
            .or_else(|| variable("XDG_STATE_HOME").map(|state| Path::new(&state).join("cluster")))
            .or_else(|| env::home_dir().map(|home| home.join(".local/state/cluster")))
            .ok_or_else(|| Error::usage("cannot find a home folder").hint("set CLUSTER_HOME"))?;
        Self::at(&root)
    }

    pub fn at(root: &Path) -> Result<Self> {
        let root = path::absolute(root)
            .map_err(|error| Error::usage(format!("cannot find {}: {error}", root.display())))?;
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// This home's certificate and key as a user or admin, and the coordinator's address.
    pub fn identity_dir(&self) -> PathBuf {
        self.root.join("identity")
    }

    /// A fleet coordinator's store, blobs and certificate authority.
    pub fn coordinator_dir(&self) -> PathBuf {
        self.root.join("coordinator")
    }

    /// What this home remembers of the jobs that it submitted.
    pub fn submissions_dir(&self) -> PathBuf {
        self.root.join("submissions")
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

    fn host_dir(&self) -> PathBuf {
        self.root.join("hosts").join(host_name())
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Creates a folder, and any above it, that only this user may enter.
pub fn create_private_dir(dir: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(|error| {
        Error::usage(format!("cannot create {}: {error}", dir.display()))
            .hint("set CLUSTER_HOME to a folder that you can write to")
    })
}
