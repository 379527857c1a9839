//! The usual loads beside the same with ten times the partitions, connections or groups. A cost
//! that grows faster than the work shows as a ratio far below 1.

use anyhow::Result;

use crate::load::commit::{self, Commit};
use crate::load::member::{self, Protocol};
use crate::load::produce::{KEYED, Produce, SINGLE, Shape};
use crate::scenario::group::{MEMBERS, PARTITIONS_PER_MEMBER};
use crate::server::Server;
use crate::server::broker::Setup;
use crate::stage::{Entrant, Stage};

pub fn loads(stage: &Stage) -> Result<()> {
    let (usual, tenfold) = (stage.ringlog(Setup::default())?, stage.ringlog(Setup::default())?);
    let sides = [("without", &usual, 1), ("with", &tenfold, 10)];
    let wider = |shape: Shape, factor| Shape {
        partitions: shape.partitions * factor,
        connections: shape.connections * factor,
        ..shape
    };
    let mut single = sides.map(|(side, broker, factor)| {
        Entrant::new(side, broker, Produce::new(broker, wider(SINGLE, factor)))
    });
    stage.race("tenfold.single", &mut single)?;
    let mut keyed = sides.map(|(side, broker, factor)| {
        let partitions_per_request = KEYED.partitions * factor;
        let shape = Shape { partitions_per_request, ..wider(KEYED, factor) };
        Entrant::new(side, broker, Produce::new(broker, shape))
    });
    stage.race("tenfold.keyed", &mut keyed)?;
    let commits = sides.into_iter().map(|(side, broker, factor)| {
        Ok(Entrant::new(side, broker, Commit::new(broker, commit::GROUPS * factor as usize)?))
    });
    stage.race("tenfold.commits", &mut commits.collect::<Result<Vec<_>>>()?)?;

    for (side, broker, factor) in sides {
        let members = stage.options.shrunk(MEMBERS * factor as u64);
        let topic = broker.create_topic((members * PARTITIONS_PER_MEMBER) as i32, &[])?;
        let protocols: [(_, Protocol); 2] =
            [("tenfold.classic", member::classic), ("tenfold.consumer", member::consumer)];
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
