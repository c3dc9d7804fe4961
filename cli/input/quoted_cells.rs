//! Cuts a row whose cells may be in double quotes, as in CSV.

use bytes::Bytes;

use crate::error::{Error, Result};

pub enum Malformed {
    NeverClosed,
    TextAfterQuote,
    Unreadable(Error),
}

/// A quoted cell may go on in the lines that `append_line` adds, for as long as it gives true.
///
/// Unlike a lenient CSV reader, this reports a quote that is never closed: the rest of the file
/// would otherwise become one value.
pub fn cut(
    text: &mut Vec<u8>,
    separator: u8,
    mut append_line: impl FnMut(&mut Vec<u8>) -> Result<bool>,
) -> Result<Vec<Bytes>, Malformed> {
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
            cells.push(quoted_cell(text, &mut at, &mut append_line)?.into());
            end = cell_end(text, at);
            if !text[at..end].trim_ascii().is_empty() {
                return Err(Malformed::TextAfterQuote);
            }
        }
        at = end + 1;
    }
    Ok(cells)
}

/// Reads from after an opening quote to after the closing one.
fn quoted_cell(
    text: &mut Vec<u8>,
    at: &mut usize,
    mut append_line: impl FnMut(&mut Vec<u8>) -> Result<bool>,
) -> Result<Vec<u8>, Malformed> {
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
                return Ok(cell);
            }
            [] => {
                text.push(b'\n');
                if !append_line(text).map_err(Malformed::Unreadable)? {
                    return Err(Malformed::NeverClosed);
                }
            }
        }
    }
}
