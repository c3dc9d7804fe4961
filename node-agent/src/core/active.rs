//! The jobs that have tasks here. A node may know thousands more, which no decision should visit.

use std::collections::BTreeSet;

use cluster_proto::{ids::JobKey, spec::Spec};

#[derive(Default)]
pub struct ActiveJobs {
    pub all: BTreeSet<JobKey>,
    /// Of those, the ones that need no slot.
    pub broadcasts: BTreeSet<JobKey>,
    pub with_data: BTreeSet<JobKey>,
}

impl ActiveJobs {
    pub fn insert(&mut self, key: JobKey, spec: &Spec) {
        self.all.insert(key);
        self.broadcasts.extend(spec.wire().broadcast.then_some(key));
        self.with_data.extend(spec.moves_data().then_some(key));
    }

    pub fn remove(&mut self, key: JobKey) {
        for keys in [&mut self.all, &mut self.broadcasts, &mut self.with_data] {
            keys.remove(&key);
        }
    }

    pub fn only(&self) -> Option<&JobKey> {
        self.all.first().filter(|_| self.all.len() == 1)
    }
}
