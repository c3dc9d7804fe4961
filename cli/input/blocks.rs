//! Cuts input into blocks at line ends, for `--pipe`.

use std::{
    io::{self, Read},
    sync::Arc,
};

use cluster_proto::pb;

use super::{
    Items, error_at,
    sources::{Content, SourcePart, Sources, unreadable},
};
use crate::error::{Error, Result};

pub const DEFAULT_BLOCK_BYTES: usize = 1 << 20;
/// A block is held in memory.
pub const LARGEST_BLOCK_BYTES: usize = 1 << 30;
/// How far a block may grow past its size to reach the end of a line.
const OVERRUN_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub enum BlockSize {
    Bytes(usize),
    Lines(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Cutting {
    pub size: BlockSize,
    /// What ends a line.
    pub separator: u8,
    /// Every block starts with its file's first line.
    pub header: bool,
}

/// Each item's block is inline, whatever its size: storing large ones is the sender's job.
pub fn blocks(sources: &Sources, cutting: Cutting) -> Result<Items> {
    let mut files = Vec::new();
    for SourcePart { name, index, content } in sources.parts().cloned() {
        let Content::Data(data) = content else {
            return Err(Error::usage("--pipe cuts files or standard input, and takes no `:::`"));
        };
        files.push((name, index, data));
    }
    Ok(Box::new(files.into_iter().flat_map(move |(name, index, data)| -> Items {
        match data.open() {
            Ok(reader) => {
                let mut cutter = Cutter::new(name, index, reader, cutting);
                Box::new(std::iter::from_fn(move || cutter.next().transpose()))
            }
            Err(error) => Box::new(std::iter::once(Err(unreadable(&name, error)))),
        }
    })))
}

struct Cutter {
    name: Arc<str>,
    index: u32,
    reader: Box<dyn Read + Send>,
    cutting: Cutting,
    /// Read, and not yet in a block.
    buffer: Vec<u8>,
    ended: bool,
    header: Option<Vec<u8>>,
    /// Where the buffer starts.
    line: u64,
}

impl Cutter {
    fn new(name: Arc<str>, index: u32, reader: Box<dyn Read + Send>, cutting: Cutting) -> Self {
        Self {
            name,
            index,
            reader,
            cutting,
            buffer: Vec::new(),
            ended: false,
            header: None,
            line: 1,
        }
    }

    fn next(&mut self) -> Result<Option<pb::Item>> {
        if self.cutting.header && self.header.is_none() {
            let length = self.length_of_lines(1, OVERRUN_BYTES)?;
            let header = self.take(length);
            let is_all = self.buffer.is_empty() && self.ended && self.cutting.separator == b'\n';
            if is_all && header.trim_ascii_end().contains(&b'\r') {
                let problem = "its lines end with a bare carriage return, so all would be header";
                return Err(
                    super::error_at(&self.name, 1, problem).hint("pass it through tr '\\r' '\\n'")
                );
            }
            self.header = Some(header);
        }
        let line = self.line;
        let length = match self.cutting.size {
            BlockSize::Bytes(size) => self.length_near(size)?,
            BlockSize::Lines(count) => self.length_of_lines(count, LARGEST_BLOCK_BYTES)?,
        };
        if length == 0 {
            return Ok(None);
        }
        let mut block = self.take(length);
        block.splice(..0, self.header.iter().flatten().copied());
        let stdin = Some(Box::new(pb::Content::from_inline(block.into())));
        Ok(Some(pb::Item { stdin, line, source: self.index, ..Default::default() }))
    }

    /// The most whole lines that fit `size`, or one line if that is longer.
    fn length_near(&mut self, size: usize) -> Result<usize> {
        if let Some(wanted) = size.checked_sub(self.buffer.len()).filter(|_| !self.ended) {
            self.buffer.reserve_exact(wanted);
            let read = self.reader.by_ref().take(wanted as u64).read_to_end(&mut self.buffer);
            self.ended = read.map_err(|error| unreadable(&self.name, error))? < wanted;
        }
        let Some(fitting) = self.buffer.get(..size) else { return Ok(self.buffer.len()) };
        match memchr::memrchr(self.cutting.separator, fitting) {
            Some(end) => Ok(end + 1),
            // Binary data has no lines to keep whole.
            None if memchr::memchr(0, fitting).is_some() => Ok(size),
            None => self.length_of_lines(1, size + OVERRUN_BYTES),
        }
    }

    fn length_of_lines(&mut self, mut count: usize, limit: usize) -> Result<usize> {
        let mut searched = 0;
        loop {
            for end in memchr::memchr_iter(self.cutting.separator, &self.buffer[searched..]) {
                count -= 1;
                if count == 0 {
                    return Ok(searched + end + 1);
                }
            }
            searched = self.buffer.len();
            if self.ended {
                return Ok(searched);
            }
            if searched > limit {
                let problem = format!("the block has not ended after {} MiB", limit >> 20);
                return Err(error_at(&self.name, self.line, problem)
                    .hint("give a --block that is larger than the longest line"));
            }
            self.read_some().map_err(|error| unreadable(&self.name, error))?;
        }
    }

    fn read_some(&mut self) -> io::Result<()> {
        let start = self.buffer.len();
        self.buffer.resize(start + READ_BYTES, 0);
        let count = self.reader.read(&mut self.buffer[start..])?;
        self.buffer.truncate(start + count);
        self.ended = count == 0;
        Ok(())
    }

    fn take(&mut self, length: usize) -> Vec<u8> {
        // Copies whichever part is smaller.
        let block = if length < self.buffer.len() / 2 {
            self.buffer.drain(..length).collect()
        } else {
            let rest = self.buffer.split_off(length);
            std::mem::replace(&mut self.buffer, rest)
        };
        self.line += memchr::memchr_iter(self.cutting.separator, &block).count() as u64;
        block
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(data: &[u8], size: BlockSize, header: bool) -> Result<Vec<Vec<u8>>> {
        let reader = Box::new(io::Cursor::new(data.to_vec()));
        let mut cutter =
            Cutter::new("x".into(), 0, reader, Cutting { size, separator: b'\n', header });
        let items = std::iter::from_fn(|| cutter.next().transpose());
        items.map(|item| Ok(item?.stdin.unwrap().inline.to_vec())).collect()
    }

    #[test]
    fn blocks_are_whole_lines_that_add_up_to_the_input() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let data: Vec<u8> =
                (0..random.usize(..300)).map(|_| b"abcde\n"[random.usize(..6)]).collect();
            let size = random.usize(1..40);
            let blocks = cut(&data, BlockSize::Bytes(size), false).unwrap();
            assert_eq!(blocks.concat(), data, "seed {seed}");
            for block in blocks.iter().rev().skip(1) {
                let is_one_line = !block[..block.len() - 1].contains(&b'\n');
                assert!(
                    block.ends_with(b"\n") && (block.len() <= size || is_one_line),
                    "seed {seed}"
                );
            }
        }
    }

    #[test]
    fn a_header_starts_every_block() {
        let blocks = cut(b"h\n1\n2\n3", BlockSize::Lines(2), true).unwrap();
        assert_eq!(blocks, [&b"h\n1\n2\n"[..], b"h\n3"]);
    }

    #[test]
    fn binary_data_is_cut_anywhere_but_an_endless_line_of_text_is_refused() {
        assert_eq!(cut(&[0; 10], BlockSize::Bytes(4), false).unwrap().len(), 3);
        let error = cut(&vec![b'a'; 2 * OVERRUN_BYTES], BlockSize::Bytes(4), false).unwrap_err();
        assert_eq!(error.message, "x, line 1: the block has not ended after 16 MiB");
    }
}
