//! Where one record of `--pipe`'s input ends and the next starts.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

#[derive(Clone, Debug)]
pub enum Records {
    /// Each is this many lines.
    Lines(usize),
    /// They part wherever `end` is followed by `start`. With neither, they part anywhere.
    Marked { end: Vec<u8>, start: Vec<u8> },
}

/// The text that is searched for, of which every so many end a record.
pub struct Boundary {
    pub text: Vec<u8>,
    /// How much of the text goes with the record before.
    pub before: usize,
    pub per_record: usize,
}

impl Records {
    pub fn marked(end: Option<&OsStr>, start: Option<&OsStr>) -> Self {
        let [end, start] = [end, start].map(|text| unescape(text.unwrap_or_default().as_bytes()));
        Self::Marked { end, start }
    }

    pub fn boundary(&self, line_end: u8) -> Boundary {
        match self {
            Self::Lines(count) => Boundary { text: vec![line_end], before: 1, per_record: *count },
            Self::Marked { end, start } => {
                Boundary { text: [&end[..], start].concat(), before: end.len(), per_record: 1 }
            }
        }
    }
}

/// Reads `\n`, `\r`, `\t`, `\\` and octal numbers such as `\0`. Any other backslash stays.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let (byte, length) = match *text {
            [] => return bytes,
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), 4)
            }
            [b'\\', digit @ b'0'..=b'7', ..] => (digit - b'0', 2),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        text = &text[length..];
    }
}
