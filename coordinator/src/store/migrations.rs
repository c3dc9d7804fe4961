//! The store's format, as the steps that lead to it. A released step is never edited.

use std::path::Path;

use cluster_proto::ids::JobId;

use super::{
    Result, RowId, StoreError, Tables, identities,
    values::{Row, number},
};

/// Step N takes a store from version N to version N + 1.
const STEPS: &[fn(&Tables) -> Result<()>] = &[first_step, second_step];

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

const SECOND: &str = "
    -- One row, which every commit raises.
    CREATE TABLE commits (count INTEGER NOT NULL);
    INSERT INTO commits VALUES (0);

    -- A task's latest cluster.v1.EarlierAttempt messages.
    CREATE TABLE earlier_attempts (
        key INTEGER NOT NULL,
        position INTEGER NOT NULL,
        attempt BLOB NOT NULL,
        PRIMARY KEY (key, position)
    );

    -- The padding fills the row's first page, so that the environment is only ever on overflow
    -- pages. SQLite leaves no copies of those as it rearranges rows, so they can be erased.
    ALTER TABLE definitions RENAME TO old_definitions;
    CREATE TABLE definitions (job INTEGER PRIMARY KEY, padding BLOB NOT NULL, definition BLOB NOT NULL);
    INSERT INTO definitions SELECT job, zeroblob(4096), definition FROM old_definitions;
    DROP TABLE old_definitions;

    -- A run's cluster.v1.WorkflowPage messages, keyed by job and page.
    CREATE TABLE pages (key INTEGER PRIMARY KEY, page BLOB NOT NULL);
    -- The latest cluster.v1.TaskRecord of each task of any run. It belongs to no job.
    CREATE TABLE task_records (owner TEXT NOT NULL, identity BLOB NOT NULL, record BLOB NOT NULL);
    CREATE UNIQUE INDEX task_records_by_identity ON task_records (owner, identity);

    CREATE INDEX disposable_jobs ON jobs (disposable_since) WHERE disposable_since IS NOT NULL;

    -- Jobs that were cut short kept their inputs in the spool.
    UPDATE holds SET kind = 5 WHERE kind = 1 AND key >> 32 IN (SELECT id FROM jobs WHERE finished);
";

/// What `jobs.stored_bytes` must equal.
pub const STORED_BYTES: &str = "CAST(
      (SELECT total(length(padding) + length(definition)) FROM definitions WHERE job = id)
    + (SELECT total(length(items)) FROM chunks WHERE key BETWEEN id << 32 AND id << 32 | 0xffffffff)
    + (SELECT total(length(inputs)) FROM inputs WHERE key BETWEEN id << 32 AND id << 32 | 0xffffffff)
    + (SELECT total(length(record)) FROM ended WHERE key BETWEEN id << 32 AND id << 32 | 0xffffffff)
    + (SELECT total(length(tasks)) FROM endings WHERE key BETWEEN id << 32 AND id << 32 | 0xffffffff)
    + (SELECT total(length(page)) FROM pages WHERE key BETWEEN id << 32 AND id << 32 | 0xffffffff)
    + (SELECT total(length(attempt)) FROM earlier_attempts
       WHERE key BETWEEN id << 32 AND id << 32 | 0xffffffff)
    + (SELECT total(size) FROM holds
       WHERE kind IN (3, 5) AND key BETWEEN id << 32 AND id << 32 | 0xffffffff)
    AS INTEGER)";

/// The store's version, unless it is too new.
pub fn version(tables: &Tables, path: &Path) -> Result<u32> {
    match tables.pragma("user_version")? as u32 {
        found @ ..=FORMAT_VERSION => Ok(found),
        found => Err(StoreError::TooNew { path: path.to_owned(), found }),
    }
}

/// Brings a store up to date, inside the caller's transaction.
pub fn migrate(tables: &Tables, version: u32) -> Result<()> {
    STEPS[version as usize..].iter().try_for_each(|step| step(tables))?;
    Ok(tables.sqlite().pragma_update(None, "user_version", FORMAT_VERSION)?)
}

fn first_step(tables: &Tables) -> Result<()> {
    tables.sqlite().execute_batch(FIRST)?;
    Ok(tables.sqlite().execute_batch(identities::SCHEMA)?)
}

fn second_step(tables: &Tables) -> Result<()> {
    tables.erasing(|| Ok(tables.sqlite().execute_batch(SECOND)?))?;
    // Blocks kept for a retry were recorded as logs, which agents may no longer read.
    let sql = "SELECT DISTINCT key >> 32 FROM holds WHERE kind = 3";
    for job in tables.rows(sql, [], |row| number(row, 0).map(JobId))? {
        let spec = tables.definition(job).ok().and_then(|definition| definition.spec);
        if spec.is_some_and(|spec| spec.pipe) {
            let sql = "INSERT OR IGNORE INTO holds SELECT key, 5, hash, size FROM holds
                       WHERE kind = 3 AND key = ? AND hash = ?";
            let logs = "SELECT key, hash FROM holds WHERE kind = 3 AND key BETWEEN ? AND ?";
            let read = |row: &Row| Ok((row.get::<RowId>(0)?, row.get::<[u8; 32]>(1)?));
            for (row, hash) in tables.rows(logs, RowId::all(job).into_inner(), read)? {
                if !is_output(tables, row, hash) {
                    tables.execute(sql, (row, hash))?;
                    let sql = "DELETE FROM holds WHERE kind = 3 AND key = ? AND hash = ?";
                    tables.execute(sql, (row, hash))?;
                }
            }
        }
    }
    tables.execute(&format!("UPDATE jobs SET stored_bytes = {STORED_BYTES}"), [])
}

/// Whether a blob is what the task printed, and not also its block.
fn is_output(tables: &Tables, task: RowId, hash: [u8; 32]) -> bool {
    tables
        .ended(task)
        .ok()
        .flatten()
        .is_some_and(|ended| ended.item.stdin.is_none_or(|block| block.hash != hash[..]))
}

#[cfg(test)]
mod tests {
    use cluster_proto::{ids::TaskNumber, pb};
    use prost::Message;

    use super::*;
    use crate::{core::EndedRecord, store::HoldKind};

    #[test]
    fn format_1_blocks_and_inputs_of_finished_jobs_become_kept_inputs_and_are_counted() {
        let tables = Tables::new(rusqlite::Connection::open_in_memory().unwrap());
        first_step(&tables).unwrap();
        let spec = Some(pb::JobSpec { pipe: true, ..Default::default() });
        let definition = pb::JobDefinition { spec, ..Default::default() }.encode_to_vec();
        tables.execute("INSERT INTO jobs VALUES (1, 1, '', '', 1, 0, 0, x'')", []).unwrap();
        tables.execute("INSERT INTO definitions VALUES (1, ?)", [definition]).unwrap();
        let [block, log, shared, unrun] = [1, 2, 3, 4].map(|byte| [byte; 32]);
        let [failed, pending] = [1, 2].map(|task| RowId::of(JobId(1), TaskNumber(task)));
        let stdin = Some(Box::new(pb::Content::from_blob(block.into(), 1 << 20)));
        let ended =
            EndedRecord { item: pb::Item { stdin, ..Default::default() }, ..Default::default() };
        tables
            .execute("INSERT INTO ended VALUES (?, 4, 0, ?)", (failed, ended.encode_to_vec()))
            .unwrap();
        let holds = [
            (failed, 3, block),
            (failed, 3, log),
            (RowId::shared(JobId(1)), 1, shared),
            (pending, 3, unrun),
        ];
        for hold in holds {
            tables.execute("INSERT INTO holds VALUES (?, ?, ?, 1 << 20)", hold).unwrap();
        }

        migrate(&tables, 1).unwrap();
        let held = [HoldKind::Input, HoldKind::Log, HoldKind::KeptInput].map(|kind| {
            let mut hashes = Vec::new();
            tables.visit_holds(kind, |hold| hashes.push(*hold.hash.as_bytes())).unwrap();
            hashes
        });
        assert_eq!(held, [vec![], vec![log], vec![shared, block, unrun]]);
        assert_eq!(tables.stored_bytes().unwrap() >> 20, 4);
    }
}
