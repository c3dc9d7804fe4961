//! What the daemons do under systemd.

pub mod daemon;
