//! Files to move, and the plain copy that moving them is compared with.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::Command,
};

use crate::timing::time;

/// A filter that adds 1 to every byte. Its output is as incompressible as its input, and is new to
/// any cache.
pub const SHIFT: &str = r#"tr "\0-\377" "\1-\377\0""#;

pub fn random_bytes(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::fill(&mut bytes);
    bytes
}

/// A web server's log, with random addresses, times and sizes. No two calls give the same.
fn text_bytes(size: usize) -> Vec<u8> {
    let mut text = Vec::with_capacity(size);
    while text.len() < size {
        let page =
            ["index.html", "api/orders", "api/users", "static/logo.png"][fastrand::usize(..4)];
        let ([a, b], second) = (fastrand::u16(..).to_le_bytes(), fastrand::u8(..60));
        let (id, bytes) = (fastrand::u32(..), fastrand::u16(..));
        let request = format!("GET /{page}?id={id} HTTP/1.1");
        writeln!(
            text,
            "10.0.{a}.{b} - - [05/Jan/2026:10:00:{second:02} +0000] \"{request}\" 200 {bytes}"
        )
        .unwrap();
    }
    text.truncate(size);
    text
}

pub fn write_random_megabytes(path: &Path, megabytes: usize) {
    write_megabytes(path, megabytes, random_bytes);
}

pub fn write_text_megabytes(path: &Path, megabytes: usize) {
    write_megabytes(path, megabytes, text_bytes);
}

/// It is synced, so that writing it back does not slow what is measured next.
fn write_megabytes(path: &Path, megabytes: usize, make: fn(usize) -> Vec<u8>) {
    let mut file = File::create(path).unwrap();
    (0..megabytes).for_each(|_| file.write_all(&make(1_000_000)).unwrap());
    file.sync_all().unwrap();
}

/// Whether `output` is `input` after so many passes through [`SHIFT`].
pub fn is_shifted(input: &Path, output: &Path, passes: u8) -> bool {
    let expected = fs::read(input).unwrap().into_iter().map(|byte| byte.wrapping_add(passes));
    fs::read(output).is_ok_and(|bytes| expected.eq(bytes))
}

pub fn size(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}

pub fn time_copy_and_sync(source: &Path) -> f64 {
    let copy = source.with_extension("copy");
    let seconds = time(Command::new("cp").arg("--reflink=never").args([source, &copy]))
        + time(Command::new("sync").arg(&copy));
    fs::remove_file(copy).unwrap();
    seconds
}
