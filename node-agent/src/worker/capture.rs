//! Keeps a task's standard output and error: in memory while small, and in files beyond that.

use std::{
    fs::File,
    io::{self, PipeReader, Read},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use cluster_proto::{limits, pb};
use rustix::io::Errno;

use super::{node_fault, wire};
use crate::host::disk_space;

/// The most of one stream in one piece of live output.
const PIECE_BYTES: u64 = 256 << 10;
/// A task that writes much gets a larger pipe, and so stops for the worker less often.
const LARGE_PIPE_BYTES: usize = 1 << 20;
/// Output leaves this much of the disk free, for a store that may share it.
const SPARED_BYTES: u64 = 4 << 20;
const SPACE_CHECK_BYTES: u64 = 1 << 20;

pub struct Capture<'a> {
    streams: [Stream; 2],
    spill_prefix: &'a Path,
    pub run: u64,
    /// Once set, output is read and dropped.
    failure: Option<pb::Outcome>,
}

struct Stream {
    kept: wire::Stream,
    file: Option<File>,
}

impl<'a> Capture<'a> {
    /// Adds to what earlier stages wrote.
    pub fn new(earlier: wire::Output, spill_prefix: &'a Path, run: u64) -> Self {
        let streams = [earlier.stdout, earlier.stderr].map(|kept| Stream { kept, file: None });
        Self { streams, spill_prefix, run, failure: None }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Reads once from a pipe that has data. Stream 0 is standard output.
    pub fn read(&mut self, index: usize, mut pipe: &PipeReader, buffer: &mut [u8]) {
        let count = pipe.read(buffer).unwrap_or(0);
        let had_file = self.streams[index].file.is_some();
        self.append(index, &buffer[..count]);
        if !had_file && self.streams[index].file.is_some() {
            // Refused once the user has many large pipes, and then the small one does.
            let _ = rustix::pipe::fcntl_setpipe_size(pipe, LARGE_PIPE_BYTES);
        }
    }

    pub fn append(&mut self, index: usize, data: &[u8]) {
        let kept = &mut self.streams[index].kept;
        if self.failure.is_some() {
            return;
        }
        if kept.spilled_bytes == 0 && kept.inline.len() + data.len() <= limits::INLINE_BYTES {
            return kept.inline.extend_from_slice(data);
        }
        if let Err(error) = self.spill(index, data) {
            let path = &wire::spill_paths(self.spill_prefix, self.run)[index];
            self.failure = Some(node_fault(format!("cannot write {}", path.display()), error));
        }
    }

    fn spill(&mut self, index: usize, data: &[u8]) -> io::Result<()> {
        let inline = std::mem::take(&mut self.streams[index].kept.inline);
        for part in [&inline, data] {
            let offset = self.streams[index].kept.spilled_bytes;
            let end = offset + part.len() as u64;
            if end / SPACE_CHECK_BYTES > offset / SPACE_CHECK_BYTES {
                self.check_space()?;
            }
            self.file(index)?.write_all_at(part, offset)?;
            self.streams[index].kept.spilled_bytes = end;
        }
        Ok(())
    }

    fn check_space(&self) -> io::Result<()> {
        let (free, _) = disk_space(self.spill_prefix.parent().unwrap_or(self.spill_prefix))?;
        if free < SPARED_BYTES { Err(Errno::NOSPC.into()) } else { Ok(()) }
    }

    fn file(&mut self, index: usize) -> io::Result<&File> {
        match &mut self.streams[index].file {
            Some(file) => Ok(file),
            unopened => {
                let path = &wire::spill_paths(self.spill_prefix, self.run)[index];
                // Somebody may have deleted it, to free the disk.
                path.parent().map_or(Ok(()), crate::staging::work_folder::make_folders)?;
                let mut options = File::options();
                options.read(true).write(true).create(true).truncate(false).mode(0o600);
                Ok(unopened.insert(options.open(path)?))
            }
        }
    }

    /// The next piece of each stream that goes past its offset.
    pub fn pieces_after(&mut self, offsets: wire::Offsets) -> Vec<pb::LiveOutput> {
        let pieces =
            [offsets.stdout, offsets.stderr].into_iter().enumerate().map(|(index, offset)| {
                let data = self.piece(index, offset).filter(|data| !data.is_empty())?.into();
                Some(pb::LiveOutput { attempt: None, stderr: index == 1, offset, data })
            });
        pieces.flatten().collect()
    }

    fn piece(&mut self, index: usize, offset: u64) -> Option<Vec<u8>> {
        let kept = &self.streams[index].kept;
        if kept.spilled_bytes == 0 {
            return kept.inline.get(offset as usize..).map(<[u8]>::to_vec);
        }
        let mut data = vec![0; kept.spilled_bytes.saturating_sub(offset).min(PIECE_BYTES) as usize];
        self.file(index).and_then(|file| file.read_exact_at(&mut data, offset)).ok()?;
        Some(data)
    }

    /// All of the output, or why some of it was lost.
    pub fn finish(self) -> Result<wire::Output, pb::Outcome> {
        let [stdout, stderr] = self.streams.map(|stream| stream.kept);
        self.failure.map_or(Ok(wire::Output { stdout, stderr }), Err)
    }
}
