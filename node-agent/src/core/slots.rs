//! What running stages hold of the node: resources, slot numbers and GPUs.

use std::{cmp::Reverse, collections::BinaryHeap};

use cluster_proto::resources::{GPUS, Resources};

pub struct Slots {
    capacity: Resources,
    /// Can exceed the capacity for a while, after a task takes back what it lent.
    pub used: Resources,
    pub numbers: Numbers,
    /// How many stages have each GPU. More than one only if it was lent.
    gpu_users: Vec<u32>,
}

impl Slots {
    pub fn new(capacity: Resources) -> Self {
        Self {
            used: Resources::default(),
            numbers: Numbers::default(),
            gpu_users: vec![0; capacity.amount(GPUS) as usize],
            capacity,
        }
    }

    pub fn count(&self) -> u32 {
        self.capacity.whole_slots()
    }

    pub fn free(&self) -> Resources {
        let mut free = self.capacity.clone();
        free.take(&self.used);
        free
    }

    /// The least used GPUs, as many as `need` names.
    pub fn choose_gpus(&self, need: &Resources) -> Vec<usize> {
        let wanted = need.amount(GPUS) as usize;
        if wanted == 0 {
            return Vec::new();
        }
        let mut gpus: Vec<usize> = (0..self.gpu_users.len()).collect();
        gpus.sort_by_key(|&gpu| self.gpu_users[gpu]);
        gpus.truncate(wanted);
        gpus
    }

    pub fn hold(&mut self, need: &Resources, gpus: &[usize]) {
        self.used.add(need);
        gpus.iter().for_each(|&gpu| self.gpu_users[gpu] += 1);
    }

    pub fn release(&mut self, need: &Resources, gpus: &[usize]) {
        self.used.take(need);
        gpus.iter().for_each(|&gpu| self.gpu_users[gpu] -= 1);
    }
}

/// Hands out the lowest number from 1 that is not in use.
#[derive(Default)]
pub struct Numbers {
    highest: u32,
    free: BinaryHeap<Reverse<u32>>,
}

impl Numbers {
    pub fn take(&mut self) -> u32 {
        if let Some(Reverse(number)) = self.free.pop() {
            return number;
        }
        self.highest += 1;
        self.highest
    }

    pub fn give_back(&mut self, number: u32) {
        self.free.push(Reverse(number));
    }
}
