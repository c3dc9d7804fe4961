//! The orders for one node in one turn.

use cluster_proto::{
    ids::{AttemptId, JobKey},
    limits, pb,
};
use prost::Message;

/// More than the grant and definition of any job but a run, so older agents get every grant whole.
const WHOLE_GRANT_BYTES: usize = limits::MESSAGE_BYTES - 2 * limits::BATCH_BYTES;

/// An agent reads a message's fields in a fixed order. An order that must follow one in a later
/// field, such as a recall after a grant, therefore starts a new message.
#[derive(Debug, Default)]
pub struct Outbox {
    messages: Vec<pb::Orders>,
    last_field: Option<Field>,
    bytes: usize,
}

/// In the order that agents read them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Field {
    /// Acknowledgements, discards, cancellations and recalls, whose order does not matter.
    Verdicts,
    Forget,
    Grants,
    Lend,
    StopLending,
}

impl Outbox {
    /// For orders that do not depend on any other.
    pub fn current(&mut self) -> &mut pb::Orders {
        self.message(self.last_field.unwrap_or(Field::Verdicts))
    }

    /// For acknowledgements, discards, cancellations and recalls.
    pub fn verdicts(&mut self) -> &mut pb::Orders {
        self.message(Field::Verdicts)
    }

    pub fn forget(&mut self, job: JobKey) {
        self.message(Field::Forget).forget_jobs.push(job.0);
    }

    pub fn define(&mut self, definition: pb::JobDefinition) {
        if self.bytes >= limits::BATCH_BYTES {
            self.last_field = None;
        }
        let bytes = definition.encoded_len();
        self.message(Field::Grants).jobs.push(definition);
        self.bytes += bytes;
    }

    /// Returns the size of what was added.
    pub fn grant(&mut self, definition: Option<pb::JobDefinition>, mut grant: pb::Grant) -> usize {
        let bytes = definition.as_ref().map_or(0, Message::encoded_len) + grant.encoded_len();
        if bytes > WHOLE_GRANT_BYTES {
            self.send_ahead(std::mem::take(&mut grant.inputs));
        }
        if self.bytes >= limits::BATCH_BYTES {
            self.last_field = None;
        }
        let orders = self.message(Field::Grants);
        orders.jobs.extend(definition);
        orders.grants.push(grant);
        self.bytes += bytes;
        bytes
    }

    pub fn set_lending(&mut self, attempt: AttemptId, lending: bool) {
        if lending {
            self.message(Field::Lend).lend.push(attempt.into());
        } else {
            self.message(Field::StopLending).stop_lending.push(attempt.into());
        }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = pb::Orders> + use<> {
        std::mem::take(self).messages.into_iter()
    }

    fn send_ahead(&mut self, inputs: Vec<pb::File>) {
        self.last_field = None;
        for file in inputs {
            let bytes = file.encoded_len();
            self.message(Field::Grants).inputs_ahead.push(file);
            self.bytes += bytes;
            self.last_field.take_if(|_| self.bytes >= limits::BATCH_BYTES);
        }
        self.last_field = None;
    }

    fn message(&mut self, field: Field) -> &mut pb::Orders {
        if self.last_field.replace(field).is_none_or(|last| last > field) {
            self.messages.reserve_exact(1);
            self.messages.push(pb::Orders::default());
            self.bytes = 0;
        }
        let last = self.messages.len() - 1;
        &mut self.messages[last]
    }
}
