//! Which paths a job reads, and which task wrote each of the others.
//!
//! It is a file in the job's record, so that `wait`, `retry` and `fetch` know what `submit` did.
//! Each entry is 12 bytes of a canonical path's hash and a little-endian task number, 0 for an
//! input file or folder. The first entry for a path stands.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs::{File, OpenOptions},
    io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom, Write},
    path::Path,
};

use cluster_task::layout::{AtPath, PathError};

const KEY_BYTES: usize = 12;
const ENTRY_BYTES: usize = KEY_BYTES + 4;
const INPUT: u32 = 0;

type Key = [u8; KEY_BYTES];

pub struct Claims {
    file: File,
    read_through: u64,
    owners: HashMap<Key, u32>,
    unsaved: Vec<u8>,
}

impl Claims {
    pub fn open(record: &Path) -> Result<Self, PathError> {
        let path = record.join("claims");
        let file = OpenOptions::new().read(true).append(true).create(true).open(&path).at(&path)?;
        Ok(Self { file, read_through: 0, owners: HashMap::new(), unsaved: Vec::new() })
    }

    /// Takes in what has been saved since, by this process or another.
    pub fn refresh(&mut self) -> io::Result<()> {
        let mut reader = BufReader::new(&self.file);
        reader.seek(SeekFrom::Start(self.read_through))?;
        let (mut key, mut task) = ([0; KEY_BYTES], [0; 4]);
        loop {
            match reader.read_exact(&mut key).and_then(|()| reader.read_exact(&mut task)) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
                read => read?,
            }
            self.owners.entry(key).or_insert(u32::from_le_bytes(task));
            self.read_through += ENTRY_BYTES as u64;
        }
    }

    pub fn note_input(&mut self, canonical: &Path) {
        if let Entry::Vacant(unclaimed) = self.owners.entry(key(canonical)) {
            self.unsaved.extend(unclaimed.key().iter().copied().chain(INPUT.to_le_bytes()));
            unclaimed.insert(INPUT);
        }
    }

    /// The task that has written to a path.
    pub fn writer(&self, canonical: &Path) -> Option<u32> {
        self.owners.get(&key(canonical)).copied().filter(|owner| *owner != INPUT)
    }

    /// Says why `task` may not write to a path, if it may not.
    pub fn objection(&self, canonical: &Path, task: u32, exists: bool) -> Option<String> {
        // An input folder is claimed long before the files in it are listed.
        let is_input = |folder: &Path| self.owners.get(&key(folder)) == Some(&INPUT);
        let inherited = || (exists && canonical.ancestors().any(is_input)).then_some(INPUT);
        match self.owners.get(&key(canonical)).copied().or_else(inherited)? {
            INPUT => Some("it is an input, and replacing one needs --in-place".to_owned()),
            owner if owner != task => Some(format!("task {owner} has already written it")),
            _ => None,
        }
    }

    pub fn note_output(&mut self, canonical: &Path, task: u32) {
        let key = key(canonical);
        if self.owners.insert(key, task).is_none() {
            self.unsaved.extend(key.into_iter().chain(task.to_le_bytes()));
        }
    }

    pub fn save(&mut self) -> io::Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        // A full disk may have cut the last entry short.
        let torn = self.file.metadata()?.len() as usize % ENTRY_BYTES;
        self.file.write_all(&[0; ENTRY_BYTES][..(ENTRY_BYTES - torn) % ENTRY_BYTES])?;
        self.file.write_all(&self.unsaved)?;
        self.unsaved.clear();
        Ok(())
    }
}

fn key(path: &Path) -> Key {
    let mut key = [0; KEY_BYTES];
    let mut hasher = blake3::Hasher::new();
    hasher.update(path.as_os_str().as_encoded_bytes()).finalize_xof().fill(&mut key);
    key
}
