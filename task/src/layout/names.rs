//! The check on names that come from a peer, and paths in their plainest form.

use std::path::{Component, Path, PathBuf};

use super::{PathError, as_path};

/// Accepts a peer's name only if it stays inside whatever folder it is joined to.
pub fn checked_name(name: &[u8]) -> Result<&Path, PathError> {
    let plain = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.contains(&0);
    if name.split(|byte| *byte == b'/').all(plain) {
        Ok(as_path(name))
    } else {
        Err(PathError::new(as_path(name), "not a plain relative path"))
    }
}

/// Whether a path is absolute or climbs, so that it cannot keep its place in scratch.
pub(crate) fn escapes(path: &Path) -> bool {
    path.components().any(|part| matches!(part, Component::RootDir | Component::ParentDir))
}

/// Drops `.` and doubled or final slashes. The current folder becomes the empty path.
pub(crate) fn tidy(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_could_leave_its_folder_is_refused() {
        for name in ["", "/a", "..", "a/../../b", "a//b", "./a", "a/", "a\0b"] {
            assert!(checked_name(name.as_bytes()).is_err(), "{name:?}");
        }
        for name in [&b"a"[..], b"a b/-n", b"...", b"..a/b..", b"\xff\n"] {
            assert!(checked_name(name).is_ok(), "{name:?}");
        }
    }
}
