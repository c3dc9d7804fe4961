//! Claims the inputs of tasks that are still far from their turn, so that no output replaces one.

use std::sync::Arc;

use cluster_proto::{pb, transfer::blocking};

use super::pending::PendingItems;
use crate::{Client, Error, Result, inputs::Scanner, record::Record};

pub struct Lookahead {
    /// Tasks up to this one have their inputs claimed.
    through: u64,
    pending: PendingItems,
}

impl Lookahead {
    pub fn new(record: &Arc<Record>) -> Self {
        Self { through: 0, pending: PendingItems::new(record) }
    }

    /// Covers the tasks that the job has gained since the last call. It reads no file.
    pub async fn claim(
        &mut self,
        client: &Client,
        job: &pb::Job,
        record: &Arc<Record>,
        mut scanner: Scanner,
    ) -> Result<Scanner> {
        self.through = self.through.max(job.provided);
        let total = job.tasks.map_or(0, |tasks| tasks.total);
        while scanner.guards_inputs() && self.through < total {
            let page = self.pending.page(client, job, self.through).await?;
            self.through = page.through;
            let record = record.clone();
            let claim = move || {
                let layouts = page.tasks.iter().flat_map(|task| record.layout(task));
                scanner.claim_inputs(layouts).map(|()| scanner)
            };
            scanner = blocking(claim).await.map_err(Error::RecordUnwritable)?;
        }
        Ok(scanner)
    }
}
