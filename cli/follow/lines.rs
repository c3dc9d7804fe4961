//! Cuts one stream of one task into whole, tagged lines.

use bytes::Bytes;

use super::console::{Console, Stream};
use crate::error::Result;

/// A longer line is passed on in pieces.
const LONGEST_HELD: usize = 1 << 20;

pub struct Lines {
    stream: Stream,
    tag: Bytes,
    /// The start of a line that has no end yet.
    held: Vec<u8>,
    /// Part of the present line has been passed on, with its tag.
    begun: bool,
    /// How much of the stream it has been given.
    pub offset: u64,
}

impl Lines {
    pub fn new(stream: Stream, tag: Bytes) -> Self {
        Self { stream, tag, held: Vec::new(), begun: false, offset: 0 }
    }

    /// Whether what follows can go to the console as it is.
    pub fn is_plain(&self) -> bool {
        self.tag.is_empty() && self.held.is_empty()
    }

    pub fn has_printed(&self) -> bool {
        self.offset > self.held.len() as u64
    }

    pub async fn push(&mut self, data: &[u8], console: &mut Console) -> Result<()> {
        self.offset += data.len() as u64;
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', data) {
            self.release(console);
            console.push(self.stream, &data[start..=end]);
            (self.begun, start) = (false, end + 1);
            console.flush_if_full().await?;
        }
        self.held.extend_from_slice(&data[start..]);
        if self.held.len() > LONGEST_HELD {
            self.release(console);
        }
        console.flush_if_full().await
    }

    /// Passes on a last line that has no newline, adding one if `terminate`.
    pub fn finish(mut self, terminate: bool, console: &mut Console) {
        if !self.held.is_empty() {
            self.release(console);
        }
        if self.begun && terminate {
            console.push(self.stream, b"\n");
        }
    }

    fn release(&mut self, console: &mut Console) {
        if !std::mem::replace(&mut self.begun, true) {
            console.push(self.stream, &self.tag);
        }
        console.push(self.stream, &self.held);
        self.held.clear();
    }
}
