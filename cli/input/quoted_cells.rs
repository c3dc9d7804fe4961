//! Cuts a row whose cells may be in double quotes, as in CSV.

use bytes::Bytes;

use super::lines::Lines;
use crate::error::Result;

/// Unlike a lenient CSV reader, this reports a quote that is never closed: the rest of the file
/// would otherwise become one value.
pub fn cut(text: &mut Vec<u8>, separator: u8, lines: &mut Lines) -> Result<Vec<Bytes>> {
    let line = lines.number();
    let cell_end = |text: &[u8], from: usize| {
        memchr::memchr(separator, &text[from..]).map_or(text.len(), |length| from + length)
    };
    let mut cells = Vec::new();
    let mut at = 0;
    while at <= text.len() {
        let mut end = cell_end(text, at);
        let unquoted = text[at..end].trim_ascii_start();
        if !unquoted.starts_with(b"\"") {
            cells.push(Bytes::copy_from_slice(unquoted.trim_ascii_end()));
        } else {
            at = end - unquoted.len() + 1;
            let Some(cell) = quoted_cell(text, &mut at, lines)? else {
                return Err(lines.error(line, "a quoted cell is never closed"));
            };
            end = cell_end(text, at);
            if !text[at..end].trim_ascii().is_empty() {
                return Err(lines
                    .error(line, "a quoted cell has text after its closing quote")
                    .hint("inside a quoted cell, write a quote twice"));
            }
            cells.push(cell.into());
        }
        at = end + 1;
    }
    Ok(cells)
}

/// Reads from after an opening quote to after the closing one, if there is one.
fn quoted_cell(text: &mut Vec<u8>, at: &mut usize, lines: &mut Lines) -> Result<Option<Vec<u8>>> {
    let mut cell = Vec::new();
    loop {
        let length = memchr::memchr(b'"', &text[*at..]).unwrap_or(text.len() - *at);
        cell.extend_from_slice(&text[*at..*at + length]);
        *at += length;
        match text[*at..] {
            [b'"', b'"', ..] => {
                cell.push(b'"');
                *at += 2;
            }
            [_, ..] => {
                *at += 1;
                return Ok(Some(cell));
            }
            [] => {
                text.push(b'\n');
                if !lines.is_text() || !lines.append_next(text)? {
                    return Ok(None);
                }
            }
        }
    }
}
