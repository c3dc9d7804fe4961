//! A fleet's members, and the tokens that admit more.
//!
//! These are no part of a turn's batch: they are written in a transaction of their own.

use cluster_proto::{
    pb,
    tls::{PublicKey, TokenHash},
};
use prost::Message;

use super::{
    Result, Store, StoreError,
    values::{Row, blob, message, number},
};

pub(super) const SCHEMA: &str = "
    -- `record` is a cluster.v1.Identity without its state, which depends on the time.
    CREATE TABLE identities (
        id INTEGER PRIMARY KEY,
        key BLOB NOT NULL UNIQUE,
        name TEXT NOT NULL,
        revoked INTEGER NOT NULL,
        record BLOB NOT NULL
    );
    CREATE UNIQUE INDEX identities_by_name ON identities (name) WHERE NOT revoked;

    -- `record` is a cluster.v1.TokenRecord.
    CREATE TABLE tokens (hash BLOB PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
";

#[derive(Clone, Debug)]
pub struct Member {
    pub key: PublicKey,
    pub record: pb::Identity,
}

impl Member {
    pub fn is_revoked(&self) -> bool {
        self.record.revoked_unix_micros != 0
    }
}

impl Store {
    pub fn save_member(&self, member: &Member) -> Result<()> {
        let Member { key, record } = member;
        self.tables.execute(
            "INSERT INTO identities (key, name, revoked, record) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (key) DO UPDATE SET revoked = ?3, record = ?4",
            (&key.0[..], &record.name, member.is_revoked(), record.encode_to_vec()),
        )
    }

    pub fn delete_member(&self, key: PublicKey) -> Result<()> {
        self.tables.execute("DELETE FROM identities WHERE key = ?", [&key.0[..]])
    }

    pub fn member_with_key(&self, key: PublicKey) -> Result<Option<Member>> {
        self.tables.row("SELECT key, record FROM identities WHERE key = ?", [&key.0[..]], member)
    }

    /// The one that is not revoked.
    pub fn member_named(&self, name: &str) -> Result<Option<Member>> {
        self.tables.row(
            "SELECT key, record FROM identities WHERE name = ? AND NOT revoked",
            [name],
            member,
        )
    }

    /// Oldest first, each with the cursor that continues after it.
    pub fn members(&self, cursor: u64, limit: u32) -> Result<Vec<(Member, u64)>> {
        self.tables.rows(
            "SELECT key, record, id FROM identities WHERE id > ? ORDER BY id LIMIT ?",
            (cursor as i64, limit),
            |row| Ok((member(row)?, number(row, 2)?)),
        )
    }

    /// Every key, and whether it is revoked.
    pub fn member_keys(&self) -> Result<Vec<(PublicKey, bool)>> {
        self.tables
            .rows("SELECT key, revoked FROM identities", [], |row| Ok((key(row)?, row.get(1)?)))
    }

    pub fn save_token(&self, hash: TokenHash, record: &pb::TokenRecord) -> Result<()> {
        let row = (&hash.0[..], record.encode_to_vec());
        let sql = "INSERT INTO tokens VALUES (?1, ?2) ON CONFLICT (hash) DO UPDATE SET record = ?2";
        self.tables.execute(sql, row)
    }

    pub fn token(&self, hash: TokenHash) -> Result<Option<pb::TokenRecord>> {
        self.tables
            .row("SELECT record FROM tokens WHERE hash = ?", [&hash.0[..]], |row| message(row, 0))
    }

    pub fn tokens(&self) -> Result<Vec<(TokenHash, pb::TokenRecord)>> {
        self.tables.rows("SELECT hash, record FROM tokens ORDER BY hash", [], |row| {
            let hash = blob(row, 0)?.try_into().map_err(|_| malformed("a token's hash"))?;
            Ok((TokenHash(hash), message(row, 1)?))
        })
    }

    pub fn delete_token(&self, hash: TokenHash) -> Result<()> {
        self.tables.execute("DELETE FROM tokens WHERE hash = ?", [&hash.0[..]])
    }
}

fn member(row: &Row) -> Result<Member> {
    Ok(Member { key: key(row)?, record: message(row, 1)? })
}

fn key(row: &Row) -> Result<PublicKey> {
    PublicKey::from_bytes(blob(row, 0)?).ok_or_else(|| malformed("an identity's key"))
}

fn malformed(what: &str) -> StoreError {
    StoreError::Record(format!("{what} has the wrong length"))
}
