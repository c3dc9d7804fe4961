//! Cuts one part of a source into lines, as people save them, and refuses what is not a list.

use std::{
    io::{self, BufRead, BufReader},
    sync::Arc,
};

use bytes::Bytes;
use cluster_proto::limits::ITEM_BYTES;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{
    error_at,
    sources::{Content, Data, SourcePart, unreadable},
};
use crate::error::{Error, Result};

const BUFFER_BYTES: usize = 64 << 10;

pub struct Lines {
    name: Arc<str>,
    reader: LineReader,
    /// Of the line last read, from 1.
    number: u64,
}

enum LineReader {
    Arguments(Arc<[Bytes]>),
    Text(Box<dyn BufRead + Send>),
    NulSeparated(Box<dyn BufRead + Send>),
}

impl Lines {
    pub fn open(part: &SourcePart, nul_separated: bool) -> Result<Self> {
        let reader = match &part.content {
            Content::Arguments(values) => Ok(LineReader::Arguments(values.clone())),
            Content::Data(data) => LineReader::open(data, nul_separated),
        };
        let reader = reader.map_err(|error| unreadable(&part.name, error))?;
        Ok(Self { name: part.name.clone(), reader, number: 0 })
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

    pub fn bare_returns(&self, line: u64) -> Error {
        self.error(line, "its lines end with a bare carriage return")
            .hint("save it with LF or CRLF line ends, or pass it through tr '\\r' '\\n'")
    }

    /// Adds the next line to `text`, without its ending. False at the end of the input.
    pub fn append_next(&mut self, text: &mut Vec<u8>) -> Result<bool> {
        let start = text.len();
        let ending = match &mut self.reader {
            LineReader::Arguments(values) => {
                let Some(value) = values.get(self.number as usize) else { return Ok(false) };
                text.extend_from_slice(value);
                Ok(None)
            }
            LineReader::Text(reader) => read_until(reader, b'\n', text),
            LineReader::NulSeparated(reader) => read_until(reader, 0, text),
        };
        let ending = ending.map_err(|error| unreadable(&self.name, error))?;
        if ending.is_none()
            && text.len() == start
            && !matches!(self.reader, LineReader::Arguments(_))
        {
            return Ok(false);
        }
        self.number += 1;
        if self.is_text() {
            if ending == Some(0) {
                return Err(self.error(self.number, "a NUL byte: this is binary, not text").hint(
                    "use -0 for items separated by NUL, or --pipe to give data to a command; \
                     UTF-16 needs its byte-order mark",
                ));
            }
            if text[start..].ends_with(b"\r") {
                text.pop();
            }
            if self.number == 1 && ending.is_none() && text.contains(&b'\r') {
                return Err(self.bare_returns(1));
            }
        }
        if text.len() > ITEM_BYTES {
            let problem = format!("the line is longer than the limit of {} MiB", ITEM_BYTES >> 20);
            return Err(self.error(self.number, problem));
        }
        Ok(true)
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

/// Reads up to `separator` or a NUL, and says which it was. It gives up soon after the limit.
fn read_until(
    reader: &mut dyn BufRead,
    separator: u8,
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
        let end = memchr::memchr2(separator, 0, buffer);
        let (length, ending) = (end.unwrap_or(buffer.len()), end.map(|end| buffer[end]));
        text.extend_from_slice(&buffer[..length]);
        reader.consume(length + usize::from(ending.is_some()));
        if ending.is_some() {
            return Ok(ending);
        }
    }
    Ok(None)
}
