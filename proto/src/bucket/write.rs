//! Uploads a file in two steps: its parts, which nobody can see, and then the whole object.

use std::{fs::File, ops::Range, os::unix::fs::FileExt, path::PathBuf, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    Attribute, Attributes, HeaderMap, HeaderValue, MultipartId, ObjectStore, PutMode, PutOptions,
    PutPayload, PutResult, UpdateVersion,
    aws::AmazonS3,
    multipart::{MultipartStore, PartId},
};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    BucketError, Buckets, Object, ObjectName, Problem,
    read::{bare_etag, head, quoted},
};
use crate::{pb, transfer::blocking};

const PART_BYTES: u64 = 8 << 20;
/// S3's own limit, which makes the parts of a file over 78 GiB larger.
const MOST_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
const MEMORY_KIB: u64 = PARTS_AT_ONCE as u64 * PART_BYTES / 1024;
/// The metadata that says who wrote an object.
const WRITER: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("cluster-writer"));

/// Bounds what all the uploads of a process hold, since a request is signed and repeated whole.
#[derive(Clone)]
pub struct PartMemory(Arc<Semaphore>);

impl Default for PartMemory {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MEMORY_KIB as usize)))
    }
}

/// What is at a name that is about to be written.
pub enum Occupant {
    Nothing,
    Object {
        object: Object,
        writer: Option<String>,
    },
    /// The keys may write, but not read.
    Unknown,
}

/// A file on its way to a bucket. Dropping it deletes any parts, in the background.
pub struct Upload {
    pub name: ObjectName,
    client: AmazonS3,
    memory: PartMemory,
    pub path: PathBuf,
    pub size: u64,
    attributes: Attributes,
    /// Absent if one request does it all.
    parts: Option<(MultipartId, Vec<PartId>)>,
}

impl Buckets {
    /// Sends all that can be sent of a file without changing the object.
    pub async fn begin_upload(
        &self,
        name: ObjectName,
        (path, size): (PathBuf, u64),
        writer: &str,
        memory: &PartMemory,
    ) -> Result<Upload, BucketError> {
        let (client, memory) = (self.client(&name).await?, memory.clone());
        let attributes = Attributes::from_iter([(WRITER, writer.to_owned())]);
        let mut upload = Upload { name, client, memory, path, size, attributes, parts: None };
        if size > PART_BYTES {
            upload.send_parts().await.map_err(|problem| problem.at(&upload.name))?;
        }
        Ok(upload)
    }

    pub async fn occupant(&self, name: &ObjectName) -> Result<Occupant, BucketError> {
        match head(&self.client(name).await?, name).await {
            Ok(None) => Ok(Occupant::Nothing),
            Ok(Some(found)) => Ok(Occupant::Object {
                object: Object::new(name.clone(), &found.meta)?,
                writer: found.attributes.get(&WRITER).map(|writer| writer.as_ref().to_owned()),
            }),
            // If the keys are bad, the write says so, and says why.
            Err(Problem::Denied(_) | Problem::Refused(_)) => Ok(Occupant::Unknown),
            Err(problem) => Err(problem.at(name)),
        }
    }

    /// Makes the object appear, whole. It fails with `Changed` if `over` is no longer what is there.
    pub async fn publish(
        &self,
        upload: &mut Upload,
        over: &Occupant,
    ) -> Result<pb::Object, BucketError> {
        let over = if self.settings.writes_conditionally() { over } else { &Occupant::Unknown };
        let put = match upload.parts.clone() {
            None => upload.put_whole(over).await,
            Some((id, parts)) => self.join_parts(upload, &id, parts, over).await,
        };
        let etag = put.and_then(|put| bare_etag(put.e_tag.as_deref()));
        let etag = etag.map_err(|problem| problem.at(&upload.name))?;
        upload.parts = None;
        Ok(upload.as_written(etag))
    }

    async fn join_parts(
        &self,
        upload: &Upload,
        id: &MultipartId,
        parts: Vec<PartId>,
        over: &Occupant,
    ) -> Result<PutResult, Problem> {
        let mut condition = HeaderMap::new();
        match over {
            Occupant::Nothing => condition.insert("if-none-match", HeaderValue::from_static("*")),
            Occupant::Object { object, .. } => {
                let etag = quoted(&object.etag).try_into();
                condition
                    .insert("if-match", etag.map_err(|_| Problem::Refused("a bad ETag".into()))?)
            }
            Occupant::Unknown => None,
        };
        // The library takes no condition for this request, but it does for a client.
        let (settings, like, name) =
            (self.settings.clone(), upload.client.clone(), upload.name.clone());
        let client =
            blocking(move || settings.client(name.bucket(), Some((&like, condition)))).await?;
        match client.complete_multipart(&upload.name.key, id, parts).await.map_err(Problem::from) {
            Err(Problem::NoObject) => Err(Problem::Changed),
            joined => joined,
        }
    }
}

impl Upload {
    pub fn as_written(&self, etag: String) -> pb::Object {
        let (bucket, key) = (self.name.bucket().to_owned(), self.name.key().to_owned());
        pb::Object { bucket, key, size: self.size, etag }
    }

    async fn send_parts(&mut self) -> Result<(), Problem> {
        let options = self.attributes.clone().into();
        let id = self.client.create_multipart_opts(&self.name.key, options).await?;
        self.parts = Some((id.clone(), Vec::new()));
        let part_bytes = PART_BYTES.max(self.size.div_ceil(MOST_PARTS));
        let (upload, upload_id) = (&*self, &id);
        let send = |number: u64| async move {
            let start = number * part_bytes;
            let (part, _room) = upload.read(start..upload.size.min(start + part_bytes)).await?;
            let sent = upload.client.put_part(&upload.name.key, upload_id, number as usize, part);
            Ok::<_, Problem>((number, sent.await?))
        };
        let sent = stream::iter(0..self.size.div_ceil(part_bytes)).map(send);
        let mut parts: Vec<_> = sent.buffer_unordered(PARTS_AT_ONCE).try_collect().await?;
        parts.sort_by_key(|(number, _)| *number);
        self.parts = Some((id, parts.into_iter().map(|(_, part)| part).collect()));
        Ok(())
    }

    async fn put_whole(&self, over: &Occupant) -> Result<PutResult, Problem> {
        let mode = match over {
            Occupant::Nothing => PutMode::Create,
            Occupant::Object { object, .. } => {
                PutMode::Update(UpdateVersion { e_tag: Some(quoted(&object.etag)), version: None })
            }
            Occupant::Unknown => PutMode::Overwrite,
        };
        let options = PutOptions { mode, attributes: self.attributes.clone(), ..<_>::default() };
        let (whole, _room) = self.read(0..self.size).await?;
        self.client.put_opts(&self.name.key, whole, options).await.map_err(|error| match error {
            object_store::Error::Precondition { .. } => Problem::Changed,
            error => error.into(),
        })
    }

    async fn read(&self, range: Range<u64>) -> Result<(PutPayload, SemaphorePermit<'_>), Problem> {
        let (path, bytes) = (self.path.clone(), range.end - range.start);
        let room = self.memory.0.acquire_many(bytes.div_ceil(1024).min(MEMORY_KIB) as u32).await;
        // Allocated here, since glibc would keep a freed part for each thread that made one.
        let mut data = Vec::with_capacity(bytes as usize);
        let read = blocking(move || {
            data.resize(bytes as usize, 0);
            File::open(path)?.read_exact_at(&mut data, range.start).map(|()| data)
        });
        Ok((read.await?.into(), room.expect("it is never closed")))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let runtime = tokio::runtime::Handle::try_current().ok();
        let Some(((id, _), runtime)) = self.parts.take().zip(runtime) else { return };
        let (client, name) = (self.client.clone(), self.name.clone());
        runtime.spawn(async move {
            match client.abort_multipart(&name.key, &id).await.map_err(Problem::from) {
                Ok(()) | Err(Problem::Changed | Problem::NoObject) => {}
                Err(problem) => {
                    tracing::warn!("cannot delete the unused parts of {name}: {problem}")
                }
            }
        });
    }
}
