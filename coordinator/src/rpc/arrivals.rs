//! Large uploads under way, and who may read each before it is whole.

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{pb, transfer};
use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::Stream;
use crate::edge::EarlyReader;

#[derive(Default)]
pub struct Arrivals {
    /// Each has a number, and they rise.
    current: watch::Sender<Vec<(u64, Arrival)>>,
    announced: AtomicU64,
}

pub struct Arrival {
    pub hash: Hash,
    pub size: u64,
    pub readers: Vec<EarlyReader>,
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
        let slower = current.iter().filter(|(_, arrival)| arrival.hash == hash);
        slower.for_each(|(_, arrival)| arrival.overtaken.cancel());
    }

    pub fn watch(&self, reader: EarlyReader) -> Stream<pb::Arrival> {
        let start = (self.current.subscribe(), reader, 0);
        let arrivals = stream::unfold(start, |(mut current, reader, seen)| async move {
            let mut next = None;
            let find = |current: &Vec<(u64, Arrival)>| {
                let mut new = current.iter().filter(|(number, _)| *number > seen);
                let found = new.find(|(_, arrival)| arrival.readers.contains(&reader));
                next = found.map(|(number, arrival)| (*number, arrival.hash, arrival.size));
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
        reader: &EarlyReader,
        hash: Hash,
        offset: u64,
    ) -> Result<Stream<Bytes>, Status> {
        let current = self.current.borrow();
        let (_, Arrival { size, file, written, overtaken, .. }) = current
            .iter()
            .find(|(_, arrival)| arrival.hash == hash && arrival.readers.contains(reader))
            .ok_or_else(|| Status::not_found("no such blob is arriving for the caller"))?;
        let overtaken = overtaken.clone();
        let chunks = transfer::follow(file.clone(), offset, *size, written.clone());
        let why = stream::iter([overtaken.clone()]).filter_map(|overtaken| async move {
            overtaken.is_cancelled().then(|| Err(Status::aborted("another upload has stored it")))
        });
        Ok(chunks.take_until(overtaken.cancelled_owned()).chain(why).boxed())
    }
}
