//! Measures the room left for rows, and keeps some aside for when the disk fills all the same.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rusqlite::{ErrorCode, ffi};
use rustix::{fs::FallocateFlags, io::Errno};

use super::{Result, Store, StoreError, Tables};

/// Enough to cancel and remove a few jobs.
const SPARE_BYTES: u64 = 2 << 20;
const BETWEEN_TRIES: Duration = Duration::from_secs(1);
/// Free pages take new rows, but the log that those pass through still needs the disk.
const FREE_PAGE_BYTES_COUNTED: u64 = 3 << 20;

/// A file that only takes up room, and is deleted when a commit finds none.
pub struct SpareFile {
    path: PathBuf,
    /// While it is missing, when to try making it again.
    next_try: Option<Instant>,
    /// What the disk had free when last asked. Much more than that is worth a try at once.
    last_free: u64,
}

impl SpareFile {
    pub fn open(folder: &Path) -> Self {
        let path = folder.join("spare");
        let is_whole = path.metadata().is_ok_and(|file| file.len() == SPARE_BYTES);
        Self { path, next_try: (!is_whole).then(Instant::now), last_free: 0 }
    }

    fn release(&mut self) {
        fs::remove_file(&self.path).ok();
        self.next_try = Some(Instant::now() + BETWEEN_TRIES);
    }

    /// Succeeds only if as much again is free, which is also how a quota is found out.
    fn restore(&mut self) -> io::Result<()> {
        let made = File::create(&self.path).and_then(|mut file| {
            match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, 2 * SPARE_BYTES) {
                Err(Errno::OPNOTSUPP | Errno::NOSYS) => {
                    io::copy(&mut io::repeat(0).take(2 * SPARE_BYTES), &mut file)?;
                    file.sync_data()?;
                }
                allocated => allocated?,
            }
            file.set_len(SPARE_BYTES)
        });
        self.next_try = None;
        made.inspect_err(|_| self.release())
    }

    fn is_in_place(&mut self, free: u64) -> bool {
        let has_grown =
            free.saturating_sub(std::mem::replace(&mut self.last_free, free)) > SPARE_BYTES;
        self.next_try
            .is_none_or(|due| (has_grown || due <= Instant::now()) && self.restore().is_ok())
    }
}

impl Store {
    /// About how many bytes of rows fit, on a disk that has `free` bytes.
    pub fn room(&mut self, free: u64) -> Result<u64> {
        let Some(spare) = &mut self.spare else { return Ok(free) };
        if !spare.is_in_place(free) {
            return Ok(0);
        }
        let page = self.tables.pragma("page_size")?;
        let reusable = (self.tables.pragma("freelist_count")? * page).min(FREE_PAGE_BYTES_COUNTED);
        let written = self.path.metadata().map_or(u64::MAX, |file| file.len());
        let only_in_log = (self.tables.pragma("page_count")? * page).saturating_sub(written);
        Ok(free.saturating_add(reusable).saturating_sub(only_in_log))
    }

    /// Has the next commit overwrite the log, instead of lengthening it.
    pub fn reuse_log(&self) {
        if self.tables.postgres().is_none() {
            self.tables.checkpoint("PASSIVE");
        }
    }

    /// Tries `write` a second time with the spare room, if it finds the disk full.
    pub(super) fn with_spare_room<T>(&mut self, write: impl Fn(&Self) -> Result<T>) -> Result<T> {
        match write(self) {
            Err(error) if self.is_disk_full(&error) => {}
            written => return written,
        }
        self.spare.iter_mut().for_each(SpareFile::release);
        self.reuse_log();
        write(self).map_err(|error| match self.is_disk_full(&error) {
            true => StoreError::Full { path: self.path.clone() },
            false => error,
        })
    }

    fn is_disk_full(&mut self, error: &StoreError) -> bool {
        let StoreError::Sql(rusqlite::Error::SqliteFailure(error, _)) = error else { return false };
        // SQLite reports a quota as it does a broken disk.
        let over_quota = |spare: &mut SpareFile| {
            let kind = spare.restore().err().map(|error| error.kind());
            matches!(kind, Some(ErrorKind::QuotaExceeded | ErrorKind::StorageFull))
        };
        error.code == ErrorCode::DiskFull
            || (error.extended_code.get() == ffi::SQLITE_IOERR_WRITE
                && self.spare.as_mut().is_some_and(over_quota))
    }
}

impl Tables {
    /// Copies the log into the database. Returns false if a reader or a full disk was in the way,
    /// which leaves every commit safe in the log.
    pub(super) fn checkpoint(&self, mode: &str) -> bool {
        let sql = format!("PRAGMA wal_checkpoint({mode})");
        self.sqlite().query_row(&sql, [], |row| row.get::<_, bool>(0)).is_ok_and(|busy| !busy)
    }
}
