//! Remembers the hashes of a workflow's files, so that one that is untouched is not read again.
//!
//! The file is a list of stamps, each with a hash. It is not synced, and its loss costs only time.

use std::{
    collections::HashMap,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use blake3::{Hash, Hasher, OUT_LEN};
use cluster_proto::transfer::hash_file;
use cluster_task::layout::{Entry, PathError};

use crate::{
    Home,
    history::now_unix_micros,
    home::{create_private_dir, host_name},
};

/// A file that changed more recently could change again and keep its times, where those are coarse.
const SETTLED_SECONDS: i64 = 3;

type Stamp = [u8; 16];

pub struct Hashes {
    path: PathBuf,
    earlier: HashMap<Stamp, Hash>,
    /// Those that were asked for, which are all that the next run gets.
    used: HashMap<Stamp, Hash>,
}

impl Hashes {
    pub fn load(home: &Home, workflow: &Path) -> Self {
        // Devices' numbers mean nothing on another host that shares the home.
        let name = [host_name().as_bytes(), workflow.as_os_str().as_encoded_bytes()].join(&0);
        let path =
            home.history_dir().join(format!("hashes-{}", &blake3::hash(&name).to_hex()[..32]));
        let stored = fs::read(&path).unwrap_or_default();
        let entries = stored.split_first_chunk().filter(|(sum, rest)| blake3::hash(rest) == **sum);
        let entries = entries.map_or(&[][..], |(_, entries)| entries);
        let earlier = entries.chunks_exact(size_of::<Stamp>() + OUT_LEN).filter_map(|entry| {
            let (stamp, hash) = entry.split_first_chunk()?;
            Some((*stamp, Hash::from_slice(hash).ok()?))
        });
        Self { path, earlier: earlier.collect(), used: HashMap::new() }
    }

    pub fn of(&mut self, entry: &Entry) -> Result<Hash, PathError> {
        let stamp = stamp(&entry.metadata);
        let is_settled = entry.metadata.ctime() + SETTLED_SECONDS <= now_unix_micros() / 1_000_000;
        let hash = match self.earlier.get(&stamp).or(self.used.get(&stamp)) {
            Some(hash) => *hash,
            None => entry.read(|file| hash_file(file, entry.metadata.len()))?,
        };
        self.used.extend(is_settled.then_some((stamp, hash)));
        Ok(hash)
    }

    pub fn save(self) {
        if self.used == self.earlier {
            return;
        }
        let entries =
            self.used.iter().flat_map(|(stamp, hash)| stamp.iter().chain(hash.as_bytes()));
        let entries: Vec<u8> = entries.copied().collect();
        if self.path.parent().is_some_and(|folder| create_private_dir(folder).is_ok()) {
            // The sum shows a file that is torn, or that two runs wrote at once.
            let _ =
                fs::write(&self.path, [blake3::hash(&entries).as_bytes(), &entries[..]].concat());
        }
    }
}

/// It has the time of the inode's last change, which `touch` and `cp -p` cannot set back.
fn stamp(file: &Metadata) -> Stamp {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    let (mut hasher, mut stamp) = (Hasher::new(), Stamp::default());
    for number in
        [file.dev(), file.ino(), file.len()].into_iter().chain(times.map(i64::cast_unsigned))
    {
        hasher.update(&number.to_le_bytes());
    }
    hasher.finalize_xof().fill(&mut stamp);
    stamp
}
