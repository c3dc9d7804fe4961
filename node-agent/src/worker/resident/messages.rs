//! What a resident is sent, and where its answer ends. `Resident` in task.proto has the formats.

use bytes::Bytes;

use crate::worker::wire;

const SUCCEEDED: u8 = b'+';
const FAILED: u8 = b'-';
const READY: u8 = b'=';
const HEADER_BYTES: usize = 9;

pub const TOO_MANY_LINES: &str = "the resident printed more than one line for an item; \
                                  all but its answers must go to standard error";
pub const LATE_LINE: &str = "the resident printed a line that answers no item, so an earlier result \
                             may be wrong; all but its answers must go to standard error";
const NOT_A_FRAME: &str = "the resident printed something that is not an answer";

pub fn line(values: &[Bytes]) -> Result<Vec<u8>, &'static str> {
    if values.iter().any(|value| value.contains(&b'\n')) {
        return Err("the item holds a newline, and a resident gets each item as one line");
    }
    if values.len() > 1 && values.iter().any(|value| value.contains(&b'\t')) {
        return Err("a value holds a tab, which separates the values of a resident's line");
    }
    let mut line = values.join(&b'\t');
    line.push(b'\n');
    Ok(line)
}

pub fn add_field(field: &[u8], message: &mut Vec<u8>) {
    message.extend((field.len() as u32).to_le_bytes());
    message.extend(field);
}

pub fn add_request(stage: &wire::Stage, message: &mut Vec<u8>) {
    message.extend(stage.task.to_le_bytes());
    message.extend(stage.attempt.to_le_bytes());
    message.extend((stage.values.len() as u32).to_le_bytes());
    for field in [&stage.request, &stage.scratch].into_iter().chain(&stage.values) {
        add_field(field, message);
    }
}

/// Reads one answer, piece by piece.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Line,
    /// What has come of a frame's header.
    Header(Vec<u8>),
    Body {
        succeeded: bool,
        left: u64,
    },
    Whole {
        succeeded: bool,
    },
}

/// What one piece of standard output held.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Piece<'a> {
    /// The part that is the task's output.
    pub output: &'a [u8],
    pub became_ready: bool,
}

impl Answer {
    pub fn take<'a>(&mut self, mut data: &'a [u8]) -> Result<Piece<'a>, &'static str> {
        let mut piece = Piece::default();
        while !data.is_empty() {
            match self {
                Self::Line => {
                    match memchr::memchr(b'\n', data) {
                        Some(end) if end + 1 < data.len() => return Err(TOO_MANY_LINES),
                        Some(_) => *self = Self::Whole { succeeded: true },
                        None => {}
                    }
                    piece.output = std::mem::take(&mut data);
                }
                Self::Header(header) => {
                    let (part, rest) = data.split_at(data.len().min(HEADER_BYTES - header.len()));
                    header.extend(part);
                    data = rest;
                    let length = header[1..].try_into().map(u64::from_le_bytes);
                    match (header[0], length) {
                        (SUCCEEDED | FAILED | READY, Err(_)) => {}
                        (READY, Ok(0)) => {
                            header.clear();
                            piece.became_ready = true;
                        }
                        (kind @ (SUCCEEDED | FAILED), Ok(left)) => {
                            *self = Self::body(kind == SUCCEEDED, left);
                        }
                        _ => return Err(NOT_A_FRAME),
                    }
                }
                &mut Self::Body { succeeded, left } => {
                    let left = left.checked_sub(data.len() as u64).ok_or(NOT_A_FRAME)?;
                    *self = Self::body(succeeded, left);
                    piece.output = std::mem::take(&mut data);
                }
                Self::Whole { .. } => return Err(TOO_MANY_LINES),
            }
        }
        Ok(piece)
    }

    fn body(succeeded: bool, left: u64) -> Self {
        if left == 0 { Self::Whole { succeeded } } else { Self::Body { succeeded, left } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_read_alike_however_it_is_cut() {
        let stream = b"=\0\0\0\0\0\0\0\0-\x03\0\0\0\0\0\0\0a\n+";
        for size in 1..=stream.len() {
            let mut answer = Answer::Header(Vec::new());
            let pieces: Vec<_> = stream.chunks(size).map(|it| answer.take(it).unwrap()).collect();
            assert_eq!(pieces.iter().filter(|piece| piece.became_ready).count(), 1);
            let output: Vec<_> = pieces.iter().map(|piece| piece.output).collect();
            assert_eq!(output.concat(), b"a\n+");
            assert_eq!(answer, Answer::Whole { succeeded: false });
        }
    }

    #[test]
    fn anything_beyond_one_answer_is_refused() {
        assert_eq!(Answer::Line.take(b"a\nb"), Err(TOO_MANY_LINES));
        assert_eq!(Answer::Header(Vec::new()).take(b"hello"), Err(NOT_A_FRAME));
        assert_eq!(Answer::Body { succeeded: true, left: 1 }.take(b"ab"), Err(NOT_A_FRAME));
    }
}
