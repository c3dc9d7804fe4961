//! Listens for connections, and decides who is on each and what they may call.

mod access;
mod connection;
mod handshake;
mod identities;
mod known_keys;
mod tls;
mod unix;
mod unverified;

pub use tls::serve_tls;
pub use unix::{OpenConnections, serve_unix};
