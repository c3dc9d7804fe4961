//! The rows that say which bucket has the blobs, and under which names.

use std::time::Duration;

use blake3::Hash;
use futures_util::TryStreamExt;
use tokio_postgres::{Client, Row, SimpleQueryMessage, types::Type};

use super::{Database, session::DURABLE};
use crate::{
    lease::Epoch,
    store::{Result, StoreError},
};

/// After this long a connection is taken to be broken.
const PATIENCE: Duration = Duration::from_secs(20);

/// One upload of a blob to the bucket. No two have the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ObjectId {
    pub hash: Hash,
    pub nonce: u64,
}

/// It only ever rises. The values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectState {
    Begun = 1,
    Whole = 2,
    /// No leader will use it again.
    Retired = 3,
}

#[derive(Clone, Copy, Debug)]
pub struct ObjectRow {
    pub id: ObjectId,
    pub size: u64,
    pub state: ObjectState,
}

/// The prefix that a database's blobs are under.
pub struct BucketRow {
    /// Also in the prefix, so that it is known wherever it is copied to.
    pub id: String,
    /// As it was first given.
    pub location: String,
}

/// A connection for these rows, which is made again after a failure. Every call may be repeated.
pub struct ObjectTable {
    database: Database,
    client: Option<Client>,
}

impl ObjectTable {
    pub fn new(database: Database) -> Self {
        Self { database, client: None }
    }

    /// Random, and the same in a replica or a restored backup.
    pub async fn database_id(&mut self) -> Result<u64> {
        let sql = "SELECT id FROM cluster.about";
        let row = self.ask(async |client| client.query_typed_one(sql, &[]).await).await?;
        Ok(row.get::<_, i64>(0) as u64)
    }

    pub async fn bucket(&mut self) -> Result<Option<BucketRow>> {
        let sql = "SELECT id, location FROM cluster.bucket";
        let rows = self.ask(async |client| client.query_typed(sql, &[]).await).await?;
        Ok(rows.first().map(|row| BucketRow { id: row.get(0), location: row.get(1) }))
    }

    /// Does nothing if the database has a bucket already.
    pub async fn name_bucket(&mut self, BucketRow { id, location }: &BucketRow) -> Result<()> {
        let sql =
            "INSERT INTO cluster.bucket (id, location) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        let insert = async |client: &Client| {
            client.query_typed(sql, &[(id, Type::TEXT), (location, Type::TEXT)]).await
        };
        self.ask(insert).await.map(drop)
    }

    pub async fn is_half_migrated(&mut self) -> Result<bool> {
        let sql = "SELECT 1 FROM cluster.migration WHERE source IS NULL";
        Ok(!self.ask(async |client| client.query_typed(sql, &[]).await).await?.is_empty())
    }

    /// All that are not retired, the latest last.
    pub async fn visit(&mut self, mut visit: impl FnMut(ObjectRow)) -> Result<()> {
        let sql =
            "SELECT hash, nonce, size, state FROM cluster.objects WHERE state < 3 ORDER BY since";
        let (client, failed) = (self.database.connect().await?, |error| self.database.error(error));
        let rows = client.query_typed_raw(sql, Vec::<(i64, Type)>::new()).await.map_err(failed)?;
        let mut rows = std::pin::pin!(rows);
        while let Some(row) = rows.try_next().await.map_err(failed)? {
            let is_whole = row.get::<_, i16>(3) == ObjectState::Whole as i16;
            let state = if is_whole { ObjectState::Whole } else { ObjectState::Begun };
            visit(ObjectRow { id: id_in(&row)?, size: row.get::<_, i64>(2) as u64, state });
        }
        Ok(())
    }

    /// Returns false, with nothing written, if a later leader has taken over.
    ///
    /// It is one message, so a leader that freezes cannot leave the lease's row locked.
    pub async fn write(&mut self, epoch: Epoch, rows: &[ObjectRow]) -> Result<bool> {
        let value = |ObjectRow { id, size, state }: &ObjectRow| {
            let (hash, nonce, size) = (id.hash, id.nonce as i64, *size as i64);
            format!("(decode('{hash}', 'hex'), {nonce}, {size}, {})", *state as u8)
        };
        let values = rows.iter().map(value).collect::<Vec<_>>().join(", ");
        let sql = format!(
            "{DURABLE};
             INSERT INTO cluster.objects AS old (hash, nonce, size, state, since)
             SELECT hash, nonce, size, max(state), now()
             FROM (VALUES {values}) AS new (hash, nonce, size, state)
             WHERE EXISTS (SELECT FROM cluster.lease WHERE epoch = {epoch} FOR SHARE)
             GROUP BY hash, nonce, size
             ON CONFLICT (hash, nonce)
             DO UPDATE SET state = greatest(old.state, excluded.state), since = now()"
        );
        let replies = self.ask(async |client| client.simple_query(&sql).await).await?;
        Ok(matches!(replies.last(), Some(SimpleQueryMessage::CommandComplete(1..))))
    }

    /// Up to `limit` objects that were retired at least `age` ago, by the database's clock.
    pub async fn retired(&mut self, age: Duration, limit: usize) -> Result<Vec<ObjectId>> {
        let sql = format!(
            "SELECT hash, nonce FROM cluster.objects
             WHERE state = 3 AND since < now() - interval '{} seconds' LIMIT {limit}",
            age.as_secs()
        );
        self.ask(async |client| client.query_typed(&sql, &[]).await)
            .await?
            .iter()
            .map(id_in)
            .collect()
    }

    /// Of retired objects that have been deleted.
    pub async fn forget(&mut self, ids: &[ObjectId]) -> Result<()> {
        let sql = "DELETE FROM cluster.objects
                   WHERE state = 3 AND (hash, nonce) IN (SELECT * FROM unnest($1, $2))";
        let hashes: Vec<&[u8]> = ids.iter().map(|id| id.hash.as_slice()).collect();
        let nonces: Vec<i64> = ids.iter().map(|id| id.nonce as i64).collect();
        let delete = async |client: &Client| {
            client
                .query_typed(sql, &[(&hashes, Type::BYTEA_ARRAY), (&nonces, Type::INT8_ARRAY)])
                .await
        };
        self.ask(delete).await.map(drop)
    }

    async fn ask<T>(
        &mut self,
        ask: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let client = match self.client.take().filter(|client| !client.is_closed()) {
            Some(client) => client,
            None => self.database.connect().await?,
        };
        let answer = tokio::time::timeout(PATIENCE, ask(&client)).await;
        let answer = answer.map_err(|_| self.database.unavailable("it does not answer"))?;
        let answer = answer.map_err(|error| self.database.error(error))?;
        self.client = Some(client);
        Ok(answer)
    }
}

fn id_in(row: &Row) -> Result<ObjectId> {
    let hash =
        Hash::from_slice(row.get(0)).map_err(|error| StoreError::Record(error.to_string()))?;
    Ok(ObjectId { hash, nonce: row.get::<_, i64>(1) as u64 })
}
