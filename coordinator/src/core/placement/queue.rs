//! Which job is next: by priority, then by fair share between users, then between a user's jobs.
//!
//! Jobs of one user with the same requirements form a group, sorted by rank. A node then asks each
//! group once, however many jobs wait in it.
//!
//! A run's steps share one job's turn, and the latest step goes first, so that what earlier ones
//! made is soon used up.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use cluster_proto::{
    ids::{JobId, JobKey},
    pb,
    spec::Spec,
};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::JobPlacement;
use crate::core::{
    jobs::{Job, Role},
    set_member,
};

/// The jobs of a group need the same, so when this many have found no room, the rest would not.
const TRIES_PER_GROUP: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct GroupId(u64);

/// Who has less goes first; between equals, whoever was served longest ago.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Usage {
    share: u64,
    served: u64,
}

/// A ready job's place in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: Reverse<i32>,
    usage: Usage,
    id: JobId,
    step: Reverse<usize>,
    job: JobKey,
}

/// A ready job's place among those of all groups. Less goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueuePosition {
    priority: Reverse<i32>,
    user: Usage,
    rank: Rank,
    group: GroupId,
}

impl QueuePosition {
    pub fn job(&self) -> JobKey {
        self.rank.job
    }

    /// Whether it is ahead by right, and not merely because it is its turn.
    pub fn outranks(&self, other: &Self) -> bool {
        let claim = |of: &Self| (of.priority, of.user.share, of.rank.usage.share);
        claim(self) < claim(other)
    }
}

/// What the queue has on file for one job.
#[derive(Debug)]
pub struct QueueEntry {
    group: GroupId,
    usage: Usage,
    rank: Option<Rank>,
}

impl QueueEntry {
    pub fn is_ready(&self) -> bool {
        self.rank.is_some()
    }

    /// `when` is from [`Queue::tick`].
    pub fn mark_served(&mut self, when: u64) {
        self.usage.served = when;
    }

    /// Where a ready job would stand if neither it nor its owner had ever used anything.
    pub fn foremost_position(&self) -> Option<QueuePosition> {
        let (user, group) = (Usage::default(), self.group);
        let rank = Rank { usage: user, ..self.rank? };
        Some(QueuePosition { priority: rank.priority, user, rank, group })
    }
}

/// The jobs that one node has looked at and could not take.
#[derive(Default)]
pub struct PassedOver {
    jobs: FxHashSet<JobKey>,
    /// For each group, where to go on looking, and how many of its jobs found no room.
    groups: FxHashMap<GroupId, (Option<Rank>, usize)>,
}

impl PassedOver {
    pub fn contains(&self, job: JobKey) -> bool {
        self.jobs.contains(&job)
    }

    /// For a reason of the job's own, such as its `-j`, which says nothing of the rest of its group.
    pub fn add(&mut self, position: QueuePosition) {
        self.jobs.insert(position.job());
        self.groups.entry(position.group).or_default();
    }

    pub fn add_for_lack_of_room(&mut self, position: QueuePosition) {
        self.jobs.insert(position.job());
        self.groups.entry(position.group).or_default().1 += 1;
    }

    fn next_in(&mut self, id: GroupId, group: &Group) -> Option<Rank> {
        let Some((from, without_room)) = self.groups.get_mut(&id) else {
            return group.ready.first().copied();
        };
        let rest =
            group.ready.range((from.map_or(Bound::Unbounded, Bound::Included), Bound::Unbounded));
        let next = *rest.into_iter().find(|rank| !self.jobs.contains(&rank.job))?;
        *from = Some(next);
        (*without_room < TRIES_PER_GROUP).then_some(next)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    owner: String,
    requirements: Vec<u8>,
    /// A step is a group of its own, since it is ranked by its run's usage.
    step: Option<JobKey>,
}

struct Group {
    key: GroupKey,
    jobs: usize,
    ready: BTreeSet<Rank>,
    /// Jobs with tasks that are queued on nodes.
    backlogged: BTreeSet<JobKey>,
}

#[derive(Default)]
pub struct Queue {
    groups: BTreeMap<GroupId, Group>,
    by_key: BTreeMap<GroupKey, GroupId>,
    users: BTreeMap<String, Usage>,
    /// Of all the steps of each run.
    runs: BTreeMap<JobId, Usage>,
    /// Counts groups made and jobs served.
    clock: u64,
}

impl Queue {
    pub fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub fn add(&mut self, job: &Job) -> QueueEntry {
        let owner = &job.record().owner;
        let key = GroupKey {
            owner: owner.clone(),
            requirements: requirements(job.spec()),
            step: job.is_step().then(|| job.key()),
        };
        let unused = GroupId(self.tick());
        let id = *self.by_key.entry(key.clone()).or_insert(unused);
        let group = self.groups.entry(id).or_insert_with(|| Group {
            key,
            jobs: 0,
            ready: BTreeSet::new(),
            backlogged: BTreeSet::new(),
        });
        group.jobs += 1;
        self.users.entry(owner.clone()).or_default();
        QueueEntry { group: id, usage: Usage::default(), rank: None }
    }

    /// For a job that is not ready, and has no tasks on nodes.
    pub fn remove(&mut self, entry: &QueueEntry) {
        let group = self.groups.get_mut(&entry.group).expect("a group lasts while it has jobs");
        group.jobs -= 1;
        if group.jobs == 0 {
            self.by_key.remove(&group.key);
            self.groups.remove(&entry.group);
        }
    }

    /// Files a job whose requirements may have changed. It is not ready until its next update.
    pub fn regroup(&mut self, job: &Job, entry: &mut QueueEntry) {
        let group = self.groups.get_mut(&entry.group).expect("a group lasts while it has jobs");
        if let Some(rank) = entry.rank.take() {
            group.ready.remove(&rank);
        }
        group.backlogged.remove(&job.key());
        self.remove(entry);
        entry.group = self.add(job).group;
    }

    /// Moves a job to the place that its state now gives it.
    pub fn update(&mut self, job: &Job, placed: &mut JobPlacement) {
        let is_ready = placed.is_ready(job);
        let (entry, record) = (&mut placed.entry, job.record());
        let group = self.groups.get_mut(&entry.group).expect("a group lasts while it has jobs");
        let user = self.users.get_mut(&record.owner).expect("a job's owner is on file");
        user.share = user.share - entry.usage.share + placed.share;
        user.served = user.served.max(entry.usage.served);
        let mut step = Reverse(0);
        match job.role() {
            Role::Step { index, .. } => {
                let run = self.runs.entry(record.job_id()).or_default();
                run.share = run.share - entry.usage.share + placed.share;
                run.served = run.served.max(entry.usage.served);
                step = Reverse(*index);
            }
            Role::Run { .. } if record.is_finished() => drop(self.runs.remove(&record.job_id())),
            Role::Run { .. } | Role::Plain => {}
        }
        entry.usage.share = placed.share;
        let priority = Reverse(job.spec().wire().priority);
        let rank = Rank { priority, usage: entry.usage, id: record.job_id(), step, job: job.key() };
        let rank = is_ready.then_some(rank);
        if rank != entry.rank {
            if let Some(old) = std::mem::replace(&mut entry.rank, rank) {
                group.ready.remove(&old);
            }
            group.ready.extend(rank);
        }
        set_member(&mut group.backlogged, job.key(), !placed.queued_on.is_empty());
    }

    /// The best ready job that has not been passed over. `suits` is asked of one job of each group.
    pub fn best(
        &self,
        passed: &mut PassedOver,
        suits: impl Fn(JobKey) -> bool,
    ) -> Option<QueuePosition> {
        let head = |(id, group): (&GroupId, &Group)| {
            let mut rank = passed.next_in(*id, group).filter(|rank| suits(rank.job))?;
            if group.key.step.is_some() {
                rank.usage = self.runs[&rank.id];
            }
            let user = self.users[&group.key.owner];
            Some(QueuePosition { priority: rank.priority, user, rank, group: *id })
        };
        self.groups.iter().filter_map(head).min()
    }

    /// The first few ready jobs of each group.
    pub fn heads(&self) -> impl Iterator<Item = JobKey> {
        self.groups.values().flat_map(|group| group.ready.iter().take(4).map(|rank| rank.job))
    }

    /// Up to `each` jobs of each group that have tasks queued on nodes.
    pub fn backlogged(&self, each: usize) -> impl Iterator<Item = JobKey> {
        self.groups.values().flat_map(move |group| group.backlogged.iter().take(each).copied())
    }
}

impl JobPlacement {
    /// Whether the job has a task that could be granted now.
    pub(super) fn is_ready(&self, job: &Job) -> bool {
        job.is_active() && !self.delayed && !job.is_at_max_running() && job.available() > 0
    }
}

/// Everything that decides where a job can run, in a form that can be compared.
fn requirements(spec: &Spec) -> Vec<u8> {
    let wire = spec.wire();
    let stage = |needs: &pb::Needs| pb::Stage { needs: Some(needs.clone()), ..Default::default() };
    pb::JobSpec {
        stages: spec.needs().iter().map(stage).collect(),
        node_limit: wire.node_limit,
        required_labels: wire.required_labels.clone(),
        nodes: wire.nodes.clone(),
        capabilities: wire.capabilities.clone(),
        broadcast: wire.broadcast,
        ..Default::default()
    }
    .encode_to_vec()
}
