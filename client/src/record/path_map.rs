//! A map from paths to a few bytes, which takes the same memory however many paths it has.

use std::{collections::HashMap, io, path::Path};

use rusqlite::{Connection, OptionalExtension};

/// Past this many, entries move to a temporary file. Most jobs never get there.
const IN_MEMORY: usize = 7_000;

pub type PathHash = [u8; 12];

pub fn hash_path(canonical: &Path) -> PathHash {
    let mut hash = PathHash::default();
    let mut hasher = blake3::Hasher::new();
    hasher.update(canonical.as_os_str().as_encoded_bytes()).finalize_xof().fill(&mut hash);
    hash
}

#[derive(Default)]
pub struct PathMap<const BYTES: usize> {
    recent: HashMap<PathHash, [u8; BYTES]>,
    /// Private to this map, so it needs no lock, and is gone with the process.
    older: Option<Connection>,
}

impl<const BYTES: usize> PathMap<BYTES> {
    pub fn get(&self, path: &PathHash) -> io::Result<Option<[u8; BYTES]>> {
        let (None, Some(older)) = (self.recent.get(path), &self.older) else {
            return Ok(self.recent.get(path).copied());
        };
        let query = older.prepare_cached("SELECT value FROM paths WHERE path = ?");
        let found = query.and_then(|mut query| query.query_row([path], |row| row.get(0)));
        found.optional().map_err(unusable)
    }

    pub fn insert(&mut self, path: PathHash, value: [u8; BYTES]) -> io::Result<()> {
        self.recent.insert(path, value);
        if self.recent.len() < IN_MEMORY { Ok(()) } else { self.spill().map_err(unusable) }
    }

    fn spill(&mut self) -> rusqlite::Result<()> {
        if self.older.is_none() {
            // With no name, SQLite makes a file that has none.
            let older = Connection::open("")?;
            older.execute_batch(
                "PRAGMA journal_mode = OFF; PRAGMA cache_size = -256;
                 CREATE TABLE paths (path BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID; BEGIN",
            )?;
            self.older = Some(older);
        }
        if let Some(older) = &self.older {
            let mut insert = older.prepare_cached("INSERT OR REPLACE INTO paths VALUES (?, ?)")?;
            let mut entries: Vec<_> = self.recent.iter().collect();
            entries.sort_unstable();
            entries.into_iter().try_for_each(|entry| insert.execute(entry).map(drop))?;
        }
        self.recent.clear();
        Ok(())
    }
}

fn unusable(error: rusqlite::Error) -> io::Error {
    io::Error::other(format!("cannot keep a list of paths in the temporary folder: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_that_have_left_memory_are_still_found_and_replaced() {
        let path = |number: u32| hash_path(Path::new(&number.to_string()));
        let (mut map, count) = (PathMap::default(), 2 * IN_MEMORY as u32 + 10);
        (0..count).for_each(|number| map.insert(path(number), number.to_le_bytes()).unwrap());
        assert_eq!(map.recent.len(), 10);
        map.insert(path(0), [9; 4]).unwrap();
        assert_eq!(map.get(&path(0)).unwrap(), Some([9; 4]));
        assert_eq!(map.get(&path(1)).unwrap(), Some(1_u32.to_le_bytes()));
        assert_eq!(map.get(&path(count)).unwrap(), None);
    }
}
