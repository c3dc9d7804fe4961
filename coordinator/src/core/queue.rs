//! Which job is next: by priority, then by fair share between users, then between a user's jobs.
//!
//! Jobs of one user with the same requirements share a lane, sorted by rank. A node then asks each
//! lane once, however many jobs wait in it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use cluster_proto::{ids::JobKey, pb, spec::Spec};
use prost::Message;

use super::{job::Job, pools::set_member};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneId(u64);

/// Who has less goes first; between equals, whoever was served longest ago.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Usage {
    share: u64,
    served: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: Reverse<i32>,
    usage: Usage,
    id: u64,
    job: JobKey,
}

/// A ready job's place among those of all lanes. Less goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    priority: Reverse<i32>,
    user: Usage,
    rank: Rank,
    pub lane: LaneId,
}

impl Standing {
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
pub struct Seat {
    lane: LaneId,
    usage: Usage,
    rank: Option<Rank>,
}

impl Seat {
    pub fn is_ready(&self) -> bool {
        self.rank.is_some()
    }

    /// Where a ready job would stand if neither it nor its owner had ever held anything.
    pub fn foremost_standing(&self) -> Option<Standing> {
        let rank = Rank { usage: Usage::default(), ..self.rank? };
        Some(Standing { priority: rank.priority, user: Usage::default(), rank, lane: self.lane })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct LaneKey {
    owner: String,
    requirements: Vec<u8>,
}

struct Lane {
    key: LaneKey,
    jobs: usize,
    ready: BTreeSet<Rank>,
    /// Jobs with tasks that are queued on nodes.
    backlogged: BTreeSet<JobKey>,
}

#[derive(Default)]
pub struct Queue {
    lanes: BTreeMap<LaneId, Lane>,
    by_key: BTreeMap<LaneKey, LaneId>,
    users: BTreeMap<String, Usage>,
    /// Counts lanes made and jobs served.
    clock: u64,
}

impl Queue {
    pub fn seat(&mut self, owner: &str, spec: &Spec) -> Seat {
        let key = LaneKey { owner: owner.to_owned(), requirements: requirements(spec) };
        self.clock += 1;
        let id = *self.by_key.entry(key.clone()).or_insert(LaneId(self.clock));
        let lane = self.lanes.entry(id).or_insert_with(|| Lane {
            key,
            jobs: 0,
            ready: BTreeSet::new(),
            backlogged: BTreeSet::new(),
        });
        lane.jobs += 1;
        self.users.entry(owner.to_owned()).or_default();
        Seat { lane: id, usage: Usage::default(), rank: None }
    }

    /// Gives up the seat of a job that is not ready and holds nothing.
    pub fn unseat(&mut self, seat: &Seat) {
        let Some(lane) = self.lanes.get_mut(&seat.lane) else { return };
        lane.jobs -= 1;
        if lane.jobs == 0 {
            self.by_key.remove(&lane.key);
            self.lanes.remove(&seat.lane);
        }
    }

    pub fn mark_served(&mut self, job: &mut Job) {
        self.clock += 1;
        job.seat.usage.served = self.clock;
    }

    /// Moves a job to the place that its state now gives it.
    pub fn update(&mut self, job: &mut Job) {
        let (key, ready) = (job.record.job_key(), job.is_ready());
        let seat = &mut job.seat;
        let Some(lane) = self.lanes.get_mut(&seat.lane) else { return };
        if let Some(user) = self.users.get_mut(&job.record.owner) {
            user.share = user.share - seat.usage.share + job.share;
            user.served = user.served.max(seat.usage.served);
        }
        seat.usage.share = job.share;
        let priority = Reverse(job.spec.wire().priority);
        let rank =
            ready.then_some(Rank { priority, usage: seat.usage, id: job.record.id, job: key });
        if rank != seat.rank {
            if let Some(old) = std::mem::replace(&mut seat.rank, rank) {
                lane.ready.remove(&old);
            }
            lane.ready.extend(rank);
        }
        set_member(&mut lane.backlogged, key, !job.waiting_on.is_empty());
    }

    /// The best ready job that has not been passed over. `suits` is asked of one job of each lane.
    pub fn best(&self, passed: &[Standing], suits: impl Fn(JobKey) -> bool) -> Option<Standing> {
        // The jobs of a lane need the same, so when several have been passed over the rest would be.
        const TRIES_PER_LANE: usize = 8;
        let head = |(id, lane): (&LaneId, &Lane)| {
            let passed_here = || passed.iter().filter(|standing| standing.lane == *id);
            let is_new = |rank: &&Rank| passed_here().all(|standing| standing.job() != rank.job);
            let rank = *lane.ready.iter().find(is_new)?;
            let user = *self.users.get(&lane.key.owner)?;
            (passed_here().count() < TRIES_PER_LANE && suits(rank.job)).then_some(Standing {
                priority: rank.priority,
                user,
                rank,
                lane: *id,
            })
        };
        self.lanes.iter().filter_map(head).min()
    }

    /// The first few ready jobs of each lane.
    pub fn heads(&self) -> impl Iterator<Item = JobKey> {
        self.lanes.values().flat_map(|lane| lane.ready.iter().take(4).map(|rank| rank.job))
    }

    /// For each lane, its jobs that have tasks queued on nodes.
    pub fn backlogged(&self) -> impl Iterator<Item = &BTreeSet<JobKey>> {
        self.lanes.values().map(|lane| &lane.backlogged)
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
