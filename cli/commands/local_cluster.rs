//! `cluster local-cluster`: the background process that other commands start.

use super::{Globals, block_on};
use crate::{
    error::{Exit, Result},
    local, logging,
};

/// Run the local cluster
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(Args {}: Args, _: &Globals) -> Result<Exit> {
    logging::init();
    block_on(async { local::serve().await.map(|()| Exit::Success) })
}
