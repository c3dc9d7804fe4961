//! The last `ARGS` that a service started with, which outlast its unit.
//!
//! They are in the caller's home even for a system unit, whose own home tasks can write to.

use std::{fs, io, path::PathBuf};

use anyhow::Context;

use crate::{
    error::Result,
    home::{Home, create_private_dir},
    systemd::Manager,
};

pub fn recall(manager: Manager) -> Result<Option<Vec<String>>> {
    let path = path(manager)?;
    match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => {
            let text = read.with_context(|| format!("cannot read {}", path.display()))?;
            Ok(Some(text.lines().map(str::to_owned).collect()))
        }
    }
}

pub fn save(manager: Manager, arguments: &[String]) -> Result<()> {
    let path = path(manager)?;
    create_private_dir(path.parent().unwrap_or(&path))?;
    let written = fs::write(&path, arguments.join("\n"));
    Ok(written.with_context(|| format!("cannot write {}", path.display()))?)
}

/// Says whether there were any.
pub fn forget(manager: Manager) -> Result<bool> {
    let (path, earlier) = (path(manager)?, recall(manager)?);
    if earlier.is_some() {
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(earlier.is_some_and(|arguments| !arguments.is_empty()))
}

fn path(Manager { service, scope }: Manager) -> Result<PathBuf> {
    Ok(Home::locate()?.agents_dir().with_file_name(format!("{scope}-{service}.args")))
}
