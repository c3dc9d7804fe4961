//! Checks what nodes may fetch from each other, and lets [`crate::copies`] decide the rest.

use cluster_proto::identity::{Caller, Role};
use tonic::Status;

use super::{Engine, Error, Result};
use crate::{
    copies::{Contact, ExchangeId, PeerEvent, RelayTarget, TicketId},
    edge::{BlobName, PeerReport},
    store,
};

impl Engine {
    pub fn open_exchange(&mut self, exchange: ExchangeId, contact: Contact) -> Result<()> {
        if !self.core.describe_node(&contact.name).is_some_and(|node| node.connected) {
            return Err(Status::failed_precondition("the node has no session").into());
        }
        self.copies.on_opened(exchange, contact);
        Ok(())
    }

    pub fn peer_report(
        &mut self,
        exchange: ExchangeId,
        PeerReport(mut event, owner): PeerReport,
    ) -> store::Result<()> {
        let Some(name) = self.copies.name_of(exchange) else { return Ok(()) };
        if let (PeerEvent::Wanted(want), Some(owner)) = (&mut event, owner) {
            // An early read has a source, and is given no ticket.
            if !want.early {
                let caller = Caller::Member { name: name.to_owned(), role: Role::Agent };
                match self.authorise_download(&caller, BlobName { owner, hash: want.hash }) {
                    Ok(()) => {}
                    Err(Error::Refused(_)) => {
                        self.copies.refuse(exchange, want.fetch);
                        return Ok(());
                    }
                    Err(Error::Store(error)) => return Err(error),
                }
            }
            // Other nodes' fetches go by these two, so neither is taken on one node's word.
            let stored = self.ledger.size(want.hash);
            want.size = self.copies.kept_size(want.hash).or(stored).unwrap_or(want.size);
            want.in_spool = stored == Some(want.size);
        }
        self.copies.on_event(exchange, event);
        Ok(())
    }

    /// The caller waits for the bytes of this ticket, from `offset` on.
    pub fn open_relay(&mut self, caller: &Caller, ticket: TicketId, offset: u64) -> Result<()> {
        let name = match (caller, self.copies.relay(ticket)) {
            (Caller::Local, Some((_, RelayTarget::Node(name)))) => name,
            (Caller::Member { name, role: Role::Agent }, _) => name.clone(),
            _ => return Err(no_ticket()),
        };
        self.copies.open_relay(&name, ticket, offset).then_some(()).ok_or_else(no_ticket)
    }

    /// Where the bytes that the caller sends for this ticket should go.
    pub fn authorise_relay(&self, caller: &Caller, ticket: TicketId) -> Result<RelayTarget> {
        let is_source = |source: &str| *caller == Caller::Local || source == caller.name();
        let relay = self.copies.relay(ticket).filter(|(source, _)| is_source(source));
        relay.map(|(_, target)| target).ok_or_else(no_ticket)
    }
}

fn no_ticket() -> Error {
    Status::permission_denied("that ticket is not the caller's, or has ended").into()
}
