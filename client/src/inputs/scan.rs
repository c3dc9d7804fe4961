//! Lists, reads and hashes tasks' inputs. Everything here blocks.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{
    ids::TaskNumber,
    limits, pb,
    transfer::{Blob, Source, hash_file, read_small},
};
use cluster_task::layout::{
    AtPath, Entry, PathError, Placed, Selection, Stamp, TaskLayout, path_bytes,
};
use prost::Message;

use super::digest::InputDigest;
use crate::{
    Conflict, Wording,
    record::{claims::Claims, partials},
};

/// Hashes remembered, beyond which all are forgotten: a path that many tasks use soon returns.
const REMEMBERED: usize = 100_000;

/// Files as they go to the coordinator.
#[derive(Default)]
pub struct Manifest {
    pub files: Vec<pb::File>,
    pub digest: Bytes,
    pub blobs: Vec<Blob>,
    /// Where each blob is read from, and how that file was when it was hashed.
    pub sources: Vec<(PathBuf, Stamp)>,
    /// Of the blobs that no earlier task had.
    pub new_bytes: u64,
}

pub struct SharedFiles {
    pub entries: Vec<Entry>,
}

impl SharedFiles {
    pub fn list(directory: &Path, files: &pb::Files) -> Result<Self, PathError> {
        let layout = TaskLayout::of_shared(&files.shared)?;
        let listed = list(&mut Selection::new(directory, files), &layout, &HashMap::new());
        Ok(Self { entries: listed.map_err(|error| error.seen_from(directory))?.entries })
    }
}

pub struct Scanner {
    directory: PathBuf,
    selection: Selection,
    /// Whether the agent can read inputs where they are.
    pub by_reference: bool,
    in_place: bool,
    pub wording: Wording,
    /// Only where an output must not replace an input.
    pub claims: Option<Claims>,
    /// Stamps by name in scratch, `None` for a folder.
    shared: HashMap<PathBuf, Option<Stamp>>,
    pub shared_digest: Bytes,
    hashes: HashMap<PathBuf, (Stamp, Hash)>,
}

impl Scanner {
    pub fn new(directory: &Path, files: &pb::Files, wording: Wording) -> Self {
        let (shared, hashes) = (HashMap::new(), HashMap::new());
        Self {
            directory: directory.to_owned(),
            selection: Selection::new(directory, files),
            by_reference: false,
            in_place: files.in_place,
            wording,
            claims: None,
            shared,
            shared_digest: Bytes::new(),
            hashes,
        }
    }

    /// Notes where the shared files go, without reading them.
    pub fn reserve_names(&mut self, shared: &SharedFiles) {
        self.shared =
            shared.entries.iter().map(|entry| (entry.name.clone(), identity(entry))).collect();
    }

    /// Makes globs see all that is there by now. Call it before tasks whose items are new.
    pub fn look_again(&mut self) {
        self.selection.look_again();
    }

    pub fn guards_inputs(&self) -> bool {
        self.claims.is_some()
    }

    /// Keeps outputs off the paths that these tasks declare as inputs.
    pub fn claim_inputs(
        &mut self,
        layouts: impl Iterator<Item = TaskLayout>,
    ) -> Result<(), PathError> {
        let Some(claims) = &mut self.claims else { return Ok(()) };
        claims.refresh().at("the job's record")?;
        self.selection.look_again();
        for input in layouts.flat_map(|layout| layout.inputs) {
            // An input that cannot be found fails its task later.
            for place in self.selection.places(&input).unwrap_or_default() {
                claimed_as(&self.directory.join(place.origin))
                    .try_for_each(|path| claims.note_input(&path).at(path))?;
            }
        }
        claims.save().at("the job's record")
    }

    /// Shared files are never inline, since every node is told of them on every connection.
    pub fn read_shared(&mut self, shared: &SharedFiles) -> Result<Manifest, PathError> {
        let manifest = self.read(&shared.entries, 0, false);
        let manifest = manifest.map_err(|error| error.seen_from(&self.directory))?;
        self.shared_digest = manifest.digest.clone();
        Ok(manifest)
    }

    pub fn read_task(&mut self, layout: &TaskLayout) -> Result<Manifest, PathError> {
        let manifest = list(&mut self.selection, layout, &self.shared).and_then(|mut listed| {
            self.leave_out_own_logs(layout, &mut listed)?;
            let Listed { places, entries } = listed;
            self.check_not_written(&places)?;
            self.check_not_replaced(layout, &entries)?;
            self.check_names_differ(layout, &entries)?;
            self.read(&entries, limits::INLINE_FILES_BYTES as u64, self.in_place)
        });
        manifest.map_err(|error| error.seen_from(&self.directory))
    }

    /// What a task's failure brought back is no input of its retry, though a folder or glob has it.
    fn leave_out_own_logs(
        &mut self,
        layout: &TaskLayout,
        listed: &mut Listed,
    ) -> Result<(), PathError> {
        let Some(claims) = &mut self.claims else { return Ok(()) };
        claims.refresh().at("the job's record")?;
        let is_own_log = |name: &Path, path: &Path| {
            layout.is_log(name)
                && claimed_as(path).any(|path| claims.writer(&path).is_ok_and(|by| by.is_some()))
        };
        listed.places.retain(|at| !is_own_log(&at.scratch, &self.directory.join(&at.origin)));
        listed.entries.retain(|entry| !is_own_log(&entry.name, &entry.path));
        Ok(())
    }

    /// An item of a stream may come too late for its input to be claimed.
    fn check_not_written(&self, places: &[Placed]) -> Result<(), PathError> {
        let Some(claims) = &self.claims else { return Ok(()) };
        for path in places.iter().map(|place| self.directory.join(&place.origin)) {
            let writer = claimed_as(&path).find_map(|path| claims.writer(&path).transpose());
            if let Some(task) = writer.transpose().at(&path)? {
                return Err(PathError::new(
                    path,
                    (self.wording)(Conflict::InputWrittenBy { task: TaskNumber(task.into()) }),
                ));
            }
        }
        Ok(())
    }

    /// An output that has an input's name in scratch would be that input, whatever the task did.
    fn check_names_differ(&self, layout: &TaskLayout, entries: &[Entry]) -> Result<(), PathError> {
        for output in layout.outputs.iter().filter(|output| output.glob.is_none()) {
            let Placed { origin, scratch } = &output.place;
            let own = entries.iter().find(|entry| entry.name == *scratch);
            let shared = || self.shared.get(scratch).copied().flatten();
            let Some(input) = own.map(Entry::stamp).or_else(shared) else { continue };
            let path = self.directory.join(origin);
            let is_same = own.is_some_and(|entry| entry.path == path)
                || fs::metadata(&path).is_ok_and(|found| Stamp::from(&found) == input);
            if !is_same {
                let problem = format!(
                    "the output {} is also called {} on the node; give it another last part, \
                     or make its folder the output",
                    origin.display(),
                    scratch.display()
                );
                return Err(PathError::new(own.map_or(scratch, |entry| &entry.path), problem));
            }
        }
        Ok(())
    }

    /// Delivery would refuse it too, but only after the work was done.
    fn check_not_replaced(&self, layout: &TaskLayout, entries: &[Entry]) -> Result<(), PathError> {
        let outputs = layout.outputs.iter().filter(|output| output.glob.is_none());
        for path in outputs.map(|output| self.directory.join(&output.place.origin)) {
            let is_input = |entry: &Entry| entry.metadata.is_file() && entry.path == path;
            if self.claims.is_some() && entries.iter().any(is_input) {
                return Err(PathError::new(path, (self.wording)(Conflict::InputIsOutput)));
            }
        }
        Ok(())
    }

    fn read(
        &mut self,
        entries: &[Entry],
        mut inline_left: u64,
        in_place: bool,
    ) -> Result<Manifest, PathError> {
        let mut manifest = Manifest::default();
        let mut digest = InputDigest::new(&self.shared_digest, in_place);
        let mut encoded_bytes = 0;
        for entry in entries {
            let (file, hash) = match entry.metadata.is_file() {
                true => self.read_file(entry, &mut inline_left, &mut manifest)?,
                false => (entry.describe(None), Hash::from_bytes([0; blake3::OUT_LEN])),
            };
            digest.add(&file.path, file.executable, hash);
            encoded_bytes += file.encoded_len() + prost::length_delimiter_len(usize::MAX);
            if encoded_bytes > limits::MANIFEST_BYTES {
                let problem = "too many files for one task; pack them into an archive";
                return Err(PathError::new(&entries[0].path, problem));
            }
            manifest.files.push(file);
        }
        if let Some(claims) = &mut self.claims {
            claims.save().at("the job's record")?;
        }
        manifest.digest = digest.finish();
        Ok(manifest)
    }

    fn read_file(
        &mut self,
        entry: &Entry,
        inline_left: &mut u64,
        manifest: &mut Manifest,
    ) -> Result<(pb::File, Hash), PathError> {
        let (stamp, size) = (entry.stamp(), entry.metadata.len());
        let known = self.hashes.get(&entry.path).filter(|(then, _)| *then == stamp);
        let hash = match known {
            // Used again, so it goes as a blob, which crosses once to each node.
            Some((_, hash)) if size > 0 => *hash,
            _ if size <= (*inline_left).min(limits::INLINE_BYTES as u64) => {
                let data = entry.read(|file| read_small(file, size))?;
                let hash = blake3::hash(&data);
                self.remember(entry, hash)?;
                *inline_left -= size;
                return Ok((entry.describe(Some(pb::Content::from_inline(data))), hash));
            }
            _ => {
                let hash = entry.read(|file| hash_file(file, size))?;
                self.remember(entry, hash)?;
                manifest.new_bytes += size;
                hash
            }
        };
        let mut file = entry.describe(Some(pb::Content::from_blob(hash, size)));
        if self.by_reference {
            file.local_source = path_bytes(&entry.path);
        } else {
            let source = Source::File(entry.path.clone());
            manifest.blobs.push(Blob { hash, size, usage: pb::BlobUse::Input, source });
            manifest.sources.push((entry.path.clone(), stamp));
        }
        Ok((file, hash))
    }

    fn remember(&mut self, entry: &Entry, hash: Hash) -> Result<(), PathError> {
        if self.hashes.len() >= REMEMBERED {
            self.hashes.clear();
        }
        let is_new = self.hashes.insert(entry.path.clone(), (entry.stamp(), hash)).is_none();
        if let Some(claims) = self.claims.as_mut().filter(|_| is_new) {
            claims.note_input(&fs::canonicalize(&entry.path).at(&entry.path)?).at(&entry.path)?;
        }
        Ok(())
    }
}

/// Inputs with their globs resolved, and all that they hold.
#[derive(Default)]
pub struct Listed {
    places: Vec<Placed>,
    pub entries: Vec<Entry>,
}

/// Each name comes once, and none that is `taken` by the same file. A delivery's temporary files
/// are nobody's input.
pub fn list(
    selection: &mut Selection,
    layout: &TaskLayout,
    taken: &HashMap<PathBuf, Option<Stamp>>,
) -> Result<Listed, PathError> {
    let (mut places, mut entries, mut names) = (Vec::new(), Vec::new(), HashMap::new());
    for input in &layout.inputs {
        places.extend(selection.places(input)?);
    }
    for place in &places {
        for entry in selection.walk(place)? {
            if partials::is_temporary(&entry.path) {
                continue;
            }
            match taken.get(&entry.name).or(names.get(&entry.name)) {
                None => {
                    names.insert(entry.name.clone(), identity(&entry));
                    entries.push(entry);
                }
                Some(other) if *other == identity(&entry) => {}
                Some(_) => {
                    let name = entry.name.display();
                    let problem = format!("another input is also called {name} on the node");
                    return Err(PathError::new(entry.path, problem));
                }
            }
        }
    }
    Ok(Listed { places, entries })
}

/// The canonical paths at which an output would replace an input: its own, and that of a link.
fn claimed_as(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let link = || Some(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?));
    fs::canonicalize(path).ok().into_iter().chain(path.is_symlink().then(link).flatten())
}

/// Folders of one name merge, so they are all alike.
fn identity(entry: &Entry) -> Option<Stamp> {
    entry.metadata.is_file().then(|| entry.stamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(paths: &[&Path]) -> TaskLayout {
        TaskLayout::of_shared(&paths.iter().copied().map(path_bytes).collect::<Vec<_>>()).unwrap()
    }

    fn scanner(directory: &Path) -> Scanner {
        Scanner::new(directory, &pb::Files::default(), |conflict| format!("{conflict:?}"))
    }

    #[test]
    fn a_small_file_goes_inline_once_and_then_as_a_blob_with_the_same_digest() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a"), "bytes").unwrap();
        let mut scanner = scanner(folder.path());
        let layout = reading(&[Path::new("a")]);
        let (first, second) =
            (scanner.read_task(&layout).unwrap(), scanner.read_task(&layout).unwrap());
        assert_eq!((first.blobs.len(), second.blobs.len()), (0, 1));
        assert_eq!(first.digest, second.digest);

        fs::write(folder.path().join("a"), "other bytes").unwrap();
        assert_ne!(scanner.read_task(&layout).unwrap().digest, first.digest);
    }

    #[test]
    fn two_files_cannot_share_a_name_but_one_may_be_named_twice() {
        let (here, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let other = elsewhere.path().join("a");
        fs::write(here.path().join("a"), "1").unwrap();
        fs::write(&other, "2").unwrap();
        let mut scanner = scanner(here.path());
        let twice = scanner.read_task(&reading(&[Path::new("a"), Path::new("./a")])).unwrap();
        assert_eq!(twice.files.len(), 1);
        let clash = scanner.read_task(&reading(&[Path::new("a"), &other])).err().unwrap();
        assert_eq!(clash.path, other);
    }
}
