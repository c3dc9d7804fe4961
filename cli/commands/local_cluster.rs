//! `cluster local-cluster`: the background process that other commands start.

use super::{Globals, block_on};
use crate::{
    error::{Exit, Result},
    local, logging,
};

/// Run the local cluster
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Run a further agent of it instead, with this label
    label: Option<String>,
}

pub fn run(Args { label }: Args, _: &Globals) -> Result<Exit> {
    logging::init();
    block_on(async { local::serve(label.as_deref()).await.map(|()| Exit::Success) })
}
