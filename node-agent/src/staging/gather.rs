//! Finds and reads what a task made, on a blocking thread.

use std::{
    cell::OnceCell,
    collections::HashSet,
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use cluster_proto::{
    limits,
    pb::{self, BlobUse},
    transfer::{Blob, Source, hash_file, read_small},
};
use cluster_task::layout::{
    AtPath, BUCKETS_FOLDER, Entry, Links, Output, PathError, Stamp, object_name, walk,
};
use prost::Message;

use super::{
    Workspace,
    keep::{CachedOutput, KeepRule},
    publish::Outgoing,
    workspace::PlacedFile,
};

/// A generous guess at what an object adds to a result, besides its name.
const OBJECT_BYTES: usize = 96;

/// Turns files into content, and keeps the lists of those that must go as blobs or objects.
pub(super) struct Packer {
    pub(super) blobs: Vec<Blob>,
    /// What each blob is called in messages.
    pub(super) names: Vec<PathBuf>,
    pub(super) objects: Vec<Outgoing>,
    pub(super) cached: Vec<CachedOutput>,
    inline_left: u64,
}

impl Packer {
    pub(super) fn new() -> Self {
        let inline_left = limits::INLINE_FILES_BYTES as u64;
        Self {
            blobs: Vec::new(),
            names: Vec::new(),
            objects: Vec::new(),
            cached: Vec::new(),
            inline_left,
        }
    }

    pub(super) fn pack(&mut self, entry: &Entry, usage: BlobUse) -> Result<pb::Content, PathError> {
        let size = entry.metadata.len();
        if size <= self.inline_left.min(limits::INLINE_BYTES as u64) {
            self.inline_left -= size;
            return entry.read(|file| read_small(file, size)).map(pb::Content::from_inline);
        }
        let hash = entry.read(|file| hash_file(file, size))?;
        let path = match entry.path.is_symlink() {
            true => fs::canonicalize(&entry.path).at(&entry.path)?,
            false => entry.path.clone(),
        };
        // Through another link, somebody may still write to it.
        let source =
            if entry.metadata.nlink() == 1 { Source::Finished(path) } else { Source::File(path) };
        self.blobs.push(Blob { hash, size, usage, source });
        self.names.push(entry.name.clone());
        Ok(pb::Content::from_blob(hash, size))
    }

    fn pack_output(
        &mut self,
        entry: &Entry,
        keep: Option<&KeepRule>,
    ) -> Result<pb::File, PathError> {
        let content = entry.metadata.is_file().then(|| self.pack(entry, BlobUse::Output));
        let content = content.transpose()?;
        let Some(rule) = keep.filter(|_| content.as_ref().is_some_and(|it| it.blob().is_some()))
        else {
            return Ok(entry.describe(content));
        };
        let (is_kept, last) = (rule.keeps(&entry.name), self.blobs.len() - 1);
        self.cached.push(CachedOutput { blob: self.blobs[last].clone(), is_kept });
        if is_kept {
            self.blobs.truncate(last);
            self.names.truncate(last);
        }
        Ok(pb::File { kept: is_kept, ..entry.describe(content) })
    }
}

/// Every declared output, with its bytes or its hash.
pub(super) fn outputs(
    workspace: &Workspace,
    packer: &mut Packer,
) -> Result<Vec<pb::File>, PathError> {
    let mut list = FileList { keep: workspace.keep.as_ref(), ..FileList::default() };
    for output in &workspace.layout.outputs {
        list.add(output, find(workspace, output, &|_| false)?, packer)?;
    }
    Ok(list.files)
}

/// As much of a failed task's logs as can be read, and what is wrong with the rest.
pub(super) fn logs(workspace: &Workspace, packer: &mut Packer) -> (Vec<pb::File>, Vec<PathError>) {
    let (mut list, mut errors) = (FileList::default(), Vec::new());
    let first_odd = OnceCell::new();
    let is_odd = |path: &Path| {
        let target = fs::canonicalize(path).ok().filter(|to| to.starts_with(&workspace.directory));
        if target.is_some_and(|to| to.is_file() || (to.is_dir() && !path.starts_with(&to))) {
            return false;
        }
        first_odd.get_or_init(|| PathError::new(path, "it is no file or folder in scratch"));
        true
    };
    for log in workspace.layout.outputs.iter().filter(|output| output.is_log) {
        let added = find(workspace, log, &is_odd).and_then(|mut entries| {
            entries.retain(|entry| workspace.layout.returns_on_failure(&entry.name));
            // Under `--in-place` it would replace the user's file with a half-changed one.
            let is_input = |entry: &mut Entry| {
                entry.name != log.place.scratch && workspace.inputs.contains_key(&entry.name)
            };
            let inputs: Vec<Entry> = entries.extract_if(.., is_input).collect();
            if let Some(input) = inputs.iter().find(|input| input.metadata.is_file()) {
                let problem = "it is an input, which a task that failed does not replace";
                errors.push(PathError::new(&input.name, problem));
            }
            list.add(log, entries, packer)
        });
        errors.extend(added.err());
    }
    errors.extend(first_odd.into_inner());
    (list.files, errors)
}

#[derive(Default)]
struct FileList<'a> {
    keep: Option<&'a KeepRule>,
    files: Vec<pb::File>,
    names: HashSet<PathBuf>,
    encoded_bytes: usize,
}

impl FileList<'_> {
    fn add(
        &mut self,
        output: &Output,
        entries: Vec<Entry>,
        packer: &mut Packer,
    ) -> Result<(), PathError> {
        for entry in entries {
            if !self.names.insert(entry.name.clone()) {
                continue;
            }
            if !output.place.is_in_bucket() {
                let file = packer.pack_output(&entry, self.keep)?;
                self.encoded_bytes += file.encoded_len() + prost::length_delimiter_len(usize::MAX);
                self.files.push(file);
            } else if entry.metadata.is_file() {
                let (name, size) = (object_name(&entry.name)?, entry.metadata.len());
                self.encoded_bytes += entry.name.as_os_str().len() + OBJECT_BYTES;
                packer.objects.push(Outgoing { name, path: entry.path, size });
            }
            if self.encoded_bytes > limits::MANIFEST_BYTES {
                let problem = "too many files for one task; pack them into an archive";
                return Err(PathError::new(&output.spelling, problem));
            }
        }
        Ok(())
    }
}

/// Whether each declared output is there, without reading it.
pub(super) fn check(workspace: &Workspace) -> Result<(), PathError> {
    workspace
        .layout
        .outputs
        .iter()
        .try_for_each(|output| find(workspace, output, &|_| false).map(drop))
}

fn find(
    workspace: &Workspace,
    output: &Output,
    is_left_out: &dyn Fn(&Path) -> bool,
) -> Result<Vec<Entry>, PathError> {
    let has_buckets = workspace.objects_read.is_some();
    let buckets = has_buckets.then(|| workspace.directory.join(BUCKETS_FOLDER));
    // An output such as `*` does not bring the buckets' files home.
    let is_left_out = &|path: &Path| buckets.as_deref() == Some(path) || is_left_out(path);
    let declared = &output.place.scratch;
    let Some(glob) = &output.glob else {
        let found = fs::symlink_metadata(workspace.directory.join(declared));
        if output.is_log && found.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(Vec::new());
        }
        let mut entries = list(workspace, declared, is_left_out)?;
        // An input in an output folder is not an output.
        entries.retain(|entry| entry.name == *declared || !is_untouched(workspace, entry));
        return Ok(entries);
    };
    let mut entries = Vec::new();
    for found in glob.find(&workspace.directory.join(declared))? {
        let name = declared.join(found);
        if !is_left_out(&workspace.directory.join(&name)) {
            entries.extend(list(workspace, &name, is_left_out)?);
        }
    }
    entries.retain(|entry| !is_untouched(workspace, entry));
    if entries.is_empty() && !output.is_log {
        return Err(PathError::new(&output.spelling, "the task made nothing that matches"));
    }
    Ok(entries)
}

fn list(
    workspace: &Workspace,
    name: &Path,
    is_left_out: &dyn Fn(&Path) -> bool,
) -> Result<Vec<Entry>, PathError> {
    let root = &workspace.directory;
    let path = root.join(name);
    match fs::canonicalize(&path) {
        Ok(target) if target.starts_with(root) => {
            walk(&path, name, Links::Within(root), is_left_out)
        }
        Ok(target) => {
            let problem = format!("a symbolic link leads outside scratch, to {}", target.display());
            Err(PathError::new(name, problem))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(PathError::new(name, "the task did not make it"))
        }
        Err(error) => Err(PathError::new(name, error)),
    }
}

/// Size and time prove nothing, since some programs put the time back after an edit.
fn is_untouched(workspace: &Workspace, entry: &Entry) -> bool {
    let Some(placed) = workspace.inputs.get(&entry.name) else { return false };
    let has = |content: &pb::Content| match content.blob() {
        Some(hash) => entry.read(|file| hash_file(file, content.size)).is_ok_and(|now| now == hash),
        None => {
            entry.read(|file| read_small(file, content.size)).is_ok_and(|now| now == content.inline)
        }
    };
    let executable = entry.metadata.mode() & 0o100 != 0;
    (placed.stamp, placed.executable) == (entry.stamp(), executable)
        && placed.content.as_ref().is_none_or(has)
}

/// Whether scratch holds anything but folders, logs and the task's inputs as they came.
pub(super) fn has_new_or_changed_files(workspace: &Workspace) -> bool {
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(workspace.directory.join(&folder)).into_iter().flatten().flatten()
        {
            let name = folder.join(entry.file_name());
            let is_as_placed = |placed: &PlacedFile| {
                entry.metadata().is_ok_and(|now| Stamp::from(&now) == placed.stamp)
            };
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(name);
            } else if !workspace.inputs.get(&name).is_some_and(is_as_placed)
                && !workspace.layout.is_log(&name)
            {
                return true;
            }
        }
    }
    false
}
