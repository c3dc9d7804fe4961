//! Two coordinators with the real election, clocks that disagree, and one database between them.
//!
//! The one that leads has the world's engine. Never may both have a term, and never may one that is
//! well wait long beside a lease that nobody renews.

use std::{num::NonZeroU64, time::Duration};

use cluster_coordinator::lease::{Election, Epoch, Holder, Lease, LeaseRequest};

use crate::{
    coordinator::Crash,
    millis,
    world::{Step, World},
};

const REPLY_TIME: Duration = Duration::from_secs(1);
/// From the lease's last change. The rest of five seconds is for loading and reconnecting.
const TAKEOVER_TIME: Duration = Duration::from_millis(2_700);

#[derive(Clone, Copy, Debug)]
pub enum HeadFault {
    Kill,
    /// It hands the lease over.
    Stop,
    Freeze,
    CutFromDatabase,
    DatabaseOutage,
}

#[derive(Debug)]
pub enum HeadStep {
    Start,
    /// With the number of its last request, which it gives up if that is unanswered.
    Ask(u64),
    Arrive(u64, Holder, LeaseRequest),
    Reply(u64, Option<Lease>),
    Lapse,
}

#[derive(Default)]
pub struct Heads {
    heads: [Head; 2],
    lease: Lease,
    lease_changed: Duration,
    /// Whose the engine is.
    leader: Option<(usize, Epoch)>,
    pub terms: u32,
}

#[derive(Default)]
struct Head {
    process: Option<(Holder, Election)>,
    clock_rate: f64,
    /// Counts requests and replies, so that each outdates what was awaited before it.
    exchange: u64,
    frozen_until: Duration,
    cut_until: Duration,
    /// When the last of its troubles ends.
    well_from: Duration,
}

impl Head {
    fn clock(&self, now: Duration) -> Duration {
        now.mul_f64(self.clock_rate)
    }

    /// When its clock shows this, or just after.
    fn moment_of(&self, time: Duration) -> Duration {
        time.div_f64(self.clock_rate) + Duration::from_micros(1)
    }

    fn term(&self, now: Duration) -> Option<(Epoch, Duration)> {
        self.process.as_ref()?.1.term(self.clock(now))
    }
}

impl Heads {
    pub fn are_well(&self, now: Duration) -> bool {
        self.heads.iter().all(|head| head.well_from + TAKEOVER_TIME <= now)
    }

    /// What the database does with a request.
    fn perform(&mut self, own: Holder, request: LeaseRequest, now: Duration) -> Option<Lease> {
        let (lease, is_holder) = (&self.lease, self.lease.holder == Some(own));
        self.lease = match request {
            LeaseRequest::Read => return Some(lease.clone()),
            LeaseRequest::Take { epoch, beat } if (epoch, beat) == (lease.epoch, lease.beat) => {
                Lease { epoch: Epoch(epoch.0 + 1), holder: Some(own), ..lease.clone() }
            }
            LeaseRequest::Renew(epoch) if is_holder && epoch == lease.epoch => {
                Lease { beat: lease.beat + 1, ..lease.clone() }
            }
            LeaseRequest::Release if is_holder => Lease { holder: None, ..lease.clone() },
            _ => return None,
        };
        self.lease_changed = now;
        Some(self.lease.clone())
    }
}

impl World {
    /// Before the first step.
    pub fn add_standby(&mut self) {
        let mut heads = Heads::default();
        for (index, head) in heads.heads.iter_mut().enumerate() {
            head.clock_rate = 0.96 + 0.08 * self.rng.f64();
            self.schedule(Duration::ZERO, Step::Head(index, HeadStep::Start));
        }
        self.heads = Some(heads);
    }

    fn heads(&mut self) -> &mut Heads {
        self.heads.as_mut().unwrap()
    }

    fn head(&mut self, index: usize) -> &mut Head {
        &mut self.heads().heads[index]
    }

    pub fn step_head(&mut self, index: usize, step: HeadStep) {
        let (now, frozen_until) = (self.now, self.head(index).frozen_until);
        if now < frozen_until && !matches!(step, HeadStep::Arrive(..)) {
            return self.schedule(frozen_until, Step::Head(index, step));
        }
        self.trace(|| format!("head{index} sees {step:?}"));
        let holder = Holder(NonZeroU64::MIN | self.rng.u64(..));
        let head = self.head(index);
        let (clock, exchange) = (head.clock(now), head.exchange);
        match (step, &mut head.process) {
            (HeadStep::Start, process @ None) => {
                *process = Some((holder, Election::new(holder)));
                self.schedule(now, Step::Head(index, HeadStep::Ask(exchange)));
            }
            (HeadStep::Ask(last), Some((own, election))) if last == exchange => {
                let step = HeadStep::Arrive(exchange + 1, *own, election.request(clock));
                head.exchange += 1;
                self.carry(index, step);
                self.schedule(now + REPLY_TIME, Step::Head(index, HeadStep::Ask(exchange + 1)));
            }
            (HeadStep::Arrive(number, own, request), _) => {
                let reply = self.heads().perform(own, request, now);
                self.carry(index, HeadStep::Reply(number, reply));
            }
            (HeadStep::Reply(number, reply), Some((_, election))) if number == exchange => {
                election.on_reply(clock, reply);
                let next = election.next_request();
                head.exchange += 1;
                let (next, lapse) = (head.moment_of(next), head.term(now).map(|term| term.1));
                let lapse = lapse.map(|until| head.moment_of(until));
                self.schedule(next, Step::Head(index, HeadStep::Ask(exchange + 1)));
                lapse
                    .into_iter()
                    .for_each(|at| self.schedule(at, Step::Head(index, HeadStep::Lapse)));
            }
            _ => {}
        }
        self.follow_the_lease(index);
    }

    /// Between a head and the database. What a cut holds up is lost, or arrives when that ends.
    fn carry(&mut self, index: usize, step: HeadStep) {
        let is_slow = self.is_stormy() && self.rng.u8(..40) == 0;
        let delay = millis(if is_slow { self.rng.u64(..3_000) } else { self.rng.u64(..5) });
        let (now, is_lost) = (self.now, self.rng.bool());
        let head = self.head(index);
        let (is_cut, at) = (now < head.cut_until, now.max(head.cut_until) + delay);
        if is_slow {
            head.well_from = head.well_from.max(at + REPLY_TIME);
        }
        if !(is_cut && is_lost) {
            self.schedule(at, Step::Head(index, step));
        }
    }

    /// Gives the engine to a head that has won, and takes it from one whose term is over.
    fn follow_the_lease(&mut self, index: usize) {
        let now = self.now;
        let Heads { heads, lease, lease_changed, leader, .. } = self.heads();
        let (head, other) = (&heads[index], &heads[1 - index]);
        match head.term(now) {
            Some((epoch, _)) => {
                assert_eq!(other.term(now), None, "both lead");
                assert_eq!(epoch, lease.epoch, "a term has outlasted its epoch");
                if *leader != Some((index, epoch)) {
                    self.depose();
                    self.heads().leader = Some((index, epoch));
                    self.heads().terms += 1;
                    self.start_coordinator();
                }
            }
            None => {
                let waited = now.saturating_sub(head.well_from.max(*lease_changed));
                assert!(waited < TAKEOVER_TIME, "head{index} has left the lease for {waited:?}");
                if leader.is_some_and(|(leader, _)| leader == index) {
                    self.depose();
                }
            }
        }
    }

    /// Whether the leader, if there is any rivalry, may still send.
    pub fn leader_may_speak(&self) -> bool {
        self.heads.as_ref().is_none_or(|Heads { heads, leader, .. }| {
            leader.is_some_and(|(index, epoch)| {
                heads[index].term(self.now).is_some_and(|term| term.0 == epoch)
            })
        })
    }

    /// Members leave a leader that is frozen once they hear of the next.
    fn depose(&mut self) {
        self.heads().leader = None;
        self.coordinator.stalled_until = self.now;
        if let Some(engine) = self.engine.take() {
            self.lose_engine(engine.store);
        }
    }

    /// After a crash in mid-turn.
    pub fn kill_leader(&mut self, downtime: Duration) {
        let (index, _) = self.heads().leader.take().unwrap();
        self.end_head(index, downtime);
    }

    fn end_head(&mut self, index: usize, downtime: Duration) {
        let back = self.now + downtime;
        let head = self.head(index);
        (head.process, head.exchange) = (None, head.exchange + 1);
        head.well_from = head.well_from.max(back);
        self.schedule(back, Step::Head(index, HeadStep::Start));
    }

    /// It strikes the leader, unless `spares_leader`.
    pub fn afflict_head(&mut self, fault: HeadFault, spares_leader: bool, span: Duration) {
        let (end, leader) = (self.now + span, self.heads().leader.map(|(index, _)| index));
        let index = leader.unwrap_or(0) ^ usize::from(spares_leader);
        let leads = leader == Some(index);
        let head = self.head(index);
        head.well_from = head.well_from.max(end + REPLY_TIME);
        match fault {
            HeadFault::Kill if leads => {
                let when = if self.rng.bool() { Crash::BeforeCommit } else { Crash::AfterCommit };
                self.coordinator.crash = Some((when, span));
                return;
            }
            HeadFault::Kill | HeadFault::Stop => {
                if let (HeadFault::Stop, Some((own, _))) = (fault, &head.process) {
                    let release = HeadStep::Arrive(0, *own, LeaseRequest::Release);
                    self.carry(index, release);
                }
                self.end_head(index, span);
                return self.follow_the_lease(index);
            }
            HeadFault::Freeze => head.frozen_until = head.frozen_until.max(end),
            HeadFault::CutFromDatabase => head.cut_until = head.cut_until.max(end),
            HeadFault::DatabaseOutage => {
                self.afflict_head(HeadFault::CutFromDatabase, true, span);
                return self.afflict_head(HeadFault::CutFromDatabase, false, span);
            }
        }
        if leads {
            self.coordinator.stalled_until = self.coordinator.stalled_until.max(end);
        }
    }
}
