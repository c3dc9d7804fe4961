//! Puts back the unit that a failed change was to replace.

use super::{Manager, State, UnitSource};
use crate::{Error, Result};

impl Manager {
    /// Stops the service and makes `change`. If that fails, what ran before runs again.
    pub(super) fn replace(self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let before = self.state()?;
        if before.is_masked {
            return Err(Error::Masked(self));
        }
        self.stop()?;
        let Err(error) = change() else { return Ok(()) };
        let second = self.restore(&before).err().map(Box::new);
        if second.is_none() && !before.is_running() {
            return Err(error);
        }
        Err(Error::Restored { service: self.service, cause: Box::new(error), second })
    }

    fn restore(self, before: &State) -> Result<()> {
        self.stop()?;
        if !before.is_running() {
            return Ok(());
        }
        if let Some(text) =
            before.file_text.as_ref().filter(|_| before.source == UnitSource::Transient)
        {
            // Another host may have installed a unit in a shared home since.
            self.write_unit(&self.trial_path(), text)?;
        }
        self.start_installed()
    }
}
