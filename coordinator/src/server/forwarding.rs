//! Passes a connection's bytes from a standby to the leader, so that TLS stays between the two ends.

use std::{
    collections::HashSet,
    io,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use cluster_proto::pb;
use tokio::{
    io::{AsyncWriteExt, BufReader, copy_buf},
    net::TcpStream,
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// For a leader to answer. A member has given up and dialled again by then.
const WAITING_TIME: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const BUFFER_BYTES: usize = 32 << 10;

pub struct Forwarder {
    leadership: watch::Receiver<pb::Leadership>,
    /// Once this coordinator has stopped standing by, its own port is the way to the leader.
    stop: CancellationToken,
    /// A hello is random, so one that is seen twice has gone in a circle.
    unanswered_hellos: Mutex<HashSet<blake3::Hash>>,
}

/// A hello's place among the unanswered.
struct Unanswered<'a>(&'a Forwarder, blake3::Hash);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.unanswered_hellos().remove(&self.1);
    }
}

impl Forwarder {
    pub fn new(leadership: watch::Receiver<pb::Leadership>, stop: CancellationToken) -> Self {
        Self { leadership, stop, unanswered_hellos: Mutex::default() }
    }

    /// Returns when either end closes or another coordinator leads. `hello` has been read from
    /// `member` already. One that `waits` is kept through a takeover, not sent away.
    pub async fn forward(
        &self,
        mut member: TcpStream,
        hello: &[u8],
        waits: bool,
    ) -> io::Result<()> {
        let hash = blake3::hash(hello);
        if !self.unanswered_hellos().insert(hash) {
            return Err(io::Error::other("the leader's address leads back to this standby"));
        }
        let unanswered = Unanswered(self, hash);
        let (mut leader, epoch) = tokio::select! {
            reached = timeout(WAITING_TIME, self.reach_leader(&member, hello, waits)) => reached??,
            () = hung_up(&member) => return Ok(()),
        };
        drop(unanswered);
        let ((from_member, mut to_member), (from_leader, mut to_leader)) =
            (member.split(), leader.split());
        let mut from_member = BufReader::with_capacity(BUFFER_BYTES, from_member);
        let mut from_leader = BufReader::with_capacity(BUFFER_BYTES, from_leader);
        let mut leadership = self.leadership.clone();
        tokio::select! {
            biased;
            _ = leadership.wait_for(|latest| latest.epoch > epoch) => Ok(()),
            copied = copy_buf(&mut from_member, &mut to_leader) => copied.map(drop),
            copied = copy_buf(&mut from_leader, &mut to_member) => copied.map(drop),
        }
    }

    /// A connection on which a leader has begun to answer the hello, and that leader's epoch.
    async fn reach_leader(
        &self,
        member: &TcpStream,
        hello: &[u8],
        waits: bool,
    ) -> io::Result<(TcpStream, u64)> {
        let mut changes = self.leadership.clone();
        loop {
            let pb::Leadership { epoch, leader, .. } = changes.borrow_and_update().clone();
            let has_stopped = self.stop.is_cancelled();
            let greeting = async {
                let mut stream = match has_stopped {
                    true => TcpStream::connect(member.local_addr()?).await?,
                    false if leader.is_empty() => return Err(io::Error::other("none leads")),
                    false => TcpStream::connect(&leader).await?,
                };
                stream.set_nodelay(true)?;
                stream.write_all(hello).await?;
                match stream.peek(&mut [0]).await? {
                    0 => Err(io::ErrorKind::UnexpectedEof.into()),
                    _ => Ok((stream, epoch)),
                }
            };
            let greeting = async {
                let greeted = greeting.await;
                if greeted.is_err() && waits {
                    sleep(RETRY_PAUSE).await;
                }
                greeted
            };
            let is_other = |latest: &pb::Leadership| latest.epoch > epoch;
            tokio::select! {
                biased;
                () = self.stop.cancelled(), if !has_stopped => {}
                is_open = async { changes.wait_for(is_other).await.is_ok() } => if !is_open {
                    return Err(io::Error::other("this coordinator is stopping"));
                },
                greeted = greeting => if greeted.is_ok() || !waits {
                    return greeted;
                },
            }
        }
    }

    fn unanswered_hellos(&self) -> MutexGuard<'_, HashSet<blake3::Hash>> {
        self.unanswered_hellos.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn hung_up(member: &TcpStream) {
    if member.peek(&mut [0]).await.is_ok_and(|bytes| bytes > 0) {
        std::future::pending().await
    }
}
