//! Brings everything that a task reads to its node.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::Seek,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use cluster_proto::{
    ids::AttemptId,
    pb::{self, Cause},
    transfer::{TransferError, blocking, copy, hash_file},
};
use cluster_task::layout::{AtPath, PathError, Placed, TaskLayout, as_path, checked_name};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    StagedJob, Staging, Workspace, bad_input,
    cache::Pin,
    intact::Link,
    keep::KeepRule,
    lock, node_fault,
    peers::{FetchError, FromNodes, Wanted},
    place::{self, Input, InputSource, Placement},
    workspace::{Recipe, TemporaryPaths},
};

/// One task's blobs that are asked for at once.
const AT_ONCE: usize = 16;
/// How often to start over because a cached file was changed under us.
const TRIES: usize = 3;

impl Staging {
    /// Checks for space, then makes the scratch directory with the task's inputs, the job's shared
    /// files and the block for standard input. It waits out an outage of the coordinator.
    pub async fn prepare(
        &self,
        job: &StagedJob,
        attempt: AttemptId,
        item: &pb::Item,
        inputs: &[pb::File],
    ) -> Result<Workspace, pb::Outcome> {
        let started = Instant::now();
        let layout = match job.spec.has_files() {
            true => TaskLayout::new(&job.templates, attempt.task, &item.values)
                .map_err(|detail| pb::Outcome::new(Cause::BadInput, detail))?,
            false => TaskLayout { values: item.values.clone(), ..TaskLayout::default() },
        };
        let files = self.locate_all(job, attempt, inputs).await?;
        let (objects, objects_read) = self.fetch_objects(job, &layout).await?;
        let inputs: Arc<[Input]> = files.into_iter().chain(objects).collect();
        pin_common(job, &layout, &inputs[job.shared.len()..]);
        let stdin = item.stdin.as_deref().cloned();
        let keep = item.keep.as_deref().map(KeepRule::new);
        let recipe = Recipe { attempt, layout, inputs, objects_read, stdin, keep };
        let mut workspace = self.build_soundly(recipe).await?;
        workspace.download_time = started.elapsed();
        Ok(workspace)
    }

    /// Builds the workspace again if, since it was prepared, another task has changed a file that
    /// both share.
    pub async fn confirm(&self, mut workspace: Workspace) -> Result<Workspace, pb::Outcome> {
        let (recipe, download_time) =
            (workspace.recipe.take().expect("it has links"), workspace.download_time);
        for _ in 0..TRIES {
            let confirmed = blocking(move || {
                workspace.links().iter_mut().all(Link::start).then_some(workspace)
            });
            if let Some(mut workspace) = confirmed.await {
                (workspace.recipe, workspace.download_time) = (None, download_time);
                return Ok(workspace);
            }
            workspace = self.build_soundly(recipe.clone()).await?;
        }
        Err(cache_keeps_changing())
    }

    async fn build_soundly(&self, recipe: Recipe) -> Result<Workspace, pb::Outcome> {
        for _ in 0..TRIES {
            if let Some(mut workspace) = self.build(recipe.clone()).await? {
                workspace.recipe = (!workspace.links().is_empty()).then_some(recipe);
                return Ok(workspace);
            }
        }
        Err(cache_keeps_changing())
    }

    async fn locate_all(
        &self,
        job: &StagedJob,
        attempt: AttemptId,
        own: &[pb::File],
    ) -> Result<Vec<Input>, pb::Outcome> {
        let mut inputs = Vec::with_capacity(job.shared.len() + own.len());
        for (files, shared) in [(&job.shared[..], true), (own, false)] {
            for file in files {
                checked_name(&file.path).map_err(bad_input)?;
                let source = self.locate(attempt, file, shared).await?;
                // A step's image is an input, but too large to copy for each task.
                let shared = shared || file.path == job.spec.wire().image;
                inputs.push(Input { file: file.clone(), shared, source, object: None });
            }
        }
        job.shared_pins.get_or_init(|| {
            cached(&inputs[..job.shared.len()]).map(|(_, pin)| pin.clone()).collect()
        });
        Ok(inputs)
    }

    /// On the local cluster a task's own input is copied from where it is, past the cache.
    async fn locate(
        &self,
        attempt: AttemptId,
        file: &pb::File,
        shared: bool,
    ) -> Result<InputSource, pb::Outcome> {
        let Some(content) = &file.content else { return Ok(InputSource::Folder) };
        let Some(hash) = content.blob() else {
            return Ok(InputSource::Inline(content.inline.clone()));
        };
        if !shared && !file.kept {
            if self.has_source(file) {
                return Ok(InputSource::Submitter);
            }
            let spooled = self.0.transfers.local_path(attempt.into(), hash).await;
            let name = as_path(&file.path);
            if let Some(path) = spooled.map_err(|error| fetch_fault(name, name, error))? {
                return Ok(InputSource::Spool(path));
            }
        }
        Ok(InputSource::Cache(Arc::new(self.0.cache.pin(hash, content.size))))
    }

    /// A fleet's agent never reads a path because a peer named it.
    fn has_source(&self, file: &pb::File) -> bool {
        !file.local_source.is_empty() && self.0.transfers.is_local()
    }

    /// `None` if a cached file turned out to be stale.
    async fn build(&self, recipe: Recipe) -> Result<Option<Workspace>, pb::Outcome> {
        let Recipe { attempt, layout, inputs, objects_read, stdin, keep } = recipe;
        let stdin = stdin.as_ref();
        let stdin_bytes = stdin.map_or(0, |block| block.size);
        let needed = space_needed(&inputs).saturating_add(stdin_bytes);
        let claim = self.0.space.admit(needed, &self.0.cache).await;
        let claim = claim.map_err(|error| node_fault("use", error))?;
        let (fetched, from_nodes) = self.fill_cache(attempt, &inputs).await?;
        let uncached = inputs.iter().filter(|input| !matches!(input.source, InputSource::Cache(_)));
        let bytes_in = uncached
            .map(|input| input.file.size())
            .chain([stdin_bytes, fetched])
            .fold(0, u64::saturating_add);

        let directory = self.new_scratch_path(attempt);
        let stdin_path = stdin.map(|_| directory.with_extension("stdin"));
        let block = stdin.cloned();
        let (mut workspace, placed) = blocking(move || {
            let paths = stdin_path.iter().chain([&directory]).cloned().collect();
            let mut workspace = Workspace {
                directory,
                stdin: stdin_path,
                layout,
                inputs: HashMap::new(),
                recipe: None,
                objects_read,
                bytes_in,
                from_nodes,
                keep,
                download_time: Duration::ZERO,
                temporary: Some(TemporaryPaths { paths, links: Vec::new(), claim: Some(claim) }),
            };
            let placed = place::build(&mut workspace, &inputs).and_then(|placement| {
                let stdin = workspace.stdin().zip(block);
                let file = stdin.map(|(path, block)| begin_stdin(path, &block)).transpose();
                Ok((placement, file.map_err(|error| node_fault("write", error))?))
            });
            (workspace, placed)
        })
        .await;
        let (Placement::Done, stdin_file) = placed? else { return Ok(None) };

        let stdin_blob = stdin.and_then(pb::Content::blob);
        if let (Some(hash), Some(into), Some(path)) = (stdin_blob, stdin_file, workspace.stdin()) {
            let fetched = self.0.transfers.download(attempt.into(), hash, stdin_bytes, into, false);
            fetched.await.map_err(|error| fetch_fault(Path::new("standard input"), path, error))?;
        }
        if let Some(TemporaryPaths { claim: Some(claim), .. }) = &mut workspace.temporary {
            claim.settle();
        }
        Ok(Some(workspace))
    }

    /// Returns how many bytes this task had to fetch, and how many of them came from other nodes.
    async fn fill_cache(
        &self,
        attempt: AttemptId,
        inputs: &[Input],
    ) -> Result<(u64, FromNodes), pb::Outcome> {
        let mut fills = Vec::new();
        for Input { file, source, object, .. } in inputs {
            let pin = match source {
                InputSource::Cache(pin) if !pin.is_ready() => pin,
                _ => continue,
            };
            fills.push(async move {
                if let Some(object) = object {
                    let filled = pin.fill(|into| object.fetch_again(pin, into)).await;
                    return filled.map(|_| Default::default());
                }
                let mut from_peers = FromNodes::default();
                let counted = &mut from_peers;
                let fetch = |into| async move {
                    self.fetch(attempt, file, pin, into).await.map(|bytes| *counted = bytes)
                };
                let fetched = pin.fill(fetch).await?;
                Ok((if fetched { pin.size } else { 0 }, from_peers))
            });
        }
        let fills = stream::iter(fills).buffer_unordered(AT_ONCE);
        let add =
            |sum: (u64, FromNodes), bytes: (u64, FromNodes)| (sum.0 + bytes.0, sum.1 + bytes.1);
        fills
            .try_fold(Default::default(), |sum, bytes| std::future::ready(Ok(add(sum, bytes))))
            .await
    }

    async fn fetch(
        &self,
        attempt: AttemptId,
        file: &pb::File,
        pin: &Pin,
        mut into: File,
    ) -> Result<FromNodes, pb::Outcome> {
        let (hash, size) = (pin.hash, pin.size);
        if !self.has_source(file) {
            let (wanted, name) =
                (Wanted { attempt, hash, size, is_kept: file.kept }, as_path(&file.path));
            return self.0.peers.fetch(wanted, into).await.map_err(|error| match error {
                FetchError::Transfer(error) => fetch_fault(name, pin.path(), error),
                FetchError::Lost => {
                    let cause = if file.kept { Cause::InputLost } else { Cause::NodeFault };
                    pb::Outcome::new(cause, format!("input {}", PathError::new(name, error)))
                }
            });
        }
        let (file, path) = (file.clone(), pin.path().to_owned());
        blocking(move || {
            let copied = place::read_source(&file, |from| copy(from, &into, size, false))?;
            let found = copied.and_then(|()| into.rewind()).and_then(|()| hash_file(&into, size));
            let found = found.at(path).map_err(|error| node_fault("write", error))?;
            if found == hash { Ok(FromNodes::default()) } else { Err(place::changed(&file)) }
        })
        .await
    }
}

fn cache_keeps_changing() -> pb::Outcome {
    pb::Outcome::new(Cause::NodeFault, "something keeps changing the node's input cache")
}

/// Keeps for the job's next task what comes from an `--in` with no placeholder.
fn pin_common(job: &StagedJob, layout: &TaskLayout, own: &[Input]) {
    let templates = job.spec.wire().files.iter().flat_map(|files| &files.inputs);
    let as_written: Vec<Placed> = templates.flat_map(|path| Placed::fixed(as_path(path))).collect();
    let (common, varying): (Vec<_>, Vec<_>) =
        layout.inputs.iter().partition(|input| as_written.contains(&input.place));
    let mut pins = lock(&job.common_pins);
    for (file, pin) in cached(own) {
        let name = as_path(&file.path);
        let contains_it = |input: &&cluster_task::layout::Input| input.may_hold(name);
        if common.iter().any(contains_it) && !varying.iter().any(contains_it) {
            pins.insert(name.to_owned(), pin.clone());
        }
    }
}

fn cached(inputs: &[Input]) -> impl Iterator<Item = (&pb::File, &Arc<Pin>)> {
    inputs.iter().filter_map(|input| match &input.source {
        InputSource::Cache(pin) => Some((&input.file, pin)),
        _ => None,
    })
}

/// A copy of each of the task's own files, and what the cache lacks.
fn space_needed(inputs: &[Input]) -> u64 {
    let copies = inputs.iter().filter(|input| !input.shared).map(|input| input.file.size());
    let mut seen = HashSet::new();
    let wanting = cached(inputs).filter(|(_, pin)| pin.is_wanting() && seen.insert(pin.hash));
    copies.chain(wanting.map(|(_, pin)| pin.size)).fold(0, u64::saturating_add)
}

fn begin_stdin(path: &Path, block: &pb::Content) -> Result<File, PathError> {
    match block.blob() {
        Some(_) => File::create(path),
        None => fs::write(path, &block.inline).and_then(|()| File::open(path)),
    }
    .at(path)
}

fn fetch_fault(name: &Path, into: &Path, error: TransferError) -> pb::Outcome {
    match error {
        TransferError::Disk(error) => {
            node_fault(&format!("write {} to", name.display()), PathError::new(into, error))
        }
        error => node_fault("download", PathError::new(name, error)),
    }
}
