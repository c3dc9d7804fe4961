//! Cuts a table's rows into cells, and stops at tables that would otherwise be misread.

use bytes::Bytes;
use regex::bytes::{Regex, RegexBuilder};

use super::{
    header::Header,
    lines::Lines,
    quoted_cells::{self, Malformed},
};
use crate::{
    error::{Error, Result},
    render::{count, printable},
};

/// What spreadsheets put between cells, and how `--colsep` spells each.
pub const USUAL_SEPARATORS: [(u8, &str); 4] =
    [(b',', ","), (b';', ";"), (b'\t', r"\t"), (b'|', "|")];

#[derive(Clone, Debug)]
pub enum Columns {
    Byte(u8),
    Pattern(Regex),
    /// Cells may be in double quotes. With no separator given, it is a comma.
    Csv(Option<u8>),
}

impl Columns {
    pub fn new(separator: Option<&str>, csv: bool) -> Result<Option<Self>> {
        let byte = separator.and_then(|separator| match separator.as_bytes() {
            br"\t" => Some(b'\t'),
            [byte] | [b'\\', byte @ (b'|' | b'.' | b';' | b',')] => Some(*byte),
            _ => None,
        });
        Ok(match (separator, byte) {
            (None, _) => csv.then_some(Self::Csv(None)),
            (_, Some(_)) if csv => Some(Self::Csv(byte)),
            (_, Some(byte)) => Some(Self::Byte(byte)),
            (Some(""), _) => return Err(Error::usage("--colsep is empty")),
            _ if csv => return Err(Error::usage("with --csv, --colsep must be one character")),
            (Some(pattern), None) => Some(Self::Pattern(compile(pattern)?)),
        })
    }

    pub fn tabs() -> Self {
        Self::Byte(b'\t')
    }

    /// The cells of a line, if it is a whole row.
    pub fn cut_line(&self, text: &[u8]) -> Option<Vec<Bytes>> {
        self.cut(&mut text.to_vec(), |_| Ok(false)).ok()
    }

    fn cut(
        &self,
        text: &mut Vec<u8>,
        append_line: impl FnMut(&mut Vec<u8>) -> Result<bool>,
    ) -> Result<Vec<Bytes>, Malformed> {
        let trimmed = |cell: &[u8]| Bytes::copy_from_slice(cell.trim_ascii());
        match self {
            Self::Byte(separator) => {
                Ok(text.split(|byte| byte == separator).map(trimmed).collect())
            }
            Self::Pattern(pattern) => Ok(pattern.split(text).map(trimmed).collect()),
            Self::Csv(separator) => quoted_cells::cut(text, separator.unwrap_or(b','), append_line),
        }
    }
}

fn compile(pattern: &str) -> Result<Regex> {
    let build = |pattern: &str| {
        RegexBuilder::new(pattern).unicode(false).build().map_err(|error| {
            Error::usage(format!("--colsep is not a regular expression that can be used: {error}"))
        })
    };
    // Nobody who writes `||` wants a cut between every two characters.
    let regex = build(pattern)?;
    if regex.is_match(b"") && !pattern.contains('*') {
        build(&regex::escape(pattern))
    } else {
        Ok(regex)
    }
}

/// What to try if this cell looks like several that were not cut apart.
pub fn separator_hint(cell: &[u8]) -> Option<String> {
    let (_, spelling) = USUAL_SEPARATORS.iter().find(|(byte, _)| cell.contains(byte))?;
    Some(format!("if the columns are separated by `{spelling}`, give --colsep '{spelling}'"))
}

pub struct Table {
    columns: Columns,
    /// The number of columns that the header names.
    width: Option<usize>,
    started: bool,
    /// Whether rows start with a name of their own that the header has no cell for, as R writes
    /// them. Unknown until the first row, if the header could be R's.
    has_row_names: Option<bool>,
    is_header_quoted: bool,
    /// What was assumed of that.
    pub remark: Option<&'static str>,
    /// The header is under a heading such as `[Data]`, so another heading would end the table.
    is_in_section: bool,
}

impl Table {
    pub fn new(columns: Columns) -> Self {
        Self {
            columns,
            width: None,
            started: false,
            has_row_names: Some(false),
            is_header_quoted: false,
            remark: None,
            is_in_section: false,
        }
    }

    pub fn under(header: &Header) -> Self {
        Self { is_in_section: header.is_in_section, ..Self::new(header.columns.clone()) }
    }

    /// `names` are the cells of `text`.
    pub fn set_header(&mut self, names: &[Bytes], text: &[u8], lines: &Lines) -> Result<()> {
        let is_quoted = matches!(self.columns, Columns::Csv(_)) && text.starts_with(b"\"");
        if let [only] = names
            && !is_quoted
            && let Some(hint) = separator_hint(only)
        {
            let problem = format!("the header has only one column, `{}`", printable(only));
            let hint = format!("{hint}; if that is one name, put it in quotes and give --csv");
            return Err(lines.error(lines.number(), problem).hint(hint));
        }
        let mut seen = std::collections::HashSet::new();
        if let Some(name) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            let problem = format!("the header names two columns `{}`", printable(name));
            return Err(lines.error(lines.number(), problem));
        }
        self.width = Some(used_width(names));
        // With commas or semicolons, one cell more may as well be a number that was cut in two.
        if matches!(self.columns, Columns::Csv(Some(b'\t' | b' ')) | Columns::Byte(b'\t'))
            && used_width(names) == names.len()
        {
            (self.has_row_names, self.is_header_quoted) = (None, is_quoted);
        }
        Ok(())
    }

    /// The cells of the row that starts with `text`, unless it is empty. A quoted cell may take
    /// further lines.
    pub fn row(&mut self, text: &mut Vec<u8>, lines: &mut Lines) -> Result<Option<Vec<Bytes>>> {
        let line = lines.number();
        if !self.started
            && let (Columns::Csv(separator), [b's', b'e', b'p', b'=', declared]) =
                (&mut self.columns, text.as_slice())
        {
            // Excel's way to name the separator.
            separator.get_or_insert(*declared);
            return Ok(None);
        }
        if !self.started && matches!(self.columns, Columns::Csv(None)) {
            check_commas(text, lines)?;
        }
        let cut = self.columns.cut(text, |text| Ok(lines.is_text() && lines.append_next(text)?));
        let mut cells = cut.map_err(|malformed| match malformed {
            Malformed::NeverClosed => lines.error(line, "a quoted cell is never closed"),
            Malformed::TextAfterQuote => lines
                .error(line, "a quoted cell has text after its closing quote")
                .hint("inside a quoted cell, write a quote twice"),
            Malformed::Unreadable(error) => error,
        })?;
        if cells.iter().all(Bytes::is_empty) {
            return Ok(None);
        }
        if !std::mem::replace(&mut self.started, true) && lines.is_text() {
            if text.contains(&b'\r') {
                return Err(lines
                    .error(line, "its lines end with a bare carriage return")
                    .hint("save it with one kind of line end, or pass it through tr '\\r' '\\n'"));
            }
            // Without --csv, Excel's line can only agree with the separator, by being cut at it.
            if let [b's', b'e', b'p', b'=', declared] = text[..]
                && let Some(hint) = separator_hint(&[declared])
            {
                if cells.len() > 1 {
                    return Ok(None);
                }
                return Err(lines.error(line, "the table names another separator").hint(hint));
            }
        }
        if self.is_in_section && is_section(text) {
            let problem = format!("another section, {}, follows the table", printable(&cells[0]));
            return Err(lines.error(line, problem).hint("give only the table's own section"));
        }
        if self.has_row_names.is_none() {
            self.has_row_names = Some(self.starts_with_row_name(text, &cells));
        }
        if self.has_row_names == Some(true) {
            cells.remove(0);
        }
        self.check_cells(&cells, line, lines)?;
        Ok(Some(cells))
    }

    fn starts_with_row_name(&mut self, text: &[u8], cells: &[Bytes]) -> bool {
        if self.width != Some(cells.len() - 1) {
            return false;
        }
        // An empty last cell may only be padding. R quotes one, and numbers its rows unless told.
        let has_last = used_width(cells) == cells.len() || text.ends_with(b"\"\"");
        let is_named =
            self.is_header_quoted && text.starts_with(b"\"") && (has_last || cells[0] == "1");
        self.remark = Some(match is_named {
            true => "rows have a cell more than the header; the first is skipped, as R's row name",
            false => {
                "the row has a cell more than the header, and the empty last one is dropped; \
                      if the first is a row name, give the header a name for it"
            }
        });
        is_named
    }

    fn check_cells(&self, cells: &[Bytes], line: u64, lines: &Lines) -> Result<()> {
        if let Columns::Byte(separator) = self.columns
            && let Some((_, spelling)) =
                USUAL_SEPARATORS.iter().find(|(byte, _)| *byte == separator)
            && let Some(cell) = cells.iter().find(|cell| looks_quoted(cell))
        {
            let problem =
                format!("the cell {} is in quotes, which only --csv reads", printable(cell));
            return Err(lines.error(line, problem).hint(format!(
                "give --csv --colsep '{spelling}'; or --colsep '[{spelling}]' to keep quotes as text"
            )));
        }
        match self.width {
            Some(width) if cells.len() < width || used_width(cells) > width => {
                let cells = count(cells.len() as u64, "cell");
                Err(lines
                    .error(line, format!("the row has {cells}, but the header has {width}"))
                    .hint("each row needs a cell for each column, and a cell with a separator needs quotes"))
            }
            _ => Ok(()),
        }
    }
}

/// Whether the line is a heading such as `[Data]`, which a spreadsheet may have padded or quoted.
pub fn is_section(text: &[u8]) -> bool {
    let is_padding = |byte: &u8| b" \t,;\"".contains(byte);
    let mut words = text.split(is_padding).filter(|word| !word.is_empty());
    matches!((words.next(), words.next()), (Some([b'[', .., b']']), None))
}

/// Spreadsheets pad rows with empty cells.
pub fn used_width(cells: &[Bytes]) -> usize {
    cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}

/// Whether it is a whole quoted cell, or the start of one that a separator has cut.
pub fn looks_quoted(cell: &[u8]) -> bool {
    cell.strip_prefix(b"\"").is_some_and(|rest| rest.ends_with(b"\"") || !rest.contains(&b'"'))
}

/// Refuses to take for commas the first row of a table that more likely uses something else.
fn check_commas(text: &[u8], lines: &Lines) -> Result<()> {
    let outside_quotes = || text.split(|byte| *byte == b'"').step_by(2).flatten();
    let occurrences = |wanted: u8| outside_quotes().filter(|byte| **byte == wanted).count();
    let commas = occurrences(b',').max(1);
    match USUAL_SEPARATORS[1..].iter().find(|(byte, _)| occurrences(*byte) >= commas) {
        Some((_, spelling)) => Err(lines
            .error(lines.number(), format!("the columns seem to be separated by `{spelling}`"))
            .hint(format!("add --colsep '{spelling}', or --colsep , if commas are meant"))),
        None => Ok(()),
    }
}
