//! Brings a task's inputs from buckets into the cache, where they are files like any other.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    sync::{Arc, Mutex},
};

use blake3::Hash;
use cluster_proto::{
    bucket::{BucketError, Buckets, Object, Problem, Settings},
    pb::{self, Cause},
    spec::{BUCKETS, Spec},
    transfer::{blocking, hash_file},
};
use cluster_task::layout::{TaskLayout, digest_of_objects, path_bytes, scratch_name};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    StagedJob, Staging, bad_input,
    cache::Pin,
    lock, node_fault,
    place::{Input, InputSource},
};

/// One task's objects that are fetched at once.
const AT_ONCE: usize = 8;
/// Versions remembered, beyond which all idle ones are forgotten.
const REMEMBERED: usize = 50_000;

/// What a job that needs the capability `buckets` has on this node.
pub(super) struct JobBuckets {
    pub(super) buckets: Buckets,
    pub(super) files: pb::Files,
    pub(super) started_unix_micros: i64,
    /// As they were when the job's first task came here.
    shared: tokio::sync::Mutex<Option<Arc<[Cached]>>>,
}

/// The hash under which the cache has each version of an object. It is locked during a download.
#[derive(Default)]
pub(super) struct Versions(Mutex<HashMap<Hash, Arc<tokio::sync::Mutex<Option<Hash>>>>>);

struct Cached {
    object: Object,
    pin: Arc<Pin>,
}

/// An input's way back to its bucket, since a task may spoil the cached file.
pub(super) struct ObjectSource {
    job: Arc<JobBuckets>,
    object: Object,
}

impl ObjectSource {
    pub(super) async fn fetch_again(&self, pin: &Pin, into: File) -> Result<(), pb::Outcome> {
        match self.job.download(&self.object, into, "input").await? == pin.hash {
            true => Ok(()),
            false => Err(self.job.fault("input", Problem::Changed.at(&self.object.name))),
        }
    }
}

impl JobBuckets {
    pub(super) fn new(spec: &Spec) -> Option<Arc<Self>> {
        spec.wire().needs_capability(BUCKETS).then(|| {
            let around = spec.wire().surroundings.clone().unwrap_or_default();
            let buckets = Buckets::new(Settings::of_job(&around));
            let files = spec.wire().files.clone().unwrap_or_default();
            let started_unix_micros = spec.wire().started_unix_micros;
            Arc::new(Self { buckets, files, started_unix_micros, shared: Default::default() })
        })
    }

    /// Gives the hash of what it wrote, and closes the file.
    async fn download(&self, object: &Object, into: File, what: &str) -> Result<Hash, pb::Outcome> {
        let (file, size) = (Arc::new(into), object.size);
        self.buckets
            .download(object, file.clone())
            .await
            .map_err(|error| self.fault(what, error))?;
        let hash = blocking(move || hash_file(&file, size)).await;
        hash.map_err(|error| self.fault(what, Problem::from(error).at(&object.name)))
    }

    /// It is the node's fault if another node, or a later try, may do better.
    pub(super) fn fault(&self, what: &str, error: BucketError) -> pb::Outcome {
        use Problem::*;
        let (cause, whose) = match error.problem {
            NoKeys | BadKeys(_) | BadSettings(_)
                if self.buckets.settings().has_keys_of_the_job() =>
            {
                (Cause::BadInput, "")
            }
            NoKeys | BadKeys(_) | BadSettings(_) => {
                (Cause::NodeFault, "; set the agent's AWS_* variables, or send yours with --env")
            }
            NoObject | NoMatch | NoBucket | OddKey | TooMany(_) | Denied(_) | Refused(_) => {
                (Cause::BadInput, "")
            }
            Throttled(_) | ServerFailed(_) | Unreachable(_) | Changed | Disk(_) => {
                (Cause::NodeFault, "")
            }
        };
        pb::Outcome::new(cause, format!("{what} {error}{whose}"))
    }
}

impl Staging {
    /// The job's shared objects and the task's own, and their digests if the task has to do with
    /// any bucket.
    pub(super) async fn fetch_objects(
        &self,
        job: &StagedJob,
        layout: &TaskLayout,
    ) -> Result<(Vec<Input>, Option<pb::Objects>), pb::Outcome> {
        let Some(job) = &job.buckets else {
            let detail =
                "a path is in a bucket, but the job does not list the capability `buckets`";
            let refusal = || Err(pb::Outcome::new(Cause::BadInput, detail));
            return if layout.has_buckets() { refusal() } else { Ok((Vec::new(), None)) };
        };
        let of_shared = TaskLayout::of_shared(&job.files.shared).map_err(bad_input)?;
        if !layout.has_buckets() && !of_shared.has_buckets() {
            return Ok((Vec::new(), None));
        }
        let apart = of_shared.check_reads_no_output_of(layout);
        apart.map_err(|error| pb::Outcome::new(Cause::BadInput, format!("output {error}")))?;
        let shared = {
            let mut kept = job.shared.lock().await;
            match kept.clone().filter(|all| all.iter().all(|cached| cached.pin.is_ready())) {
                Some(all) => all,
                None => {
                    kept.insert(self.cache_all(job, &of_shared, "shared").await?.into()).clone()
                }
            }
        };
        let own = self.cache_all(job, layout, "input").await?;
        let digest = |parts: &[&[Cached]]| {
            let objects = parts.iter().copied().flatten().map(|cached| &cached.object);
            digest_of_objects(objects).as_bytes().to_vec().into()
        };
        let read = pb::Objects {
            input_digest: digest(&[&shared, &own]),
            shared_digest: if shared.is_empty() { Default::default() } else { digest(&[&shared]) },
            written: Vec::new(),
        };
        let mut names = HashSet::new();
        let all = shared.iter().map(|one| (one, true)).chain(own.iter().map(|one| (one, false)));
        let distinct = all.filter(|(cached, _)| names.insert(&cached.object.name));
        Ok((distinct.map(|(cached, shared)| cached.as_input(job, shared)).collect(), Some(read)))
    }

    /// The hash of an object's bytes, for which it is fetched.
    pub(super) async fn hash_object(
        &self,
        job: &JobBuckets,
        object: Object,
    ) -> Result<Hash, pb::Outcome> {
        Ok(self.cache_object(job, object, "output").await?.pin.hash)
    }

    async fn cache_all(
        &self,
        job: &JobBuckets,
        layout: &TaskLayout,
        what: &str,
    ) -> Result<Vec<Cached>, pb::Outcome> {
        let objects = layout.find_objects(&job.buckets, &job.files).await;
        let objects = objects.map_err(|error| job.fault(what, error))?;
        let fetches = stream::iter(objects).map(|object| self.cache_object(job, object, what));
        fetches.buffered(AT_ONCE).try_collect().await
    }

    async fn cache_object(
        &self,
        job: &JobBuckets,
        object: Object,
        what: &str,
    ) -> Result<Cached, pb::Outcome> {
        let (cache, size) = (&self.0.cache, object.size);
        let version = self.0.versions.entry(job.buckets.settings(), &object);
        let mut known = version.lock().await;
        if let Some(pin) = known.map(|hash| cache.pin(hash, size)).filter(Pin::is_ready) {
            return Ok(Cached { object, pin: Arc::new(pin) });
        }
        let claim = self.0.space.admit(size, cache).await;
        let _claim = claim.map_err(|error| node_fault("use", error))?;
        let (file, partial) = cache.begin().await?;
        let pin = cache.pin(job.download(&object, file, what).await?, size);
        pin.adopt(partial).await?;
        *known = Some(pin.hash);
        Ok(Cached { object, pin: Arc::new(pin) })
    }
}

impl Versions {
    fn entry(&self, settings: &Settings, object: &Object) -> Arc<tokio::sync::Mutex<Option<Hash>>> {
        let name = digest_of_objects([object]);
        let mut versions = lock(&self.0);
        if versions.len() >= REMEMBERED {
            versions.retain(|_, version| Arc::strong_count(version) > 1);
        }
        let key = blake3::keyed_hash(settings.fingerprint().as_bytes(), name.as_bytes());
        versions.entry(key).or_default().clone()
    }
}

impl Cached {
    fn as_input(&self, job: &Arc<JobBuckets>, shared: bool) -> Input {
        let file = pb::File {
            path: path_bytes(&scratch_name(&self.object.name)),
            content: Some(pb::Content::from_blob(self.pin.hash, self.pin.size)),
            modified_unix_nanos: self.object.modified_unix_seconds.saturating_mul(1_000_000_000),
            ..pb::File::default()
        };
        let object = Some(Arc::new(ObjectSource { job: job.clone(), object: self.object.clone() }));
        Input { file, shared, source: InputSource::Cache(self.pin.clone()), object }
    }
}
