//! Claims the inputs of tasks that are still far from their turn, so that no output replaces one.

use std::sync::Arc;

use cluster_proto::{ids::JobKey, pb, transfer::blocking};

use super::{
    list_pending,
    record::{Record, cannot_record},
    scan::Scanner,
};
use crate::{client::Client, error::Result};

#[derive(Default)]
pub(super) struct Lookahead {
    /// Tasks up to this one have their inputs claimed.
    through: u64,
}

impl Lookahead {
    /// Covers the tasks that the job has gained since the last call. It reads no file.
    pub(super) async fn claim(
        &mut self,
        client: &Client,
        job: &pb::Job,
        record: &Arc<Record>,
        mut scanner: Scanner,
    ) -> Result<Scanner> {
        self.through = self.through.max(job.provided);
        let total = job.tasks.map_or(0, |tasks| tasks.total);
        let mut more = scanner.guards_inputs() && self.through < total;
        while more {
            let page = list_pending(client, JobKey(job.key), self.through).await?;
            let last = page.tasks.last().map_or(0, |task| task.number);
            self.through = last.max(if page.more { page.after_task } else { total });
            more = page.more;
            let record = record.clone();
            let claim = move || {
                let layouts = page.tasks.iter().flat_map(|task| record.layout(task));
                scanner.claim_inputs(layouts).map(|()| scanner)
            };
            scanner = blocking(claim).await.map_err(cannot_record)?;
        }
        Ok(scanner)
    }
}
