//! Which store has which job, and the id of the next.
//!
//! An entry is a symbolic link named by the job's id, whose text is the store's name, a space and
//! the job's name. Making one is atomic on NFS too, so that it also claims the id.

use std::{
    fs,
    io::{self, ErrorKind},
    os::unix::fs::symlink,
    path::PathBuf,
};

use cluster_client::{Home, home::create_private_dir};

use crate::error::{Error, Result};

pub struct Index {
    dir: PathBuf,
}

pub struct Entry {
    pub id: u64,
    pub store: String,
    pub name: String,
}

impl Index {
    pub fn of(home: &Home) -> Self {
        Self { dir: home.slurm_dir().join("jobs") }
    }

    /// Gives an id that is above `last` and that no other job has had.
    pub fn add(&self, store: &str, name: &str, last: u64) -> Result<u64> {
        create_private_dir(&self.dir)?;
        let mut id = self.ids()?.first().map_or(last, |newest| last.max(*newest));
        loop {
            id += 1;
            match symlink(format!("{store} {name}"), self.dir.join(id.to_string())) {
                Ok(()) => return Ok(id),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(self.unusable(error)),
            }
        }
    }

    /// For an id that came to no job.
    pub fn remove(&self, id: u64) {
        // Readers pass over an entry whose store lacks the job.
        fs::remove_file(self.dir.join(id.to_string())).ok();
    }

    pub fn newest_first(&self) -> Result<impl Iterator<Item = Entry>> {
        Ok(self.ids()?.into_iter().filter_map(|id| self.entry(id)))
    }

    /// The jobs that an id, a name or `last` could mean, newest first.
    pub fn meant_by(&self, selector: &str) -> Result<impl Iterator<Item = Entry>> {
        let id = selector.parse::<u64>().ok();
        let ids = id.map_or_else(|| self.ids(), |id| Ok(vec![id]))?;
        let is_meant =
            move |entry: &Entry| id.is_some() || ["last", &entry.name].contains(&selector);
        Ok(ids.into_iter().filter_map(|id| self.entry(id)).filter(is_meant))
    }

    fn entry(&self, id: u64) -> Option<Entry> {
        let text = fs::read_link(self.dir.join(id.to_string())).ok()?;
        let (store, name) = text.to_str()?.split_once(' ')?;
        Some(Entry { id, store: store.to_owned(), name: name.to_owned() })
    }

    fn ids(&self) -> Result<Vec<u64>> {
        let entries = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>),
        };
        let entries = entries.map_err(|error| self.unusable(error))?.into_iter();
        let mut ids =
            Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
        ids.sort_unstable_by(|first: &u64, second| second.cmp(first));
        Ok(ids)
    }

    fn unusable(&self, error: io::Error) -> Error {
        Error::failure(format!("cannot use {}: {error}", self.dir.display()))
    }
}
