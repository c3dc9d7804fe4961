//! One connection, driven by the thread that waits for it, with many statements to a round trip.

use std::{
    fmt::Write,
    future::poll_fn,
    pin::Pin,
    task::{Poll, ready},
};

use futures_util::future::maybe_done;
use tokio::runtime::{self, Runtime};
use tokio_postgres::{
    Client, Row,
    error::SqlState,
    types::{ToSql, Type},
};

use super::{Database, schema::FENCED};
use crate::{
    lease::Term,
    store::{Result, StoreError, values::Value},
};

#[derive(PartialEq, Eq, Hash)]
pub enum Statement {
    /// Several that have no values, and whose rows are of no use.
    Script(String),
    Query {
        sql: String,
        values: Vec<Value>,
    },
}

impl Statement {
    /// `sql` marks its values as SQLite does: `?`, or `?1`.
    pub fn new(sql: &str, values: Vec<Value>) -> Self {
        let mut parts = sql.split('?');
        let mut sql = parts.next().unwrap_or_default().to_owned();
        for (part, number) in parts.zip(1..) {
            match part.starts_with(|next: char| next.is_ascii_digit()) {
                true => write!(sql, "${part}"),
                false => write!(sql, "${number}{part}"),
            }
            .expect("a string grows");
        }
        Self::Query { sql, values }
    }

    async fn run(&self, client: &Client) -> Result<Vec<Row>, tokio_postgres::Error> {
        match self {
            Self::Script(sql) => client.batch_execute(sql).await.map(|()| Vec::new()),
            Self::Query { sql, values } => {
                client.query_typed(sql, &Vec::from_iter(values.iter().map(typed))).await
            }
        }
    }
}

/// To drop it closes the connection, and so rolls back what was not committed.
pub struct Link {
    client: Client,
    runtime: OwnRuntime,
    database: Database,
    term: Term,
}

impl Link {
    pub fn connect(database: &Database, term: &Term) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = OwnRuntime(Some(runtime.map_err(|error| database.unavailable(error))?));
        let client = runtime.wait_for(database, term, database.connect())?;
        Ok(Self { client, runtime, database: database.clone(), term: term.clone() })
    }

    /// Returns the rows of the last that is no script.
    pub fn run(&self, statements: &[&Statement]) -> Result<Vec<Row>> {
        Ok(self.run_all(statements)?.pop().unwrap_or_default())
    }

    /// Sends them all before it waits for any. Returns the rows of each that is no script.
    pub fn run_all(&self, statements: &[&Statement]) -> Result<Vec<Vec<Row>>> {
        let mut calls: Vec<_> =
            statements.iter().map(|it| maybe_done(Box::pin(it.run(&self.client)))).collect();
        let (mut is_sent, mut answered, mut rows) = (false, 0, Vec::new());
        let all = poll_fn(|context| {
            // A statement is sent when it is first polled, and its answer comes in that order.
            if !std::mem::replace(&mut is_sent, true) {
                calls.iter_mut().for_each(|call| _ = Pin::new(call).poll(context));
            }
            while let Some(mut call) = calls.get_mut(answered).map(Pin::new) {
                ready!(call.as_mut().poll(context));
                match (call.take_output().expect("it is ready"), statements[answered]) {
                    (Err(error), _) => return Poll::Ready(Err(self.error(error))),
                    (Ok(found), Statement::Query { .. }) => rows.push(found),
                    (Ok(_), Statement::Script(_)) => {}
                }
                answered += 1;
            }
            Poll::Ready(Ok(()))
        });
        self.runtime.wait_for(&self.database, &self.term, all)?;
        Ok(rows)
    }

    fn error(&self, error: tokio_postgres::Error) -> StoreError {
        match error.code() {
            // The next connection finds out why.
            Some(code) if code.code() == FENCED => {
                self.database.unavailable("a commit was refused")
            }
            // What is left of a connection that was cut may hold the lock for hours. Whoever begins
            // the next term ends it.
            Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                self.term.end();
                self.database.error(error)
            }
            _ => self.database.error(error),
        }
    }
}

/// Unlike a plain one, it may be dropped inside another.
struct OwnRuntime(Option<Runtime>);

impl OwnRuntime {
    fn wait_for<T>(
        &self,
        database: &Database,
        term: &Term,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.0.as_ref().expect("only a drop takes it").block_on(async {
            tokio::select! {
                biased;
                () = term.ended() => Err(database.unavailable("this coordinator no longer leads")),
                done = work => done,
            }
        })
    }
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn typed(value: &Value) -> (&(dyn ToSql + Sync), Type) {
    match value {
        Value::Number(number) => (number, Type::INT8),
        Value::Flag(flag) => (flag, Type::BOOL),
        Value::Blob(bytes) => (bytes, Type::BYTEA),
        Value::Numbers(numbers) => (numbers, Type::INT8_ARRAY),
        Value::Flags(flags) => (flags, Type::BOOL_ARRAY),
        Value::Blobs(blobs) => (blobs, Type::BYTEA_ARRAY),
    }
}
