//! Makes the pipes and opens the files of one pipeline, before any of its programs starts.
//!
//! It gives up at the least trouble, and does only what bash can then do again to the same effect.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::{Component, Path, PathBuf},
    time::{Duration, Instant},
};

use cluster_task::line::{Command, Redirection, Word};
use rustix::{
    fs::{self, FileType, Mode, OFlags},
    io::Errno,
};

use super::job::as_path;
use crate::sys::Stdio;

/// On any other, an open may hang where no timeout could end it, or `/proc/self` be the worker.
const LOCAL_FILE_SYSTEMS: [&str; 12] = [
    "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "squashfs", "overlay",
    "tmpfs", "devtmpfs",
];
const MOUNTS_LIFETIME: Duration = Duration::from_secs(5);

/// What one command has in place of its stage's standard streams.
pub struct Streams {
    sources: [Source; 3],
    opened: Vec<OwnedFd>,
}

#[derive(Clone, Copy)]
enum Source {
    Stage(usize),
    Opened(usize),
}

impl Streams {
    /// One for each command. `here` is the working directory.
    pub fn open(commands: &[Command], here: &Path, mounts: &mut Mounts) -> Option<Vec<Self>> {
        let unchanged = |_| Self { sources: [0, 1, 2].map(Source::Stage), opened: Vec::new() };
        let mut all: Vec<Self> = commands.iter().map(unchanged).collect();
        for index in 1..all.len() {
            let (reader, writer) = io::pipe().ok()?;
            all[index - 1].set(1, writer.into());
            all[index].set(0, reader.into());
        }
        let mut open =
            |file: &Word, flags| open(as_path(file.text.as_bytes()), flags, here, mounts);
        for (streams, command) in all.iter_mut().zip(commands) {
            for redirection in &command.redirections {
                match redirection {
                    Redirection::Read(file) => streams.set(0, open(file, OFlags::RDONLY)?),
                    Redirection::Write { stream, append, file } => {
                        let how = if *append { OFlags::APPEND } else { OFlags::TRUNC };
                        let file = open(file, OFlags::WRONLY | OFlags::CREATE | how)?;
                        streams.set(stream.unwrap_or(1), file);
                        if stream.is_none() {
                            streams.sources[2] = streams.sources[1];
                        }
                    }
                    Redirection::Copy { stream, from } => {
                        streams.sources[*stream] = streams.sources[*from];
                    }
                }
            }
        }
        Some(all)
    }

    fn set(&mut self, stream: usize, fd: OwnedFd) {
        self.sources[stream] = Source::Opened(self.opened.len());
        self.opened.push(fd);
    }

    pub fn over<'a>(&'a self, stage: Stdio<'a>) -> Stdio<'a> {
        self.sources.map(|source| match source {
            Source::Stage(stream) => stage[stream],
            Source::Opened(index) => Some(self.opened[index].as_fd()),
        })
    }
}

/// Opens only an ordinary file. To open a FIFO or a device is an event in itself, and a link may
/// lead to `/dev/stdout`.
fn open(path: &Path, flags: OFlags, here: &Path, mounts: &mut Mounts) -> Option<OwnedFd> {
    let (flags, mode) = (flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666));
    if path.as_os_str() == "/dev/null" {
        return fs::open(path, flags, mode).ok();
    }
    if mounts.may_hang(path, here)? {
        return None;
    }
    match fs::lstat(path).map(|file| FileType::from_raw_mode(file.st_mode)) {
        Ok(FileType::RegularFile) | Err(Errno::NOENT) => {}
        _ => return None,
    }
    // Another process may hold a lease on the file, or have replaced it since.
    let file = fs::open(path, flags | OFlags::NONBLOCK, mode).ok()?;
    fs::fcntl_setfl(&file, flags & OFlags::APPEND).ok()?;
    Some(file)
}

/// Where file systems that are not local are mounted.
#[derive(Default)]
pub struct Mounts {
    points: Vec<PathBuf>,
    read_at: Option<Instant>,
}

impl Mounts {
    /// The one that holds the working directory does not count: the worker has just entered it.
    fn may_hang(&mut self, path: &Path, here: &Path) -> Option<bool> {
        if self.read_at.is_none_or(|at| at.elapsed() > MOUNTS_LIFETIME) {
            let all = procfs::process::Process::myself().ok()?.mountinfo().ok()?.into_iter();
            let others = all.filter(|mount| !LOCAL_FILE_SYSTEMS.contains(&&*mount.fs_type));
            self.points = others.map(|mount| mount.mount_point).collect();
            self.read_at = Some(Instant::now());
        }
        let mut whole = here.to_owned();
        for part in path.components() {
            match part {
                Component::ParentDir => drop(whole.pop()),
                part => whole.push(part),
            }
        }
        Some(self.points.iter().any(|point| whole.starts_with(point) && !here.starts_with(point)))
    }
}
