//! Nodes joining, reconnecting, falling silent and being forgotten.

use std::time::Duration;

use cluster_proto::{limits, pb, resources::Resources};

use super::{Node, NodeId, Nodes, Profile, Session, node_mut, session::Challenge};
use crate::core::{NodeRecord, SessionId, Turn, Write, timers::Timer};

/// How long a connected agent has to show that it is alive when another asks for its name.
const CHALLENGE: Duration = Duration::from_secs(2);
/// An answer older than this says nothing about now.
const CHALLENGE_EXPIRY: Duration = Duration::from_secs(20);
/// How long a lost node stays listed, unless it is drained.
const REMEMBER_LOST: Duration = Duration::from_secs(7 * 86_400);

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

/// What a node's silence so far amounts to.
pub enum Silence {
    Bearable,
    Lost,
    LongGone,
}

impl Nodes {
    pub fn add(&mut self, record: NodeRecord, turn: &mut Turn) -> NodeId {
        self.added += 1;
        let id = NodeId(self.added);
        self.by_name.insert(record.name.clone(), id);
        let node = self.by_id.entry(id).or_insert(Node::new(record, turn.now.elapsed));
        if node.is_lost() {
            turn.set_timer(Timer::Silence(id), REMEMBER_LOST);
        } else {
            turn.set_timer(Timer::Silence(id), turn.agent_timeout);
            self.pools.join(id, node);
        }
        id
    }

    /// Decides whether an agent may connect. Returns the known node that it takes over, if any.
    pub fn admit(&mut self, hello: &pb::Hello, turn: &Turn) -> Result<Option<NodeId>, Refusal> {
        let slots = Resources::from(hello.capacity.clone().unwrap_or_default()).whole_slots();
        if !(1..=limits::TASKS_PER_NODE).contains(&slots) {
            return Err(Refusal::BadCapacity);
        }
        let Some(id) = self.named(&hello.name) else { return Ok(None) };
        if self[id].record.process == hello.process {
            let is_stale = hello.connection < self[id].connection;
            return if is_stale { Err(Refusal::Stale) } else { Ok(Some(id)) };
        }
        let Some(session) = self.session(id) else { return Ok(Some(id)) };
        let (now, name) = (turn.now.elapsed, hello.name.clone());
        match session.challenge.filter(|challenge| now - challenge.since < CHALLENGE_EXPIRY) {
            Some(Challenge { answered: true, .. }) => {
                session.challenge = None;
                return Err(Refusal::NameInUse(name));
            }
            Some(Challenge { since, .. }) if now - since >= CHALLENGE => return Ok(Some(id)),
            Some(_) => {}
            None => {
                session.challenge = Some(Challenge { since: now, answered: false });
                session.outbox.current().probe = true;
            }
        }
        Err(Refusal::Checking(name))
    }

    /// Welcomes an agent that was admitted, and whose node has no connection.
    pub fn connect(
        &mut self,
        session: SessionId,
        hello: pb::Hello,
        removed_jobs: Vec<u64>,
        turn: &mut Turn,
    ) -> NodeId {
        let known = self.named(&hello.name);
        let record = NodeRecord {
            name: hello.name,
            process: hello.process,
            version: hello.version,
            capacity: hello.capacity.unwrap_or_default(),
            labels: hello.labels,
            capabilities: hello.capabilities,
            drained: known.is_some_and(|id| self[id].record.drained),
            lost: None,
        };
        let id = known.unwrap_or_else(|| self.add(record.clone(), turn));
        let node = node_mut(&mut self.by_id, id);
        if known.is_some() && node.connection == 0 && !node.is_lost() {
            // The fleet is still coming back after a restart, and the rest may be next in line.
            turn.listening_since = turn.now.elapsed;
        }
        if known.is_none() || record != node.record {
            turn.effects.log.push(format!("node {} joined", record.name));
            turn.effects.writes.push(Write::Node(record.clone().into()));
        }
        (node.profile, node.record) = (Profile::of(&record), record);
        node.connection = hello.connection;
        node.last_heard = turn.now.elapsed;
        let orders = node.session.insert(Session::new(session)).outbox.current();
        orders.welcome =
            Some(pb::Welcome { timeout_micros: turn.agent_timeout.as_micros() as u64 });
        orders.removed_jobs = removed_jobs;
        self.pools.join(id, node);
        self.with_orders.insert(id);
        self.by_session.insert(session, id);
        turn.set_timer(Timer::Silence(id), turn.agent_timeout);
        id
    }

    /// Sends a node's last orders and ends its stream. Returns whether it had one.
    pub fn disconnect(&mut self, id: NodeId, turn: &mut Turn) -> bool {
        let Some(mut session) = node_mut(&mut self.by_id, id).session.take() else { return false };
        session.send_orders(turn);
        self.by_session.remove(&session.id);
        turn.effects.closed.push(session.id);
        true
    }

    pub fn judge_silence(&self, id: NodeId, turn: &mut Turn) -> Silence {
        let node = &self[id];
        let due = node.last_heard.max(turn.listening_since) + turn.agent_timeout;
        if node.is_lost() && node.record.drained {
            // Forgotten, it would come back undrained.
            turn.set_timer(Timer::Silence(id), REMEMBER_LOST);
        } else if node.is_lost() {
            return Silence::LongGone;
        } else if turn.now.elapsed < due {
            turn.timers.set(Timer::Silence(id), due);
        } else {
            return Silence::Lost;
        }
        Silence::Bearable
    }

    pub fn mark_lost(&mut self, id: NodeId, reason: String, turn: &mut Turn) {
        let node = node_mut(&mut self.by_id, id);
        self.pools.leave(id, node);
        turn.effects.log.push(format!("node {} left: {reason}", node.name()));
        node.record.lost = Some(reason);
        turn.effects.writes.push(Write::Node(node.record.clone().into()));
        turn.set_timer(Timer::Silence(id), REMEMBER_LOST);
    }

    /// Forgets a lost node.
    pub fn remove(&mut self, id: NodeId, turn: &mut Turn) {
        let node = self.by_id.remove(&id).expect("a node is forgotten once");
        self.by_name.remove(node.name());
        for timer in [Timer::Silence, Timer::Quarantine] {
            turn.timers.clear(timer(id));
        }
        turn.effects.writes.push(Write::ForgetNode(node.record.name));
    }
}
