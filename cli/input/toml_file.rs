//! Reads the keys and values of a pipeline or workflow file, and names the line of each mistake.

use std::{
    collections::BTreeMap, fmt::Display, fs::File, io::Read, ops::Range, os::unix::ffi::OsStrExt,
    path::Path,
};

use bytes::Bytes;
use cluster_proto::{limits, pb, resources::GPUS};
use encoding_rs_io::DecodeReaderBytesBuilder;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{place, sources::unreadable};
use crate::{
    error::{Error, Result},
    render::{excerpt, printable},
    units::parse_size,
};

/// Of a line that a message quotes.
const QUOTED_CHARACTERS: usize = 200;

pub struct TomlFile {
    pub name: String,
    text: String,
}

impl TomlFile {
    pub fn read(path: &Path) -> Result<Self> {
        let name = printable(path.as_os_str().as_bytes());
        let mut text = String::new();
        File::open(path)
            .map(|file| DecodeReaderBytesBuilder::new().strip_bom(true).build(file))
            .and_then(|decoder| {
                decoder.take(limits::ITEM_BYTES as u64 + 1).read_to_string(&mut text)
            })
            .map_err(|error| unreadable(&name, error))?;
        if text.len() > limits::ITEM_BYTES {
            let limit = limits::ITEM_BYTES >> 20;
            return Err(Error::usage(format!("{name} is larger than the limit of {limit} MiB")));
        }
        Ok(Self { name, text })
    }

    pub fn parse(&self) -> Result<Spanned<DeTable<'_>>> {
        DeTable::parse(&self.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let line = self.text.lines().nth(self.line(&span) as usize - 1).unwrap_or_default();
            let line = excerpt(line.trim().as_bytes(), QUOTED_CHARACTERS);
            self.error(&span, format!("{} in `{line}`", error.message()))
        })
    }

    fn line(&self, span: &Range<usize>) -> u64 {
        self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() as u64 + 1
    }

    pub fn place(&self, span: &Range<usize>) -> String {
        place(&self.name, self.line(span))
    }

    pub fn error(&self, span: &Range<usize>, problem: impl Display) -> Error {
        Error::usage(format!("{}: {problem}", self.place(span)))
    }

    pub fn entries<'a>(&'a self, table: &'a DeTable<'a>) -> impl Iterator<Item = Entry<'a>> {
        table.iter().map(move |(key, value)| Entry {
            file: self,
            key: key.get_ref(),
            span: key.span(),
            value: value.get_ref(),
            value_span: value.span(),
        })
    }
}

/// A key with its value, which knows its place for messages.
pub struct Entry<'a> {
    pub file: &'a TomlFile,
    pub key: &'a str,
    pub span: Range<usize>,
    pub value: &'a DeValue<'a>,
    pub value_span: Range<usize>,
}

impl<'a> Entry<'a> {
    pub fn error(&self, problem: impl Display) -> Error {
        self.file.error(&self.span, format!("`{}`: {problem}", printable(self.key.as_bytes())))
    }

    pub fn unknown(&self, known: &str) -> Error {
        self.error("there is no such key").hint(format!("the keys here are {known}"))
    }

    pub fn text(&self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.error("expected text in quotes"))
    }

    /// Text, or a number just as it was written.
    pub fn scalar(&self) -> Result<String> {
        match self.value {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(_) | DeValue::Float(_) => Ok(self.written().to_owned()),
            _ => Err(self.error("expected text in quotes, or a number")),
        }
    }

    fn written(&self) -> &str {
        &self.file.text[self.value_span.clone()]
    }

    pub fn table(&self, what: &str) -> Result<&'a DeTable<'a>> {
        self.value.as_table().ok_or_else(|| self.error(format!("expected {what}")))
    }

    /// Where each of its `texts` is.
    pub fn spans(&self) -> Vec<Range<usize>> {
        match self.value.as_array() {
            Some(list) => list.iter().map(Spanned::span).collect(),
            None => vec![self.span.clone()],
        }
    }

    pub fn flag(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.error("expected true or false"))
    }

    /// One of `what`, or a list of them.
    pub fn texts(&self, what: &str) -> Result<Vec<Bytes>> {
        let text = |value: &DeValue| match value.as_str() {
            Some(text) if !text.is_empty() => Ok(Bytes::copy_from_slice(text.as_bytes())),
            _ => Err(self.error(format!("expected a list of {what} in quotes"))),
        };
        match self.value.as_array() {
            Some(list) => list.iter().map(|value| text(value.get_ref())).collect(),
            None => Ok(vec![text(self.value)?]),
        }
    }

    pub fn count(&self, least: u32) -> Result<u32> {
        let number = self.value.as_integer();
        number
            .and_then(|number| u32::from_str_radix(number.as_str(), number.radix()).ok())
            .filter(|number| *number >= least)
            .ok_or_else(|| self.error(format!("expected a whole number, at least {least}")))
    }

    /// A size or a duration, which may be written as text or as a bare number.
    pub fn quantity<T>(&self, parse: fn(&str) -> Result<T, String>) -> Result<T> {
        let text = match self.value {
            DeValue::String(text) => text,
            DeValue::Integer(number) if number.radix() == 10 => number.as_str(),
            DeValue::Float(number) => number.as_str(),
            _ => "",
        };
        parse(text).map_err(|problem| self.error(problem))
    }

    /// Says whether the key is one of those for what a task holds.
    pub fn apply_need(&self, needs: &mut pb::Needs) -> Result<bool> {
        match self.key {
            "cpus" if self.value.as_str() == Some("all") => needs.all_cpus = true,
            "cpus" => needs.cpus = self.count(1)?,
            "mem" => needs.memory_bytes = self.quantity(parse_size)?,
            "gpus" => drop(needs.named.insert(GPUS.to_owned(), self.count(0)?.into())),
            "resources" => needs.named.extend(self.resources()?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn resources(&self) -> Result<BTreeMap<String, u64>> {
        let table = self.table("a table such as { licences = 1 }")?;
        self.file
            .entries(table)
            .map(|entry| Ok((entry.key.into(), entry.count(0)?.into())))
            .collect()
    }
}
