//! Writes tasks' bytes to standard output and standard error, in the order given.
//!
//! Writing happens on another thread, so a reader that stalls holds up neither signals nor uploads.

use std::{
    fs::File,
    io::{self, IsTerminal},
    os::fd::BorrowedFd,
    path::PathBuf,
};

use bytes::Bytes;
use cluster_proto::transfer::blocking;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::FileType,
    io::Errno,
    stdio,
};

use crate::{
    error::{Error, Result},
    render,
};

/// Small pieces are gathered up to this size.
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    fn descriptor(self) -> BorrowedFd<'static> {
        match self {
            Self::Stdout => stdio::stdout(),
            Self::Stderr => stdio::stderr(),
        }
    }

    fn error(self, error: io::Error) -> Error {
        match self {
            Self::Stderr if error.kind() != io::ErrorKind::BrokenPipe => {
                Error::failure(format!("cannot write to standard error: {error}"))
            }
            _ => Error::stdout(error),
        }
    }

    fn write(self, data: &[u8]) -> Result<()> {
        let write = |data: &[u8]| write_all(self.descriptor(), data);
        let on_terminal = self.descriptor().is_terminal();
        let kind =
            rustix::fs::fstat(self.descriptor()).map(|stat| FileType::from_raw_mode(stat.st_mode));
        if kind == Ok(FileType::Fifo) {
            // Its reader, such as `tee`, may be about to write to the terminal.
            render::erase_status_line();
        }
        let written =
            if on_terminal { render::above_status_line(data, write) } else { write(data) };
        written.map_err(|error| self.error(error))
    }

    /// Whether a file can be handed to the kernel to copy here.
    pub fn takes_files(self) -> bool {
        let flags = rustix::fs::fcntl_getfl(self.descriptor());
        !self.descriptor().is_terminal()
            && flags.is_ok_and(|flags| !flags.contains(rustix::fs::OFlags::NONBLOCK))
    }
}

#[derive(Default)]
pub struct Console {
    waiting: Vec<(Stream, Vec<u8>)>,
    bytes: usize,
}

impl Console {
    pub fn push(&mut self, stream: Stream, data: &[u8]) {
        self.bytes += data.len();
        match self.waiting.last_mut() {
            _ if data.is_empty() => {}
            Some((last, buffer)) if *last == stream => buffer.extend_from_slice(data),
            _ => self.waiting.push((stream, data.to_vec())),
        }
    }

    /// Like `push`, but a large piece goes out at once, and is not copied.
    pub async fn write(&mut self, stream: Stream, data: Bytes) -> Result<()> {
        if data.len() < BUFFER_BYTES / 4 {
            self.push(stream, &data);
            return self.flush_if_full().await;
        }
        self.flush().await?;
        blocking(move || stream.write(&data)).await
    }

    pub async fn copy_file(&mut self, stream: Stream, path: PathBuf, size: u64) -> Result<()> {
        self.flush().await?;
        blocking(move || {
            let unreadable = |why: &dyn std::fmt::Display| {
                Error::failure(format!("cannot read a task's output in {}: {why}", path.display()))
            };
            let mut file = File::open(&path).map_err(|error| unreadable(&error))?;
            let target = stream.descriptor().try_clone_to_owned().map(File::from);
            let copied = target.and_then(|mut target| io::copy(&mut file, &mut target));
            match copied.map_err(|error| stream.error(error))? {
                copied if copied == size => Ok(()),
                copied => Err(unreadable(&format!("it has {copied} bytes of {size}"))),
            }
        })
        .await
    }

    pub async fn flush_if_full(&mut self) -> Result<()> {
        if self.bytes < BUFFER_BYTES { Ok(()) } else { self.flush().await }
    }

    pub async fn flush(&mut self) -> Result<()> {
        let Self { waiting, .. } = std::mem::take(self);
        if waiting.is_empty() {
            return Ok(());
        }
        blocking(move || waiting.iter().try_for_each(|(stream, data)| stream.write(data))).await
    }
}

/// Whether standard output is a pipe whose reader has gone.
pub fn reader_is_gone() -> bool {
    let mut stdout = [PollFd::from_borrowed_fd(stdio::stdout(), PollFlags::empty())];
    poll(&mut stdout, Some(&Timespec::default())).is_ok()
        && stdout[0].revents() & (PollFlags::ERR | PollFlags::HUP) == PollFlags::ERR
}

/// A program that shares the descriptor may have made it non-blocking.
fn write_all(descriptor: BorrowedFd, mut data: &[u8]) -> io::Result<()> {
    while !data.is_empty() {
        match rustix::io::write(descriptor, data) {
            Ok(written) => data = &data[written..],
            Err(Errno::AGAIN | Errno::INTR) => {
                poll(&mut [PollFd::from_borrowed_fd(descriptor, PollFlags::OUT)], None).ok();
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
