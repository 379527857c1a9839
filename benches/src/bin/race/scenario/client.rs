//! Real clients: what an application costs the broker, and what a client library itself costs.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use crate::load::application::{Application, BUSY, Traffic};
use crate::load::java::Java;
use crate::load::library::{Consuming, LOG, Library, PARTITIONS, Producing};
use crate::load::produce::Feed;
use crate::load::{Load, repeat_for, shape};
use crate::server::broker::{Broker, Setup};
use crate::stage::{Entrant, Stage};

pub fn application<'a>(stage: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    /// A default round then has one background flush of all partitions, and not one or none by chance.
    const ROUND_LENGTHS: u32 = 5;
    let application = warm_application(stage, broker, BUSY)?.with_rounds_longer_by(ROUND_LENGTHS);
    Ok(Entrant::of(broker, application).metered())
}

/// All the entrants of a scenario share one JVM, which ends with the last of them.
pub(super) fn warm_application<'a>(
    stage: &Stage,
    broker: &'a Broker,
    traffic: Traffic,
) -> Result<Application<'a>> {
    const WARM_UP: Duration = Duration::from_secs(2);
    if let Some(java) = stage.java.borrow().upgrade() {
        return Application::open(java, broker, traffic);
    }
    let java = Rc::new(Java::lean()?);
    stage.java.replace(Rc::downgrade(&java));
    let mut application = Application::open(java, broker, traffic)?;
    application.run(WARM_UP.min(stage.options.warm_up))?;
    Ok(application)
}

pub fn produce(stage: &Stage) -> Result<()> {
    let broker = stage.ringlog(Setup::default())?;
    let libraries = libraries()?;
    let loads = libraries.each_ref().map(|library| Producing::new(library, &broker));
    race_libraries(stage, "client-produce", &broker, loads)
}

pub fn consume(stage: &Stage) -> Result<()> {
    const LOG_BYTES: u64 = 128 << 20;
    let broker = stage.ringlog(Setup::default())?;
    let libraries = libraries()?;
    let feed =
        &Feed::fill(&broker, &shape::across(PARTITIONS, LOG)?, stage.options.shrunk(LOG_BYTES))?;
    let loads = libraries.each_ref().map(|library| Consuming { library, server: &broker, feed });
    race_libraries(stage, "client-consume", &broker, loads)
}

fn libraries() -> Result<[Library; 2]> {
    Ok([Library::Java(Java::optimizing()?), Library::Ringlog])
}

fn race_libraries(
    stage: &Stage,
    name: &str,
    broker: &Broker,
    [mut java, ringlog]: [impl Load; 2],
) -> Result<()> {
    /// The compilers share the one core with the client.
    const WARM_UP: Duration = Duration::from_secs(15);
    repeat_for(WARM_UP.min(stage.options.warm_up), || {
        Ok(stage.round(broker, &mut java, false)?.units)
    })?;
    let mut sides = [Entrant::new("java", broker, java), Entrant::new("ringlog", broker, ringlog)];
    stage.race(name, &mut sides).map(drop)
}
