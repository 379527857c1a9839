//! Consumer groups: the cost of a commit, and the time for a large group to settle.

use anyhow::Result;

use crate::load::commit::{Commit, GROUPS};
use crate::load::member::{self, Protocol};
use crate::server::Server;
use crate::server::broker::Broker;
use crate::stage::{Entrant, Stage};

pub(super) const MEMBERS: u64 = 100;
pub(super) const PARTITIONS_PER_MEMBER: u64 = 10;

pub fn commits<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    Ok(Entrant::of(broker, Commit::new(broker, GROUPS)?))
}

pub fn settle(stage: &Stage, broker: &Broker) -> Result<()> {
    let members = stage.options.shrunk(MEMBERS);
    let topic = broker.create_topic((members * PARTITIONS_PER_MEMBER) as i32, &[])?;
    let protocols = [
        ("group-settle.classic", Protocol::Classic),
        ("group-settle.consumer", Protocol::Consumer),
    ];
    for (name, protocol) in protocols {
        let milliseconds = || {
            Ok(member::settle(broker, &topic, members as usize, protocol)?.as_secs_f64() * 1000.0)
        };
        stage.warm(broker, || milliseconds().map(f64::recip))?;
        stage.record(name, broker.contender().name(), stage.repeat(milliseconds)?);
    }
    // The topic stays, since deleting it is slow.
    Ok(())
}
