//! Passes a blob from one node to another that cannot reach it, or into the spool.
//!
//! Between nodes the bytes are neither stored nor unpacked, and only a few chunks are in memory.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use cluster_proto::{identity::Caller, pb, transfer::Chunk};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tonic::{Code, Status, Streaming};

use super::{Stream, upload};
use crate::{
    copies::{PullEnd, RelayTarget, TicketId},
    driver::{Command, Handle, PeerCommand},
};

const CHUNKS_IN_FLIGHT: usize = 2;
/// Before a blob that could not be stored is asked for again.
const PAUSE: Duration = Duration::from_secs(1);
/// A full disk fails every try, for as long as it lasts.
const BETWEEN_WARNINGS: Duration = Duration::from_secs(600);

/// A ticket, and the name of the caller that waits for its bytes.
type Reader = (TicketId, String);

#[derive(Clone, Default)]
pub struct Relays {
    readers: Arc<Mutex<HashMap<Reader, mpsc::Sender<pb::DownloadResponse>>>>,
    last_warning: Arc<Mutex<Option<Instant>>>,
}

/// Forgets a reader whose source never came.
struct Waiting(Relays, Reader);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

/// Tells the driver of a pull's end, even if the caller hangs up.
struct Pulling(Handle, TicketId, PullEnd);

impl Drop for Pulling {
    fn drop(&mut self) {
        self.0.send(Command::Peer(PeerCommand::PullEnded(self.1, self.2)));
    }
}

impl Relays {
    pub async fn read(
        &self,
        handle: &Handle,
        caller: Caller,
        ticket: TicketId,
        offset: u64,
    ) -> Result<Stream<pb::DownloadResponse>, Status> {
        let (sender, chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let waiting = Waiting(self.clone(), (ticket, caller.name().to_owned()));
        self.lock().insert(waiting.1.clone(), sender);
        let open = |reply| Command::Peer(PeerCommand::OpenRelay { caller, ticket, offset, reply });
        handle.call(open).await?;
        let chunks = stream::unfold((chunks, waiting), |(mut chunks, waiting)| async {
            Some((Ok(chunks.recv().await?), (chunks, waiting)))
        });
        Ok(chunks.boxed())
    }

    pub async fn write(
        &self,
        handle: &Handle,
        caller: Caller,
        mut messages: Streaming<pb::RelayRequest>,
    ) -> Result<(), Status> {
        let first = messages.message().await?.unwrap_or_default();
        let (ticket, is_local) = (TicketId(first.ticket), caller == Caller::Local);
        let begin = |reply| Command::Peer(PeerCommand::BeginRelay { caller, ticket, reply });
        let target = handle.call(begin).await?;
        let mut messages = stream::iter([Ok(first)]).chain(messages);
        match target {
            RelayTarget::Node(name) => {
                let name = if is_local { Caller::Local.name().to_owned() } else { name };
                let gone = || Status::aborted("the receiver has gone");
                let reader = self.lock().remove(&(ticket, name)).ok_or_else(gone)?;
                while let Some(pb::RelayRequest { data, plain_size, .. }) =
                    messages.try_next().await?
                {
                    let chunk = pb::DownloadResponse { data, plain_size, ..Default::default() };
                    reader.send(chunk).await.map_err(|_| gone())?;
                }
                Ok(())
            }
            RelayTarget::Spool { hash, size } => {
                let mut pulling = Pulling(handle.clone(), ticket, PullEnd::Broken);
                let mut left = size;
                // A stream that was cut may also just end, which says nothing against the copy.
                let ended = stream::iter([None]);
                let chunks = messages.map(Some).chain(ended).map(move |message| match message {
                    Some(message) => {
                        let pb::RelayRequest { data, plain_size, .. } = message?;
                        let plain = Chunk { data, plain_size }.into_plain()?;
                        left = left.saturating_sub(plain.len() as u64);
                        Ok(plain)
                    }
                    None if left > 0 => Err(Status::aborted("the blob was cut short")),
                    None => Ok(Default::default()),
                });
                let stored = upload::store(handle, hash, size, chunks.boxed()).await;
                match &stored {
                    Ok(()) => pulling.2 = PullEnd::Whole,
                    Err(status) if status.code() == Code::DataLoss => pulling.2 = PullEnd::Wrong,
                    Err(status) => {
                        if status.code() == Code::ResourceExhausted {
                            pulling.2 = PullEnd::NoRoom;
                        }
                        self.warn_of(status);
                        tokio::time::sleep(PAUSE).await;
                    }
                }
                stored
            }
        }
    }

    fn warn_of(&self, failure: &Status) {
        let mut last = self.last_warning.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_none_or(|last| last.elapsed() >= BETWEEN_WARNINGS) {
            *last = Some(Instant::now());
            tracing::warn!(
                "cannot take a file from its node, and keeps trying: {}",
                failure.message()
            );
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Reader, mpsc::Sender<pb::DownloadResponse>>> {
        self.readers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
