//! Which paths a job reads, and which task wrote each of the others.
//!
//! It is a file in the job's record, so that `wait`, `retry` and `fetch` know what `submit` did.
//! Each entry is 12 bytes of a canonical path's hash and a little-endian task number, 0 for an
//! input file or folder. The first entry for a path stands.

use std::{
    fs::{File, OpenOptions},
    io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom, Write},
    path::Path,
};

use cluster_proto::ids::TaskNumber;
use cluster_task::layout::{AtPath, Excludes, PathError};

use super::path_map::{PathHash, PathMap, hash_path};
use crate::Conflict;

const ENTRY_BYTES: usize = size_of::<PathHash>() + 4;
const INPUT: u32 = 0;

pub struct Claims {
    file: File,
    read_through: u64,
    owners: PathMap<4>,
    unsaved: Vec<u8>,
}

impl Claims {
    pub fn open(record: &Path) -> Result<Self, PathError> {
        let path = record.join("claims");
        let file = OpenOptions::new().read(true).append(true).create(true).open(&path).at(&path)?;
        Ok(Self { file, read_through: 0, owners: PathMap::default(), unsaved: Vec::new() })
    }

    /// Takes in what has been saved since, by this process or another.
    pub fn refresh(&mut self) -> io::Result<()> {
        let mut reader = BufReader::new(&self.file);
        reader.seek(SeekFrom::Start(self.read_through))?;
        let (mut key, mut task) = (PathHash::default(), [0; 4]);
        loop {
            match reader.read_exact(&mut key).and_then(|()| reader.read_exact(&mut task)) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
                read => read?,
            }
            if self.owners.get(&key)?.is_none() {
                self.owners.insert(key, task)?;
            }
            self.read_through += ENTRY_BYTES as u64;
        }
    }

    pub fn note_input(&mut self, canonical: &Path) -> io::Result<()> {
        self.note(canonical, INPUT)
    }

    /// The task that has written to a path.
    pub fn writer(&self, canonical: &Path) -> io::Result<Option<u32>> {
        Ok(self.owner(canonical)?.filter(|owner| *owner != INPUT))
    }

    /// Says why `task` may not write to a path, if it may not.
    pub fn objection(
        &self,
        canonical: &Path,
        task: u32,
        exists: bool,
        excludes: &Excludes,
    ) -> io::Result<Option<Conflict>> {
        // An input folder is claimed long before the files in it are listed.
        for path in canonical.ancestors().take(if exists { usize::MAX } else { 1 }) {
            match self.owner(path)? {
                Some(INPUT) => return Ok(Some(Conflict::OutputIsInput)),
                Some(owner) if path == canonical => {
                    return Ok((owner != task)
                        .then_some(Conflict::OutputWrittenBy { task: TaskNumber(owner.into()) }));
                }
                // It is no part of the folders above it.
                _ if exists && excludes.has(path) => break,
                _ => {}
            }
        }
        Ok(None)
    }

    /// Claims a path for a task, unless it is claimed.
    pub fn note(&mut self, canonical: &Path, task: u32) -> io::Result<()> {
        let key = hash_path(canonical);
        if self.owners.get(&key)?.is_none() {
            self.unsaved.extend(key.into_iter().chain(task.to_le_bytes()));
            self.owners.insert(key, task.to_le_bytes())?;
        }
        Ok(())
    }

    fn owner(&self, canonical: &Path) -> io::Result<Option<u32>> {
        Ok(self.owners.get(&hash_path(canonical))?.map(u32::from_le_bytes))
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
