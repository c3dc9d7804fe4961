//! Listens for connections, and decides who is on each and what they may call.

mod connection;
mod unix;

pub use unix::{OpenConnections, serve_unix};
