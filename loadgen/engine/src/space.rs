//! Keeps a run from filling the brokers' disks: its topics get a retention, and since a broker may
//! apply that only every few minutes, the run also watches the free space.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use ringlog_client::unstable::{Connection, ConnectionConfig};
use ringlog_format::units::{GIB, MIB};
use ringlog_loadgen_model::result::Broker;
use ringlog_loadgen_model::workload::{Properties, Workload};
use ringlog_protocol::messages::describe_log_dirs::{
    DescribeLogDirsRequest, DescribeLogDirsResult,
};

use crate::settling::MAX_WARMUP;

/// What the topics of a run may keep in each replica, beyond any backlog.
const RETAINED_BYTES: u64 = 2 * GIB;
/// Retention removes whole segments, so each partition's share is cut into this many.
const SEGMENTS_PER_PARTITION: u64 = 4;
/// With less than this free, or a tenth of a small disk, a run stops.
const MIN_FREE_BYTES: i64 = 2 * GIB as i64;
const PERIOD: Duration = Duration::from_millis(500);

/// Whether the workload can write more than its topics may keep.
pub fn may_write_much(workload: &Workload) -> bool {
    let warmup = if workload.awaits_settling() { 2 * MAX_WARMUP } else { workload.least_warmup() };
    let rate = workload.rate.map_or(f64::MAX, |it| it.max(workload.ramp_to.unwrap_or(0)) as f64);
    let measured = workload.count.map_or(rate * workload.duration.as_secs_f64(), |it| it as f64);
    let records = rate * warmup.as_secs_f64() + measured;
    workload.backlog > 0
        || records * workload.record_size.max_bytes.max(1) as f64 > RETAINED_BYTES as f64
}

/// The workload's topic settings, over those that bound its disk space if it needs them.
pub fn topic_configs(workload: &Workload) -> Properties {
    let mut configs = Properties::new();
    // What is written for a run that only consumes is bounded by its count, and must all stay.
    if may_write_much(workload) && !workload.only_consumes() {
        let partitions = u64::from(workload.topics) * u64::from(workload.partitions);
        // A backlog may go on growing for a while before the run gives up on it.
        let retention_bytes = (RETAINED_BYTES + 2 * workload.backlog) / partitions;
        let segment_bytes = (retention_bytes / SEGMENTS_PER_PARTITION).clamp(MIB, GIB);
        configs.insert("retention.bytes".to_owned(), retention_bytes.to_string());
        configs.insert("segment.bytes".to_owned(), segment_bytes.to_string());
    }
    configs.extend(workload.topic_configs.clone());
    configs
}

/// Asks each broker for its free space until it is dropped. Kafka tells it from version 3.3 on.
#[derive(Default)]
pub struct SpaceWatch {
    short_node: Rc<Cell<Option<i32>>>,
}

impl SpaceWatch {
    pub fn start(broker: &Broker, config: &ConnectionConfig) -> Self {
        let watch = Self::default();
        for node in &broker.members {
            let (short_node, node, config) =
                (Rc::downgrade(&watch.short_node), node.clone(), config.clone());
            ringlog_runtime::spawn(async move {
                let request = DescribeLogDirsRequest { topics: Some(Vec::new()) };
                let mut connection: Option<Connection> = None;
                while short_node.strong_count() > 0 {
                    if connection.as_ref().is_none_or(Connection::is_closed) {
                        connection = Connection::open(&node.address, &config).await.ok();
                    }
                    if let Some(connection) = &connection
                        && let Ok(response) = connection.send(&request).await
                        && response.results.iter().any(is_nearly_full)
                    {
                        short_node.upgrade().inspect(|it| it.set(Some(node.id)));
                    }
                    ringlog_runtime::sleep(PERIOD).await;
                }
            });
        }
        watch
    }

    /// Says which broker's disk is nearly full, if one is.
    pub fn shortage(&self) -> Option<String> {
        self.short_node.get().map(|id| format!("a disk of broker {id} was nearly full"))
    }
}

pub fn is_nearly_full(directory: &DescribeLogDirsResult) -> bool {
    (0..MIN_FREE_BYTES.min(directory.total_bytes / 10)).contains(&directory.usable_bytes)
}
