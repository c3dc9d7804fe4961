//! The last arguments that a service started with, which outlast its unit.
//!
//! They are in the caller's home even for a system unit, whose own home tasks can write to.

use std::{fs, io, path::PathBuf};

use cluster_client::{Home, home::create_private_dir};

use super::Manager;
use crate::error::{Context, Result};

impl Manager {
    pub fn saved_arguments(self) -> Result<Option<Vec<String>>> {
        let path = self.arguments_path()?;
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => {
                let text = read.cannot(format!("read {}", path.display()))?;
                Ok(Some(text.lines().map(str::to_owned).collect()))
            }
        }
    }

    pub fn save_arguments(self, arguments: &[String]) -> Result<()> {
        let path = self.arguments_path()?;
        create_private_dir(path.parent().unwrap_or(&path))?;
        fs::write(&path, arguments.join("\n")).cannot(format!("write {}", path.display()))
    }

    /// Says whether there were any.
    pub fn forget_arguments(self) -> Result<bool> {
        let (path, saved) = (self.arguments_path()?, self.saved_arguments()?);
        if saved.is_some() {
            fs::remove_file(&path).cannot(format!("remove {}", path.display()))?;
        }
        Ok(saved.is_some_and(|arguments| !arguments.is_empty()))
    }

    fn arguments_path(self) -> Result<PathBuf> {
        let Self { service, scope } = self;
        Ok(Home::locate()?.agents_dir().with_file_name(format!("{scope}-{service}.args")))
    }
}
