//! Finds room for a lookup test's logs: partitions of one new topic, all on one broker, so that
//! nothing but their size sets them apart.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ringlog_client::unstable::Connection;
use ringlog_format::units;
use ringlog_loadgen_model::workload::Workload;
use ringlog_protocol::messages::describe_log_dirs::{
    DescribeLogDirsRequest, DescribeLogDirsResult,
};

use super::plan::Plan;
use crate::space;
use crate::target::Target;
use crate::topics::Topics;

pub struct Placement {
    /// The broker's.
    pub address: String,
    /// At least one for each log.
    pub partitions: Vec<i32>,
    /// Where it says that it keeps logs, if it runs on this machine.
    pub directories: Vec<PathBuf>,
}

impl Placement {
    /// Creates the topic. Fails if the broker says that it lacks the space.
    pub async fn create(target: &Target, plan: &Plan, topics: &mut Topics<'_>) -> Result<Self> {
        let sizes = plan.log_sizes();
        // However they are spread, one broker gets enough of them.
        let partitions = ((sizes.len() - 1) * target.broker.nodes + 1) as u32;
        let mut shape = Workload { partitions, replication_factor: 1, ..plan.workload.clone() };
        topics.create(&mut shape).await?;
        // Waits until every partition has a leader.
        topics.bounds().await?;

        let mut led = BTreeMap::<_, Vec<_>>::new();
        for partition in target.admin.describe_topic(&topics.names[0]).await?.partitions {
            led.entry(partition.leader).or_default().push(partition.partition);
        }
        let (node, partitions) = (target.broker.members.iter())
            .find_map(|node| {
                Some((node, led.remove(&Some(node.id)).filter(|it| it.len() >= sizes.len())?))
            })
            .context("no broker leads enough of the topic's partitions")?;

        let connection = Connection::open(&node.address, &target.bootstrap.connection()?).await?;
        let request = DescribeLogDirsRequest { topics: Some(Vec::new()) };
        // A broker that does not tell is taken to have room.
        let disks = connection.send(&request).await.map(|it| it.results).unwrap_or_default();
        let needed = sizes.iter().fold(0, |sum: u64, size| sum.saturating_add(*size));
        disks.iter().try_for_each(|disk| check_room(disk, needed))?;

        let is_local = !target.watched.pids.is_empty();
        let directories = disks.iter().filter(|_| is_local).map(|it| it.log_dir.clone().into());
        Ok(Self { address: node.address.clone(), partitions, directories: directories.collect() })
    }
}

fn check_room(disk: &DescribeLogDirsResult, needed: u64) -> Result<()> {
    let Ok(usable) = u64::try_from(disk.usable_bytes) else { return Ok(()) };
    let left = usable.saturating_sub(needed) as i64;
    ensure!(
        !space::is_nearly_full(&DescribeLogDirsResult { usable_bytes: left, ..disk.clone() }),
        "the logs would take {} and nearly fill {}, which has {} free; lower --max-size",
        units::size(needed as f64),
        disk.log_dir,
        units::size(usable as f64)
    );
    Ok(())
}
