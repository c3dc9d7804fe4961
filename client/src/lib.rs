//! Submits jobs, follows them and delivers their outputs. It prints nothing and knows no flag.
//!
//! This crate is internal to `cluster` and may change in any release.

mod connection;
mod delivery;
mod error;
mod history;
pub mod home;
mod inputs;
mod job;
mod notice;
mod pages;
mod provide;
mod record;
mod resume;
pub mod steps;
mod workflow;

pub use connection::{Client, LocalCluster, Options};
pub use delivery::{Fetched, fetch};
pub use error::{Error, Result};
pub use home::Home;
pub use job::{
    Attachments, Batch, Event, Events, EventsWanted, JobHandle, NewJob, ParentTask, Watch,
};
pub use notice::{Conflict, Notice, RerunReason, Wording};
pub use pages::{Listing, Pages};
pub use resume::{EarlierJob, Resume, ResumePreview};
pub use workflow::{NewRun, WorkflowError, matches};
