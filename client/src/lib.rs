//! Submits jobs, follows them and delivers their outputs. It prints nothing and knows no flag.
//!
//! This crate is internal to `cluster` and may change in any release.

mod connection;
mod error;
pub mod home;
mod notice;
mod pages;

pub use connection::{Client, LocalCluster, Options};
pub use error::{Error, Result};
pub use home::Home;
pub use notice::Notice;
pub use pages::{Listing, Pages};
