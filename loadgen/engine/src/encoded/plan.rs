//! How the driver's clients reach the leaders of their partitions.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringlog_client::unstable::ConnectionConfig;
use ringlog_client::{Admin, AdminConfig};
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::workload::{Properties, Workload};

use super::routes::Leaders;
use super::settings::{self, CONNECTION_PROPERTIES};
use crate::bootstrap::Bootstrap;

/// After a failure, a client waits this long before it looks for its leaders again.
pub const BACK_OFF: Duration = Duration::from_millis(100);

pub struct Plan {
    pub admin: AdminConfig,
    pub producer: ConnectionConfig,
    pub consumer: ConnectionConfig,
    /// For each topic, as they were before the run.
    pub leaders: Vec<Leaders>,
}

impl Plan {
    /// A producer is a connection to one leader, so a workload with too few is given more.
    pub async fn new(
        bootstrap: &Bootstrap,
        topics: &[String],
        workload: &mut Workload,
    ) -> Result<Self> {
        let connection = |properties: &Properties| {
            let mut config = bootstrap.connection()?.named("ringlog-loadgen".to_owned());
            for (name, value) in
                properties.iter().filter(|(name, _)| CONNECTION_PROPERTIES.contains(&name.as_str()))
            {
                config.set(name, value)?;
            }
            anyhow::Ok(config)
        };
        // A topic that existed has given the workload its partitions since it was last checked.
        settings::validate(workload)?;
        let admin = bootstrap.admin()?;
        let leaders =
            find_leaders(&Admin::connect(admin.clone()).await?, topics, workload.partitions)
                .await?;
        let most = leaders.iter().map(|leaders| leaders.0.len() as u32).max().unwrap_or(0);
        if (1..most).contains(&workload.producers) {
            workload.producers = most;
            console::eprint_line(&format!(
                "Using {most} producers for each topic, one for each leader."
            ));
        }
        workload.partitions_per_request = workload.partitions_per_request.min(workload.partitions);
        let (producer, consumer) = (
            connection(&workload.producer_properties)?,
            connection(&workload.consumer_properties)?,
        );
        Ok(Self { admin, producer, consumer, leaders })
    }
}

/// Who leads the first so many partitions of each topic now.
pub async fn find_leaders(
    admin: &Admin,
    topics: &[String],
    partitions: u32,
) -> Result<Vec<Leaders>> {
    let brokers = admin.describe_cluster().await?.brokers.into_iter();
    let addresses: HashMap<_, _> =
        brokers.map(|it| (it.id, format!("{}:{}", it.host, it.port))).collect();
    let mut all = Vec::new();
    for topic in topics {
        let mut leaders = Leaders::default();
        let described = admin.describe_topic(topic).await?.partitions.into_iter();
        for described in described.filter(|it| (it.partition as u32) < partitions) {
            let address = described.leader.and_then(|id| addresses.get(&id));
            let address = address
                .with_context(|| format!("{topic}-{} has no leader", described.partition))?;
            leaders.0.entry(address.clone()).or_default().push(described.partition);
        }
        ensure!(!leaders.0.is_empty(), "{topic} has no partitions");
        leaders.0.values_mut().for_each(|partitions| partitions.sort_unstable());
        all.push(leaders);
    }
    Ok(all)
}
