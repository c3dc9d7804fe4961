//! Finds an output in a bucket that would replace or join an input of another task of its job.
//!
//! A node sees only its own task, so this is the submitter's work. It goes by names alone.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use cluster_proto::bucket::{ObjectName, SCHEME};

use super::{PathError, scratch_name};
use crate::template::{OutputPattern, Templates, Values};

/// The paths in buckets of a job's tasks so far, as hashes, which keep a million of them small.
#[derive(Default)]
pub struct BucketPaths {
    tasks: u64,
    hasher: RandomState,
    read: HashSet<u64>,
    /// Outputs, and the folders that hold them.
    written: HashSet<u64>,
}

impl BucketPaths {
    /// Takes the job's next task. A path that is malformed is left to fail that task.
    pub fn add(&mut self, templates: &Templates, item: &[Bytes]) -> Result<(), PathError> {
        self.tasks += 1;
        let values = Values { values: item, task: self.tasks, slot: 1 };
        let outputs = templates.outputs(&values).unwrap_or_default();
        if outputs.is_empty() {
            return Ok(());
        }
        let outputs = outputs.into_iter();
        let outputs = outputs.map(|(OutputPattern::Path(path) | OutputPattern::Glob(path))| path);
        let outputs = in_buckets(outputs);
        let inputs = in_buckets(templates.inputs(&values).unwrap_or_default());
        let hash = |path: &Path| self.hasher.hash_one(path);
        for (name, path) in &outputs {
            if path.ancestors().any(|above| self.read.contains(&hash(above))) {
                let problem = "this output would replace or join an input of an earlier task";
                return Err(PathError::new(name.to_string(), problem));
            }
        }
        for (name, path) in &inputs {
            if self.written.contains(&hash(path)) {
                let problem = "an output of an earlier task would replace or join this input";
                return Err(PathError::new(name.to_string(), problem));
            }
        }
        self.read.extend(inputs.iter().map(|(_, path)| hash(path)));
        self.written.extend(outputs.iter().flat_map(|(_, path)| path.ancestors()).map(hash));
        Ok(())
    }
}

/// Each with its place in scratch.
fn in_buckets(paths: impl IntoIterator<Item = Vec<u8>>) -> Vec<(ObjectName, PathBuf)> {
    let place = |path: Vec<u8>| {
        let name = ObjectName::parse(path.strip_prefix(SCHEME.as_bytes())?).ok()?;
        let scratch = scratch_name(&name);
        Some((name, scratch))
    };
    paths.into_iter().filter_map(place).collect()
}
