//! Transactions: the cost of a small one, from its first record to its last marker.

use anyhow::Result;

use crate::load::transaction::Transact;
use crate::server::broker::Broker;
use crate::stage::Stage;

pub fn small(stage: &Stage, broker: &Broker) -> Result<()> {
    stage.race("transactions", broker, Transact::new(broker)?)
}
