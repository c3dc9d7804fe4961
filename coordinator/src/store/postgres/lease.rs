//! The lease's row and the list of coordinators, on a connection of their own.
//!
//! Each request is one statement, so a coordinator that freezes leaves nothing locked.

use std::num::NonZeroU64;

use cluster_proto::pb;
use tokio_postgres::{
    Client, Error, Row,
    types::{ToSql, Type},
};

use super::Database;
use crate::{
    lease::{Epoch, Holder, Lease, LeaseRequest},
    store::Result,
};

const READ: &str = "SELECT epoch, beat, holder, address FROM cluster.lease";
/// With the time in it, an epoch is higher even than those that a restored backup has forgotten.
const TAKE: &str = "
    UPDATE cluster.lease
    SET epoch = greatest(epoch + 1, extract(epoch FROM now())::bigint), holder = $1, address = $2
    WHERE epoch = $3 AND beat = $4
    RETURNING epoch, beat, holder, address";
const RENEW: &str = "
    UPDATE cluster.lease SET beat = beat + 1 WHERE holder = $1 AND epoch = $2
    RETURNING epoch, beat, holder, address";
const RELEASE: &str = "
    UPDATE cluster.lease SET holder = 0, address = '' WHERE holder = $1
    RETURNING epoch, beat, holder, address";

const CHECK_IN: &str = "
    INSERT INTO cluster.coordinators (address, version, seen, has_stopped)
    VALUES ($1, $2, now(), $3)
    ON CONFLICT (address) DO UPDATE SET version = $2, seen = now(), has_stopped = $3";
/// Only the database's clock is used, and no decision rests on it.
const COORDINATORS: &str = "
    SELECT address, version, has_stopped OR seen < now() - interval '5 seconds'
    FROM cluster.coordinators WHERE seen > now() - interval '1 day' OR address = $1 ORDER BY address";

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub struct LeaseTable {
    database: Database,
    client: Client,
}

impl LeaseTable {
    pub async fn connect(database: &Database) -> Result<Self> {
        Ok(Self { client: database.connect().await?, database: database.clone() })
    }

    pub async fn perform(
        &self,
        request: LeaseRequest,
        own: Holder,
        address: &str,
    ) -> Result<Option<Lease>> {
        let own = own.0.get() as i64;
        let holder: Parameter = (&own, Type::INT8);
        let mut rows = match request {
            LeaseRequest::Read => self.rows(READ, &[], lease).await,
            LeaseRequest::Take { epoch, beat } => {
                let (epoch, beat) = (epoch.0 as i64, beat as i64);
                let parameters: [Parameter; 4] =
                    [holder, (&address, Type::TEXT), (&epoch, Type::INT8), (&beat, Type::INT8)];
                self.rows(TAKE, &parameters, lease).await
            }
            LeaseRequest::Renew(epoch) => {
                self.rows(RENEW, &[holder, (&(epoch.0 as i64), Type::INT8)], lease).await
            }
            LeaseRequest::Release => self.rows(RELEASE, &[holder], lease).await,
        }?;
        Ok(rows.pop())
    }

    /// Notes that the coordinator at `address` is there, or has stopped.
    pub async fn check_in(&self, address: &str, has_stopped: bool) -> Result<()> {
        let version = cluster_proto::VERSION;
        let parameters: [Parameter; 3] =
            [(&address, Type::TEXT), (&version, Type::TEXT), (&has_stopped, Type::BOOL)];
        self.rows(CHECK_IN, &parameters, |_| Ok(())).await.map(drop)
    }

    /// One that has been away for a day is left out, unless it has the fleet's address: tokens
    /// would then name it again.
    pub async fn coordinators(&self, fleets_address: &str) -> Result<Vec<pb::Coordinator>> {
        let coordinator = |row: &Row| {
            let (address, version, is_away) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
            Ok(pb::Coordinator { address, version, is_away })
        };
        self.rows(COORDINATORS, &[(&fleets_address, Type::TEXT)], coordinator).await
    }

    async fn rows<T>(
        &self,
        sql: &str,
        parameters: &[Parameter<'_>],
        read: impl Fn(&Row) -> Result<T, Error>,
    ) -> Result<Vec<T>> {
        let rows = self.client.query_typed(sql, parameters).await;
        let read: Result<_, Error> = rows.and_then(|rows| rows.iter().map(read).collect());
        read.map_err(|error| self.database.error(error))
    }
}

fn lease(row: &Row) -> Result<Lease, Error> {
    let number = |column: usize| row.try_get::<_, i64>(column).map(|number| number as u64);
    Ok(Lease {
        epoch: Epoch(number(0)?),
        beat: number(1)?,
        holder: NonZeroU64::new(number(2)?).map(Holder),
        address: row.try_get(3)?,
    })
}
