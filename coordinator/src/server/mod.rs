//! Listens for connections, and decides who is on each and what they may call.

mod access;
mod connection;
mod forwarding;
mod gate;
mod handshake;
mod identities;
mod known_keys;
mod leadership;
mod standby;
#[cfg(test)]
mod tests;
mod tls;
mod unix;
mod unverified;

pub use standby::serve_standby;
pub use tls::serve_tls;
pub use unix::{OpenConnections, serve_unix};
