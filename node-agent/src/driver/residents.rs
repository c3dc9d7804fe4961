//! Decides which idle residents must make way for a stage that is about to start.
//!
//! The core counts only running stages, while an idle resident still has its memory and GPUs.

use std::time::Duration;

use cluster_proto::{
    resources::{GPUS, Resources},
    spec::Spec,
};

use crate::core::Launch;

/// One that has been idle for less may only be between two items.
const BETWEEN_ITEMS: Duration = Duration::from_secs(1);

/// What a stage is given, and what a resident keeps from its first one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    pub slot: u32,
    pub gpus: Vec<usize>,
    /// Without those, and without CPUs, which an idle process does not use.
    pub need: Resources,
}

impl Share {
    pub fn of(launch: &Launch, spec: &Spec) -> Self {
        let named = spec.needs()[launch.stage].named.iter().filter(|(name, _)| *name != GPUS);
        let named = named.map(|(name, amount)| (name.clone(), *amount)).collect();
        let need = Resources::new(0, launch.memory_bytes, named);
        Self { slot: launch.slot, gpus: launch.gpus.clone(), need }
    }
}

pub struct IdleResident<'a> {
    pub share: &'a Share,
    pub idle_for: Duration,
    pub is_of_same_job: bool,
}

/// `room` is what running stages and the new one leave. `idle` has the longest idle first, and
/// the answer has one entry for each.
pub fn must_make_way(idle: &[IdleResident], new: &Share, mut room: Resources) -> Vec<bool> {
    let latest_first = idle.iter().rev().map(|IdleResident { share, idle_for, is_of_same_job }| {
        let is_displaced =
            if *is_of_same_job { share.slot == new.slot } else { *idle_for >= BETWEEN_ITEMS };
        let must_go = is_displaced
            || share.gpus.iter().any(|gpu| new.gpus.contains(gpu))
            || !room.covers(&share.need);
        if !must_go {
            room.take(&share.need);
        }
        must_go
    });
    let mut answers: Vec<bool> = latest_first.collect();
    answers.reverse();
    answers
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(bytes: u64) -> Resources {
        Resources::new(0, bytes, Default::default())
    }

    #[test]
    fn one_between_items_goes_only_for_its_gpu_or_its_memory() {
        let share = |gpu| Share { slot: 1, gpus: vec![gpu], need: memory(4) };
        let shares = [share(0), share(1), share(2)];
        let idle = shares.each_ref().map(|share| IdleResident {
            share,
            idle_for: Duration::ZERO,
            is_of_same_job: false,
        });
        assert_eq!(must_make_way(&idle, &share(3), memory(12)), [false, false, false]);
        assert_eq!(must_make_way(&idle, &share(1), memory(12)), [false, true, false]);
        assert_eq!(must_make_way(&idle, &share(3), memory(11)), [true, false, false]);
    }
}
