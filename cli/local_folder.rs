//! Options that name a folder on this machine.

use std::{os::unix::ffi::OsStrExt, path::PathBuf};

use cluster_proto::bucket::is_bucket_path;

/// Refuses a bucket, which would otherwise become a folder named `s3:`.
pub fn local_folder(path: PathBuf) -> Result<PathBuf, String> {
    match is_bucket_path(path.as_os_str().as_bytes()) {
        true => Err("it takes a folder on this machine; --out writes to a bucket".into()),
        false => Ok(path),
    }
}
