//! What running stages occupy of the node: resources, slot numbers and GPUs.

use std::collections::BTreeSet;

use cluster_proto::resources::{GPUS, Resources};

pub struct Slots {
    capacity: Resources,
    /// Can exceed the capacity for a while, after a task takes back what it lent.
    pub used: Resources,
    pub numbers: Numbers,
    /// Running stages, apart from those that lend their slots.
    pub stages: usize,
    gpu_in_use: Vec<bool>,
}

impl Slots {
    pub fn new(capacity: Resources) -> Self {
        Self {
            used: Resources::default(),
            numbers: Numbers::default(),
            stages: 0,
            gpu_in_use: vec![false; capacity.amount(GPUS) as usize],
            capacity,
        }
    }

    pub fn grow_to(&mut self, capacity: Resources) {
        self.gpu_in_use.resize(capacity.amount(GPUS) as usize, false);
        self.capacity = capacity;
    }

    pub fn count(&self) -> u32 {
        self.capacity.whole_slots()
    }

    pub fn free(&self) -> Resources {
        let mut free = self.capacity.clone();
        free.take(&self.used);
        free
    }

    /// Free GPUs, as many as `need` names.
    pub fn choose_gpus(&self, need: &Resources) -> Vec<usize> {
        let free = (0..self.gpu_in_use.len()).filter(|&gpu| !self.gpu_in_use[gpu]);
        free.take(need.amount(GPUS) as usize).collect()
    }

    pub fn occupy(&mut self, need: &Resources, gpus: &[usize]) {
        self.used.add(need);
        self.stages += 1;
        gpus.iter().for_each(|&gpu| self.gpu_in_use[gpu] = true);
    }

    pub fn release(&mut self, need: &Resources, gpus: &[usize]) {
        self.used.take(need);
        self.stages -= 1;
        gpus.iter().for_each(|&gpu| self.gpu_in_use[gpu] = false);
    }
}

/// Hands out the lowest number from 1 that is not in use.
#[derive(Default)]
pub struct Numbers {
    highest: u32,
    free: BTreeSet<u32>,
}

impl Numbers {
    pub fn with_taken(taken: &[u32]) -> Self {
        let highest = taken.iter().copied().max().unwrap_or(0);
        let free = (1..highest).filter(|number| !taken.contains(number));
        Self { highest, free: free.collect() }
    }

    pub fn lowest(&self) -> u32 {
        self.free.first().copied().unwrap_or(self.highest + 1)
    }

    /// The lowest, or one that has been given back.
    pub fn take(&mut self, number: u32) {
        self.free.remove(&number);
        self.highest = self.highest.max(number);
    }

    pub fn give_back(&mut self, number: u32) {
        self.free.insert(number);
    }
}
