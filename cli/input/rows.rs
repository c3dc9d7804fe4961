//! Reads one source as rows: commands, single values, or a table's cells.

use bytes::Bytes;
use cluster_proto::pb;

use super::{
    lines::Lines,
    sources::{Content, Source, SourcePart},
    table::{Columns, Table},
};
use crate::{
    error::Result,
    render::{count, printable},
};

/// How the bytes of a source become rows.
#[derive(Clone, Debug, Default)]
pub struct Format {
    /// Each row is a command, and not values for a template.
    pub commands: bool,
    pub nul_separated: bool,
    pub columns: Option<Columns>,
    /// Each part's first row names its columns.
    pub header: bool,
    /// Rows are joined to those of other sources, whose columns an uneven row would shift.
    pub joined: bool,
}

pub struct Rows {
    format: Format,
    parts: std::vec::IntoIter<SourcePart>,
    current: Option<Reader>,
    /// The first part's header, once it has been read.
    pub names: Vec<Bytes>,
}

struct Reader {
    lines: Lines,
    index: u32,
    table: Option<Table>,
    text: Vec<u8>,
    /// Of the first row, if rows are joined.
    width: Option<usize>,
}

impl Rows {
    /// With a header, this waits until it has been read.
    pub fn open(source: &Source, format: &Format) -> Result<Self> {
        let parts = source.clone().into_iter();
        let mut rows = Self { format: format.clone(), parts, current: None, names: Vec::new() };
        if format.header {
            rows.open_next()?;
        }
        Ok(rows)
    }

    pub fn next(&mut self) -> Result<Option<pb::Item>> {
        loop {
            if let Some(reader) = &mut self.current
                && let Some(mut row) = reader.next(&self.format)?
            {
                if self.format.joined && self.format.header {
                    // The header has vouched for all but the empty cells that pad either.
                    row.values.resize(self.names.len(), Bytes::new());
                } else if self.format.joined {
                    reader.check_width(&row)?;
                }
                return Ok(Some(row));
            }
            if !self.open_next()? {
                return Ok(None);
            }
        }
    }

    fn open_next(&mut self) -> Result<bool> {
        self.current = None;
        let Some(part) = self.parts.next() else { return Ok(false) };
        let lines = Lines::open(&part, self.format.nul_separated)?;
        // As in GNU parallel, a header alone means that a file's columns are set apart by tabs.
        let implied = || (self.format.header && lines.is_text()).then(Columns::tabs);
        let table = self.format.columns.clone().or_else(implied).map(Table::new);
        let mut reader = Reader { lines, index: part.index, table, text: Vec::new(), width: None };
        if self.format.header
            && self.names.is_empty()
            && let Some(header) = reader.next(&self.format)?
        {
            if let Content::Arguments(words) = &part.content
                && let ([only], []) = (&words[..], self.parts.as_slice())
            {
                let problem = format!(
                    "--header takes `{}` as a name, which leaves no items",
                    printable(only)
                );
                return Err(reader.lines.error(1, problem).hint(
                    "give a table as `:::: FILE` or on standard input; --header takes no pattern",
                ));
            }
            self.names = header.values;
            if let Some(table) = &mut reader.table {
                table.set_header(&self.names, &reader.text, &reader.lines)?;
            }
        }
        self.current = Some(reader);
        Ok(true)
    }
}

impl Reader {
    fn next(&mut self, format: &Format) -> Result<Option<pb::Item>> {
        loop {
            self.text.clear();
            if !self.lines.append_next(&mut self.text)? {
                return Ok(None);
            }
            let line = self.lines.number();
            let values = match &mut self.table {
                Some(table) => table.row(&mut self.text, &mut self.lines)?,
                None if format.commands => self.command()?.map(|command| vec![command]),
                None if self.text.is_empty() && self.lines.is_text() => None,
                None => Some(vec![Bytes::copy_from_slice(&self.text)]),
            };
            if let Some(values) = values {
                return Ok(Some(pb::Item {
                    values,
                    line,
                    source: self.index,
                    ..Default::default()
                }));
            }
        }
    }

    fn check_width(&mut self, row: &pb::Item) -> Result<()> {
        let width = *self.width.get_or_insert(row.values.len());
        if row.values.len() == width {
            return Ok(());
        }
        let cells = count(row.values.len() as u64, "cell");
        Err(self
            .lines
            .error(row.line, format!("the row has {cells}, but the first has {width}"))
            .hint(
                "columns are numbered across the sources, so a source's rows must be equally wide",
            ))
    }

    /// Completes the command whose first line has been read, unless that line is to be skipped.
    fn command(&mut self) -> Result<Option<Bytes>> {
        let is_text = self.lines.is_text();
        if is_text && self.lines.number() == 1 && self.text.starts_with(b"#!") {
            let problem = "`#!` marks a script, whose lines must not run side by side";
            return Err(self.lines.error(1, problem).hint(
                "to run the script once for each item: cluster submit -c ./SCRIPT ITEM...; \
                 if its lines are independent commands, delete the first",
            ));
        }
        let words = self.text.trim_ascii_start();
        if words.is_empty() || (words.starts_with(b"#") && !words.contains(&b'\n')) {
            return Ok(None);
        }
        // The shell gets the lines as they were written, and joins them by its own rules.
        while is_text && self.text.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1
        {
            self.text.push(b'\n');
            self.lines.append_next(&mut self.text)?;
        }
        Ok(Some(Bytes::copy_from_slice(&self.text)))
    }
}
