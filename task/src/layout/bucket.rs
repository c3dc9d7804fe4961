//! Paths in buckets: their place in scratch, `_s3_/BUCKET/KEY`, and the objects that they mean.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use cluster_proto::{
    bucket::{BucketError, Buckets, Object, ObjectName, Problem, SCHEME, is_bucket_path},
    pb,
};

use super::{AtPath, Glob, Output, PathError, Placed, TaskLayout, as_path, names::tidy};
use crate::template::{InputPath, OutputPattern, Templates, Values};

/// What stands in scratch for `s3:/`.
pub const BUCKETS_FOLDER: &str = "_s3_";
/// Of one folder or glob.
const MOST_OBJECTS: usize = 100_000;

pub fn scratch_name(object: &ObjectName) -> PathBuf {
    tidy(&Path::new(BUCKETS_FOLDER).join(object.bucket()).join(object.key()))
}

/// The object that a name in scratch stands for.
pub fn object_name(scratch: &Path) -> Result<ObjectName, PathError> {
    let rest = scratch.strip_prefix(BUCKETS_FOLDER).at(scratch)?;
    ObjectName::parse(rest.as_os_str().as_encoded_bytes()).at(scratch)
}

/// How a command must spell a path, if that is in a bucket.
pub fn respell_bucket_path(path: &[u8]) -> Option<Vec<u8>> {
    Some([BUCKETS_FOLDER.as_bytes(), b"/", path.strip_prefix(SCHEME.as_bytes())?].concat())
}

/// Whether an item gives its task an input or output in a bucket.
pub fn names_bucket(templates: &Templates, item: &[bytes::Bytes]) -> bool {
    let values = Values { values: item, task: 1, slot: 1 };
    let outputs = templates.outputs(&values).into_iter().flatten();
    let outputs = outputs.map(|(OutputPattern::Path(path) | OutputPattern::Glob(path))| path);
    templates.inputs(&values).into_iter().flatten().chain(outputs).any(|path| is_bucket_path(&path))
}

/// Checks a path that starts with `s3://`.
fn parse(path: &[u8]) -> Result<ObjectName, PathError> {
    ObjectName::parse(&path[SCHEME.len()..]).at(as_path(path))
}

impl Placed {
    pub fn is_in_bucket(&self) -> bool {
        is_bucket_path(self.origin.as_os_str().as_encoded_bytes())
    }

    fn of_object(object: &ObjectName) -> Self {
        Self { origin: object.to_string().into(), scratch: scratch_name(object) }
    }
}

impl Output {
    pub(super) fn in_bucket(path: &[u8], is_glob: bool, is_log: bool) -> Result<Self, PathError> {
        let mut spelling = scratch_name(&parse(path)?);
        let (plain, glob) = if is_glob { Glob::split(&spelling) } else { (spelling.clone(), None) };
        let object = object_name(&plain)?;
        if path.ends_with(b"/") || (object.key().is_empty() && glob.is_none()) {
            spelling.push("");
        }
        Ok(Self { place: Placed::of_object(&object), glob, spelling, is_log })
    }
}

/// An object, a prefix as a folder, or a glob.
#[derive(Clone, Debug)]
pub struct BucketInput {
    /// As written, which is what counts if it exists.
    name: ObjectName,
    is_folder: bool,
    /// The folder to search, and the pattern below it.
    search: Option<(ObjectName, Glob)>,
}

impl BucketInput {
    pub(super) fn new(path: &InputPath) -> Result<Self, PathError> {
        let name = parse(&path.text)?;
        let search = path.glob.as_ref().map(|pattern| {
            let (folder, glob) = Glob::split_before_last(&scratch_name(&parse(pattern)?));
            Ok::<_, PathError>((object_name(&folder)?, glob))
        });
        let is_folder = path.text.ends_with(b"/") || name.key().is_empty();
        Ok(Self { name, is_folder, search: search.transpose()? })
    }

    fn may_hold(&self, scratch: &Path) -> bool {
        scratch.starts_with(scratch_name(&self.name))
            || self.search.as_ref().is_some_and(|(folder, glob)| {
                scratch.strip_prefix(scratch_name(folder)).is_ok_and(|rest| glob.covers(rest))
            })
    }

    /// There is at least one.
    async fn objects(
        &self,
        buckets: &Buckets,
        excludes: &[Exclude],
    ) -> Result<Vec<Object>, BucketError> {
        if !self.is_folder
            && let Some(object) = buckets.find(&self.name).await?
        {
            return Ok(vec![object]);
        }
        let is_kept = |name: &ObjectName, folder: &ObjectName| {
            !excludes.iter().any(|exclude| exclude.has(name, folder))
        };
        let within = |name: &ObjectName| is_kept(name, &self.name);
        let mut objects = buckets.list(&self.name, "", MOST_OBJECTS, within).await?;
        if let Some((folder, glob)) = self.search.as_ref().filter(|_| objects.is_empty()) {
            let matches = |name: &ObjectName| {
                let below = Path::new(name.key()).strip_prefix(folder.key()).ok();
                let below =
                    below.and_then(|path| if self.is_folder { path.parent() } else { Some(path) });
                below.is_some_and(|path| glob.covers(path)) && is_kept(name, folder)
            };
            let start = String::from_utf8_lossy(&glob.plain_prefix()).into_owned();
            objects = buckets.list(folder, &start, MOST_OBJECTS, matches).await?;
        }
        let is_one = self.search.is_none() && !self.is_folder;
        let missing = if is_one { Problem::NoObject } else { Problem::NoMatch };
        if objects.is_empty() { Err(missing.at(&self.name)) } else { Ok(objects) }
    }
}

struct Exclude {
    glob: Glob,
    folders_only: bool,
}

impl Exclude {
    /// Whether it matches an object, or a folder between that and `folder`.
    fn has(&self, object: &ObjectName, folder: &ObjectName) -> bool {
        let (path, folder) = (PathBuf::from(object.to_string()), PathBuf::from(folder.to_string()));
        let below = path.ancestors().take_while(|above| *above != folder);
        below.skip(self.folders_only.into()).any(|path| self.glob.is_match(path))
    }
}

impl TaskLayout {
    pub fn has_buckets(&self) -> bool {
        !self.bucket_inputs.is_empty() || self.outputs.iter().any(|at| at.place.is_in_bucket())
    }

    /// Its inputs as the buckets have them now, in order of their names.
    pub async fn find_objects(
        &self,
        buckets: &Buckets,
        files: &pb::Files,
    ) -> Result<Vec<Object>, BucketError> {
        let exclude = |text: &bytes::Bytes| Exclude {
            glob: Glob::for_excluding(as_path(text), false, false),
            folders_only: text.ends_with(b"/"),
        };
        let excludes: Vec<Exclude> = files.excludes.iter().map(exclude).collect();
        let mut all = BTreeMap::new();
        for input in &self.bucket_inputs {
            let objects = input.objects(buckets, &excludes).await?;
            all.extend(objects.into_iter().map(|object| (object.name.clone(), object)));
        }
        Ok(all.into_values().collect())
    }

    /// Fails if this layout would read the output `scratch`: a second attempt would then read what
    /// the first one wrote.
    pub fn check_not_read(&self, scratch: &Path) -> Result<(), PathError> {
        match self.bucket_inputs.iter().find(|input| input.may_hold(scratch)) {
            None => Ok(()),
            Some(input) => Err(PathError::new(
                object_name(scratch)?.to_string(),
                format!(
                    "the task also reads {}, and in a bucket no output may replace or join its \
                     inputs, since a task may run twice",
                    input.name
                ),
            )),
        }
    }

    /// The same for each output of `task` whose name is known before it runs.
    pub fn check_reads_no_output_of(&self, task: &Self) -> Result<(), PathError> {
        let mut plain =
            task.outputs.iter().filter(|at| at.place.is_in_bucket() && at.glob.is_none());
        plain.try_for_each(|output| self.check_not_read(&output.place.scratch))
    }
}

/// `Objects.input_digest`.
pub fn digest_of_objects<'a>(objects: impl IntoIterator<Item = &'a Object>) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for Object { name, size, etag, .. } in objects {
        hasher.update(format!("{name}\0{size}\0{etag}\0").as_bytes());
    }
    hasher.finalize()
}
