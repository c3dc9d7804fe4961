//! Large uploads under way, and who may read each before it is whole.

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{pb, transfer};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::Stream;
use crate::{
    driver::{Handle, Question},
    edge::{BlobName, EarlyReader},
};

/// How long a node may read before the engine is asked again whether its task can still go there.
const LEAVE_LASTS: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Arrivals {
    /// Each has a number, and they rise.
    current: watch::Sender<Vec<(u64, Arrival)>>,
    announced: AtomicU64,
}

pub struct Arrival {
    pub blob: BlobName,
    pub size: u64,
    pub reader: EarlyReader,
    pub file: Arc<File>,
    pub written: watch::Receiver<u64>,
    pub overtaken: CancellationToken,
}

/// The arrival can be found until this is dropped. Those who are reading it go on.
pub struct Announcement<'a>(&'a Arrivals, u64);

impl Drop for Announcement<'_> {
    fn drop(&mut self) {
        self.0.current.send_if_modified(|current| {
            current.retain(|(number, _)| *number != self.1);
            // Nobody needs waking for that.
            false
        });
    }
}

impl Arrivals {
    pub fn announce(&self, arrival: Arrival) -> Announcement<'_> {
        let mut number = 0;
        self.current.send_modify(|current| {
            number = self.announced.fetch_add(1, Ordering::Relaxed) + 1;
            current.push((number, arrival));
        });
        Announcement(self, number)
    }

    /// Nobody should wait for a slower upload of a blob that is whole now.
    pub fn on_stored(&self, hash: Hash) {
        let current = self.current.borrow();
        let slower = current.iter().filter(|(_, arrival)| arrival.blob.hash == hash);
        slower.for_each(|(_, arrival)| arrival.overtaken.cancel());
    }

    pub fn watch(&self, reader: EarlyReader) -> Stream<pb::Arrival> {
        let start = (self.current.subscribe(), reader, 0);
        let arrivals = stream::unfold(start, |(mut current, reader, seen)| async move {
            let mut next = None;
            let find = |current: &Vec<(u64, Arrival)>| {
                let mut new = current.iter().filter(|(number, _)| *number > seen);
                let found = new.find(|(_, arrival)| arrival.reader == reader);
                next = found.map(|(number, arrival)| (*number, arrival.blob.hash, arrival.size));
                next.is_some()
            };
            current.wait_for(find).await.ok()?;
            let (number, hash, size) = next?;
            let arrival = pb::Arrival { hash: Bytes::copy_from_slice(hash.as_bytes()), size };
            Some((Ok(arrival), (current, reader, number)))
        });
        arrivals.boxed()
    }

    pub fn read(
        &self,
        handle: &Handle,
        reader: EarlyReader,
        hash: Hash,
        offset: u64,
    ) -> Result<Stream<Bytes>, Status> {
        let current = self.current.borrow();
        let (_, Arrival { blob, size, file, written, overtaken, .. }) = current
            .iter()
            .find(|(_, arrival)| arrival.blob.hash == hash && arrival.reader == reader)
            .ok_or_else(|| Status::not_found("no such blob is arriving for the caller"))?;
        let overtaken = overtaken.clone();
        let chunks = transfer::follow(file.clone(), offset, *size, written.clone());
        let why = stream::iter([overtaken.clone()]).filter_map(|overtaken| async move {
            overtaken.is_cancelled().then(|| Err(Status::aborted("another upload has stored it")))
        });
        let chunks = chunks.take_until(overtaken.cancelled_owned()).chain(why).boxed();
        Ok(match reader {
            EarlyReader::Node(node) => while_allowed(handle.clone(), node, *blob, chunks),
            EarlyReader::UserOf(_) => chunks,
        })
    }
}

/// A node has no grant yet, and may be reading long after the upload has ended.
fn while_allowed(
    handle: Handle,
    node: String,
    blob: BlobName,
    chunks: Stream<Bytes>,
) -> Stream<Bytes> {
    let start = (handle, node, chunks, None::<Instant>);
    let allowed =
        stream::try_unfold(start, move |(handle, node, mut chunks, mut asked)| async move {
            let Some(chunk) = chunks.try_next().await? else { return Ok(None) };
            if asked.is_none_or(|at| at.elapsed() >= LEAVE_LASTS) {
                asked = Some(Instant::now());
                handle.ask(|reply| Question::MayReadEarly(node.clone(), blob, reply)).await?;
            }
            Ok(Some((chunk, (handle, node, chunks, asked))))
        });
    allowed.boxed()
}
