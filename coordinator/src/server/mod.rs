//! Listens for connections, and decides who is on each and what they may call.

mod access;
mod connection;
mod handshake;
mod identities;
mod lobby;
mod roster;
mod tls;
mod unix;

pub use tls::serve_tls;
pub use unix::{OpenConnections, serve_unix};
