//! Puts back the unit that a failed change was to replace.

use super::{Manager, Origin, Scope, State};
use crate::error::{Error, Result};

impl Manager {
    /// Stops the service and makes `change`. If that fails, what ran before runs again.
    pub(super) fn replace(self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let before = self.state()?;
        if before.is_masked {
            let option = if self.scope == Scope::User { " --user" } else { "" };
            let unit = self.service.unit_name();
            return Err(Error::failure(format!("{unit} is masked"))
                .hint(format!("`systemctl{option} unmask {unit}` allows it again")));
        }
        self.stop()?;
        let Err(error) = change() else { return Ok(()) };
        let outcome = match self.restore(&before) {
            Ok(()) if !before.is_running() => return Err(error),
            Ok(()) => format!("the {} runs again with its earlier settings", self.service),
            Err(second) => format!("with its earlier settings too, {}", second.message),
        };
        Err(Error { message: format!("{}\n{outcome}", error.message), ..error })
    }

    fn restore(self, before: &State) -> Result<()> {
        self.stop()?;
        if !before.is_running() {
            return Ok(());
        }
        if let Some(text) = before.file_text.as_ref().filter(|_| before.origin == Origin::Transient)
        {
            // Another host may have installed a unit in a shared home since.
            self.write_unit(&self.trial_path(), text)?;
        }
        self.start_installed()
    }
}
