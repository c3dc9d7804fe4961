//! `cluster drain`.

use super::Globals;
use crate::error::{Error, Exit, Result};

#[derive(Debug, clap::Args)]
pub struct DrainArgs {}

pub async fn drain(_args: DrainArgs, _globals: &Globals) -> Result<Exit> {
    Err(Error::usage("not built yet"))
}

#[derive(Debug, clap::Args)]
pub struct UndrainArgs {}

pub async fn undrain(_args: UndrainArgs, _globals: &Globals) -> Result<Exit> {
    Err(Error::usage("not built yet"))
}
