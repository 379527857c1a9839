//! Tells a producer's EndTxn from a delayed copy of its last one, when the producer keeps its epoch and both look alike.
//!
//! A client repeats a request only after it has given up the connection of the first, so a copy always comes on a
//! connection that is older than the transaction and has had no part in it. A request on such a connection is answered
//! with an error on which clients retry. If it comes again, somebody is still listening there.

use ringlog_protocol::ErrorCode;

use super::Coordinator;
use super::trust::{ClientConnection, Trusted};
use crate::state::{Phase, Producer};

impl Coordinator {
    /// Notes that `sender` has added partitions to the id's transaction.
    pub fn trust(&mut self, id: &str, sender: ClientConnection) {
        if let Some(slot) = self.slots.get_mut(id).filter(|slot| slot.trusted != Trusted::All) {
            slot.trusted = Trusted::Only(sender);
        }
    }

    /// For before an [`end`](Self::end) that keeps the epoch.
    pub fn check_sender(
        &mut self,
        id: &str,
        producer: Producer,
        sender: ClientConnection,
    ) -> Result<(), ErrorCode> {
        let Some(slot) = self.slots.get(id) else { return Ok(()) };
        let transaction = &slot.transaction;
        let would_end = transaction.phase == Phase::Ongoing && transaction.producer == producer;
        let is_fresh = sender.opened_ms > transaction.started_ms
            || [Trusted::All, Trusted::Only(sender)].contains(&slot.trusted);
        if is_fresh || !would_end {
            return Ok(());
        }
        self.trust(id, sender);
        Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
    }
}
