//! Fills a database that nobody has used with all the rows of a SQLite store.

use std::fmt::Write;

use blake3::Hash;
use bytes::Bytes;
use futures_util::SinkExt;
use rusqlite::{Connection, types::ValueRef};
use tokio_postgres::{Client, types::Type};

use super::{Database, schema::STORED_BYTES};
use crate::store::{Result, Store, StoreError};

const PIECE_BYTES: usize = 256 << 10;

/// How far a database has come.
#[derive(Debug, PartialEq)]
pub enum Progress {
    /// It may have blobs of a migration that was interrupted, and has no other rows.
    Unused,
    /// With the hash of the store that it was filled from.
    Migrated(Hash),
    /// A coordinator has begun afresh with it.
    Used,
}

pub struct Import {
    database: Database,
}

impl Import {
    pub fn new(database: &Database) -> Self {
        Self { database: database.clone() }
    }

    pub async fn progress(&self) -> Result<Progress> {
        let sql = "SELECT (SELECT source FROM cluster.migration), epoch > 0 FROM cluster.lease";
        let row = self.database.connect().await?.query_typed_one(sql, &[]).await;
        let row = row.map_err(|error| self.database.error(error))?;
        let source = row.get::<_, Option<&[u8]>>(0).and_then(|hash| Hash::from_slice(hash).ok());
        Ok(match source {
            Some(source) => Progress::Migrated(source),
            None if row.get(1) => Progress::Used,
            None => Progress::Unused,
        })
    }

    /// From now until [`Self::finish`], coordinators refuse the database.
    pub async fn begin(&self) -> Result<()> {
        let sql =
            "INSERT INTO cluster.migration SELECT true, NULL FROM cluster.lease WHERE epoch = 0
                   ON CONFLICT DO NOTHING";
        let begun = self.database.connect().await?.batch_execute(sql).await;
        begun.map_err(|error| self.database.error(error))
    }

    /// Writes every row in one transaction, which ends with its connection if this is interrupted.
    pub async fn finish(&self, store: &Store, source: Hash) -> Result<()> {
        let (client, failed) = (self.database.connect().await?, |error| self.database.error(error));
        let begin = "BEGIN;
                     SET LOCAL search_path = cluster;
                     SET LOCAL synchronous_commit = on;
                     SET LOCAL statement_timeout = 0";
        client.batch_execute(begin).await.map_err(failed)?;
        // The lock on the lease keeps out a coordinator that had looked before the migration began.
        let claim = "UPDATE migration SET source = $1
                     WHERE source IS NULL AND EXISTS (SELECT FROM lease WHERE epoch = 0 FOR SHARE)";
        let claimed = client.execute_typed(claim, &[(&source.as_slice(), Type::BYTEA)]).await;
        if claimed.map_err(failed)? == 0 {
            return Err(StoreError::Deposed { database: self.database.to_string() });
        }
        let sqlite = store.tables().sqlite();
        let tables = "SELECT name FROM sqlite_schema
                      WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name != 'commits'";
        for table in names(sqlite, tables)? {
            self.copy(sqlite, &table, &client).await?;
        }
        let commit = format!(
            "UPDATE jobs SET stored_bytes = {STORED_BYTES};
             UPDATE commits SET last_job = {};
             SELECT setval(pg_get_serial_sequence('identities', 'id'), max(id)) FROM identities;
             COMMIT",
            store.last_job_id()
        );
        client.batch_execute(&commit).await.map_err(failed)
    }

    /// Both schemas have the same names, so a table or column that only SQLite has is an error.
    async fn copy(&self, sqlite: &Connection, table: &str, client: &Client) -> Result<()> {
        let failed = |error| self.database.error(error);
        let columns =
            format!("SELECT name FROM pragma_table_info('{table}') WHERE name != 'padding'");
        let columns = names(sqlite, &columns)?;
        let (count, columns) = (columns.len(), columns.join(", "));
        let sink = client.copy_in(&format!("COPY {table} ({columns}) FROM STDIN")).await;
        let mut sink = std::pin::pin!(sink.map_err(failed)?);
        let mut statement = sqlite.prepare(&format!("SELECT {columns} FROM {table}"))?;
        let (mut rows, mut text) = (statement.query([])?, String::new());
        while let Some(row) = rows.next()? {
            for column in 0..count {
                write_value(&mut text, row.get_ref(column)?);
                text.push(if column + 1 == count { '\n' } else { '\t' });
            }
            if text.len() >= PIECE_BYTES {
                sink.send(Bytes::from(std::mem::take(&mut text))).await.map_err(failed)?;
            }
        }
        sink.send(Bytes::from(text)).await.map_err(failed)?;
        sink.finish().await.map(drop).map_err(failed)
    }
}

fn names(sqlite: &Connection, sql: &str) -> Result<Vec<String>> {
    Ok(sqlite.prepare(sql)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// In the text format of `COPY`. PostgreSQL takes 0 and 1 for booleans, and our text is its bytes.
fn write_value(text: &mut String, value: ValueRef) {
    let written = match value {
        ValueRef::Null => write!(text, "\\N"),
        ValueRef::Integer(number) => write!(text, "{number}"),
        ValueRef::Real(number) => write!(text, "{number}"),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            write!(text, "\\\\x{}", hex::encode(bytes))
        }
    };
    written.expect("a string takes anything");
}
