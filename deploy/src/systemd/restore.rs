//! Puts back the unit that a failed change was to replace.

use super::{Manager, State, Unit, UnitSource};
use crate::{Error, Result};

impl Manager {
    /// Stops the service and makes `change`, to `unit`. If that fails, what ran before runs again,
    /// with the passwords that it had.
    pub(super) fn replace(self, unit: &Unit, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let before = self.state()?;
        if before.is_masked {
            return Err(Error::Masked(self));
        }
        let passwords = match &unit.passwords {
            Some(file) => file.change()?.map(|texts| (file, texts)),
            None => None,
        };
        passwords.iter().try_for_each(|(file, (_, after))| file.write(after))?;
        self.stop()?;
        let Err(error) = change() else { return Ok(()) };
        let put_back = passwords.iter().try_for_each(|(file, (before, _))| file.write(before));
        let second = put_back.and_then(|()| self.restore(&before)).err().map(Box::new);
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
