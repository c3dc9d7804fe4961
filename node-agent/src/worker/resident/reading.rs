//! Sees in `/proc` whether a resident is waiting for its next item.
//!
//! Only then is it sure to print no more for the last one. If it waits without having answered,
//! the answer is in a buffer.

use std::{
    fs::{self, File},
    io::{self, PipeWriter},
    os::unix::fs::{FileExt, FileTypeExt, MetadataExt},
    path::Path,
};

use libc::c_long;

use crate::processes;

#[cfg(target_arch = "x86_64")]
const OLDER_POLLS: &[c_long] = &[libc::SYS_poll, libc::SYS_select, libc::SYS_epoll_wait];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_POLLS: &[c_long] = &[];
const POLLS: &[c_long] = &[libc::SYS_ppoll, libc::SYS_pselect6, libc::SYS_epoll_pwait];

/// What one thread is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Runs,
    ReadsInput,
    /// For a child, or for another pipe.
    WaitsForProcess,
    /// An event loop may be waiting for input, and so may a thread that cannot be seen.
    MayWaitForInput,
    Sleeps,
}

pub struct InputWatch {
    /// The device and inode of the resident's standard input.
    pipe: (u64, u64),
    /// The `syscall` file of the thread that was last seen reading it, and how that then began.
    reader: Option<(File, String)>,
    /// Its reading cannot be seen, so its answers are taken as they come.
    pub is_blind: bool,
}

impl InputWatch {
    pub fn new(input: &PipeWriter) -> io::Result<Self> {
        let pipe = rustix::fs::fstat(input)?;
        Ok(Self { pipe: (pipe.st_dev, pipe.st_ino), reader: None, is_blind: false })
    }

    pub fn has_seen_reading(&self) -> bool {
        self.reader.is_some()
    }

    /// Whether the thread that read before does so now. It takes one system call.
    pub fn reads_again(&self) -> bool {
        let mut text = [0; 32];
        self.reader.as_ref().is_some_and(|(file, call)| {
            file.read_at(&mut text, 0).is_ok() && text.starts_with(call.as_bytes())
        })
    }

    /// Looks at every thread of every process.
    pub fn survey(&mut self) -> Vec<Activity> {
        let living = processes::descendants().into_iter().filter(|process| !process.has_ended());
        let lists = living.flat_map(|process| fs::read_dir(format!("/proc/{}/task", process.pid)));
        let threads = lists.flatten().flatten();
        threads.map(|thread| self.look_at(&thread.path())).collect()
    }

    fn look_at(&mut self, thread: &Path) -> Activity {
        let read = |file: File| Ok((io::read_to_string(&file)?, file));
        let (text, file) = match File::open(thread.join("syscall")).and_then(read) {
            Ok(found) => found,
            Err(_) if thread.exists() => return Activity::MayWaitForInput,
            Err(_) => return Activity::Runs,
        };
        // The call's number and its arguments, or `running`.
        let mut words = text.split(' ');
        let (Some(Ok(call)), Some(first)) = (words.next().map(str::parse), words.next()) else {
            return Activity::Runs;
        };
        match call {
            libc::SYS_read | libc::SYS_readv => {
                let descriptor = u64::from_str_radix(first.trim_start_matches("0x"), 16);
                let target =
                    descriptor.map(|number| fs::metadata(thread.join(format!("fd/{number}"))));
                match target {
                    Ok(Ok(target)) if (target.dev(), target.ino()) == self.pipe => {
                        self.reader = Some((file, format!("{call} {first} ")));
                        Activity::ReadsInput
                    }
                    Ok(Ok(target)) if target.file_type().is_fifo() => Activity::WaitsForProcess,
                    _ => Activity::Sleeps,
                }
            }
            libc::SYS_wait4 | libc::SYS_waitid => Activity::WaitsForProcess,
            _ if POLLS.contains(&call) || OLDER_POLLS.contains(&call) => Activity::MayWaitForInput,
            _ => Activity::Sleeps,
        }
    }
}
