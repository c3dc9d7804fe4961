//! Agents' connections: hello and reconciliation, reports, silence and loss.

use std::{collections::BTreeSet, time::Duration};

use cluster_proto::{
    ids::{AttemptId, JobKey},
    limits, pb,
};

use super::{
    Core, NodeRecord, SessionId, Stop, Write,
    job::Phase,
    node::{Challenge, Node, NodeId, Session},
    pools::Profile,
    timers::Timer,
};

/// How long a connected agent has to show that it is alive when another asks for its name.
const CHALLENGE: Duration = Duration::from_secs(2);
/// An answer older than this says nothing about now.
const CHALLENGE_EXPIRY: Duration = Duration::from_secs(20);
/// How long a lost node stays listed.
const REMEMBER_LOST: Duration = Duration::from_secs(7 * 86_400);
const NOTICES_PER_JOB: usize = 20;
const NOTICE_BYTES: usize = 1_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("another agent is running as {0}")]
    NameInUse(String),
    #[error("checking whether the last agent that ran as {0} is still alive")]
    Checking(String),
    #[error("a newer connection has replaced this one")]
    Stale,
    #[error("a node must have from 1 to {} slots", limits::TASKS_PER_NODE)]
    BadCapacity,
}

impl Core {
    /// Takes up a node from the store, before any job. It has a full timeout to come back.
    pub fn adopt_node(&mut self, record: NodeRecord) {
        let lost = record.lost.is_some();
        let id = self.add_node(record);
        let patience = if lost { REMEMBER_LOST } else { self.agent_timeout };
        self.timers.set(Timer::Silence(id), self.now.elapsed + patience);
        if let Some(node) = self.nodes.get_mut(&id).filter(|_| !lost) {
            self.pools.join(id, node);
        }
    }

    /// `removed_jobs` are those of `Hello.kept_jobs` that have been removed.
    pub fn on_hello(
        &mut self,
        session: SessionId,
        hello: pb::Hello,
        removed_jobs: Vec<u64>,
    ) -> Result<(), Refusal> {
        let mut record = NodeRecord {
            name: hello.name,
            process: hello.process,
            version: hello.version,
            capacity: hello.capacity.unwrap_or_default(),
            labels: hello.labels,
            capabilities: hello.capabilities,
            drained: false,
            lost: None,
        };
        let profile = Profile::of(&record);
        if !(1..=limits::TASKS_PER_NODE).contains(&profile.capacity.whole_slots()) {
            return Err(Refusal::BadCapacity);
        }
        let known = self.names.get(&record.name).copied();
        if let Some(id) = known {
            self.admit(id, hello.process, hello.connection)?;
            self.close_session(id);
        }
        let id = known.unwrap_or_else(|| self.add_node(record.clone()));
        let Some(node) = self.nodes.get_mut(&id) else { return Ok(()) };
        if known.is_some() && node.connection == 0 && node.record.lost.is_none() {
            // The fleet is still coming back after a restart, and the rest may be next in line.
            self.listening_since = self.now.elapsed;
        }
        let same_process = node.record.process == record.process;
        record.drained = node.record.drained;
        if known.is_none() || record != node.record {
            self.effects.log.push(format!("node {} joined", record.name));
            self.effects.writes.push(Write::Node(record.clone()));
        }
        (node.record, node.profile) = (record, profile);
        node.connection = hello.connection;
        node.last_heard = self.now.elapsed;
        let orders = node.session.insert(Session::new(session)).outbox.current();
        orders.welcome =
            Some(pb::Welcome { timeout_micros: self.agent_timeout.as_micros() as u64 });
        orders.removed_jobs = removed_jobs;
        self.pools.join(id, node);
        self.with_orders.insert(id);
        self.sessions.insert(session, id);
        self.timers.set(Timer::Silence(id), self.now.elapsed + self.agent_timeout);
        if !same_process {
            // Whatever was wrong with the node may be why its agent was restarted.
            self.end_quarantine(id);
        }
        self.reconcile(
            id,
            hello.inventory.into_iter().map(AttemptId::from).collect(),
            same_process,
        );
        Ok(())
    }

    pub fn on_report(&mut self, session: SessionId, report: pb::Report) {
        let Some(&id) = self.sessions.get(&session) else { return };
        for attempt in report.returned.into_iter().map(AttemptId::from) {
            if self.booking(id, attempt).is_some() {
                self.on_never_started(attempt.job, attempt.task);
            }
        }
        report.started.into_iter().for_each(|attempt| self.on_started(id, attempt.into()));
        for output in report.output {
            if output.attempt.is_some_and(|attempt| self.booking(id, attempt.into()).is_some()) {
                self.effects.output.push(output);
            }
        }
        // Before the results, which may finish the job.
        report.notices.into_iter().for_each(|notice| self.on_notice(id, notice));
        if !report.finished.is_empty()
            && let Some(orders) = self.orders(id)
        {
            orders
                .verdicts()
                .acknowledged
                .extend(report.finished.iter().filter_map(|done| done.attempt));
        }
        for pb::Finished { attempt, result, age_micros } in report.finished {
            let attempt = AttemptId::from(attempt.unwrap_or_default());
            if self.booking(id, attempt).is_some() {
                self.on_result(
                    id,
                    attempt.job,
                    attempt.task,
                    result.unwrap_or_default(),
                    age_micros,
                );
            }
        }
        if report.ping != 0
            && let Some(orders) = self.orders(id)
        {
            orders.current().pong = report.ping;
        }
        self.on_demand(id, report.demand.unwrap_or_default(), report.load);
        if let Some(goodbye) = report.goodbye {
            self.on_goodbye(id, goodbye.forget);
        }
    }

    /// A broken stream moves nothing: the agent has until the timeout to come back.
    pub fn on_disconnected(&mut self, session: SessionId) {
        if let Some(&id) = self.sessions.get(&session) {
            self.close_session(id);
        }
    }

    /// Moves a node's tasks at once, since it will never be let back in.
    pub fn on_evicted(&mut self, name: &str) {
        if let Some(&id) = self.names.get(name) {
            self.lose_node(id, "its certificate was revoked".to_owned(), false);
            self.forget_node(id);
        }
    }

    pub fn on_drain(&mut self, name: &str, drained: bool) {
        let Some(&id) = self.names.get(name) else { return };
        let Some(node) = self.nodes.get_mut(&id) else { return };
        node.record.drained = drained;
        self.effects.writes.push(Write::Node(node.record.clone()));
        if drained {
            self.withdraw(id);
        } else {
            self.end_quarantine(id);
        }
    }

    pub(super) fn on_silence_timer(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get(&id) else { return };
        let due = node.last_heard.max(self.listening_since) + self.agent_timeout;
        if node.record.lost.is_some() {
            self.forget_node(id);
        } else if self.now.elapsed < due {
            self.timers.set(Timer::Silence(id), due);
        } else {
            self.lose_node(id, format!("it did not answer for {:?}", self.agent_timeout), true);
        }
    }

    fn add_node(&mut self, record: NodeRecord) -> NodeId {
        self.next_node += 1;
        let id = NodeId(self.next_node);
        self.names.insert(record.name.clone(), id);
        self.nodes.insert(id, Node::new(record, self.now.elapsed));
        id
    }

    /// Decides whether a connection may take over a known node.
    fn admit(&mut self, id: NodeId, process: u64, connection: u64) -> Result<(), Refusal> {
        let Some(node) = self.nodes.get_mut(&id) else { return Ok(()) };
        if node.record.process == process {
            return if connection < node.connection { Err(Refusal::Stale) } else { Ok(()) };
        }
        let Some(session) = &mut node.session else { return Ok(()) };
        let (now, name) = (self.now.elapsed, node.record.name.clone());
        match session.challenge.filter(|challenge| now - challenge.since < CHALLENGE_EXPIRY) {
            Some(Challenge { answered: true, .. }) => {
                session.challenge = None;
                return Err(Refusal::NameInUse(name));
            }
            Some(Challenge { since, .. }) if now - since >= CHALLENGE => return Ok(()),
            Some(_) => {}
            None => {
                session.challenge = Some(Challenge { since: now, answered: false });
                session.outbox.current().probe = true;
                self.with_orders.insert(id);
            }
        }
        Err(Refusal::Checking(name))
    }

    /// Gives a verdict on every attempt that either side thinks the node has.
    fn reconcile(&mut self, id: NodeId, inventory: BTreeSet<AttemptId>, same_process: bool) {
        let Some(name) = self.nodes.get(&id).map(|node| node.record.name.clone()) else { return };
        for (key, task) in self.held_by(id) {
            let attempt = self.jobs.get(&key).and_then(|job| job.attempt_id(task));
            if attempt.is_some_and(|attempt| inventory.contains(&attempt)) {
                continue;
            }
            if same_process {
                self.on_never_started(key, task);
            } else {
                self.on_attempt_lost(key, task, &format!("the agent on {name} died"), false);
            }
        }
        for attempt in inventory {
            if self.booking(id, attempt).is_some() || self.reclaim(&name, attempt) {
                self.adopt_attempt(id, attempt);
            } else if let Some(orders) = self.orders(id) {
                orders.verdicts().discard.push(attempt.into());
            }
        }
    }

    /// Takes up an attempt that was given up on, if no newer one has been granted.
    fn reclaim(&mut self, node: &str, attempt: AttemptId) -> bool {
        let live = self.jobs.get_mut(&attempt.job).and_then(|job| job.live.get_mut(&attempt.task));
        let Some(record) = live.map(|live| &mut live.record) else { return false };
        if !record.adoptable || record.attempt != attempt.attempt || record.node != node {
            return false;
        }
        (record.adoptable, record.granted) = (false, true);
        record.faults -= 1;
        self.save_live(attempt.job, attempt.task);
        true
    }

    /// Books an attempt as queued until the agent says otherwise, and repeats the orders about it
    /// that the last connection may have lost.
    fn adopt_attempt(&mut self, id: NodeId, attempt: AttemptId) {
        let AttemptId { job: key, task, .. } = attempt;
        self.book(key, task, id, Phase::Waiting);
        let followed = self.is_followed(key, task);
        let (Some(job), Some(node)) = (self.jobs.get(&key), self.nodes.get(&id)) else { return };
        let cancelled = matches!(job.record.stop(), Stop::Cancelled | Stop::HaltedNow)
            || job.live.get(&task).is_some_and(|live| live.record.cancelled);
        let (lending, unwanted) =
            (job.lending.contains_key(&task), !job.is_active() || !node.takes_work());
        if cancelled {
            self.order_cancel(key, task);
        } else if unwanted && !job.spec.wire().broadcast {
            self.recall(key, task, id, None);
        }
        let Some(orders) = self.orders(id) else { return };
        orders.current().follow.extend(followed.then(|| pb::AttemptId::from(attempt)));
        if lending {
            orders.set_lending(attempt, true);
        }
    }

    fn on_started(&mut self, id: NodeId, attempt: AttemptId) {
        if self.booking(id, attempt).is_some() {
            self.book(attempt.job, attempt.task, id, Phase::Started);
            self.effects.changed.push(attempt.job);
        }
    }

    fn on_notice(&mut self, id: NodeId, pb::Notice { job, mut text }: pb::Notice) {
        let key = JobKey(job);
        if !self.nodes.get(&id).is_some_and(|node| node.held.contains_key(&key)) {
            return;
        }
        let Some(record) = self.record_mut(key) else { return };
        text.truncate(text.floor_char_boundary(NOTICE_BYTES));
        if record.notices.len() < NOTICES_PER_JOB && !record.notices.contains(&text) {
            record.notices.push(text);
        }
    }

    fn on_demand(&mut self, id: NodeId, demand: pb::Demand, load: Option<pb::HostLoad>) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        node.last_heard = self.now.elapsed;
        node.load = load.or(node.load);
        let Some(session) = &mut node.session else { return };
        if let Some(challenge) = &mut session.challenge {
            challenge.answered = true;
        }
        for (key, task) in session.set_demand(demand) {
            // It was sent for an idle slot and has not started, so another node may do better.
            let booking = self.jobs.get(&key).and_then(|job| job.live.get(&task)?.booking);
            if booking.is_some_and(|booking| booking.node == id && booking.phase == Phase::Starting)
            {
                self.book(key, task, id, Phase::Waiting);
                self.to_offer.insert(key);
            }
        }
        self.to_fill.insert(id);
    }

    fn on_goodbye(&mut self, id: NodeId, forget: bool) {
        for (key, task) in self.held_by(id) {
            self.on_never_started(key, task);
        }
        if let Some(orders) = self.orders(id) {
            orders.current();
        }
        self.mark_lost(id, "its agent was stopped".to_owned());
        if forget {
            self.forget_node(id);
        }
    }

    fn lose_node(&mut self, id: NodeId, reason: String, may_return: bool) {
        let Some(node) = self.nodes.get(&id) else { return };
        let why = format!("{} was lost: {reason}", node.record.name);
        self.totals.nodes_lost += 1;
        for (key, task) in self.held_by(id) {
            self.on_attempt_lost(key, task, &why, may_return);
        }
        self.mark_lost(id, reason);
    }

    /// For a node that holds nothing.
    fn mark_lost(&mut self, id: NodeId, reason: String) {
        self.close_session(id);
        let Some(node) = self.nodes.get_mut(&id) else { return };
        for (key, _) in node.held.drain() {
            if let Some(job) = self.jobs.get_mut(&key) {
                job.nodes.remove(&id);
            }
        }
        self.pools.leave(id, node);
        self.effects.log.push(format!("node {} left: {reason}", node.record.name));
        node.record.lost = Some(reason);
        self.effects.writes.push(Write::Node(node.record.clone()));
        self.timers.set(Timer::Silence(id), self.now.elapsed + REMEMBER_LOST);
    }

    fn forget_node(&mut self, id: NodeId) {
        let Some(node) = self.nodes.remove(&id) else { return };
        self.names.remove(&node.record.name);
        for timer in [Timer::Silence, Timer::Quarantine, Timer::Isolation] {
            self.timers.clear(timer(id));
        }
        self.effects.writes.push(Write::ForgetNode(node.record.name));
    }

    fn close_session(&mut self, id: NodeId) {
        self.send_orders(id);
        let Some(node) = self.nodes.get_mut(&id) else { return };
        let Some(session) = node.session.take() else { return };
        node.held.values_mut().for_each(|holding| holding.defined = false);
        self.sessions.remove(&session.id);
        self.effects.closed.push(session.id);
        // Nothing can be asked back over a broken stream, and any of it may start meanwhile.
        for (key, task) in self.held_by(id) {
            self.book(key, task, id, Phase::Started);
        }
        self.withdraw(id);
    }
}
