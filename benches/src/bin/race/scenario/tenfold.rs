//! The usual loads beside the same with ten times the partitions, connections or groups. A cost
//! that grows faster than the work shows as a ratio far below 1.

use anyhow::Result;

use crate::load::commit::{self, Commit};
use crate::load::member::{self, Protocol};
use crate::load::produce::{KEYED, Produce, SINGLE, Shape};
use crate::scenario::group::{MEMBERS, PARTITIONS_PER_MEMBER};
use crate::server::Server;
use crate::server::broker::Setup;
use crate::stage::Stage;

pub fn loads(stage: &Stage) -> Result<()> {
    for (side, factor) in [("without", 1), ("with", 10)] {
        let broker = stage.ringlog(Setup::default())?;
        let wider = |shape: Shape| Shape {
            partitions: shape.partitions * factor,
            connections: shape.connections * factor,
            ..shape
        };
        let keyed = Shape { partitions_per_request: KEYED.partitions * factor, ..wider(KEYED) };
        for (name, shape) in [("tenfold.single", wider(SINGLE)), ("tenfold.keyed", keyed)] {
            stage.record_rounds(name, side, &stage.measure(&broker, Produce::new(&broker, shape))?);
        }
        let commits = Commit::new(&broker, commit::GROUPS * factor as usize)?;
        stage.record_rounds("tenfold.commits", side, &stage.measure(&broker, commits)?);

        let members = stage.options.shrunk(MEMBERS * factor as u64);
        let topic = broker.create_topic((members * PARTITIONS_PER_MEMBER) as i32, &[])?;
        let protocols: [(_, Protocol); 2] =
            [("tenfold.classic", member::classic), ("tenfold.consumer", member::consumer)];
        for (name, protocol) in protocols {
            let members_per_cpu_second = || {
                let before = broker.process.cpu_time()?;
                member::settle(&broker, &topic, members as usize, protocol)?;
                Ok(members as f64 / (broker.process.cpu_time()? - before).as_secs_f64())
            };
            stage.machine.sync()?;
            stage.record(name, side, stage.repeat(members_per_cpu_second)?);
        }
    }
    Ok(())
}
