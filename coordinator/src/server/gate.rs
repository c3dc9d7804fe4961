//! Lets no byte leave a leader whose lease has lapsed.
//!
//! A process can freeze between any check and what follows it. Here, under TLS, whatever is written
//! was already made while the term held, so at worst it is late.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use crate::lease::Term;

pub struct Gate {
    stream: TcpStream,
    term: Option<Term>,
}

impl Gate {
    /// With no term it is always open.
    pub fn new(stream: TcpStream, term: Option<Term>) -> Self {
        Self { stream, term }
    }

    fn pass(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        match self.term.as_ref().is_none_or(Term::holds) {
            true => Ok(Pin::new(&mut self.stream)),
            false => Err(io::Error::other("this coordinator no longer leads")),
        }
    }
}

impl AsyncRead for Gate {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.pass()?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Gate {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.pass()?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.pass()?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;
    use crate::lease::Epoch;

    #[tokio::test]
    async fn nothing_passes_once_the_lease_has_run_out_though_nobody_has_noticed() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut member = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let term = Term::unopposed(Epoch(1));
        let mut gate = Gate::new(listener.accept().await.unwrap().0, Some(term.clone()));
        gate.write_all(b"in time").await.unwrap();
        term.extend(Duration::ZERO);
        gate.write_all(b"late").await.unwrap_err();
        term.extend(Duration::from_secs(u32::MAX.into()));
        gate.write_all(b"revived").await.unwrap_err();
        drop(gate);
        let mut heard = String::new();
        member.read_to_string(&mut heard).await.unwrap();
        assert_eq!(heard, "in time");
    }
}
