//! A job's container image: fetched once for the node, and then a prefix to each stage's command.

mod call;
mod container;
mod script;

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use cluster_proto::pb::{self, Cause};
use cluster_task::layout::{Placed, respell_bucket_path};

use self::call::{Program, Waiter};
pub use self::container::Container;
use super::{
    channel::Channel,
    job::{as_path, bad_input},
    node_fault, wire,
};
use crate::{host::Runtime, staging::work_folder::make_folders};

/// What podman itself exits with when it has no image.
const NO_IMAGE: i32 = 125;
/// For this long, further tasks fail as the last did, and the registry is left in peace.
const FAILURE_MEMORY: Duration = Duration::from_secs(5);
/// A file that apptainer made goes once no stage has started in it for this long.
const LONGEST_DISUSE: Duration = Duration::from_secs(7 * 24 * 3600);
const APPTAINER_TRANSPORTS: [&[u8]; 4] =
    [b"docker-archive:", b"docker-daemon:", b"oci-archive:", b"oci:"];

pub struct Image {
    program: Program,
    reference: Bytes,
    is_file: bool,
    node: String,
    /// The node's own, for what it has fetched and for its containers.
    folder: PathBuf,
    /// Podman's id for it, or the file that apptainer made of it.
    fetched: Option<Vec<u8>>,
    failure: Option<(Instant, pb::Outcome)>,
}

impl Image {
    pub fn of(job: &wire::Job) -> Result<Option<Self>, pb::Outcome> {
        if job.spec.image.is_empty() {
            return Ok(None);
        }
        let gone = || pb::Outcome::new(Cause::NodeFault, "its podman or apptainer has gone");
        let (runtime, path) = Runtime::find(job.spec.needs_apptainer()).ok_or_else(gone)?;
        Ok(Some(Self {
            program: Program { runtime, path },
            reference: job.spec.image.clone(),
            is_file: job.spec.image_is_file(),
            node: job.node.clone(),
            folder: as_path(&job.images_directory).into(),
            fetched: None,
            failure: None,
        }))
    }

    /// A container for the stage to start in. It waits for the image, unless told to kill the stage.
    pub fn prepare(
        &mut self,
        stage: &wire::Stage,
        channel: &mut Channel,
    ) -> Result<Container, pb::Outcome> {
        let containers = self.folder.join("containers");
        make_folders(&containers).map_err(|error| cannot_write(&containers, error))?;
        if self.program.runtime == Runtime::Apptainer {
            self.fetched.take_if(|file| note_use(as_path(file)).is_err());
        }
        let source = match &self.fetched {
            Some(source) => source.clone(),
            None if self.is_file => {
                Container::remove_abandoned(&containers);
                self.in_scratch(stage)?
            }
            None => {
                let source = self.fetch_unless_failing(&mut Waiter::new(channel, stage.run))?;
                Container::remove_abandoned(&containers);
                self.fetched.insert(source).clone()
            }
        };
        Container::new(self.program.clone(), source, &containers)
            .map_err(|error| cannot_write(&containers, error))
    }

    /// Has the next stage look for the image again. That also restarts the process that keeps
    /// podman's namespaces, which must not belong to a task.
    pub fn doubt(&mut self) {
        self.fetched = None;
    }

    fn in_scratch(&self, stage: &wire::Stage) -> Result<Vec<u8>, pb::Outcome> {
        let name = match respell_bucket_path(&self.reference) {
            Some(name) => as_path(&name).to_owned(),
            None => Placed::fixed(as_path(&self.reference)).map_err(bad_input)?.scratch,
        };
        Ok(as_path(&stage.scratch).join(name).as_os_str().as_bytes().into())
    }

    fn fetch_unless_failing(&mut self, waiter: &mut Waiter) -> Result<Vec<u8>, pb::Outcome> {
        if let Some((_, outcome)) =
            self.failure.as_ref().filter(|it| it.0.elapsed() < FAILURE_MEMORY)
        {
            return Err(outcome.clone());
        }
        self.fetch(waiter).inspect_err(|outcome| {
            let lasts = outcome.cause() != Cause::Cancelled;
            self.failure = lasts.then(|| (Instant::now(), outcome.clone()));
        })
    }

    /// The node's workers take turns, so all but the first find it there.
    fn fetch(&self, waiter: &mut Waiter) -> Result<Vec<u8>, pb::Outcome> {
        let stem = self.folder.join(&blake3::hash(&self.reference).to_hex()[..32]);
        let lock = File::create(&stem).map_err(|error| cannot_write(&stem, error))?;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => waiter.pause()?,
                Err(TryLockError::Error(error)) => return Err(cannot_write(&stem, error)),
            }
        }
        match self.program.runtime {
            Runtime::Podman => self.fetch_with_podman(&stem.with_extension("id"), waiter),
            Runtime::Apptainer => self.fetch_with_apptainer(&stem.with_extension("sif"), waiter),
        }
    }

    /// Podman does not find an archive again by its path, so `note` keeps the id.
    fn fetch_with_podman(&self, note: &Path, waiter: &mut Waiter) -> Result<Vec<u8>, pb::Outcome> {
        let name = self.reference.strip_prefix(b"docker://").unwrap_or(&self.reference);
        let noted = fs::read(note).ok();
        for name in [name].into_iter().chain(noted.as_deref()) {
            let inspect = [b"image", &b"inspect"[..], b"--format={{.Id}}", name];
            if let Ok(id) = self.program.call(&inspect, || waiter.pause())? {
                return Ok(id);
            }
        }
        let id = self.pull(&[b"pull", b"--quiet", &self.reference], waiter)?;
        fs::write(note, &id).map_err(|error| cannot_write(note, error))?;
        Ok(id)
    }

    fn fetch_with_apptainer(
        &self,
        file: &Path,
        waiter: &mut Waiter,
    ) -> Result<Vec<u8>, pb::Outcome> {
        if note_use(file).is_err() {
            evict_disused(&self.folder);
            let has_transport = memchr::memmem::find(&self.reference, b"://").is_some()
                || APPTAINER_TRANSPORTS.iter().any(|start| self.reference.starts_with(start));
            let transport: &[u8] = if has_transport { b"" } else { b"docker://" };
            let (part, source) =
                (file.with_extension("part"), [transport, &self.reference].concat());
            // The file is all that is needed, and a home is often too small for the layers too.
            let target = part.as_os_str().as_bytes();
            self.pull(
                &[b"--silent", b"pull", b"--force", b"--disable-cache", target, &source],
                waiter,
            )?;
            let synced = File::open(&part).and_then(|part| part.sync_all());
            synced.and_then(|()| fs::rename(&part, file)).map_err(|it| cannot_write(file, it))?;
        }
        Ok(file.as_os_str().as_bytes().into())
    }

    fn pull(&self, words: &[&[u8]], waiter: &mut Waiter) -> Result<Vec<u8>, pb::Outcome> {
        let (node, image) = (&self.node, String::from_utf8_lossy(&self.reference));
        waiter.notify(format!("{node} is fetching {image}"));
        self.program.call(words, || waiter.pause())?.map_err(|complaint| {
            let runtime = self.program.runtime.name();
            let detail = format!("{runtime} on {node} cannot fetch {image}: {complaint}");
            pb::Outcome { exit_code: Some(NO_IMAGE), ..pb::Outcome::new(Cause::Exited, detail) }
        })
    }
}

/// Fails if it is not there.
fn note_use(file: &Path) -> io::Result<()> {
    File::open(file)?.set_modified(SystemTime::now())
}

/// A container that still runs has its file open, and keeps it.
fn evict_disused(folder: &Path) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let age = fs::metadata(&path).and_then(|it| it.modified()).map(|used| used.elapsed());
        if path.extension().is_some_and(|end| end == "sif" || end == "part")
            && matches!(age, Ok(Ok(age)) if age > LONGEST_DISUSE)
        {
            let _ = fs::remove_file(path);
        }
    }
}

fn cannot_write(path: &Path, error: io::Error) -> pb::Outcome {
    node_fault(format!("cannot write {}", path.display()), error)
}
