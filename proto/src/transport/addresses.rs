//! Gives each of a host's addresses its turn, so that a silent one keeps nobody from the others.

use std::{io, net::SocketAddr, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};

/// How long an address has to itself before the next is tried beside it.
pub(super) const HEAD_START: Duration = Duration::from_millis(300);

/// If none opens, the error is that of one that got as far as TLS, or else the first.
pub(super) async fn first_to_open<T, F: Future<Output = io::Result<T>>>(
    addresses: Vec<SocketAddr>,
    open: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    let (mut untried, mut tries) = (addresses.into_iter(), FuturesUnordered::new());
    let mut errors = Vec::new();
    loop {
        tries.extend(untried.next().map(&open));
        match tokio::time::timeout(HEAD_START, tries.next()).await {
            Ok(Some(Ok(opened))) => return Ok(opened),
            Ok(Some(Err(error))) => errors.push(error),
            Ok(None) => break,
            Err(_) => {}
        }
    }
    let is_tls =
        |error: &io::Error| error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>());
    let telling = errors.into_iter().min_by_key(|error| !is_tls(error));
    Err(telling.unwrap_or_else(|| io::Error::other("the name has no address")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is dialled: port 1 stands for silence, 2 for a refusal, 3 for an alert.
    async fn outcome(ports: &[u16]) -> io::Result<u16> {
        let addresses = ports.iter().map(|port| ([127, 0, 0, 1], *port).into()).collect();
        let open = |address: SocketAddr| async move {
            match address.port() {
                1 => std::future::pending().await,
                2 => Err(io::ErrorKind::ConnectionRefused.into()),
                3 => Err(io::Error::other(rustls::Error::DecryptError)),
                port => Ok(port),
            }
        };
        first_to_open(addresses, open).await
    }

    #[tokio::test]
    async fn a_silent_or_wrong_address_does_not_hide_the_next() {
        assert_eq!(outcome(&[1, 2, 3, 4]).await.unwrap(), 4);
    }

    #[tokio::test]
    async fn the_address_that_answered_explains_a_failure() {
        assert!(outcome(&[2, 3]).await.unwrap_err().get_ref().is_some());
        assert!(outcome(&[]).await.is_err());
    }
}
