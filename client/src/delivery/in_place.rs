//! Keeps an output from replacing an input that somebody has changed since its task read it.

use std::{collections::HashMap, fs::File, io, os::unix::fs::MetadataExt, path::Path};

use cluster_proto::transfer::hash_file;
use cluster_task::layout::{TaskLayout, as_path, path_bytes};

use super::destination::Target;
use crate::inputs::digest::{ShortHash, each_file, has_bytes, short_hash};

/// For filesystems that keep coarse times.
const MARGIN_SECONDS: i64 = 2;

/// What a task read. It knows no file unless the job works in place.
pub struct InputsAsRead<'a> {
    layout: &'a TaskLayout,
    directory: &'a Path,
    /// No input was read before this.
    started_unix_seconds: i64,
    by_name: HashMap<ShortHash, ShortHash>,
}

impl<'a> InputsAsRead<'a> {
    pub fn new(
        input_digest: &[u8],
        layout: &'a TaskLayout,
        directory: &'a Path,
        started_unix_micros: i64,
    ) -> Self {
        let by_name = each_file(input_digest).iter().map(|[name, bytes]| (*name, *bytes)).collect();
        Self { layout, directory, started_unix_seconds: started_unix_micros / 1_000_000, by_name }
    }

    /// Whether the file at the target is an input that holds neither what the task read nor what
    /// it made. It may read the file.
    pub fn has_changed(&self, target: &Target) -> io::Result<bool> {
        if self.by_name.is_empty() {
            return Ok(false);
        }
        let name = self.layout.name_as_input(self.directory, as_path(&target.file.path));
        let as_read = name.and_then(|name| self.by_name.get(&short_hash(&path_bytes(&name))));
        let Some(as_read) = as_read else { return Ok(false) };
        let file = File::open(&target.path)?;
        let found = file.metadata()?;
        if found.ctime() + MARGIN_SECONDS < self.started_unix_seconds {
            return Ok(false);
        }
        let hash = hash_file(&file, found.len())?;
        Ok(!has_bytes(as_read, hash) && hash.as_bytes()[..] != target.as_delivered().hash)
    }
}
