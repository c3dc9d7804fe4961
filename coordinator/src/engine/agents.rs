//! Checks what agents send before the core sees it.

use cluster_proto::{ids::JobKey, pb, spec};
use tonic::Status;

use super::{Engine, Result};
use crate::core::{Refusal, SessionId};

impl Engine {
    pub fn hello(&mut self, session: SessionId, hello: pb::Hello) -> Result<()> {
        let labels = hello.labels.iter().map(|label| ("label", label));
        for (what, name) in labels.chain([("node name", &hello.name)]) {
            spec::check_name(what, name)
                .map_err(|error| Status::invalid_argument(error.to_string()))?;
        }
        let mut removed_jobs = Vec::new();
        for &job in &hello.kept_jobs {
            if self.store.has_tombstone(JobKey(job))? {
                removed_jobs.push(job);
            }
        }
        self.core.on_hello(session, hello, removed_jobs).map_err(|refusal| {
            let message = refusal.to_string();
            match refusal {
                Refusal::NameInUse(_) => Status::already_exists(message).into(),
                Refusal::Checking(_) | Refusal::Stale => Status::unavailable(message).into(),
                Refusal::BadCapacity => Status::invalid_argument(message).into(),
            }
        })
    }
}
