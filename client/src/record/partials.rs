//! The list of temporary files that a delivery is writing, so that a killed one leaves none for good.

use std::{
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use cluster_task::layout::as_path;

const LIST: &str = "partials";
/// Held while a process has temporary files.
pub const LOCK: &str = "lock";
pub const PREFIX: &str = ".cluster-";

/// Deletes the files on the list, and lists `paths` instead. A full home only costs the tidying.
pub fn replace<'a>(record: &Path, paths: impl Iterator<Item = &'a Path>) {
    delete(record);
    let list: Vec<&[u8]> = paths.flat_map(|path| [path.as_os_str().as_bytes(), b"\0"]).collect();
    let _ = fs::write(record.join(LIST), list.concat());
}

pub fn delete(record: &Path) {
    let list = fs::read(record.join(LIST)).unwrap_or_default();
    // A path without its ending was cut short, and may be anything.
    let paths = list.split_inclusive(|byte| *byte == 0).filter_map(|path| path.strip_suffix(b"\0"));
    for path in paths.map(as_path) {
        if is_temporary(path) {
            let _ = fs::remove_file(path);
        }
    }
}

/// For when all have been renamed or deleted.
pub fn forget(record: &Path) {
    let _ = fs::remove_file(record.join(LIST));
}

/// Deletes the files on the list, unless a delivery may still be writing them.
pub fn delete_abandoned(record: &Path) {
    if let Ok(lock) = File::options().write(true).open(record.join(LOCK))
        && lock.try_lock().is_ok()
    {
        delete(record);
    }
}

pub fn is_temporary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    name.starts_with(PREFIX.as_bytes()) && name.ends_with(b".part")
}
