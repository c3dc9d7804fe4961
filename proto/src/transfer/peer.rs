//! One blob from one node to another: on a connection of its own, or relayed by the coordinator.
//!
//! A source that has nothing to send yet says each second that it is alive. A read that cannot reach
//! its source, or hears nothing from it, fails with `DEADLINE_EXCEEDED`.

use std::{
    fmt::Display,
    io,
    net::SocketAddr,
    path::Path,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use prost::Message;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, server::TlsStream};
use tokio_util::{
    codec::{FramedRead, LengthDelimitedCodec},
    sync::CancellationToken,
};
use tonic::Status;

use super::{Chunk, Transfers, blocking};
use crate::{
    limits::PLAIN_CHUNK_BYTES,
    pb::{self, Compression},
    tls::{self, Certificate, PublicKey},
    transport::is_within_host,
};

const SIGN_OF_LIFE: Duration = Duration::from_secs(1);
/// Long enough for one lost packet.
const CONNECT_TIME: Duration = Duration::from_millis(1_500);
const SILENCE: Duration = Duration::from_secs(4);
/// A relay shares its links with all else, and there may be no other way.
const SILENCE_OF_A_RELAY: Duration = Duration::from_secs(15);
const REQUEST_BYTES: usize = 256;
const REPLY_BYTES: usize = PLAIN_CHUNK_BYTES + 64;

pub type Plain = BoxStream<'static, Result<Bytes, Status>>;

/// Reads what `request` asks for from the node at `address`, which must prove that it has `key`.
pub fn read_from_peer(
    identity_dir: &Path,
    address: SocketAddr,
    key: PublicKey,
    request: pb::PeerRequest,
) -> Plain {
    let dir = identity_dir.to_owned();
    let connect = async move {
        let config = blocking(move || tls::peer_client_config(&dir, key)).await?;
        let tcp = timeout(CONNECT_TIME, TcpStream::connect(address)).await??;
        tcp.set_nodelay(true)?;
        let name = ServerName::from(address.ip());
        let handshake = TlsConnector::from(Arc::new(config)).connect(name, tcp);
        let mut stream = timeout(SILENCE, handshake).await??;
        write(&mut stream, &request).await?;
        io::Result::Ok(stream)
    };
    let replies = stream::once(connect).map_err(unreachable).map_ok(|stream| {
        let chunks = messages(stream, REPLY_BYTES).map_err(broken).and_then(
            |pb::DownloadResponse { data, plain_size, .. }| {
                std::future::ready(Chunk { data, plain_size }.into_plain())
            },
        );
        unless_silent(chunks.boxed(), SILENCE)
    });
    replies.try_flatten().boxed()
}

/// The TLS of a node's port.
#[derive(Clone)]
pub struct PeerAcceptor(TlsAcceptor);

/// A member that has connected to this node, and asks for a ticket's blob.
pub struct PeerCall {
    pub key: PublicKey,
    pub request: pb::PeerRequest,
    pub compression: Compression,
    stream: TlsStream<TcpStream>,
}

impl PeerAcceptor {
    /// It reads files.
    pub fn load(identity_dir: &Path) -> io::Result<Self> {
        Ok(Self(Arc::new(tls::peer_server_config(identity_dir)?).into()))
    }

    pub async fn accept(&self, tcp: TcpStream) -> io::Result<PeerCall> {
        tcp.set_nodelay(true)?;
        let compression = match is_within_host(&tcp) {
            true => Compression::ZstdIfSlow,
            false => Compression::ZstdUnlessFast,
        };
        let opening = async {
            let mut stream = self.0.accept(tcp).await?;
            let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let shown = shown.and_then(|der| Certificate::parse(der));
            let key = shown.ok_or(io::ErrorKind::PermissionDenied)?.key;
            let request = messages(&mut stream, REQUEST_BYTES).try_next().await?;
            let request = request.ok_or(io::ErrorKind::UnexpectedEof)?;
            Ok(PeerCall { key, request, compression, stream })
        };
        timeout(SILENCE, opening).await?
    }
}

impl PeerCall {
    pub async fn answer(mut self, chunks: BoxStream<'static, Chunk>) -> io::Result<()> {
        let mut chunks = with_signs_of_life(chunks);
        while let Some(Chunk { data, plain_size }) = chunks.next().await {
            let reply = pb::DownloadResponse { data, plain_size, ..Default::default() };
            write(&mut self.stream, &reply).await?;
        }
        self.stream.shutdown().await
    }
}

impl Transfers {
    /// Reads a ticket's blob through the coordinator, which now tells the source to send it.
    pub fn read_relayed(&self, pb::PeerRequest { ticket, offset }: pb::PeerRequest) -> Plain {
        let request = pb::DownloadRequest { relay_ticket: ticket, offset, ..Default::default() };
        unless_silent(self.read(request), SILENCE_OF_A_RELAY)
    }

    /// The source's side of a relay. `chunks` is told what suits the link.
    pub async fn relay(
        &self,
        ticket: u64,
        chunks: impl FnOnce(Compression) -> BoxStream<'static, Chunk>,
    ) -> Result<(), Status> {
        let chunks = with_signs_of_life(chunks(self.uplink.dialer.compression()));
        let message =
            move |Chunk { data, plain_size }| pb::RelayRequest { ticket, data, plain_size };
        // The transport reads a request's stream in a task of its own, which outlasts the call.
        let ended = CancellationToken::new();
        let messages = chunks.map(message).take_until(ended.clone().cancelled_owned()).boxed();
        let _ends_it = ended.drop_guard();
        let messages = RelayMessages(messages);
        self.uplink.call(|mut blobs| async move { blobs.relay(messages).await }).await.map(drop)
    }
}

/// With a bare boxed stream, the compiler cannot tell that the call may move between threads.
struct RelayMessages(BoxStream<'static, pb::RelayRequest>);

impl Stream for RelayMessages {
    type Item = pb::RelayRequest;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

fn with_signs_of_life(chunks: BoxStream<'static, Chunk>) -> BoxStream<'static, Chunk> {
    let next = |mut chunks: BoxStream<'static, Chunk>| async {
        let empty = Chunk { data: Bytes::new(), plain_size: 0 };
        Some((timeout(SIGN_OF_LIFE, chunks.next()).await.unwrap_or(Some(empty))?, chunks))
    };
    stream::unfold(chunks, next).boxed()
}

fn unless_silent(chunks: Plain, silence: Duration) -> Plain {
    let next = move |mut chunks: Plain| async move {
        let silent = |_| unreachable(format_args!("it was silent for {silence:?}"));
        let chunk = timeout(silence, chunks.try_next()).await.map_err(silent)??;
        Ok(chunk.map(|chunk| (chunk, chunks)))
    };
    stream::try_unfold(chunks, next).boxed()
}

fn messages<M: Message + Default>(
    from: impl AsyncRead + Unpin,
    most_bytes: usize,
) -> impl Stream<Item = io::Result<M>> + Unpin {
    let codec = LengthDelimitedCodec::builder().max_frame_length(most_bytes).new_codec();
    FramedRead::new(from, codec).map(|frame| Ok(M::decode(frame?.freeze())?))
}

async fn write(to: &mut (impl AsyncWrite + Unpin), message: &impl Message) -> io::Result<()> {
    let mut frame = Vec::with_capacity(4 + message.encoded_len());
    frame.extend((message.encoded_len() as u32).to_be_bytes());
    message.encode(&mut frame)?;
    to.write_all(&frame).await?;
    to.flush().await
}

fn unreachable(cause: impl Display) -> Status {
    Status::deadline_exceeded(cause.to_string())
}

fn broken(cause: io::Error) -> Status {
    Status::aborted(cause.to_string())
}
