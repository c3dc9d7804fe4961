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

/// It is synced, so that writing it back does not slow what is measured next.
pub fn write_random_megabytes(path: &Path, megabytes: usize) {
    let mut file = File::create(path).unwrap();
    (0..megabytes).for_each(|_| file.write_all(&random_bytes(1_000_000)).unwrap());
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
