//! Amounts of CPU, memory and named resources, and their arithmetic.

use std::collections::BTreeMap;

use crate::pb;

/// One slot, in the unit that CPU is counted in.
pub const SLOT: u64 = 1_000_000;
/// The named resource whose units are devices in `CUDA_VISIBLE_DEVICES`.
pub const GPUS: &str = "gpus";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources {
    pub microslots: u64,
    pub memory_bytes: u64,
    /// Holds no zeros, so that equal amounts compare equal.
    named: BTreeMap<String, u64>,
}

impl Resources {
    pub fn new(microslots: u64, memory_bytes: u64, mut named: BTreeMap<String, u64>) -> Self {
        named.retain(|_, amount| *amount > 0);
        Self { microslots, memory_bytes, named }
    }

    pub fn whole_slots(&self) -> u32 {
        u32::try_from(self.microslots / SLOT).unwrap_or(u32::MAX)
    }

    pub fn cpus_only(&self) -> Self {
        Self { microslots: self.microslots, ..Self::default() }
    }

    pub fn named(&self) -> &BTreeMap<String, u64> {
        &self.named
    }

    pub fn amount(&self, name: &str) -> u64 {
        self.named.get(name).copied().unwrap_or(0)
    }

    pub fn covers(&self, need: &Self) -> bool {
        self.microslots >= need.microslots
            && self.memory_bytes >= need.memory_bytes
            && need.named.iter().all(|(name, amount)| self.amount(name) >= *amount)
    }

    /// Whether both have some of the same resource.
    pub fn overlaps(&self, other: &Self) -> bool {
        (self.microslots > 0 && other.microslots > 0)
            || (self.memory_bytes > 0 && other.memory_bytes > 0)
            || other.named.keys().any(|name| self.named.contains_key(name))
    }

    pub fn add(&mut self, other: &Self) {
        self.microslots = self.microslots.saturating_add(other.microslots);
        self.memory_bytes = self.memory_bytes.saturating_add(other.memory_bytes);
        for (name, amount) in &other.named {
            let sum = self.amount(name).saturating_add(*amount);
            self.named.insert(name.clone(), sum);
        }
    }

    /// Subtracts as much of each resource as there is.
    pub fn take(&mut self, other: &Self) {
        self.microslots = self.microslots.saturating_sub(other.microslots);
        self.memory_bytes = self.memory_bytes.saturating_sub(other.memory_bytes);
        if !other.named.is_empty() {
            self.named.retain(|name, amount| {
                *amount = amount.saturating_sub(other.amount(name));
                *amount > 0
            });
        }
    }
}

impl From<pb::Resources> for Resources {
    fn from(wire: pb::Resources) -> Self {
        Self::new(wire.microslots, wire.memory_bytes, wire.named)
    }
}

impl From<Resources> for pb::Resources {
    fn from(Resources { microslots, memory_bytes, named }: Resources) -> Self {
        Self { microslots, memory_bytes, named }
    }
}
