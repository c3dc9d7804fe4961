//! From what a user names on the command line to a job's items.

pub mod blocks;
pub mod feed;
pub mod grouping;
pub mod header;
pub mod items;
mod job_list;
mod lines;
pub mod notices;
pub mod other_runners;
pub mod pipeline;
mod quoted_cells;
pub mod records;
pub mod rows;
pub mod sources;
pub mod table;
mod toml_file;
pub mod variables;
pub mod workflow;

use cluster_proto::pb;

use crate::error::{Error, Result};

/// A job's items, in order. Taking the next one may block, and an error is the last.
pub type Items = Box<dyn Iterator<Item = Result<pb::Item>> + Send>;

/// An error in the input that names its place.
fn error_at(source: &str, line: u64, problem: impl std::fmt::Display) -> Error {
    Error::usage(format!("{}: {problem}", place(source, line)))
}

fn place(source: &str, line: u64) -> String {
    format!("{source}, line {line}")
}
