//! Blobs in an S3 bucket, so that they outlast the coordinator's host.
//!
//! Each upload makes an object with a new name, and a row in the database that only the leader can
//! write. A blob counts once its row says that it is whole. An object is deleted only after its row
//! has said, for an hour, that it is retired. That is never undone, so a deletion by a leader that
//! froze is right however late it comes, and nothing without a row is ever deleted.

mod chores;
mod objects;
mod outage;

use std::sync::Arc;

use cluster_proto::{
    bucket::{self, Buckets, ObjectName, Problem, SCHEME, Settings},
    tls::Fingerprint,
};
use serde::{Deserialize, Serialize};

pub(crate) use self::objects::Objects;
use crate::store::{BucketRow, Database, ObjectId, ObjectTable, StoreError};

/// What it leaves of a key's 1,024 bytes is enough for the names under it.
const PREFIX_BYTES: usize = 900;

#[derive(Debug, thiserror::Error)]
pub enum BucketError {
    #[error("cannot use {0}")]
    Server(bucket::BucketError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0} has the blobs of another cluster: give --blobs a prefix of its own")]
    OtherCluster(ObjectName),
    #[error(
        "the blobs of {database} are not in {given}: give --blobs {first}, or a copy of all that is there"
    )]
    OtherPrefix { database: String, given: ObjectName, first: String },
    #[error(
        "{prefix} has the blobs of {first}, and {database} is another database, or has been emptied: give --store the cluster's database, or --blobs a new prefix to start with no jobs and members"
    )]
    OtherDatabase { prefix: ObjectName, first: String, database: String },
    #[error("a migration to {0} was interrupted: run `cluster migrate` again, where it was begun")]
    HalfMigrated(String),
    #[error("this coordinator no longer leads")]
    TermEnded,
}

/// Not as a source, which would be printed twice.
impl From<bucket::BucketError> for BucketError {
    fn from(error: bucket::BucketError) -> Self {
        Self::Server(error)
    }
}

impl BucketError {
    /// Whether it is an outage, and not a refusal.
    pub fn may_pass(&self) -> bool {
        use Problem::{ServerFailed, Throttled, Unreachable};
        match self {
            Self::Server(error) => {
                matches!(error.problem, ServerFailed(_) | Throttled(_) | Unreachable(_))
            }
            Self::Store(error) => error.may_pass(),
            Self::TermEnded => true,
            Self::OtherCluster(_)
            | Self::OtherPrefix { .. }
            | Self::OtherDatabase { .. }
            | Self::HalfMigrated(_) => false,
        }
    }
}

/// From `s3://BUCKET/PREFIX`.
pub fn parse_bucket(text: &str) -> Result<ObjectName, String> {
    let name = text.strip_prefix(SCHEME).ok_or("expected s3://BUCKET/PREFIX")?;
    let name = ObjectName::parse(name.as_bytes())?;
    match name.key().len() {
        ..=PREFIX_BYTES => Ok(name),
        _ => Err(format!("a prefix may have at most {PREFIX_BYTES} bytes")),
    }
}

/// A prefix that is known to be this cluster's, and the database that lists its objects.
#[derive(Clone)]
pub struct Bucket {
    server: Arc<Buckets>,
    prefix: ObjectName,
    database: Database,
}

/// The object that says whose a prefix is.
#[derive(Deserialize, Serialize)]
struct Owner {
    cluster: String,
    id: String,
    /// A coordinator with any other database would lead beside the cluster's own.
    database_id: u64,
    /// As it was first given.
    database: String,
}

impl Bucket {
    /// For a coordinator. A prefix that is nobody's becomes this database's, if that has none.
    pub async fn claim(
        database: &Database,
        prefix: ObjectName,
        cluster: Fingerprint,
    ) -> Result<Self, BucketError> {
        if ObjectTable::new(database.clone()).is_half_migrated().await? {
            return Err(BucketError::HalfMigrated(database.to_string()));
        }
        Self::claim_for_migration(database, prefix, cluster).await
    }

    pub(crate) async fn claim_for_migration(
        database: &Database,
        prefix: ObjectName,
        cluster: Fingerprint,
    ) -> Result<Self, BucketError> {
        let server = Arc::new(Buckets::new(Settings::of_job(&Default::default())));
        let bucket = Self { server, prefix: prefix.clone(), database: database.clone() };
        let (mut table, name) = (ObjectTable::new(database.clone()), bucket.owner_name());
        let other_prefix = |row: BucketRow| BucketError::OtherPrefix {
            database: database.to_string(),
            given: prefix.clone(),
            first: row.location,
        };
        // Of two coordinators that start together, one wins each write, and both read it back.
        let (known, database_id) = (table.bucket().await?, table.database_id().await?);
        let text = match (bucket.server.read_small(&name).await?, known) {
            (Some(text), _) => text,
            (None, Some(row)) => return Err(other_prefix(row)),
            (None, None) => {
                let id =
                    format!("{:016x}", random().map_err(|error| Problem::from(error).at(&name))?);
                let (cluster, database) = (cluster.to_string(), database.to_string());
                let owner = toml::to_string(&Owner { cluster, id, database_id, database });
                bucket
                    .server
                    .create_small(&name, owner.expect("TOML has these types").into())
                    .await?;
                bucket.server.read_small(&name).await?.ok_or(Problem::NoObject.at(&name))?
            }
        };
        let owner = str::from_utf8(&text).ok().and_then(|text| toml::from_str::<Owner>(text).ok());
        let Some(owner) = owner.filter(|owner| owner.cluster == cluster.to_string()) else {
            return Err(BucketError::OtherCluster(prefix));
        };
        if owner.database_id != database_id {
            let (first, database) = (owner.database, database.to_string());
            return Err(BucketError::OtherDatabase { prefix, first, database });
        }
        let own = BucketRow { id: owner.id, location: prefix.to_string() };
        table.name_bucket(&own).await?;
        match table.bucket().await? {
            Some(row) if row.id != own.id => Err(other_prefix(row)),
            _ => Ok(bucket),
        }
    }

    fn owner_name(&self) -> ObjectName {
        self.prefix.join("cluster.toml").expect("the prefix leaves room")
    }

    fn name(&self, ObjectId { hash, nonce }: ObjectId) -> ObjectName {
        self.prefix.join(&format!("blobs/{hash}.{nonce:016x}")).expect("the prefix leaves room")
    }
}

fn random() -> std::io::Result<u64> {
    getrandom::u64().map_err(|error| std::io::Error::other(error.to_string()))
}
