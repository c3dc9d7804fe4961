//! Feeds a job its inputs, in task order, while earlier tasks already run.
//!
//! A thread reads ahead, uploads run ahead of that as far as the spool has room, and whatever is
//! ready goes out in one `Provide`. Only the first task that is not yet provided may wait for room.

mod lookahead;
mod pending;
mod read_ahead;
mod room;

use std::{
    fs, mem,
    path::PathBuf,
    pin::pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use cluster_proto::{
    bucket::is_bucket_path,
    ids::{JobId, JobKey},
    limits,
    pb::{self, Cause},
    transfer::{StoreError, blocking},
};
use cluster_task::layout::{AtPath, PathError, Stamp};
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;

use self::{
    lookahead::Lookahead,
    pending::PendingItems,
    read_ahead::{Scanned, scan, upload_early},
    room::{Allowance, RoomCheck},
};
use crate::{
    Client, Error, Notice, Result, Resume,
    inputs::{self, Manifest, Scanner, SharedFiles, UNTIL_REOPENED, has_ended, owner},
    record::{self, Record, claims::Claims},
};

/// Tasks read, and then tasks uploaded, before their turn.
const AHEAD: usize = 32;
/// Uploads before their turn take at most this part of the spool, since they cannot run yet.
const SPOOL_SHARE: u64 = 8;
const SHORTEST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct ProvideOptions {
    /// Everything must be stored now, because the caller will not stay.
    pub detach: bool,
    pub resume: Option<Arc<Mutex<Resume>>>,
}

pub async fn provide(client: &Client, job: &pb::Job, options: &ProvideOptions) -> Result<()> {
    if !job.spec.as_ref().is_some_and(inputs::are_declared) || job.finished || is_covered(job) {
        return Ok(());
    }
    let folder = record::record_folder(client, JobKey(job.key));
    let Some(record) = Record::load(&folder)? else {
        client.notify(Notice::InputsElsewhere { job: JobId(job.id) });
        return Ok(());
    };
    let mut resume = options.resume.clone();
    if resume.is_none() {
        let inherited = Resume::inherited_by(client, job, record.directory.clone())?;
        resume = inherited.map(|resume| Arc::new(Mutex::new(resume)));
    }
    let mut paths = record.files.inputs.iter().chain(&record.files.shared);
    let reads_here = resume.is_some() || !paths.all(|path| is_bucket_path(path));
    if options.detach && job.waits_for_job && reads_here {
        client.notify(Notice::InputsDeferred { job: JobId(job.id) });
        return Ok(());
    }
    let mut provider = Provider {
        client,
        job: job.clone(),
        record: Arc::new(record),
        folder,
        detach: options.detach,
        resume,
        began_open: job.open,
        stopped: false,
        batch: pb::ProvideRequest { job: job.key, round: job.round, ..Default::default() },
        batch_bytes: 0,
        allowance: Allowance::default(),
        ended: Arc::default(),
    };
    loop {
        provider.run().await?;
        if !(mem::take(&mut provider.stopped) && provider.began_open) {
            return Ok(());
        }
        // It may only have been cut short while this process slept. What it refused is sent again.
        tokio::time::sleep(UNTIL_REOPENED).await;
        provider.see(client.get_job(provider.key()).await?);
        provider.batch = pb::ProvideRequest { job: job.key, round: job.round, ..<_>::default() };
    }
}

fn is_covered(job: &pb::Job) -> bool {
    !job.open && job.provided >= total(job)
}

fn total(job: &pb::Job) -> u64 {
    job.tasks.map_or(0, |tasks| tasks.total)
}

struct Provider<'a> {
    client: &'a Client,
    /// As last seen.
    job: pb::Job,
    record: Arc<Record>,
    folder: PathBuf,
    detach: bool,
    resume: Option<Arc<Mutex<Resume>>>,
    began_open: bool,
    /// The job has refused inputs: it was cancelled, halted or cut short.
    stopped: bool,
    /// What is ready and not yet sent.
    batch: pb::ProvideRequest,
    batch_bytes: usize,
    allowance: Allowance,
    /// How many tasks had ended when the job was last seen.
    ended: Arc<AtomicU64>,
}

impl Provider<'_> {
    async fn run(&mut self) -> Result<()> {
        // A detached job that still waits has come this far only if nodes read all its inputs.
        let detach = self.detach;
        self.until(|job| detach || !job.waits_for_job).await?;
        if self.is_over() {
            return Ok(());
        }
        if let Some(spec) = self.job.spec.as_ref().filter(|_| !self.detach) {
            inputs::mention_outputs_elsewhere(self.client, spec)?;
        }
        let cluster = self.client.reach().await?;
        let window_kib = (cluster.spool_limit_bytes / SPOOL_SHARE / 1024).clamp(1, 1 << 20) as u32;
        self.allowance = Allowance::new(&cluster, self.detach);
        let record = self.record.clone();
        let shared = blocking(move || SharedFiles::list(&record.directory, &record.files)).await;
        let shared = shared.map_err(Error::SharedUnreadable)?;
        let mut room_check = None;
        if self.detach {
            let empty = RoomCheck::new(&cluster, &shared.entries, &self.record)?;
            room_check = Some(empty.check(self.client, &self.job, &self.record).await?);
        }
        let mut scanner = self.begin(shared).await?;
        let mut lookahead = Lookahead::new(&self.record);
        let mut pending = PendingItems::new(&self.record);
        loop {
            self.until(|job| job.provided < total(job) || !job.open).await?;
            if self.is_over() || is_covered(&self.job) {
                return Ok(());
            }
            if let Some(so_far) = room_check.take() {
                room_check = Some(so_far.check(self.client, &self.job, &self.record).await?);
            }
            scanner = lookahead.claim(self.client, &self.job, &self.record, scanner).await?;
            let page = pending.page(self.client, &self.job, self.job.provided).await?;
            scanner = self.provide_page(scanner, page.tasks, window_kib).await?;
            self.batch.through = self.batch.through.max(page.through);
            self.flush().await?;
        }
    }

    /// Stores the shared files, unless an earlier process did in this round.
    async fn begin(&mut self, shared: SharedFiles) -> Result<Scanner> {
        let files = &self.record.files;
        let guarded = !files.outputs.is_empty() && !files.in_place;
        let claims = guarded.then(|| Claims::open(&self.folder)).transpose();
        let mut scanner = Scanner::new(&self.record.directory, files, self.client.wording());
        // A detached job must not depend on files that the user is now free to delete.
        scanner.by_reference = self.client.is_local() && !self.detach;
        scanner.claims = claims.map_err(Error::RecordUnwritable)?;
        scanner.reserve_names(&shared);
        let digest_file = self.folder.join("shared");
        if self.job.provided > 0 {
            // Without it the digests match no later job's, whose tasks then merely run again.
            scanner.shared_digest = fs::read(digest_file).unwrap_or_default().into();
            return Ok(scanner);
        }
        let (manifest, scanner) = blocking(move || (scanner.read_shared(&shared), scanner)).await;
        let manifest = manifest.map_err(Error::SharedUnreadable)?;
        let tasks = self.job.tasks.map_or(0, |tasks| tasks.succeeded + tasks.skipped);
        if tasks > 0 && fs::read(&digest_file).is_ok_and(|earlier| earlier != manifest.digest) {
            self.client.notify(Notice::SharedFilesChanged { job: JobId(self.job.id), tasks });
        }
        fs::write(&digest_file, &manifest.digest)
            .at(&digest_file)
            .map_err(Error::RecordUnwritable)?;
        if let Err(problem) = self.store(0, &manifest).await? {
            return Err(Error::SharedNotStored(problem));
        }
        self.batch.shared = manifest.files;
        Ok(scanner)
    }

    async fn provide_page(
        &mut self,
        mut scanner: Scanner,
        tasks: Vec<pb::Task>,
        window_kib: u32,
    ) -> Result<Scanner> {
        let (sender, receiver) = mpsc::channel(AHEAD);
        let (record, resume) = (self.record.clone(), self.resume.clone());
        let is_retry = self.job.round > 0;
        let reading = blocking(move || {
            scanner.look_again();
            let mut scans = tasks
                .into_iter()
                .map(|task| scan(&mut scanner, &record, task, resume.as_deref(), is_retry));
            let _ = scans.try_for_each(|scanned| sender.blocking_send(scanned).map_err(drop));
            scanner
        });
        let (window, transfers) = (&Semaphore::new(window_kib as usize), self.client.transfers());
        let (key, ended, mut allowance) =
            (self.key(), self.ended.clone(), mem::take(&mut self.allowance));
        let uploads = ReceiverStream::new(receiver)
            .then(|scanned| async move {
                let kib = (scanned.manifest.new_bytes / 1024).min(window_kib.into());
                let kib = if scanned.manifest.blobs.is_empty() { 0 } else { kib as u32 };
                (scanned, window.acquire_many(kib).await)
            })
            .map(|(scanned, room)| {
                let Manifest { blobs, new_bytes, .. } = &scanned.manifest;
                let is_allowed = !blobs.is_empty()
                    && allowance.take(
                        scanned.task.number,
                        *new_bytes,
                        ended.load(Ordering::Relaxed),
                    );
                upload_early(transfers, key, scanned, is_allowed).map(|done| (done, room))
            })
            .buffered(AHEAD);
        {
            let mut uploads = pin!(uploads);
            while !self.is_over() {
                let next = match uploads.next().now_or_never() {
                    Some(next) => next,
                    None => self.flush().await.map(|()| uploads.next())?.await,
                };
                let Some(((scanned, stored), _room)) = next else { break };
                self.add(scanned, stored).await?;
            }
        }
        self.allowance = allowance;
        Ok(reading.await)
    }

    async fn add(&mut self, scanned: Scanned, stored: bool) -> Result<()> {
        let Scanned { task, mut manifest, mut outcome } = scanned;
        if !stored {
            self.batch.through = task.number - 1;
            self.flush().await?;
            if let Err(problem) = self.store(task.number, &manifest).await? {
                outcome = Some(pb::Outcome::new(Cause::BadInput, format!("input {problem}")));
                manifest = Manifest::default();
            }
        }
        let Manifest { files, digest, .. } = manifest;
        let inputs = pb::Inputs { task: task.number, files, digest, outcome, ..<_>::default() };
        self.batch_bytes += inputs.encoded_len();
        self.batch.tasks.push(inputs);
        self.batch.through = task.number;
        if self.batch_bytes >= limits::BATCH_BYTES { self.flush().await } else { Ok(()) }
    }

    /// The inner error fails only this task, and names the path.
    async fn store(&mut self, task: u64, manifest: &Manifest) -> Result<Result<(), PathError>> {
        if manifest.blobs.is_empty() {
            return Ok(Ok(()));
        }
        let owner = owner(self.key(), task);
        let (index, error) =
            match inputs::store(self.client, owner, &manifest.blobs, !self.detach).await? {
                Ok(()) => return Ok(Ok(())),
                Err(StoreError::SpoolFull(reason)) => return Err(Error::SpoolFull(reason)),
                Err(error) if has_ended(&error) => {
                    self.stopped = true;
                    return Ok(Ok(()));
                }
                Err(StoreError::Reserve(error)) => (0, error),
                Err(StoreError::Upload { index, error }) => (index, error),
            };
        let (path, stamp) = &manifest.sources[index];
        let problem = match fs::metadata(path) {
            Ok(now) if Stamp::from(&now) != *stamp => "it changed while it was being read".into(),
            _ => format!("cannot upload it: {error}"),
        };
        Ok(Err(PathError::new(path, problem).seen_from(&self.record.directory)))
    }

    async fn flush(&mut self) -> Result<()> {
        let tasks = mem::take(&mut self.batch.tasks);
        self.batch_bytes = 0;
        if self.batch.through <= self.job.provided || self.is_over() {
            return Ok(());
        }
        let shared = mem::take(&mut self.batch.shared);
        let request = &pb::ProvideRequest { tasks, shared, hold_back: !self.detach, ..self.batch };
        let call = |client: Client| async move { client.jobs().provide(request.clone()).await };
        match self.client.persist(call).await {
            Ok(job) => {
                self.stopped = job.provided < request.through;
                self.see(job);
            }
            Err(error) => {
                self.see(self.client.get_job(self.key()).await?);
                return if self.is_over() { Ok(()) } else { Err(error) };
            }
        }
        Ok(())
    }

    async fn until(&mut self, ready: impl Fn(&pb::Job) -> bool) -> Result<()> {
        let mut pause = SHORTEST_POLL;
        while !ready(&self.job) && !self.is_over() {
            tokio::time::sleep(pause).await;
            pause = LONGEST_POLL.min(pause * 2);
            self.see(self.client.get_job(self.key()).await?);
        }
        Ok(())
    }

    fn see(&mut self, mut job: pb::Job) {
        // A submitter that slept finds its job cut short, and is about to reopen it.
        if job.cut_short && self.began_open {
            (job.open, job.finished) = (true, false);
        }
        let tasks = job.tasks.unwrap_or_default();
        self.ended
            .store(tasks.total.saturating_sub(tasks.pending + tasks.running), Ordering::Relaxed);
        self.job = job;
    }

    /// Whoever retried the job provides its new round.
    fn is_over(&self) -> bool {
        self.stopped || self.job.finished || self.job.round != self.batch.round
    }

    fn key(&self) -> JobKey {
        JobKey(self.batch.job)
    }
}
