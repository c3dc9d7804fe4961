//! Notices commits that the database has lost.
//!
//! SQLite takes a damaged or missing log for one that a crash cut short, and goes on without the
//! rest. So commits are counted, in the database and in a file beside it. The file is written after
//! each commit and never synced: a power cut may leave it behind the database, but never ahead.

use std::{cell::Cell, fs::File, io::Read, os::unix::fs::FileExt, path::Path};

use super::{Result, StoreError, Tables, values::number};

#[derive(Default)]
pub struct CommitCount {
    commits: Cell<u64>,
    file: Option<File>,
}

impl CommitCount {
    /// Refuses a database that has fewer commits than the file in `folder` has seen.
    pub fn check(
        tables: &Tables,
        version: u32,
        path: &Path,
        folder: Option<&Path>,
    ) -> Result<Self> {
        let commits = match version {
            0 | 1 => None,
            _ => tables.row("SELECT count FROM commits", [], |row| number(row, 0))?,
        };
        let mut count = Self { commits: Cell::new(commits.unwrap_or(0)), file: None };
        let Some(count_file) = folder.map(|folder| folder.join("commits")) else {
            return Ok(count);
        };
        let mut text = Vec::new();
        let opened =
            File::options().read(true).write(true).create(true).truncate(false).open(&count_file);
        let file = opened.and_then(|mut file| file.read_to_end(&mut text).map(|_| file));
        count.file = Some(file.map_err(|error| StoreError::unusable(&count_file, error))?);
        let (seen, last_job) = parse(&text).unwrap_or_default();
        let lost = seen.saturating_sub(count.commits.get());
        if lost == 0 {
            return Ok(count);
        }
        let first_job = 1 + if version == 0 { 0 } else { tables.last_job()? };
        let jobs = match last_job.checked_sub(first_job) {
            None => String::new(),
            Some(0) => format!(", and with them all of job {last_job}"),
            Some(_) => format!(", and with them all of jobs {first_job} to {last_job}"),
        };
        let loss = format!("the last {lost} of its {seen} commits{jobs}");
        Err(StoreError::LostCommits { path: path.to_owned(), loss, count_file })
    }

    /// Ends the open transaction, and counts it.
    pub fn commit(&self, tables: &Tables, last_job: u64) -> Result<()> {
        let commits = self.commits.get() + 1;
        tables.execute("UPDATE commits SET count = ?", [commits as i64])?;
        tables.execute("COMMIT", [])?;
        self.commits.set(commits);
        let line = format!("{commits:020} {last_job:020}\n");
        if let Some(Err(error)) =
            self.file.as_ref().map(|file| file.write_all_at(line.as_bytes(), 0))
        {
            // The commit is safe all the same, and the next one tries again.
            tracing::debug!("cannot count a commit: {error}");
        }
        Ok(())
    }
}

/// The number of commits and the latest job's id, unless a power cut spoiled the file.
fn parse(text: &[u8]) -> Option<(u64, u64)> {
    let (commits, job) = str::from_utf8(text).ok()?.trim_end().split_once(' ')?;
    Some((commits.parse().ok()?, job.parse().ok()?))
}
