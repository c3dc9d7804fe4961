//! Writes a task's inputs into its scratch directory, on a blocking thread.

use std::{
    collections::HashSet,
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use cluster_proto::{pb, transfer::copy};
use cluster_task::layout::{AtPath, Entry, PathError, Stamp, as_path};

use super::{
    Workspace, bad_input, cache::Pin, intact::Link, node_fault, objects::ObjectSource,
    workspace::PlacedFile,
};

/// A file or folder to put in scratch. Its name has been checked.
#[derive(Clone)]
pub(super) struct Input {
    pub(super) file: pb::File,
    pub(super) shared: bool,
    pub(super) source: InputSource,
    /// Where the cache gets it again, if that is not the coordinator.
    pub(super) object: Option<Arc<ObjectSource>>,
}

#[derive(Clone)]
pub(super) enum InputSource {
    Folder,
    Inline(Bytes),
    Cache(Arc<Pin>),
    /// On the local cluster: the submitter's own file.
    Submitter,
    /// On the local cluster: the coordinator's blob.
    Spool(PathBuf),
}

pub(super) enum Placement {
    Done,
    /// A cached file had been changed or deleted, and must be fetched again.
    Stale,
}

/// Makes the directory, with the inputs and the folders for outputs.
pub(super) fn build(workspace: &mut Workspace, inputs: &[Input]) -> Result<Placement, pb::Outcome> {
    let root = &workspace.directory.clone();
    let mut links = Vec::new();
    super::work_folder::make_folders(root).at(root).map_err(|error| node_fault("create", error))?;
    let mut folders = HashSet::from([Path::new("")]);
    let mut make_folder = |name| match folders.insert(name) {
        true => fs::create_dir_all(root.join(name)).map_err(|error| blame(root, name, error)),
        false => Ok(()),
    };
    for input in inputs {
        let name = as_path(&input.file.path);
        if matches!(input.source, InputSource::Folder) {
            make_folder(name)?;
            continue;
        }
        name.parent().map(&mut make_folder).transpose()?;
        let Some(stamp) = place_file(root, input, &mut links)? else { return Ok(Placement::Stale) };
        let content = input.file.content.clone().filter(|_| !input.shared);
        workspace.inputs.insert(
            name.to_owned(),
            PlacedFile { stamp, executable: input.file.executable, content },
        );
    }
    workspace.layout.outputs.iter().try_for_each(|output| make_folder(output.folder()))?;
    for input in inputs.iter().filter(|input| matches!(input.source, InputSource::Folder)) {
        let name = as_path(&input.file.path);
        let dated =
            File::open(root.join(name)).and_then(|dir| dir.set_modified(input.file.modified()));
        dated.map_err(|error| blame(root, name, error))?;
    }
    *workspace.links() = links;
    Ok(Placement::Done)
}

/// `None` if the cache no longer has the file.
fn place_file(
    root: &Path,
    input: &Input,
    links: &mut Vec<Link>,
) -> Result<Option<Stamp>, pb::Outcome> {
    let Input { file, shared, source, .. } = input;
    let name = as_path(&file.path);
    let path = root.join(name);
    let failed = |error| blame(root, name, error);
    if let (InputSource::Cache(pin), true) = (source, shared)
        && let Some(cached) = pin.verified()
        && let Some(link) = cached.link(&path, file, pin).map_err(failed)?
    {
        links.push(link);
        return Ok(Some(Stamp::from(&fs::metadata(&path).map_err(failed)?)));
    }
    let mut options = OpenOptions::new();
    let created = options.write(true).create_new(true).mode(mode(file, *shared)).open(&path);
    let mut into = created.map_err(failed)?;
    if file.executable {
        mark_writer(&into);
    }
    let written = match source {
        InputSource::Folder => Ok(()),
        InputSource::Inline(data) => into.write_all(data),
        InputSource::Submitter => read_source(file, |from| copy(from, &into, file.size(), false))?,
        InputSource::Spool(blob) => {
            File::open(blob).and_then(|from| copy(&from, &into, file.size(), false))
        }
        InputSource::Cache(pin) => {
            let Some(cached) = pin.verified() else { return Ok(None) };
            let copied = cached.open().map(|from| copy(&from, &into, file.size(), false));
            // A task may have written to it meanwhile, through a link.
            let Some(copied) = copied.filter(|_| cached.open().is_some()) else { return Ok(None) };
            copied
        }
    };
    written.and_then(|()| into.set_modified(file.modified())).map_err(failed)?;
    let stamp = Stamp::from(&into.metadata().map_err(failed)?);
    drop(into);
    if file.executable {
        await_writers(&path).map_err(failed)?;
    }
    Ok(Some(stamp))
}

/// Lets `read` have the submitter's file, if that is still as the submitter saw it.
pub(super) fn read_source<T>(
    file: &pb::File,
    read: impl FnOnce(&File) -> T,
) -> Result<T, pb::Outcome> {
    let path = as_path(&file.local_source).to_owned();
    let metadata = fs::metadata(&path).at(&path).map_err(bad_input)?;
    let entry = Entry { path, name: PathBuf::new(), metadata };
    let stamp = entry.stamp();
    if (stamp.size, stamp.modified_unix_nanos) != (file.size(), file.modified_unix_nanos) {
        return Err(changed(file));
    }
    entry.read(|from| Ok(read(from))).map_err(bad_input)
}

pub(super) fn changed(file: &pb::File) -> pb::Outcome {
    bad_input(PathError::new(as_path(&file.local_source), "it changed after it was first read"))
}

pub(super) fn mode(file: &pb::File, read_only: bool) -> u32 {
    0o444 | if file.executable { 0o111 } else { 0 } | if read_only { 0 } else { 0o222 }
}

/// A name that cannot be made here could not be made on any node.
fn blame(root: &Path, name: &Path, error: io::Error) -> pb::Outcome {
    match error.kind() {
        ErrorKind::AlreadyExists | ErrorKind::NotADirectory | ErrorKind::InvalidFilename => {
            let detail = format!("cannot place {} in scratch: {error}", name.display());
            pb::Outcome::new(pb::Cause::BadInput, detail)
        }
        _ => node_fault("write", PathError::new(root.join(name), error)),
    }
}

/// With `await_writers`, prevents "Text file busy".
///
/// A worker that is being started holds a copy of every descriptor until it execs, and nothing can
/// run a file while one of those is open for writing. This lock lasts as long as the last copy.
pub(super) fn mark_writer(file: &File) {
    // On a filesystem without locks, the narrow race is better than failing every task.
    let _ = file.lock();
}

pub(super) fn await_writers(path: &Path) -> io::Result<()> {
    let _ = File::open(path)?.lock_shared();
    Ok(())
}
