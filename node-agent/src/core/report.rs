//! When to report, and what. While there is work in hand, reports wait briefly so that each travels,
//! and is committed, in batches.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    time::Duration,
};

use cluster_proto::{
    ids::{AttemptId, JobKey},
    limits, pb,
};
use prost::Message;

use super::{Core, Effect, RunId, task::Phase};

const REPORT_DELAY: Duration = Duration::from_millis(15);
const MOST_NOTICES: usize = 256;

/// What the coordinator has yet to be told, apart from results.
#[derive(Default)]
pub struct Unreported {
    pub returned: BTreeSet<AttemptId>,
    pub started: Vec<RunId>,
    pub load: Option<pb::HostLoad>,
    pub grants_seen: u64,
    /// Somebody waits for this, so it is not delayed.
    pub urgent: bool,
    pub probed: bool,
    output: VecDeque<(RunId, Vec<pb::LiveOutput>)>,
    notices: Vec<pb::Notice>,
    out_of_step: Vec<u64>,
    residents_ended: Vec<u64>,
    delayed_since: Option<Duration>,
    /// The last demand sent on this connection.
    demand: Option<pb::Demand>,
    /// The least room since then, which is all that the coordinator can assume.
    least_room: [u64; 3],
}

impl Unreported {
    pub fn begin_connection(&mut self, started: Vec<RunId>) {
        (self.started, self.grants_seen, self.demand) = (started, 0, None);
        self.probed = true;
    }

    pub fn add_notice(&mut self, notice: pb::Notice) {
        if self.notices.len() < MOST_NOTICES {
            self.notices.push(notice);
        }
    }

    pub fn add_out_of_step(&mut self, job: JobKey) {
        self.out_of_step.push(job.0);
        self.urgent = true;
    }

    pub fn add_residents_ended(&mut self, job: JobKey) {
        self.residents_ended.push(job.0);
        self.urgent = true;
    }

    fn is_empty(&self) -> bool {
        self.started.is_empty() && self.output.is_empty() && self.notices.is_empty()
    }

    /// Whether the node can take more than the coordinator knows.
    fn room_grew(&mut self, demand: &pb::Demand) -> bool {
        let (room, least) = (room(demand), self.least_room);
        self.least_room = std::array::from_fn(|part| room[part].min(least[part]));
        room != self.least_room
    }
}

/// Idle CPU, idle named resources such as GPUs, and tasks to prefetch.
fn room(demand: &pb::Demand) -> [u64; 3] {
    let idle = demand.idle.as_ref();
    let named = idle.iter().flat_map(|idle| idle.named.values());
    let named = named.fold(0, |sum: u64, amount| sum.saturating_add(*amount));
    [idle.map_or(0, |idle| idle.microslots), named, demand.prefetch.into()]
}

impl Core {
    pub(super) fn report(&mut self, effects: &mut Vec<Effect>) {
        let demand = self.demand();
        while self.session.can_send() && self.report_is_due(&demand) {
            self.send_report(demand.clone(), effects);
        }
    }

    pub(super) fn report_deadline(&self) -> Option<Duration> {
        let ping = self.session.ping_due_at();
        let due =
            self.unreported.delayed_since.map_or(ping, |since| ping.min(since + REPORT_DELAY));
        self.session.can_send().then_some(due)
    }

    fn report_is_due(&mut self, demand: &pb::Demand) -> bool {
        let results = self.outbox.unsent();
        if results > 0
            || !self.unreported.is_empty()
            || self.unreported.demand.as_ref() != Some(demand)
        {
            self.unreported.delayed_since.get_or_insert(self.now);
        }
        // As many results as queued tasks: half of what was in hand has been used.
        let running_low = results > 0 && results >= self.queued;
        (!self.offers.are_withdrawn() && self.unreported.room_grew(demand))
            || running_low
            || self.unreported.urgent
            || self.unreported.probed
            || self.unreported.load.is_some()
            || !self.unreported.returned.is_empty()
            || self.outbox.has_full_batch()
            || self.goodbye().is_some()
            || self.report_deadline().is_some_and(|deadline| deadline <= self.now)
    }

    fn send_report(&mut self, demand: pb::Demand, effects: &mut Vec<Effect>) {
        let finished = self.outbox.next_batch(self.now);
        let started = mem::take(&mut self.unreported.started);
        let mut report = pb::Report {
            returned: mem::take(&mut self.unreported.returned)
                .into_iter()
                .map(Into::into)
                .collect(),
            started: started.into_iter().filter_map(|run| self.known_attempt(run)).collect(),
            finished,
            output: self.next_output(effects),
            notices: mem::take(&mut self.unreported.notices),
            out_of_step: mem::take(&mut self.unreported.out_of_step),
            residents_ended: mem::take(&mut self.unreported.residents_ended),
            demand: Some(demand.clone()),
            load: self.unreported.load.take(),
            ping: 0,
            goodbye: self.goodbye(),
        };
        // Results are answered anyway, so their pings cost nothing; they also meter the stream.
        let has_bulk = !report.finished.is_empty() || !report.output.is_empty();
        let is_heartbeat = report.load.is_some() || self.session.ping_due_at() <= self.now;
        if mem::take(&mut self.unreported.probed) || has_bulk || is_heartbeat {
            report.ping = self.session.ping(report.encoded_len(), self.now);
        }
        if report.goodbye.is_some() {
            self.session.leave();
        }
        self.unreported.urgent = self.outbox.unsent() > 0;
        self.unreported.delayed_since = None;
        self.unreported.least_room = room(&demand);
        self.unreported.demand = Some(demand);
        let message = Some(pb::agent_message::Message::Report(report));
        effects.push(Effect::Send(pb::AgentMessage { message }));
    }

    /// The attempt of a run that has no result yet and was not discarded.
    fn known_attempt(&self, run: RunId) -> Option<pb::AttemptId> {
        let attempt = self.tasks.get(&run)?.attempt;
        (self.runs.get(&attempt) == Some(&run)).then(|| attempt.into())
    }

    /// Up to a batch of live output. Each task whose output goes out may read more.
    fn next_output(&mut self, effects: &mut Vec<Effect>) -> Vec<pb::LiveOutput> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < limits::BATCH_BYTES
            && let Some((run, pieces)) = self.unreported.output.pop_front()
        {
            let Some(attempt) = self.known_attempt(run) else { continue };
            for piece in pieces {
                bytes += piece.data.len();
                batch.push(pb::LiveOutput { attempt: Some(attempt), ..piece });
            }
            if let Some(follower) = self.tasks.get_mut(&run).and_then(|task| task.follower.as_mut())
            {
                follower.busy = false;
            }
            self.read_output(run, effects);
        }
        batch
    }

    pub(super) fn read_output(&mut self, run: RunId, effects: &mut Vec<Effect>) {
        // A task may end before its last piece is sent.
        let Some(task) = self.tasks.get_mut(&run) else { return };
        if let (Phase::Running(_), Some(follower)) = (&task.phase, &mut task.follower)
            && !mem::replace(&mut follower.busy, true)
        {
            let (stdout_offset, stderr_offset) = (follower.stdout_offset, follower.stderr_offset);
            effects.push(Effect::ReadOutput { run, stdout_offset, stderr_offset });
        }
    }

    pub(super) fn on_output_read(&mut self, run: RunId, pieces: Vec<pb::LiveOutput>) {
        let follower = self.tasks.get_mut(&run).and_then(|task| task.follower.as_mut());
        let Some(follower) = follower else { return };
        for piece in &pieces {
            let offset = match piece.stderr {
                true => &mut follower.stderr_offset,
                false => &mut follower.stdout_offset,
            };
            // Otherwise it answers a read from before a new follower asked for the start.
            if *offset == piece.offset {
                *offset += piece.data.len() as u64;
            }
        }
        self.unreported.output.push_back((run, pieces));
    }
}
