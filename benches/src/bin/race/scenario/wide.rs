//! A topic of 2,000 partitions: its metadata, and a fetch session in which one of them is written.

use anyhow::Result;

use crate::load::metadata::Metadata;
use crate::load::serial::Serial;
use crate::load::session::Session;
use crate::server::Topic;
use crate::server::broker::{Broker, Setup};
use crate::stage::{Entrant, Stage};

const PARTITIONS: u64 = 2000;

fn topic(stage: &Stage, broker: &Broker) -> Result<Topic> {
    let topic = broker.shared_topic(stage.options.shrunk(PARTITIONS) as i32)?;
    stage.machine.sync()?;
    Ok(topic)
}

pub(super) fn whole_session(stage: &Stage, broker: &Broker) -> Result<Serial<'static, Session>> {
    let topic = topic(stage, broker)?;
    let partitions = topic.partitions;
    Session::open(broker, topic, partitions)
}

fn session_of_one(broker: &Broker) -> Result<Serial<'static, Session>> {
    Session::open(broker, broker.shared_topic(1)?, 1)
}

pub fn session<'a>(stage: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    Ok(Entrant::of(broker, whole_session(stage, broker)?))
}

pub fn narrow_session<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    Ok(Entrant::of(broker, session_of_one(broker)?))
}

/// The two sessions take turns on one broker.
pub fn session_cost(stage: &Stage) -> Result<()> {
    let broker = stage.ringlog(Setup::default())?;
    let without = Entrant::new("without", &broker, session_of_one(&broker)?);
    let with = Entrant::new("with", &broker, whole_session(stage, &broker)?);
    stage.race("session-cost", &mut [without, with]).map(drop)
}

pub fn metadata<'a>(stage: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    Ok(Entrant::of(broker, Metadata::start(broker, topic(stage, broker)?)?))
}
