//! `cluster cancel`.

use super::Globals;
use crate::error::{Error, Exit, Result};

#[derive(Debug, clap::Args)]
pub struct Args {}

pub async fn run(_args: Args, _globals: &Globals) -> Result<Exit> {
    Err(Error::usage("not built yet"))
}
