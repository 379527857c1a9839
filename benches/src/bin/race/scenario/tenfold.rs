//! The usual loads beside the same with ten times the partitions, connections or groups. A cost
//! that grows faster than the work shows as a ratio far below 1.

use anyhow::Result;

use crate::load::commit::{self, Commit};
use crate::load::member::{self, Protocol};
use crate::load::produce::Produce;
use crate::load::shape::{self, KEYED, SINGLE};
use crate::scenario::group::{MEMBERS, PARTITIONS_PER_MEMBER};
use crate::server::Server;
use crate::server::broker::Setup;
use crate::stage::{Entrant, Stage};

pub fn loads(stage: &Stage) -> Result<()> {
    let (usual, tenfold) = (stage.ringlog(Setup::default())?, stage.ringlog(Setup::default())?);
    let sides = [("without", &usual, 1), ("with", &tenfold, 10)];
    for (name, settings) in [("tenfold.single", SINGLE), ("tenfold.keyed", KEYED)] {
        let workload = shape::of(&[settings])?;
        let mut entrants = sides.map(|(side, broker, factor)| {
            let mut wider = workload.clone();
            wider.partitions *= factor;
            wider.producers *= factor;
            if workload.partitions_per_request == workload.partitions {
                wider.partitions_per_request = wider.partitions;
            }
            Entrant::new(side, broker, Produce::new(broker, &wider))
        });
        stage.race(name, &mut entrants)?;
    }
    let commits = sides.into_iter().map(|(side, broker, factor)| {
        Ok(Entrant::new(side, broker, Commit::new(broker, commit::GROUPS * factor as usize)?))
    });
    stage.race("tenfold.commits", &mut commits.collect::<Result<Vec<_>>>()?)?;

    for (side, broker, factor) in sides {
        let members = stage.options.shrunk(MEMBERS * factor as u64);
        let topic = broker.create_topic((members * PARTITIONS_PER_MEMBER) as i32, &[])?;
        let protocols =
            [("tenfold.classic", Protocol::Classic), ("tenfold.consumer", Protocol::Consumer)];
        for (name, protocol) in protocols {
            let members_per_cpu_second = || {
                let before = broker.process.cpu_time()?;
                member::settle(broker, &topic, members as usize, protocol)?;
                Ok(members as f64 / (broker.process.cpu_time()? - before).as_secs_f64())
            };
            stage.machine.sync()?;
            stage.record(name, side, stage.repeat(members_per_cpu_second)?);
        }
    }
    Ok(())
}
