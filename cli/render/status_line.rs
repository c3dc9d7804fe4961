//! A line at the bottom of the terminal, which gives way to everything else written there.

use std::{
    io::{self, IsTerminal, Write},
    sync::{Mutex, PoisonError},
};

const ERASE: &str = "\r\x1b[K";

struct Bottom {
    drawn: bool,
    /// Other text has no newline yet, and drawing would overwrite it.
    taken: bool,
}

static BOTTOM: Mutex<Bottom> = Mutex::new(Bottom { drawn: false, taken: false });

/// Shows `text`, which must fit the terminal's width, unless somebody is writing there.
pub fn draw_status_line(text: &str) {
    if let Some(mut bottom) = BOTTOM.try_lock().ok().filter(|bottom| !bottom.taken) {
        bottom.drawn = io::stderr().write_all(format!("\r{text}\x1b[K").as_bytes()).is_ok();
    }
}

pub fn erase_status_line() {
    if let Ok(mut bottom) = BOTTOM.try_lock() {
        bottom.erase();
    }
}

/// Moves to the start of an empty line, also after output that has no final newline.
pub fn begin_line() {
    if let Ok(mut bottom) = BOTTOM.try_lock() {
        bottom.erase();
        if io::stderr().is_terminal() && std::mem::take(&mut bottom.taken) {
            io::stderr().write_all(b"\n").ok();
        }
    }
}

/// Has `write` put `data` on the terminal, with the status line out of the way.
pub fn above_status_line<T>(data: &[u8], write: impl FnOnce(&[u8]) -> T) -> T {
    let mut bottom = BOTTOM.lock().unwrap_or_else(PoisonError::into_inner);
    bottom.erase();
    bottom.taken = data.last().map_or(bottom.taken, |last| *last != b'\n');
    write(data)
}

impl Bottom {
    fn erase(&mut self) {
        if std::mem::take(&mut self.drawn) {
            io::stderr().write_all(ERASE.as_bytes()).ok();
        }
    }
}
