//! How commands show things: notices on standard error, and data on standard output.

mod client_errors;
mod client_notices;
mod item;
mod names;
mod status_line;
mod table;
mod text;
mod views;

use std::{
    env,
    fmt::Display,
    io::{self, Write},
};

pub use client_notices::*;
pub use item::*;
pub use names::*;
use serde::Serialize;
pub use status_line::*;
pub use table::*;
pub use text::*;
pub use views::*;

use crate::error::{Error, Result};

/// Tells the user something on standard error, unless `quiet`.
pub fn notice(quiet: bool, text: impl Display) {
    if !quiet {
        begin_line();
        // A notice that nobody reads is no reason to stop.
        io::stderr().write_all(format!("{text}\n").as_bytes()).ok();
    }
}

/// Writes to standard output as it is, adding no newline.
pub fn print(data: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(data.as_ref()).and_then(|()| stdout.flush()).map_err(Error::stdout)
}

/// Prints one value on one line.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    print_json_lines([value])
}

/// Prints a line for each value, in one write.
pub fn print_json_lines(values: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
    let mut lines = String::new();
    for value in values {
        lines += &json_text(&value)?;
        lines.push('\n');
    }
    print(lines)
}

/// A value as JSON, which by itself escapes only some of the characters that drive a terminal.
pub fn json_text(value: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(value).map_err(Error::failure)?;
    let (mut text, mut done) = (String::with_capacity(json.len()), 0);
    for (at, character) in json.char_indices().filter(|(_, character)| drives_terminal(*character))
    {
        text += &json[done..at];
        text += &format!("\\u{:04x}", u32::from(character));
        done = at + character.len_utf8();
    }
    Ok(text + &json[done..])
}

/// Whether the user accepts colour on a terminal.
pub fn colour_allowed() -> bool {
    env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}
