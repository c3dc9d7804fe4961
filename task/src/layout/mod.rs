//! Where a task's files go in its scratch directory, worked out alike by submitter and agent.

mod bucket;
mod glob;
mod input;
mod names;
mod overlap;
mod search;
mod selection;
mod task;
mod tree;

pub use bucket::{
    BUCKETS_FOLDER, BucketInput, digest_of_objects, names_bucket, object_name, respell_bucket_path,
    scratch_name,
};
pub use cluster_proto::paths::{as_path, path_bytes};
pub use glob::Glob;
pub(crate) use glob::Reach;
pub use input::Input;
pub use names::checked_name;
pub(crate) use names::{escapes, tidy};
pub use overlap::BucketPaths;
pub use selection::{Excludes, Selection};
pub use task::{Output, Placed, TaskLayout, place_values};
pub use tree::{Entry, Links, Stamp, walk};

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

/// Something wrong with a file, in words that name it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct PathError {
    pub path: PathBuf,
    pub problem: String,
}

impl PathError {
    pub fn new(path: impl AsRef<Path>, problem: impl Display) -> Self {
        Self { path: path.as_ref().to_owned(), problem: problem.to_string() }
    }

    /// Names the file as seen from `base`, which is how its user knows it.
    pub fn seen_from(self, base: &Path) -> Self {
        match self.path.strip_prefix(base) {
            Ok(path) if !path.as_os_str().is_empty() => Self { path: path.to_owned(), ..self },
            _ => self,
        }
    }
}

/// Adds the path to an error about it.
pub trait AtPath<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T, PathError>;
}

impl<T, E: Display> AtPath<T> for Result<T, E> {
    fn at(self, path: impl AsRef<Path>) -> Result<T, PathError> {
        self.map_err(|error| PathError::new(path, error))
    }
}
