//! Completes an attempt's result with its files, uploads them, and clears up.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Instant,
};

use cluster_proto::{
    ids::AttemptId,
    limits::STDERR_END_BYTES,
    outcome::Fault,
    pb::{self, BlobUse, Cause},
    transfer::{StoreError, blocking},
};
use cluster_task::layout::{AtPath, Entry, PathError, as_path, path_bytes, scratch_name};

use super::{
    StagedJob, Staging, Workspace, add_detail,
    gather::{self, Packer},
    micros, node_fault,
    publish::Outgoing,
    remove_tree, space,
    workspace::TemporaryPaths,
};

/// An attempt between the end of its last stage and its report.
struct Completion {
    result: pb::TaskResult,
    workspace: Option<Workspace>,
    stdout_file: Option<PathBuf>,
    stderr_file: Option<PathBuf>,
    /// Deletes those two.
    _spilled: TemporaryPaths,
    packer: Packer,
    pipe: bool,
    runs_in_scratch: bool,
    /// Where scratch goes if the task fails.
    keep_at: Option<PathBuf>,
}

impl Staging {
    /// Adds outputs to a result that succeeded, or turns it into a failure, which gets only logs.
    /// It uploads what does not fit inline, through an outage of the coordinator or a full spool.
    ///
    /// `stdout_file` and `stderr_file` each hold a whole stream, and are deleted.
    pub async fn finish(
        &self,
        job: &StagedJob,
        attempt: AttemptId,
        workspace: Option<Workspace>,
        stdout_file: Option<PathBuf>,
        stderr_file: Option<PathBuf>,
        result: pb::TaskResult,
    ) -> pb::TaskResult {
        let started = Instant::now();
        let keep_failed = job.spec.wire().files.as_ref().is_some_and(|files| files.keep_failed);
        let kept = || format!("{}/task-{}-attempt-{}", job.key, attempt.task, attempt.attempt);
        let spilled = stdout_file.iter().chain(&stderr_file).cloned().collect();
        let mut completion = Completion {
            result,
            workspace,
            stdout_file,
            stderr_file,
            _spilled: TemporaryPaths { paths: spilled, links: Vec::new(), claim: None },
            packer: Packer::new(),
            pipe: job.spec.wire().pipe,
            runs_in_scratch: job.spec.has_files(),
            keep_at: keep_failed.then(|| self.0.failed.join(kept())),
        };
        let gathered = blocking(move || {
            completion.gather();
            let Packer { blobs, objects, cached, .. } = &completion.packer;
            if blobs.is_empty() && objects.is_empty() && cached.is_empty() {
                Ok(completion.close())
            } else {
                Err(Box::new(completion))
            }
        });
        let mut result = match gathered.await {
            Ok(result) => result,
            Err(mut completion) => {
                self.store_blobs(attempt, &mut completion).await;
                if let Err(fault) = self.keep(std::mem::take(&mut completion.packer.cached)).await {
                    completion.fail(fault);
                }
                // Last, since an object cannot be taken back.
                self.write_objects(job, attempt, &mut completion).await;
                blocking(move || completion.close()).await
            }
        };
        result.upload_micros = micros(started.elapsed());
        result
    }

    async fn store_blobs(&self, attempt: AttemptId, completion: &mut Completion) {
        if completion.packer.blobs.is_empty() {
            return;
        }
        match self.0.transfers.store(attempt.into(), &completion.packer.blobs, true).await {
            Ok(stored) => {
                completion.result.spool_wait_micros = micros(stored.reserving);
                completion.result.bytes_out = stored.new_bytes;
            }
            Err(error) => completion.fail_upload(error),
        }
    }

    async fn write_objects(
        &self,
        job: &StagedJob,
        attempt: AttemptId,
        completion: &mut Completion,
    ) {
        let files = std::mem::take(&mut completion.packer.objects);
        let Some((buckets, workspace)) = job.buckets.as_ref().zip(completion.workspace.as_ref())
        else {
            return;
        };
        match self.publish(buckets, attempt, &workspace.layout, files).await {
            Ok(written) => completion
                .result
                .objects
                .iter_mut()
                .for_each(|all| all.written.clone_from(&written)),
            Err(failure) if completion.succeeded() => completion.fail(failure),
            // Its other logs still come back.
            Err(failure) => add_detail(&mut completion.result, &failure.detail),
        }
    }
}

impl Workspace {
    /// Turns a last stage's success into a failure if an output is missing. It blocks.
    pub fn check_outputs(&self, outcome: &mut pb::Outcome) {
        if let Err(error) = gather::check(self) {
            outcome.set_cause(Cause::MissingOutput);
            outcome.detail = format!("output {}", error.seen_from(&self.directory));
        }
    }
}

impl Completion {
    fn gather(&mut self) {
        if let Some(workspace) = &self.workspace {
            self.result.bytes_in = workspace.bytes_in;
            self.result.peer_bytes_in = workspace.from_nodes.direct;
            self.result.relayed_bytes_in = workspace.from_nodes.relayed;
            self.result.download_micros = micros(workspace.download_time);
            self.result.objects.clone_from(&workspace.objects_read);
        }
        self.check_disk();
        self.check_shared_files();
        if self.succeeded()
            && let Err(error) = self.gather_outputs()
        {
            self.packer = Packer::new();
            self.fail(pb::Outcome::new(Cause::MissingOutput, format!("output {error}")));
        }
        if self.result.cause().fault() == Some(Fault::Task) {
            self.gather_logs();
        }
        if let Err(error) = self.gather_streams() {
            self.fail(node_fault("read", error));
        }
        if !self.succeeded()
            && let Some(path) = &self.stderr_file
        {
            self.result.stderr_end = end_of(path).unwrap_or_default().into();
        }
    }

    /// The exit status of a task whose input was changed under it says nothing about the task.
    fn check_shared_files(&mut self) {
        let ran = self.result.cause() == Cause::Succeeded
            || self.result.cause().fault() == Some(Fault::Task);
        let Some(workspace) = self.workspace.as_mut().filter(|_| ran) else { return };
        let changed = workspace.links().iter().find(|link| link.may_have_misled());
        if let Some(path) = changed.map(|link| link.path.clone()) {
            let name = path.strip_prefix(&workspace.directory).unwrap_or(&path).display();
            let detail = format!(
                "a task wrote to the shared file {name} while others read it; with --in, each has its own copy"
            );
            self.result.outcome = Some(pb::Outcome::new(Cause::NodeFault, detail));
        }
    }

    /// On a full disk neither an exit status of 0 nor any other says much about the task.
    fn check_disk(&mut self) {
        let ended_itself =
            matches!(self.result.cause(), Cause::Succeeded | Cause::Exited | Cause::MissingOutput);
        if let (Some(workspace), Some(outcome)) = (&self.workspace, &mut self.result.outcome)
            && ended_itself
            && space::is_full(&workspace.directory)
        {
            outcome.set_cause(Cause::NodeFault);
            outcome.detail = format!("no space left under {}", workspace.directory.display());
        }
    }

    fn gather_outputs(&mut self) -> Result<(), PathError> {
        let Some(workspace) = &self.workspace else { return Ok(()) };
        let outputs = gather::outputs(workspace, &mut self.packer);
        self.result.outputs = outputs.map_err(|error| error.seen_from(&workspace.directory))?;
        let is_result = |file: &pb::File| {
            file.content.is_some() && !workspace.layout.is_only_log(as_path(&file.path))
        };
        let is_object = |file: &Outgoing| !workspace.layout.is_only_log(&scratch_name(&file.name));
        let delivers_nothing = !self.result.outputs.iter().any(is_result)
            && !self.packer.objects.iter().any(is_object);
        self.result.discarded_files =
            self.runs_in_scratch && delivers_nothing && gather::has_new_or_changed_files(workspace);
        Ok(())
    }

    fn gather_logs(&mut self) {
        let Some(workspace) = &self.workspace else { return };
        let (files, errors) = gather::logs(workspace, &mut self.packer);
        self.result.outputs = files;
        for error in errors {
            let error = error.seen_from(&workspace.directory).to_string();
            // It may be why the task failed.
            if !self.result.outcome.as_ref().is_some_and(|outcome| outcome.detail.contains(&error))
            {
                add_detail(&mut self.result, &format!("log {error}"));
            }
        }
    }

    fn gather_streams(&mut self) -> Result<(), PathError> {
        let usage = if self.pipe && self.succeeded() { BlobUse::Output } else { BlobUse::Log };
        let mut pack = |path: &Path, name: &str, usage| {
            let metadata = fs::metadata(path).at(path)?;
            self.packer.pack(&Entry { path: path.to_owned(), name: name.into(), metadata }, usage)
        };
        if let Some(path) = &self.stdout_file {
            self.result.stdout = Some(pack(path, "standard output", usage)?);
        }
        if let Some(path) = &self.stderr_file {
            self.result.stderr = Some(pack(path, "standard error", BlobUse::Log)?);
        }
        Ok(())
    }

    fn fail_upload(&mut self, error: StoreError) {
        let index = if let StoreError::Upload { index, .. } = &error { *index } else { 0 };
        self.fail(node_fault("upload", PathError::new(&self.packer.names[index], error)));
        // The result must name no blob that the coordinator may lack.
        for stream in [&mut self.result.stdout, &mut self.result.stderr] {
            stream.take_if(|content| content.blob().is_some());
        }
    }

    /// A task that had failed already keeps its own cause.
    fn fail(&mut self, failure: pb::Outcome) {
        self.result.outputs.clear();
        self.packer.objects.clear();
        self.packer.cached.clear();
        if self.succeeded() {
            self.result.outcome.get_or_insert_default().cause = failure.cause;
        }
        add_detail(&mut self.result, &failure.detail);
    }

    fn succeeded(&self) -> bool {
        self.result.cause() == Cause::Succeeded
    }

    /// Removes or keeps scratch.
    fn close(self) -> pb::TaskResult {
        let Self { mut result, workspace, keep_at, pipe, .. } = self;
        let files = result.outputs.iter().filter_map(|file| file.content.as_ref());
        let data = files.chain(result.stdout.iter().filter(|_| pipe));
        result.bytes_out += data.map(|content| content.inline.len() as u64).sum::<u64>();
        let Some(workspace) = workspace else { return result };
        if let Some(kept) = keep_at.filter(|_| result.cause().fault() == Some(Fault::Task)) {
            remove_tree(&kept);
            let made = kept.parent().map_or(Ok(()), fs::create_dir_all);
            match made.and_then(|()| fs::rename(&workspace.directory, &kept)) {
                Ok(()) => result.kept_directory = path_bytes(&kept),
                Err(error) => tracing::warn!("cannot keep {}: {error}", kept.display()),
            }
        }
        workspace.remove();
        result
    }
}

fn end_of(path: &Path) -> std::io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let start = size.saturating_sub(STDERR_END_BYTES as u64);
    let mut end = vec![0; (size - start) as usize];
    file.read_exact_at(&mut end, start)?;
    Ok(end)
}
