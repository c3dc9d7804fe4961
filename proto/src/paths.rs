//! Paths as the bytes that messages carry.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use bytes::Bytes;

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn path_bytes(path: &Path) -> Bytes {
    Bytes::copy_from_slice(path.as_os_str().as_bytes())
}
