//! `cluster pause`.

use super::Globals;
use crate::error::{Error, Exit, Result};

#[derive(Debug, clap::Args)]
pub struct PauseArgs {}

pub async fn pause(_args: PauseArgs, _globals: &Globals) -> Result<Exit> {
    Err(Error::usage("not built yet"))
}

#[derive(Debug, clap::Args)]
pub struct UnpauseArgs {}

pub async fn unpause(_args: UnpauseArgs, _globals: &Globals) -> Result<Exit> {
    Err(Error::usage("not built yet"))
}
