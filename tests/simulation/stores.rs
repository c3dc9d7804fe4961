//! The store of a simulated coordinator: SQLite in memory or, with `TEST_STORE=postgres`, PostgreSQL.

use cluster_coordinator::{
    lease::{Epoch, Term},
    store::Store,
};
use cluster_proto::tls::Fingerprint;
use tokio::runtime;

use crate::harness::postgres::{PostgresServer, is_postgres_wanted};

/// An empty one, and the server that must outlive it.
pub fn open() -> (Store, Option<PostgresServer>) {
    if !is_postgres_wanted() {
        return (Store::in_memory().unwrap(), None);
    }
    let server = PostgresServer::start();
    let database = server.database(&server.url());
    let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(database.prepare(Fingerprint::of(b"simulated"))).unwrap();
    (Store::open_postgres(&database, Term::unopposed(Epoch(1))).unwrap(), Some(server))
}
