//! Puts back the unit that a failed change was to replace.

use std::fs;

use super::{Manager, Origin};
use crate::error::{Error, Result};

struct Before {
    installed: Option<String>,
    transient: Option<String>,
    was_running: bool,
}

impl Manager {
    /// Stops the service and makes `change`. If that fails, what ran before runs again.
    pub(super) fn replace(self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let state = self.state()?;
        let before = Before {
            installed: fs::read_to_string(self.installed_path()?).ok(),
            was_running: state.is_running(),
            transient: state.file_text.filter(|_| state.origin == Origin::Transient),
        };
        self.stop()?;
        let Err(error) = change() else { return Ok(()) };
        let outcome = match self.restore(&before) {
            Ok(()) if !before.was_running => return Err(error),
            Ok(()) => format!("the {} runs again with its earlier settings", self.service),
            Err(second) => format!("with its earlier settings too, {}", second.message),
        };
        Err(Error { message: format!("{}\n{outcome}", error.message), ..error })
    }

    fn restore(self, before: &Before) -> Result<()> {
        self.stop()?;
        match &before.installed {
            Some(text) => self.write_unit(&self.installed_path()?, text)?,
            None => self.remove_unit(&self.installed_path()?)?,
        }
        if !before.was_running {
            return Ok(());
        }
        if let Some(text) = &before.transient {
            self.write_unit(&self.runtime_path(), text)?;
        }
        self.start_installed()
    }
}
