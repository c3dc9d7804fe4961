//! Reads one source as rows: commands, single values, or a table's cells.

use std::sync::Arc;

use bytes::Bytes;
use cluster_proto::pb;

use super::{
    header::{self, Header, Wanted},
    job_list::JobList,
    lines::Lines,
    notices::Notices,
    other_runners::OtherRunners,
    sources::{Content, Source, SourcePart},
    table::{Columns, Table, is_section},
};
use crate::{
    error::Result,
    render::{count, printable},
};

/// How the bytes of a source become rows.
#[derive(Clone, Debug)]
pub struct Format {
    /// Each row is a command, and not values for a template.
    pub commands: bool,
    pub nul_separated: bool,
    pub columns: Option<Columns>,
    /// The user gave the separator, so no other is tried.
    pub is_separator_chosen: bool,
    /// Each part's first row names its columns.
    pub header: bool,
    /// Rows are joined to those of other sources, whose columns an uneven row would shift.
    pub joined: bool,
    pub wanted: Arc<Wanted>,
    pub notices: Notices,
    pub other_runners: OtherRunners,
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
    /// Those that the templates name.
    used_columns: Vec<usize>,
    job_list: JobList,
    text: Vec<u8>,
    /// How many lines since the header have had no row.
    empty_lines: u64,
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
                if self.format.header && reader.table.is_some() {
                    reader.mention_odd_row(&row, &self.names, &self.format.notices);
                }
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

    /// How many empty lines were skipped on the way to the latest row.
    pub fn empty_lines(&self) -> u64 {
        self.current.as_ref().map_or(0, |reader| reader.empty_lines)
    }

    fn open_next(&mut self) -> Result<bool> {
        self.current = None;
        let Some(part) = self.parts.next() else { return Ok(false) };
        let is_table = self.format.header || self.format.columns.is_some();
        let lines = Lines::open(&part, self.format.nul_separated, is_table)?;
        // As in GNU parallel, a header alone means that a file's columns are set apart by tabs.
        let implied = || (self.format.header && lines.is_text()).then(Columns::tabs);
        let columns = self.format.columns.clone().or_else(implied);
        let mut reader = Reader {
            lines,
            index: part.index,
            table: columns.clone().map(Table::new),
            used_columns: Vec::new(),
            job_list: JobList::default(),
            text: Vec::new(),
            empty_lines: 0,
            width: None,
        };
        let wants_header = self.format.header && self.names.is_empty();
        let found = match columns.filter(|_| wants_header && reader.lines.is_text()) {
            Some(columns) => reader.seek_header(&columns, &self.format)?,
            None => None,
        };
        if wants_header && let Some(header) = reader.next(&self.format)? {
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
            if found.is_some_and(|found| found.is_commented) {
                self.names[0] = header::uncommented(&self.names[0]);
            }
            reader.empty_lines = 0;
            let is_used = |column: &usize| self.format.wanted.has(&self.names[*column]);
            reader.used_columns = (0..self.names.len()).filter(is_used).collect();
            if let Some(table) = &mut reader.table {
                table.set_header(&self.names, &reader.text, &reader.lines)?;
            }
        }
        self.current = Some(reader);
        Ok(true)
    }
}

impl Reader {
    /// Goes to the line that has the names which the templates use, if there is one.
    fn seek_header(&mut self, columns: &Columns, format: &Format) -> Result<Option<Header>> {
        let found =
            header::find(&mut self.lines, columns, format.is_separator_chosen, &format.wanted)?;
        let Some(header) = found else {
            if !format.is_separator_chosen
                && !format.wanted.required.is_empty()
                && let Some(columns) = self.lines.peek(0)?.and_then(header::likeliest_columns)
            {
                self.table = Some(Table::new(columns));
            }
            return Ok(None);
        };
        for _ in 0..header.index {
            self.lines.append_next(&mut Vec::new())?;
        }
        if header.is_under_text {
            let place = self.lines.place(self.lines.number() + 1);
            format
                .notices
                .once(&place, || format!("{place} is the header; the lines above it are skipped"));
        }
        self.table = Some(Table::under(&header));
        Ok(Some(header))
    }

    fn next(&mut self, format: &Format) -> Result<Option<pb::Item>> {
        loop {
            self.text.clear();
            if !self.lines.append_next(&mut self.text)? {
                return Ok(None);
            }
            let line = self.lines.number();
            if self.table.is_none() && self.lines.is_text() && self.text.contains(&b'\r') {
                let problem = "a carriage return is kept as part of the line; if it should end one, \
                               pass the input through tr '\\r' '\\n'";
                format.notices.once(problem, || format!("{}: {problem}", self.lines.place(line)));
            }
            let values = match &mut self.table {
                Some(table) => table.row(&mut self.text, &mut self.lines)?,
                None if format.commands => self
                    .job_list
                    .command(&mut self.text, &mut self.lines, format)?
                    .map(|command| vec![command]),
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
            self.empty_lines += 1;
        }
    }

    /// Such rows are often not data: a second table's header, a row of units, or a total.
    fn mention_odd_row(&self, row: &pb::Item, names: &[Bytes], notices: &Notices) {
        let place = || self.lines.place(row.line);
        // Files that were joined with `cat` each bring their byte-order mark.
        let is_marked =
            row.values.first().is_some_and(|cell| cell.starts_with("\u{feff}".as_bytes()));
        if row.values == names || (is_marked && row.values.get(1..) == names.get(1..)) {
            let problem = "the header is repeated, and runs as a row like any other";
            notices.once(problem, || format!("{}: {problem}", place()));
        }
        let is_rule = |cell: &Bytes| cell.iter().all(|byte| b"-:=+".contains(byte));
        if row.values.iter().all(is_rule) && row.values.iter().any(|cell| cell.len() > 2) {
            let problem =
                "this looks like a rule under the header, and runs as a row like any other";
            notices.once(problem, || format!("{}: {problem}", place()));
        }
        if names.len() > 1 && is_section(&self.text) {
            let problem = "this looks like another section, which runs as rows like any other";
            notices.once(problem, || format!("{}: {problem}", place()));
        }
        if let Some(remark) = self.table.as_ref().and_then(|table| table.remark) {
            notices.once(remark, || format!("{}: {remark}", place()));
        }
        let is_empty = |column: &&usize| row.values.get(**column).is_none_or(Bytes::is_empty);
        if let Some(column) = self.used_columns.iter().find(is_empty) {
            let name = printable(&names[*column]);
            notices.once("empty cell", || {
                format!(
                    "{}: the cell for `{name}` is empty, and the row runs all the same",
                    place()
                )
            });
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
}
