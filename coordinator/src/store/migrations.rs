//! The store's format, as the steps that lead to it. A released step is never edited.

use std::path::Path;

use rusqlite::Connection;

use super::{Result, StoreError};

/// Step N takes a store from version N to version N + 1.
const STEPS: &[&[&str]] = &[&[FIRST, super::identities::SCHEMA]];

pub const FORMAT_VERSION: u32 = STEPS.len() as u32;

/// A column named `key` in a table of tasks is `job id << 32 | task number`. A column named
/// `record` holds the message of that name in `core::records`.
const FIRST: &str = "
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        key INTEGER NOT NULL UNIQUE,
        owner TEXT NOT NULL,
        name TEXT NOT NULL,
        finished INTEGER NOT NULL,
        -- When it finished, if nothing of it is waiting for its user; otherwise NULL.
        disposable_since INTEGER,
        stored_bytes INTEGER NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX jobs_by_owner ON jobs (owner);
    CREATE INDEX jobs_by_name ON jobs (owner, name) WHERE name != '';
    CREATE INDEX unfinished_jobs ON jobs (id) WHERE NOT finished;

    -- A cluster.v1.JobDefinition: large, and apart from the row that every commit rewrites.
    CREATE TABLE definitions (job INTEGER PRIMARY KEY, definition BLOB NOT NULL);

    -- Length-delimited cluster.v1.Item messages, keyed by the last one's task.
    CREATE TABLE chunks (key INTEGER PRIMARY KEY, count INTEGER NOT NULL, items BLOB NOT NULL);
    -- A cluster.v1.Inputs, from when it is provided until its task ends.
    CREATE TABLE inputs (key INTEGER PRIMARY KEY, inputs BLOB NOT NULL);
    CREATE TABLE live (key INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE ended (
        key INTEGER PRIMARY KEY,
        state INTEGER NOT NULL,
        round INTEGER NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX failures ON ended (key) WHERE state IN (4, 6);
    -- The order in which tasks ended: their numbers as 32-bit little-endian, keyed by job and
    -- the last one's sequence.
    CREATE TABLE endings (key INTEGER PRIMARY KEY, tasks BLOB NOT NULL);

    -- Why a blob is kept. Its file goes when its last hold does.
    CREATE TABLE holds (
        key INTEGER NOT NULL,
        kind INTEGER NOT NULL,
        hash BLOB NOT NULL,
        size INTEGER NOT NULL,
        PRIMARY KEY (kind, key, hash)
    ) WITHOUT ROWID;
    CREATE INDEX holds_by_hash ON holds (hash, kind);

    -- Removed jobs whose rows are still being deleted, and those that left files on nodes.
    CREATE TABLE garbage (job INTEGER PRIMARY KEY);
    CREATE TABLE tombstones (key INTEGER PRIMARY KEY);

    CREATE TABLE nodes (name TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
";

/// Brings a store up to date, inside the caller's transaction.
pub fn migrate(connection: &Connection, path: &Path) -> Result<()> {
    apply(connection, path, STEPS)
}

fn apply(connection: &Connection, path: &Path, steps: &[&[&str]]) -> Result<()> {
    let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let Some(missing) = steps.get(found as usize..) else {
        return Err(StoreError::TooNew { path: path.to_owned(), found });
    };
    for (step, version) in missing.iter().zip(found + 1..) {
        step.iter().try_for_each(|sql| connection.execute_batch(sql))?;
        connection.pragma_update(None, "user_version", version)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CREATE: &[&str] = &["CREATE TABLE t (a); INSERT INTO t VALUES (7)"];
    const WIDEN: &[&str] = &["ALTER TABLE t ADD COLUMN b DEFAULT 1"];

    #[test]
    fn only_missing_steps_run_and_data_stays() {
        let connection = Connection::open_in_memory().unwrap();
        apply(&connection, Path::new("db"), &[CREATE]).unwrap();
        apply(&connection, Path::new("db"), &[CREATE, WIDEN]).unwrap();
        let sum: i64 =
            connection.query_row("SELECT sum(a + b) FROM t", [], |row| row.get(0)).unwrap();
        assert_eq!(sum, 8);
    }

    #[test]
    fn newer_store_is_refused_by_name() {
        let connection = Connection::open_in_memory().unwrap();
        apply(&connection, Path::new("some.db"), &[CREATE, WIDEN]).unwrap();
        let error = apply(&connection, Path::new("some.db"), &[CREATE]).unwrap_err().to_string();
        assert!(error.contains("some.db has format version 2"), "{error}");
    }
}
