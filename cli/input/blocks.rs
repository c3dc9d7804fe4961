//! Cuts input into blocks of whole records, for `--pipe`.

use std::{
    io::{self, Read},
    sync::Arc,
};

use cluster_proto::pb;
use memchr::memmem;

use super::{
    Items, error_at,
    notices::Notices,
    place,
    records::{Boundary, Records},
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
    Records(usize),
}

#[derive(Clone, Debug)]
pub struct Cutting {
    pub size: BlockSize,
    pub records: Records,
    /// What ends a line.
    pub separator: u8,
    /// Every block starts with its file's first line.
    pub header: bool,
    pub notices: Notices,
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
                let mut cutter = Cutter::new(name, index, reader, cutting.clone());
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
            let line = Records::Lines(1).boundary(self.cutting.separator);
            let length = self.length_of(1, &line, OVERRUN_BYTES)?;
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
        let (line, boundary) = (self.line, self.cutting.records.boundary(self.cutting.separator));
        let length = match self.cutting.size {
            BlockSize::Bytes(size) => self.length_near(size, &boundary)?,
            BlockSize::Records(count) => self.length_of(count, &boundary, LARGEST_BLOCK_BYTES)?,
        };
        if length == 0 {
            return Ok(None);
        }
        let mut block = self.take(length);
        self.mention_doubts(&block, line);
        block.splice(..0, self.header.iter().flatten().copied());
        let stdin = Some(Box::new(pb::Content::from_inline(block.into())));
        Ok(Some(pb::Item { stdin, line, source: self.index, ..Default::default() }))
    }

    /// Speaks up where the records are probably not what the user takes them for.
    fn mention_doubts(&self, block: &[u8], first_line: u64) {
        let mention = |line: u64, problem: &str| {
            self.cutting
                .notices
                .once(problem, || format!("{}: {problem}", place(&self.name, line)));
        };
        let ends_line = block.ends_with(&[self.cutting.separator]);
        let is_last = self.ended && self.buffer.is_empty();
        let lines = self.line - first_line + u64::from(!ends_line);
        match &self.cutting.records {
            Records::Lines(count) if is_last && !lines.is_multiple_of(*count as u64) => {
                mention(first_line + lines - 1, "the last record has fewer lines than -L says");
            }
            Records::Marked { end, start } => match (&end[..], &start[..]) {
                ([] | b"\n", b"@") => mention(
                    first_line,
                    "in FASTQ a line of qualities may start with @ too; -L 4 keeps reads whole",
                ),
                ([], [_, ..]) if !is_last && !ends_line && lines > 1 => mention(
                    self.line,
                    "a block ends inside this line, where it has the text of --recstart; \
                     add --recend '\\n' to cut only at the start of a line",
                ),
                ([_, ..], _) | (_, [_, ..])
                    if is_last && first_line == 1 && self.is_oversize(block) =>
                {
                    mention(1, "no second record starts, so all the input is one block");
                }
                _ => {}
            },
            Records::Lines(_) => {}
        }
    }

    fn is_oversize(&self, block: &[u8]) -> bool {
        matches!(self.cutting.size, BlockSize::Bytes(size) if block.len() > size)
    }

    /// The most whole records that fit `size`, or one record if that is longer.
    fn length_near(&mut self, size: usize, boundary: &Boundary) -> Result<usize> {
        // A record that just fits is known to have ended only by the start of the next.
        let seen = size + boundary.text.len() - boundary.before;
        if let Some(wanted) = seen.checked_sub(self.buffer.len()).filter(|_| !self.ended) {
            self.buffer.reserve_exact(wanted);
            let read = self.reader.by_ref().take(wanted as u64).read_to_end(&mut self.buffer);
            self.ended = read.map_err(|error| unreadable(&self.name, error))? < wanted;
        }
        if self.ended && self.buffer.len() <= size {
            return Ok(self.buffer.len());
        }
        let fitting = &self.buffer[..seen.min(self.buffer.len())];
        if let Records::Lines(1) = self.cutting.records {
            return match memchr::memrchr(self.cutting.separator, fitting) {
                Some(end) => Ok(end + 1),
                // Binary data has no lines to keep whole.
                None if memchr::memchr(0, fitting).is_some() => Ok(size),
                None => self.length_of(1, boundary, size + OVERRUN_BYTES),
            };
        }
        if boundary.text.is_empty() {
            return Ok(size);
        }
        let ends = memmem::find_iter(fitting, &boundary.text).map(|at| at + boundary.before);
        let step = boundary.per_record;
        match ends.filter(|end| *end > 0).skip(step - 1).step_by(step).last() {
            Some(end) => Ok(end),
            // A chromosome is one record.
            None => self.length_of(1, boundary, LARGEST_BLOCK_BYTES),
        }
    }

    fn length_of(&mut self, records: usize, boundary: &Boundary, limit: usize) -> Result<usize> {
        let (mut count, mut searched) = (records.saturating_mul(boundary.per_record), 0);
        loop {
            let from = searched;
            for at in memmem::find_iter(&self.buffer[from..], &boundary.text) {
                let end = from + at + boundary.before;
                count -= usize::from(end > 0);
                if count == 0 {
                    return Ok(end);
                }
                searched = from + at + boundary.text.len();
            }
            if self.ended {
                return Ok(self.buffer.len());
            }
            // The text may lie across two reads.
            searched = searched.max((self.buffer.len() + 1).saturating_sub(boundary.text.len()));
            if searched > limit {
                let problem = format!("the block has not ended after {} MiB", limit >> 20);
                return Err(error_at(&self.name, self.line, problem).hint(match limit {
                    LARGEST_BLOCK_BYTES => "no block can be larger: check what ends a record",
                    _ => "give a --block that is larger than the longest line",
                }));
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
        cut_records(Box::new(io::Cursor::new(data.to_vec())), size, Records::Lines(1), header)
    }

    fn cut_records(
        reader: Box<dyn Read + Send>,
        size: BlockSize,
        records: Records,
        header: bool,
    ) -> Result<Vec<Vec<u8>>> {
        let cutting =
            Cutting { size, records, separator: b'\n', header, notices: Notices::new(true) };
        let mut cutter = Cutter::new("x".into(), 0, reader, cutting);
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
    fn blocks_are_as_many_whole_records_as_fit_however_the_input_arrives() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (start, end) =
                [(">", ""), ("", "//\n"), ("<a", "a>"), ("", "\n\n\n")][seed as usize % 4];
            let records = match end {
                "\n\n\n" => Records::Lines(3),
                _ => Records::Marked { end: end.into(), start: start.into() },
            };
            let all: Vec<String> = (0..random.usize(..9))
                .map(|_| format!("{start}{}{end}", "x".repeat(random.usize(1..12))))
                .collect();
            let (data, limit) = (all.concat().into_bytes(), random.usize(1..40));
            let cut = |size| {
                let (first, second) = data.split_at(seed as usize % (data.len() + 1));
                let reader =
                    io::Cursor::new(first.to_vec()).chain(io::Cursor::new(second.to_vec()));
                cut_records(Box::new(reader), size, records.clone(), false).unwrap()
            };
            let pairs: Vec<Vec<u8>> = all.chunks(2).map(|pair| pair.concat().into()).collect();
            assert_eq!(cut(BlockSize::Records(2)), pairs, "seed {seed}");
            let mut filled: Vec<Vec<u8>> = Vec::new();
            for record in &all {
                match filled.last_mut().filter(|block| block.len() + record.len() <= limit) {
                    Some(block) => block.extend(record.bytes()),
                    None => filled.push(record.clone().into()),
                }
            }
            assert_eq!(cut(BlockSize::Bytes(limit)), filled, "seed {seed}");
        }
    }

    #[test]
    fn a_header_starts_every_block() {
        let blocks = cut(b"h\n1\n2\n3", BlockSize::Records(2), true).unwrap();
        assert_eq!(blocks, [&b"h\n1\n2\n"[..], b"h\n3"]);
    }

    #[test]
    fn binary_data_is_cut_anywhere_but_an_endless_line_of_text_is_refused() {
        assert_eq!(cut(&[0; 10], BlockSize::Bytes(4), false).unwrap().len(), 3);
        let error = cut(&vec![b'a'; 2 * OVERRUN_BYTES], BlockSize::Bytes(4), false).unwrap_err();
        assert_eq!(error.message, "x, line 1: the block has not ended after 16 MiB");
    }
}
