//! Fills one file from the sources that the coordinator names, each going on where the last stopped.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{
    ids::AttemptId,
    limits,
    pb::{self, FetchOutcome, SourceKind, peer_report::Event},
    tls::PublicKey,
    transfer::{Arrival, Plain, Progress, Sink, TransferError, blocking, read_from_peer},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{sync::watch, time::sleep};
use tonic::{Code, Status};

use super::{Exchange, OpenFetch, Peers, lock, wire};

/// Fetches that wait for a source pile up, and the coordinator cuts off a node with too many. The
/// rest of its limit is for early reads.
pub(super) const AT_ONCE: usize = limits::FETCHES_PER_NODE / 2;
/// A smaller blob is not worth the question, if the coordinator has it.
const LEAST_BYTES: u64 = 1 << 20;
const BETWEEN_REPORTS: Duration = Duration::from_secs(1);
/// How long a blob that the coordinator has waits for the exchange to open.
const EXCHANGE_WAIT: Duration = Duration::from_secs(3);
const MOST_WRONG_TRIES: u32 = 4;
/// Sources in a row that fail before they have sent a byte.
const MOST_FRUITLESS: u32 = 20;
const AFTER_A_RELAY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Wanted {
    pub attempt: AttemptId,
    pub hash: Hash,
    pub size: u64,
    /// It may be only on other nodes.
    pub is_kept: bool,
}

/// How many fetched bytes came from other nodes.
#[derive(Clone, Copy, Default)]
pub struct FromNodes {
    pub direct: u64,
    pub relayed: u64,
}

impl std::ops::Add for FromNodes {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self { direct: self.direct + more.direct, relayed: self.relayed + more.relayed }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("no node has it any more")]
    Lost,
    #[error(transparent)]
    Transfer(#[from] TransferError),
}

/// One try at a whole blob. The coordinator hears of its end, however that comes.
struct Try<'a> {
    peers: &'a Peers,
    number: u64,
    received: Arc<AtomicU64>,
    sources: watch::Receiver<pb::FetchSource>,
    /// Readers fail only once the coordinator has heard why.
    _written: watch::Sender<u64>,
    outcome: FetchOutcome,
}

impl Peers {
    /// Writes the blob to the empty file `into`, verified.
    pub(in crate::staging) async fn fetch(
        self: &Arc<Self>,
        wanted: Wanted,
        into: File,
    ) -> Result<FromNodes, FetchError> {
        let Wanted { attempt, hash, size, is_kept } = wanted;
        let is_unknown = matches!(lock(&self.state).exchange, Exchange::Unknown);
        if is_unknown || !(is_kept || size >= LEAST_BYTES && !self.transfers.is_local()) {
            self.transfers.download(attempt.into(), hash, size, into, false).await?;
            return Ok(FromNodes::default());
        }
        let _place = self.places.acquire().await;
        let (into, mut wrong_tries) = (Arc::new(into), 0);
        loop {
            let (tally, owner) = (Arc::<Tally>::default(), Some(attempt.into()));
            let asked = pb::FetchWanted {
                owner,
                hash: wire(hash),
                size,
                wrong_tries,
                ..Default::default()
            };
            let try_once = |progress: Progress| async {
                let (mut this, sink) = self.begin(asked, hash, into.clone()).await?;
                let sources = Sources::new(self.clone(), &this, wanted, tally.clone());
                this.receive(sink, progress.follow(sources.into_stream())).await
            };
            // Only a fetch that has its turn is announced, so none waits for one that has not.
            let ended = self.transfers.in_turn(size, try_once).await;
            let (direct, relayed) = (tally.direct.load(Relaxed), tally.relayed.load(Relaxed));
            match ended {
                Ok(()) => return Ok(FromNodes { direct, relayed }),
                Err(_) if tally.lost.load(Relaxed) => return Err(FetchError::Lost),
                Err(TransferError::Mismatch)
                    if direct + relayed > 0 && wrong_tries < MOST_WRONG_TRIES =>
                {
                    tracing::warn!("another node sent wrong bytes for {hash}; fetching it again");
                    wrong_tries += 1;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Reads a blob that is still being uploaded, and lets other nodes read it from here meanwhile.
    pub(in crate::staging) async fn fetch_arriving(
        &self,
        arrival @ Arrival { hash, size }: Arrival,
        into: File,
    ) -> Result<(), TransferError> {
        let asked = pb::FetchWanted { hash: wire(hash), size, early: true, ..Default::default() };
        let (mut this, sink) = self.begin(asked, hash, Arc::new(into)).await?;
        let received = this.received.clone();
        let count = move |chunk: &Bytes| _ = received.fetch_add(chunk.len() as u64, Relaxed);
        let chunks = self.transfers.read_arriving(None, arrival).inspect_ok(count);
        this.receive(sink, chunks.boxed()).await
    }

    async fn begin(
        &self,
        mut wanted: pb::FetchWanted,
        hash: Hash,
        into: Arc<File>,
    ) -> Result<(Try<'_>, Box<Sink>), TransferError> {
        let opened = blocking(move || {
            into.set_len(0)?;
            // A copy of the descriptor would share the writer's lock, for which the cache waits.
            let reader = File::open(format!("/proc/self/fd/{}", into.as_raw_fd()))?;
            io::Result::Ok((into.try_clone()?, reader))
        });
        let (into, reader) = opened.await?;
        let (written, received) = (watch::Sender::new(0), Arc::<AtomicU64>::default());
        let sink = Sink::new(into, hash, wanted.size, false).resuming(0, written.clone());
        let (source, sources) = watch::channel(pb::FetchSource::default());
        let mut state = lock(&self.state);
        state.fetches_begun += 1;
        let number = state.fetches_begun;
        wanted.fetch = number;
        // The coordinator now knows that this node lacks it.
        state.pins.remove(&hash);
        state.report(Event::Wanted(wanted.clone()));
        let (file, growth) = (Arc::new(reader), written.subscribe());
        let fetch = OpenFetch { wanted, received: received.clone(), source, file, written: growth };
        state.fetches.insert(number, fetch);
        let outcome = FetchOutcome::Unspecified;
        Ok((Try { peers: self, number, received, sources, _written: written, outcome }, sink))
    }
}

impl Try<'_> {
    async fn receive(&mut self, sink: Box<Sink>, chunks: Plain) -> Result<(), TransferError> {
        let tell_progress = async {
            loop {
                sleep(BETWEEN_REPORTS).await;
                let (fetch, received) = (self.number, self.received.load(Relaxed));
                self.peers.report(Event::Progress(pb::FetchProgress { fetch, received }));
            }
        };
        let ended = tokio::select! {
            ended = sink.receive(chunks) => ended,
            never = tell_progress => never,
        };
        self.outcome = match ended {
            Ok(()) => FetchOutcome::Whole,
            Err(TransferError::Mismatch) => FetchOutcome::Wrong,
            Err(_) => FetchOutcome::Unspecified,
        };
        ended
    }
}

impl Drop for Try<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.peers.state);
        state.fetches.remove(&self.number);
        let (fetch, outcome) = (self.number, self.outcome.into());
        state.report(Event::Ended(pb::FetchEnded { fetch, outcome }));
    }
}

/// Where a try's bytes came from.
#[derive(Default)]
struct Tally {
    direct: AtomicU64,
    relayed: AtomicU64,
    lost: AtomicBool,
}

/// A blob's bytes in order, from one source after another.
struct Sources {
    peers: Arc<Peers>,
    wanted: Wanted,
    number: u64,
    received: Arc<AtomicU64>,
    named: watch::Receiver<pb::FetchSource>,
    source: pb::FetchSource,
    chunks: Plain,
    fruitless: u32,
    tally: Arc<Tally>,
}

impl Sources {
    fn new(peers: Arc<Peers>, of: &Try, wanted: Wanted, tally: Arc<Tally>) -> Self {
        let (number, received, named) = (of.number, of.received.clone(), of.sources.clone());
        let (source, fruitless) = Default::default();
        let chunks = stream::pending().boxed();
        Self { peers, wanted, number, received, named, source, chunks, fruitless, tally }
    }

    fn into_stream(self) -> Plain {
        let next = |mut this: Self| async { Ok(this.next().await?.map(|chunk| (chunk, this))) };
        stream::try_unfold(self, next).boxed()
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        while self.received.load(Relaxed) < self.wanted.size {
            let kind = self.source.kind();
            let may_do_without = kind == SourceKind::Unspecified && !self.wanted.is_kept;
            tokio::select! {
                biased;
                Ok(()) = self.named.changed() => {
                    let source = self.named.borrow_and_update().clone();
                    self.switch_to(source)?;
                }
                chunk = self.chunks.try_next() => match chunk {
                    Ok(Some(chunk)) if chunk.is_empty() => {}
                    Ok(Some(chunk)) => return Ok(Some(self.count(chunk))),
                    ended if kind == SourceKind::Coordinator => return ended,
                    Ok(None) => self.give_up(Status::aborted("it stopped sending")).await?,
                    Err(status) => self.give_up(status).await?,
                },
                () = sleep(EXCHANGE_WAIT), if may_do_without => {
                    if !matches!(lock(&self.peers.state).exchange, Exchange::Open(_)) {
                        self.switch_to(the_coordinator())?;
                    }
                }
            }
        }
        Ok(None)
    }

    fn count(&mut self, chunk: Bytes) -> Bytes {
        let (bytes, kind) = (chunk.len() as u64, self.source.kind());
        let bytes_if = |is_so| if is_so { bytes } else { 0 };
        self.received.fetch_add(bytes, Relaxed);
        self.tally.relayed.fetch_add(bytes_if(kind == SourceKind::Relay), Relaxed);
        self.tally.direct.fetch_add(bytes_if(kind == SourceKind::Peer), Relaxed);
        self.fruitless = 0;
        chunk
    }

    fn switch_to(&mut self, source: pb::FetchSource) -> Result<(), Status> {
        let (Wanted { attempt, hash, .. }, peers) = (self.wanted, &self.peers);
        let offset = self.received.load(Relaxed);
        let request = pb::PeerRequest { ticket: source.ticket, offset };
        self.chunks = match source.kind() {
            SourceKind::Coordinator if self.source.kind() == SourceKind::Coordinator => {
                return Ok(());
            }
            SourceKind::Coordinator => peers.transfers.read_from(attempt.into(), hash, offset),
            SourceKind::Relay => peers.transfers.read_relayed(request),
            SourceKind::Peer => {
                let contact = source.address.parse().ok().zip(PublicKey::from_bytes(&source.key));
                let Some(((address, key), dir)) = contact.zip(peers.dialer.identity_dir()) else {
                    return Err(Status::internal("the coordinator named a source that cannot be"));
                };
                read_from_peer(dir, address, key, request)
            }
            SourceKind::Unspecified => stream::pending().boxed(),
            SourceKind::Lost => {
                self.tally.lost.store(true, Relaxed);
                return Err(Status::not_found(FetchError::Lost.to_string()));
            }
        };
        self.source = source;
        Ok(())
    }

    async fn give_up(&mut self, why: Status) -> Result<(), Status> {
        let source = std::mem::take(&mut self.source);
        self.chunks = stream::pending().boxed();
        let (name, hash) = (&source.name, self.wanted.hash);
        tracing::info!("passing over {name} as a source of {hash}: {}", why.message());
        self.fruitless += 1;
        if self.fruitless > MOST_FRUITLESS {
            return Err(Status::aborted(format!("{name} cannot send it: {}", why.message())));
        }
        if source.kind() == SourceKind::Relay {
            sleep(AFTER_A_RELAY).await;
        }
        let (fetch, unreachable) = (self.number, why.code() == Code::DeadlineExceeded);
        let troubled = pb::FetchTroubled { fetch, ticket: source.ticket, unreachable };
        self.peers.report(Event::Troubled(troubled));
        Ok(())
    }
}

pub(super) fn the_coordinator() -> pb::FetchSource {
    pb::FetchSource { kind: SourceKind::Coordinator.into(), ..Default::default() }
}
