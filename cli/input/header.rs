//! Finds a table's header and separator, by the columns that the templates name.

use bytes::Bytes;

use super::{
    lines::Lines,
    table::{Columns, USUAL_SEPARATORS, is_section, looks_quoted, used_width},
};
use crate::{error::Result, render::excerpt};

/// How far down a header is looked for. Comments, of which there may be thousands, count only
/// by their size.
const SEARCHED_LINES: usize = 200;
const SEARCHED_BYTES: usize = 4 << 20;

/// The names in a job's templates that its tables may have, in lower case.
#[derive(Debug, Default)]
pub struct Wanted {
    /// The job's only table must have these.
    pub required: Vec<String>,
    /// These may be another table's, or part of a program in another language.
    pub possible: Vec<String>,
}

pub struct Header {
    /// How many lines are above it.
    pub index: usize,
    pub columns: Columns,
    /// Some of the lines above it have text.
    pub is_under_text: bool,
    /// It is under a heading such as `[Data]`.
    pub is_in_section: bool,
    /// Its first name has a `#` before it.
    pub is_commented: bool,
}

/// Consumes no line. With `is_chosen`, the user gave the separator, and no other is tried.
pub fn find(
    lines: &mut Lines,
    given: &Columns,
    is_chosen: bool,
    wanted: &Wanted,
) -> Result<Option<Header>> {
    let mut given = given.clone();
    let mut found: Vec<(Header, Vec<u8>)> = Vec::new();
    let (mut is_under_text, mut is_in_section) = (false, false);
    let (mut counted, mut bytes) = (0, 0);
    // The lines since the start, as long as all could be rows of one table.
    let mut rows_above = Some(Vec::new());
    for index in 0.. {
        let is_done = counted >= SEARCHED_LINES || bytes >= SEARCHED_BYTES;
        if is_done || !wanted.could_be_found(is_under_text) {
            break;
        }
        let Some(text) = lines.peek(index)? else { break };
        counted += usize::from(!text.starts_with(b"#"));
        bytes += text.len() + size_of::<Vec<u8>>();
        if let [b's', b'e', b'p', b'=', declared] = text {
            if !is_chosen {
                given = Columns::Csv(Some(*declared));
            }
            continue;
        }
        let is_padding = |byte: &u8| b" \t,;|\"".contains(byte);
        if text.iter().all(is_padding) {
            rows_above = rows_above.filter(Vec::is_empty);
            continue;
        }
        if let Some((columns, is_commented)) = fit(text, &given, is_chosen, wanted, is_under_text)
            && !(wanted.required.len() == 1 && is_data(text, &columns, rows_above.as_deref()))
        {
            let header = Header { index, columns, is_under_text, is_in_section, is_commented };
            if !is_under_text && !is_commented {
                return Ok(Some(header));
            }
            found.push((header, text.to_vec()));
        }
        (is_under_text, is_in_section) = (true, is_section(text));
        rows_above = rows_above.filter(|_| !is_in_section && !text.starts_with(b"#"));
        rows_above.iter_mut().for_each(|rows| rows.push(text.to_vec()));
    }
    choose(found, lines)
}

/// Whether the lines above are a table as wide as this one, whose data holds a name by chance.
fn is_data(text: &[u8], columns: &Columns, rows_above: Option<&[Vec<u8>]>) -> bool {
    let width = |text: &[u8]| columns.cut_line(text).map_or(0, |cells| used_width(&cells));
    // One line over one column is as likely a title.
    rows_above.is_some_and(|rows| {
        rows.len() * width(text) > 1 && rows.iter().all(|row| width(row) == width(text))
    })
}

/// For a table that lacks the names, so that the error can list those that it has.
pub fn likeliest_columns(first_line: &[u8]) -> Option<Columns> {
    let count = |separator: &u8| memchr::memchr_iter(*separator, first_line).count();
    let separator = USUAL_SEPARATORS.map(|(separator, _)| separator).into_iter().max_by_key(count);
    separator.filter(|separator| count(separator) > 0).map(|byte| Columns::Csv(Some(byte)))
}

/// A line of settings may have a column's name too, as may a comment on the columns.
fn choose(mut found: Vec<(Header, Vec<u8>)>, lines: &Lines) -> Result<Option<Header>> {
    let rank = |header: &Header| (!header.is_commented, header.is_in_section);
    let best = found.iter().map(|(header, _)| rank(header)).max();
    found.retain(|(header, _)| Some(rank(header)) == best);
    found.dedup_by(|(_, later), (_, earlier)| later == earlier);
    if let [(first, text), (second, _), ..] = &found[..] {
        let (text, other) = (excerpt(text, 60), second.index + 1);
        let problem = format!("the header could be this line, `{text}`, or line {other}");
        return Err(lines
            .error(first.index as u64 + 1, problem)
            .hint("drop the lines above the header, as `tail -n +N FILE` does"));
    }
    Ok(found.pop().map(|(header, _)| header))
}

/// The first way to cut the line that makes it a header, and whether it is then a comment.
fn fit(
    text: &[u8],
    given: &Columns,
    is_chosen: bool,
    wanted: &Wanted,
    is_under_text: bool,
) -> Option<(Columns, bool)> {
    let mut ways = match *given {
        Columns::Csv(None) => vec![Columns::Csv(Some(b','))],
        Columns::Byte(separator) => vec![given.clone(), Columns::Csv(Some(separator))],
        _ => vec![given.clone()],
    };
    if !is_chosen {
        ways.extend(USUAL_SEPARATORS.map(|(separator, _)| Columns::Csv(Some(separator))));
        // R's default. Without the quotes, any sentence would do.
        ways.extend(text.starts_with(b"\"").then_some(Columns::Csv(Some(b' '))));
    }
    ways.into_iter().find_map(|columns| {
        let mut cells = columns.cut_line(text)?;
        if matches!(columns, Columns::Byte(_)) && cells.iter().any(|cell| looks_quoted(cell)) {
            return None;
        }
        if wanted.is_met_by(&cells, is_under_text) {
            return Some((columns, false));
        }
        cells[0] = uncommented(&cells[0]);
        wanted.is_met_by(&cells, is_under_text).then_some((columns, true))
    })
}

pub fn uncommented(name: &Bytes) -> Bytes {
    name.slice_ref(name.strip_prefix(b"#").map_or(&name[..], <[u8]>::trim_ascii_start))
}

impl Wanted {
    /// Spells a name, or the inside of a placeholder, so that the two compare equal.
    pub fn key(name: &str) -> String {
        name.trim_end_matches(['.', '/']).to_lowercase()
    }

    pub fn has(&self, name: &[u8]) -> bool {
        let key = Self::key(&String::from_utf8_lossy(name));
        self.required.contains(&key) || self.possible.contains(&key)
    }

    fn is_met_by(&self, cells: &[Bytes], is_under_text: bool) -> bool {
        let keys: Vec<_> =
            cells.iter().map(|cell| Self::key(&String::from_utf8_lossy(cell))).collect();
        if !self.required.is_empty() {
            return self.required.iter().all(|name| keys.contains(name));
        }
        let found = self.possible.iter().filter(|name| keys.contains(name)).count();
        found >= Self::enough(is_under_text)
    }

    fn could_be_found(&self, is_under_text: bool) -> bool {
        !self.required.is_empty() || self.possible.len() >= Self::enough(is_under_text)
    }

    /// A row of data may well hold one of the possible names by chance.
    fn enough(is_under_text: bool) -> usize {
        1 + usize::from(is_under_text)
    }
}
