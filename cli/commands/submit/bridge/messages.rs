//! The messages between Python and the bridge, as `_bridge.py` has them. The two are installed
//! together, so these are free to change in any release.
//!
//! Each is its length, a letter for its kind, its job's number (32 bits) and its fields, each
//! after its own length. Lengths and other numbers have 64 bits, and all are little-endian.

use std::{io, os::fd::AsFd};

use bytes::{Buf, BufMut, Bytes};
use futures_util::TryStreamExt;
use tokio::{io::AsyncWriteExt, net::unix::pipe, sync::mpsc, task::JoinHandle};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::error::{Error, Result};

pub enum Order {
    Open(Opening),
    Work(Work),
}

pub struct Opening {
    /// How many values each item has; 0 for a job of calls.
    pub columns: u32,
    /// What the residents of a job of calls read first.
    pub setup: Bytes,
    /// As they would follow `cluster submit`.
    pub words: Vec<Bytes>,
}

pub enum Work {
    Item {
        values: Vec<Bytes>,
        data: Bytes,
        attachments: Vec<Bytes>,
    },
    Cancel(Vec<u64>),
    /// No more items will come.
    Close,
}

pub enum Reply {
    Connected {
        is_local: bool,
    },
    /// How many tasks can run at once.
    Capacity(u64),
    /// Whether none of its tasks runs, and no node could run them.
    LacksNode(bool),
    /// `ending` is JSON, or empty for a call that succeeded.
    Result {
        task: u64,
        ending: String,
        stdout: Bytes,
        stderr: Bytes,
    },
    /// The job's last.
    Ended(Option<Error>),
}

pub struct Orders(FramedRead<pipe::Receiver, LengthDelimitedCodec>);

/// A task of its own writes them, so that none is cut when a job is dropped.
pub struct Replies {
    queue: mpsc::Sender<Vec<u8>>,
    writing: JoinHandle<io::Result<()>>,
}

pub fn from_stdio() -> Result<(Orders, Replies)> {
    let open = || {
        let orders = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
        let mut pipe = pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?;
        let mut frames = LengthDelimitedCodec::builder();
        frames.little_endian().length_field_type::<u64>().max_frame_length(usize::MAX);
        let orders = FramedRead::with_capacity(orders, frames.new_codec(), 256 << 10);
        let (queue, mut waiting) = mpsc::channel::<Vec<u8>>(1);
        let writing = tokio::spawn(async move {
            while let Some(encoded) = waiting.recv().await {
                pipe.write_all(&encoded).await?;
            }
            Ok(())
        });
        io::Result::Ok((Orders(orders), Replies { queue, writing }))
    };
    open().map_err(|error| Error::usage(format!("only the Python package runs this: {error}")))
}

impl Orders {
    /// With its job's number and its size.
    pub async fn next(&mut self) -> Result<Option<(u32, Order, usize)>> {
        let Some(frame) = self.0.try_next().await.map_err(Error::failure)? else { return Ok(None) };
        let bytes = frame.len();
        let (job, order) = decode(frame.freeze()).ok_or_else(|| {
            Error::usage("the Python package is of another version than `cluster`")
        })?;
        Ok(Some((job, order, bytes)))
    }
}

fn decode(mut frame: Bytes) -> Option<(u32, Order)> {
    let (kind, job) = (frame.try_get_u8().ok()?, frame.try_get_u32_le().ok()?);
    let mut fields = Vec::new();
    while !frame.is_empty() {
        let length = usize::try_from(frame.try_get_u64_le().ok()?).ok()?;
        fields.push((length <= frame.len()).then(|| frame.split_to(length))?);
    }
    let mut fields = fields.into_iter();
    let number = |mut field: Bytes| field.try_get_u64_le().ok();
    let order = match kind {
        b'O' => {
            let (columns, setup) = (number(fields.next()?)?.try_into().ok()?, fields.next()?);
            Order::Open(Opening { columns, setup, words: fields.collect() })
        }
        b'I' => {
            let (count, data) = (number(fields.next()?)?.try_into().ok()?, fields.next()?);
            let values = fields.by_ref().take(count).collect();
            Order::Work(Work::Item { values, data, attachments: fields.collect() })
        }
        b'K' => Order::Work(Work::Cancel(fields.map(number).collect::<Option<_>>()?)),
        b'C' => Order::Work(Work::Close),
        _ => return None,
    };
    Some((job, order))
}

impl Reply {
    pub fn encode(&self, job: u32, into: &mut Vec<u8>) {
        let mut put = |kind: u8, fields: &[&[u8]]| {
            into.put_u64_le(5 + fields.iter().map(|field| 8 + field.len() as u64).sum::<u64>());
            into.put_u8(kind);
            into.put_u32_le(job);
            for field in fields {
                into.put_u64_le(field.len() as u64);
                into.put_slice(field);
            }
        };
        match self {
            Self::Connected { is_local } => put(b'H', &[&[u8::from(*is_local)]]),
            Self::Capacity(tasks) => put(b'N', &[&tasks.to_le_bytes()]),
            Self::LacksNode(lacks) => put(b'L', &[&[u8::from(*lacks)]]),
            Self::Result { task, ending, stdout, stderr } => {
                put(b'R', &[&task.to_le_bytes(), ending.as_bytes(), stdout, stderr]);
            }
            Self::Ended(None) => put(b'E', &[]),
            Self::Ended(Some(Error { message, hint, .. })) => {
                put(b'E', &[message.as_bytes(), hint.as_deref().unwrap_or_default().as_bytes()]);
            }
        }
    }
}

impl Replies {
    pub async fn send(&self, job: u32, reply: Reply) -> Result<()> {
        let mut encoded = Vec::new();
        reply.encode(job, &mut encoded);
        self.write(encoded).await
    }

    pub async fn write(&self, encoded: Vec<u8>) -> Result<()> {
        self.queue.send(encoded).await.map_err(|_| Error::stdout(io::ErrorKind::BrokenPipe.into()))
    }

    /// Returns once all are written.
    pub async fn finish(self) -> Result<()> {
        drop(self.queue);
        self.writing.await.map_err(Error::failure)?.map_err(Error::stdout)
    }
}
