//! The worker's end of its two pipes to the agent.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, BorrowedFd},
};

use bytes::BytesMut;
use prost::Message;
use rustix::event::{PollFd, PollFlags, Timespec};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use super::wire::{self, Order, Reply, Request};

pub struct Channel {
    input: File,
    output: File,
    frames: LengthDelimitedCodec,
    received: BytesMut,
    sending: BytesMut,
    closed: bool,
    put_back: Option<Order>,
}

impl Channel {
    /// Takes over standard input and output, and leaves `/dev/null` there for tasks to inherit.
    pub fn from_stdio() -> io::Result<Self> {
        let input: File = io::stdin().as_fd().try_clone_to_owned()?.into();
        let output = io::stdout().as_fd().try_clone_to_owned()?.into();
        let null = File::open("/dev/null")?;
        rustix::stdio::dup2_stdin(&null)?;
        rustix::stdio::dup2_stdout(&null)?;
        let (received, sending) = Default::default();
        // Orders from an agent that has died since could overlap with those of the next one.
        let mut hangup = [PollFd::new(&input, PollFlags::empty())];
        let closed = rustix::event::poll(&mut hangup, Some(&Timespec::default()))? > 0;
        Ok(Self {
            input,
            output,
            frames: wire::frames(),
            received,
            sending,
            closed,
            put_back: None,
        })
    }

    /// Whether the agent has gone, or has dismissed this worker.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Reads once, waiting if need be.
    pub fn receive(&mut self, buffer: &mut [u8]) {
        match self.input.read(buffer) {
            Ok(0) | Err(_) => self.closed = true,
            Ok(count) => self.received.extend_from_slice(&buffer[..count]),
        }
    }

    /// The next order that has been received whole.
    pub fn next_order(&mut self) -> Option<Order> {
        if self.put_back.is_some() {
            return self.put_back.take();
        }
        let frame = self.frames.decode(&mut self.received).ok()??;
        let order = Request::decode(frame.freeze()).ok().and_then(|request| request.order);
        self.closed |= order.is_none();
        order
    }

    /// Makes it the next order again.
    pub fn put_back(&mut self, order: Order) {
        self.put_back = Some(order);
    }

    pub fn send(&mut self, reply: &Reply) {
        self.sending.clear();
        wire::frame(reply, &mut self.sending);
        self.closed |= self.output.write_all(&self.sending).is_err();
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.input.as_fd()
    }
}
