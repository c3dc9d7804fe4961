//! Counts the blobs in transit, each once however many tasks hold it.

use std::collections::{BTreeMap, HashMap};

use blake3::Hash;
use cluster_proto::ids::JobId;

use crate::store::{Hold, HoldKind, Result, Tables};

/// Inputs and outputs have a budget each, so that neither can crowd out the other.
#[derive(Debug, Default, PartialEq)]
pub struct Budgets {
    pub limit: u64,
    pub inputs: Tally,
    pub outputs: Tally,
    pub undelivered: Tally,
}

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    bytes: u128,
    /// Each blob's size and number of holds.
    blobs: HashMap<Hash, (u64, u64)>,
    /// The sum over each job's holds: those of its shared files (`true`), and those of its tasks.
    jobs: BTreeMap<(JobId, bool), u128>,
}

impl Budgets {
    pub fn load(tables: &Tables, limit: u64) -> Result<Self> {
        let mut budgets = Self { limit, ..Self::default() };
        for kind in [HoldKind::Input, HoldKind::Output, HoldKind::Undelivered] {
            tables.visit_holds(kind, |hold| budgets.add(&hold))?;
        }
        Ok(budgets)
    }

    /// Undelivered outputs are never dropped, and take at most half the budget from those that move.
    pub fn used_by_outputs(&self) -> u64 {
        self.outputs.bytes().saturating_add(self.undelivered.bytes().min(self.limit / 2))
    }

    pub fn add(&mut self, hold: &Hold) {
        let Some(tally) = self.tally(hold.kind) else { return };
        let (_, holds) = tally.blobs.entry(hold.hash).or_insert((hold.size, 0));
        *holds += 1;
        if *holds == 1 {
            tally.bytes += u128::from(hold.size);
        }
        if hold.size > 0 {
            *tally.jobs.entry((hold.row.job(), hold.row.is_shared())).or_default() +=
                u128::from(hold.size);
        }
    }

    pub fn remove(&mut self, hold: &Hold) {
        let Some(tally) = self.tally(hold.kind) else { return };
        let Some((size, holds)) = tally.blobs.get_mut(&hold.hash) else {
            return debug_assert!(false, "{hold:?} was never counted");
        };
        *holds -= 1;
        if *holds == 0 {
            tally.bytes -= u128::from(*size);
            tally.blobs.remove(&hold.hash);
        }
        let part = (hold.row.job(), hold.row.is_shared());
        let left = tally.jobs.remove(&part).unwrap_or(0).saturating_sub(hold.size.into());
        tally.jobs.extend((left > 0).then_some((part, left)));
    }

    fn tally(&mut self, kind: HoldKind) -> Option<&mut Tally> {
        match kind {
            HoldKind::Input => Some(&mut self.inputs),
            HoldKind::Output => Some(&mut self.outputs),
            HoldKind::Undelivered => Some(&mut self.undelivered),
            HoldKind::Log | HoldKind::KeptInput | HoldKind::ReservedLog | HoldKind::Source => None,
        }
    }
}

impl Tally {
    pub fn bytes(&self) -> u64 {
        self.bytes.try_into().unwrap_or(u64::MAX)
    }

    /// What a job's tasks hold, apart from the files that they share.
    pub fn unshared_bytes(&self, job: JobId) -> u64 {
        self.jobs.get(&(job, false)).map_or(0, |bytes| (*bytes).try_into().unwrap_or(u64::MAX))
    }

    pub fn has(&self, hash: Hash) -> bool {
        self.blobs.contains_key(&hash)
    }
}

/// The job that holds most in these tallies together.
pub fn largest_job(tallies: &[&Tally]) -> Option<JobId> {
    let total = |job: &JobId| -> u128 {
        let parts = tallies.iter().flat_map(|tally| tally.jobs.range((*job, false)..=(*job, true)));
        parts.map(|(_, bytes)| bytes).sum()
    };
    tallies.iter().flat_map(|tally| tally.jobs.keys().map(|(job, _)| *job)).max_by_key(total)
}
