//! Cuts one part of a source into lines, as people save them, and refuses what is not a list.

use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, Read},
    sync::Arc,
};

use bytes::Bytes;
use cluster_proto::limits::ITEM_BYTES;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{
    error_at, place,
    sources::{Content, Data, SourcePart, unreadable},
};
use crate::error::{Error, Result};

const BUFFER_BYTES: usize = 64 << 10;

pub struct Lines {
    name: Arc<str>,
    reader: LineReader,
    /// Of the line last read, from 1.
    number: u64,
    /// Peeked at, and not yet read.
    ahead: VecDeque<Vec<u8>>,
    /// A carriage return in a table's first line cannot be part of a name.
    is_table: bool,
    /// Lines end with a bare carriage return too.
    returns_end_lines: bool,
    /// The last line ended with one, so a line feed would belong to it.
    after_return: bool,
}

enum LineReader {
    Arguments(Arc<[Bytes]>),
    Text(Box<dyn BufRead + Send>),
    NulSeparated(Box<dyn BufRead + Send>),
}

impl Lines {
    pub fn open(part: &SourcePart, nul_separated: bool, is_table: bool) -> Result<Self> {
        let reader = match &part.content {
            Content::Arguments(values) => Ok(LineReader::Arguments(values.clone())),
            Content::Data(data) => LineReader::open(data, nul_separated),
        };
        let reader = reader.map_err(|error| unreadable(&part.name, error))?;
        Ok(Self {
            name: part.name.clone(),
            reader,
            number: 0,
            ahead: VecDeque::new(),
            is_table,
            returns_end_lines: false,
            after_return: false,
        })
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    /// Whether these are lines of text, and not values that someone has already set apart.
    pub fn is_text(&self) -> bool {
        matches!(self.reader, LineReader::Text(_))
    }

    pub fn error(&self, line: u64, problem: impl std::fmt::Display) -> Error {
        error_at(&self.name, line, problem)
    }

    pub fn place(&self, line: u64) -> String {
        place(&self.name, line)
    }

    /// The line that is this many after the next one. Only for text.
    pub fn peek(&mut self, index: usize) -> Result<Option<&[u8]>> {
        while self.ahead.len() <= index {
            let mut text = Vec::new();
            if !self.read(&mut text, self.number + self.ahead.len() as u64 + 1)? {
                return Ok(None);
            }
            self.ahead.push_back(text);
        }
        Ok(Some(&self.ahead[index]))
    }

    /// Adds the next line to `text`, without its ending. False at the end of the input.
    pub fn append_next(&mut self, text: &mut Vec<u8>) -> Result<bool> {
        match self.ahead.pop_front() {
            Some(line) => text.extend(line),
            None if self.read(text, self.number + 1)? => {}
            None => return Ok(false),
        }
        self.number += 1;
        self.check_length(text, self.number).map(|()| true)
    }

    fn read(&mut self, text: &mut Vec<u8>, number: u64) -> Result<bool> {
        let start = text.len();
        let ending = match &mut self.reader {
            LineReader::Arguments(values) => {
                let value = values.get(number as usize - 1);
                return Ok(value.map(|value| text.extend_from_slice(value)).is_some());
            }
            LineReader::Text(reader) if self.returns_end_lines => {
                skip_line_feed(reader, self.after_return)
                    .and_then(|()| read_until(reader, *b"\n\r", text))
            }
            LineReader::Text(reader) => read_until(reader, *b"\n\n", text),
            LineReader::NulSeparated(reader) => read_until(reader, [0, 0], text),
        };
        let ending = ending.map_err(|error| unreadable(&self.name, error))?;
        self.after_return = ending == Some(b'\r');
        if ending.is_none() && text.len() == start {
            return Ok(false);
        }
        if let LineReader::Text(reader) = &mut self.reader {
            if ending == Some(0) {
                return Err(self.error(number, "a NUL byte: this is binary, not text").hint(
                    "use -0 for items separated by NUL, or --pipe to give data to a command; \
                     UTF-16 needs its byte-order mark",
                ));
            }
            let length = text.len() - usize::from(text[start..].ends_with(b"\r"));
            // In a list that has line feeds, a carriage return may be part of a command.
            if number == 1 && (ending.is_none() || self.is_table) && text[..length].contains(&b'\r')
            {
                let mut again = std::mem::take(text);
                again.extend(ending);
                let rest = std::mem::replace(reader, Box::new(io::empty()));
                *reader = Box::new(io::Cursor::new(again).chain(rest));
                self.returns_end_lines = true;
                return self.read(text, number);
            }
            text.truncate(length);
        }
        self.check_length(text, number).map(|()| true)
    }

    fn check_length(&self, text: &[u8], number: u64) -> Result<()> {
        if text.len() > ITEM_BYTES {
            let problem = format!("the line is longer than the limit of {} MiB", ITEM_BYTES >> 20);
            return Err(self.error(number, problem));
        }
        Ok(())
    }
}

impl LineReader {
    fn open(data: &Data, nul_separated: bool) -> io::Result<Self> {
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, data.open()?);
        if nul_separated {
            return Ok(Self::NulSeparated(Box::new(reader)));
        }
        // The decoder waits for three bytes, which would hold up a stream whose first line has two.
        if reader.fill_buf()?.first().is_none_or(u8::is_ascii) {
            return Ok(Self::Text(Box::new(reader)));
        }
        let decoder =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
        Ok(Self::Text(Box::new(BufReader::with_capacity(BUFFER_BYTES, decoder))))
    }
}

fn skip_line_feed(reader: &mut dyn BufRead, after_return: bool) -> io::Result<()> {
    if after_return && reader.fill_buf()?.starts_with(b"\n") {
        reader.consume(1);
    }
    Ok(())
}

/// Reads up to either separator or a NUL, and says which it was. It gives up soon after the limit.
fn read_until(
    reader: &mut dyn BufRead,
    [one, other]: [u8; 2],
    text: &mut Vec<u8>,
) -> io::Result<Option<u8>> {
    // One byte more may be the CR of a line that just fits.
    while text.len() <= ITEM_BYTES + 1 {
        let buffer = match reader.fill_buf() {
            Ok([]) => break,
            Ok(buffer) => buffer,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        let end = memchr::memchr3(one, other, 0, buffer);
        let (length, ending) = (end.unwrap_or(buffer.len()), end.map(|end| buffer[end]));
        text.extend_from_slice(&buffer[..length]);
        reader.consume(length + usize::from(ending.is_some()));
        if ending.is_some() {
            return Ok(ending);
        }
    }
    Ok(None)
}
