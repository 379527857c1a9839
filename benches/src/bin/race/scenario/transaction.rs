//! Transactions: the cost of a small one, from its first record to its last marker.

use anyhow::Result;

use crate::load::transaction::Transact;
use crate::server::broker::Broker;
use crate::stage::{Entrant, Stage};

pub fn small<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    Ok(Entrant::of(broker, Transact::new(broker)?))
}
