//! Makes many separate reads in one round trip.
//!
//! They are first rehearsed: each query is noted, and fails. All are then sent at once, and their
//! rows wait for the real reads, until anything is written.

use std::collections::{HashMap, HashSet};

use tokio_postgres::Row;

use super::{Session, link::Statement};
use crate::store::Result;

#[derive(Default)]
pub struct Together {
    /// There only in a rehearsal.
    noted: Option<HashSet<Statement>>,
    answers: HashMap<Statement, Vec<Row>>,
}

pub enum Lookup {
    Answered(Vec<Row>),
    Noted,
    Unknown(Statement),
}

impl Together {
    pub fn look_up(&mut self, query: Statement) -> Lookup {
        match (self.answers.get(&query), &mut self.noted) {
            (Some(rows), _) => Lookup::Answered(rows.clone()),
            (None, Some(noted)) => {
                noted.insert(query);
                Lookup::Noted
            }
            (None, None) => Lookup::Unknown(query),
        }
    }
}

impl Session {
    /// Each rehearsal takes a round trip, and can use what those before it have read.
    pub fn read_together(&self, rehearsals: &[&dyn Fn()]) -> Result<()> {
        self.together.take();
        for rehearse in rehearsals {
            self.together.borrow_mut().noted = Some(HashSet::new());
            rehearse();
            let queries =
                Vec::from_iter(self.together.borrow_mut().noted.take().into_iter().flatten());
            if !queries.is_empty() {
                let answers = self.read_all(&queries)?;
                self.together.borrow_mut().answers.extend(queries.into_iter().zip(answers));
            }
        }
        Ok(())
    }
}
