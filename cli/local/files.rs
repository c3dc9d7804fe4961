//! The files through which commands and the local cluster find each other.

use std::{
    fs::{self, File},
    io,
    os::{fd::IntoRawFd, unix::net::SocketAddr},
    path::PathBuf,
};

use cluster_client::{Home, home::create_private_dir};

use super::limits::Limits;
use crate::error::{Error, Result};

const SOCKET: &str = "socket";
const AGENT_SOCKET: &str = "agent-socket";

pub struct Files {
    dir: PathBuf,
    /// The same folder, by a path that fits a socket's address.
    sockets: PathBuf,
}

impl Files {
    pub fn create(home: &Home) -> Result<Self> {
        let dir = home.local_dir();
        create_private_dir(&dir)?;
        let mut sockets = dir.clone();
        if SocketAddr::from_pathname(dir.join(AGENT_SOCKET)).is_err() {
            let open = File::open(&dir).map_err(|error| unusable(&dir, error))?;
            sockets = format!("/proc/self/fd/{}", open.into_raw_fd()).into();
        }
        Ok(Self { dir, sockets })
    }

    pub fn dir(&self) -> PathBuf {
        self.dir.clone()
    }

    /// Holds a folder for each further agent, by its label.
    pub fn further_agents(&self) -> PathBuf {
        self.dir.join("agents")
    }

    /// Holds what each label stands for.
    pub fn confinements(&self) -> PathBuf {
        self.dir.join("confinements")
    }

    pub fn log(&self) -> PathBuf {
        self.dir.join("log")
    }

    /// For commands. It exists only while the local cluster has its node.
    pub fn socket(&self) -> PathBuf {
        self.sockets.join(SOCKET)
    }

    pub fn agent_socket(&self) -> PathBuf {
        self.sockets.join(AGENT_SOCKET)
    }

    pub fn open_to_commands(&self) -> io::Result<()> {
        std::os::unix::fs::symlink(AGENT_SOCKET, self.socket())
    }

    /// Locked by the local cluster, whose process id it contains.
    pub fn server_lock(&self) -> Result<File> {
        self.lock_file("lock")
    }

    /// Shared by every command that uses the local cluster.
    pub fn users_lock(&self) -> Result<File> {
        self.lock_file("users")
    }

    /// Locked by the command that is starting it, or a further agent.
    pub fn start_lock(&self) -> Result<File> {
        self.lock_file("starting")
    }

    pub fn limits(&self) -> Option<Limits> {
        serde_json::from_slice(&fs::read(self.dir.join("limits")).ok()?).ok()
    }

    pub fn save_limits(&self) -> io::Result<()> {
        fs::write(self.dir.join("limits"), serde_json::to_vec(&Limits::own())?)
    }

    /// NFS needs reading for a shared lock, and writing for an exclusive one.
    fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.dir.join(name);
        let opened =
            File::options().read(true).write(true).create(true).truncate(false).open(&path);
        opened.map_err(|error| unusable(&path, error))
    }
}

fn unusable(path: &std::path::Path, error: io::Error) -> Error {
    Error::cluster(format!("cannot open {}: {error}", path.display()))
}
