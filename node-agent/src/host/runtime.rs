//! Finds the container runtimes on the agent's path.

use std::{env, path::PathBuf};

use cluster_proto::spec::{APPTAINER, IMAGE};
use rustix::fs::{Access, access};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    Podman,
    Apptainer,
}

impl Runtime {
    /// With its program. Podman has the first choice of images that both can read.
    pub fn find(needs_apptainer: bool) -> Option<(Self, PathBuf)> {
        let path = env::var_os("PATH")?;
        let installed = |runtime: Self| {
            let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
            let mut programs = folders.map(|folder| folder.join(runtime.name()));
            Some((runtime, programs.find(|program| access(program, Access::EXEC_OK).is_ok())?))
        };
        installed(Self::Podman).filter(|_| !needs_apptainer).or_else(|| installed(Self::Apptainer))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Podman => "podman",
            Self::Apptainer => "apptainer",
        }
    }
}

/// Whether this host has the programs that a capability takes.
pub fn can_serve(capability: &str) -> bool {
    ![IMAGE, APPTAINER].contains(&capability) || Runtime::find(capability == APPTAINER).is_some()
}
