//! What PostgreSQL needs of its own: a connection, a schema, and few round trips.
//!
//! All works through a pooler in transaction mode: no statement has a name, and nothing is set for
//! longer than a transaction.

mod cached_holds;
mod database;
mod import;
mod lease;
mod link;
mod objects;
mod passwords;
mod read_ahead;
pub(super) mod schema;
mod session;
mod tls;
mod together;
mod writes;

pub use self::{
    database::Database,
    import::{Import, Progress},
    lease::LeaseTable,
    objects::{BucketRow, ObjectId, ObjectRow, ObjectState, ObjectTable},
};
pub(super) use self::{read_ahead::Column, session::Session};
