//! Tells a broker that takes no more connections from one that is down or slow. A client sees only
//! that its connection was closed, or is not answered, and quietly tries again.

use std::io::ErrorKind;
use std::time::Duration;

use ringlog_client::Error;
use ringlog_client::unstable::Connection;
use ringlog_format::units;

use crate::target::Target;

const PATIENCE: Duration = Duration::from_secs(1);
const LIMITS: [&str; 2] = ["max.connections", "max.connections.per.ip"];

/// The connection limits that the broker says are set, each as `name=value`.
pub fn known_limits(target: &Target) -> Vec<String> {
    let limit = |name: &&str| {
        let value: i32 = target.broker.settings.get(*name)?.parse().ok()?;
        (value < i32::MAX).then(|| format!("{name}={value}"))
    };
    LIMITS.iter().filter_map(limit).collect()
}

/// Says why, if a broker serves the connection that the generator has, but not two new ones in a row.
pub async fn explain(target: &Target, clients: u64) -> Option<String> {
    let config = target.bootstrap.connection().ok()?;
    for node in &target.broker.members {
        let is_turned_away = async || match ringlog_runtime::timeout(
            PATIENCE,
            Connection::open(&node.address, &config),
        )
        .await
        {
            Ok(Err(Error::Network { cause, .. })) => {
                use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
                matches!(cause.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
            }
            Ok(_) => false,
            Err(_) => true,
        };
        let is_alive = async || {
            let answer = ringlog_runtime::timeout(PATIENCE / 4, target.admin.describe_cluster());
            matches!(answer.await, Ok(Ok(cluster)) if cluster.brokers.iter().any(|it| it.id == node.id))
        };
        if is_turned_away().await && is_alive().await && is_turned_away().await {
            let cause = match known_limits(target).join(" and ") {
                limits if limits.is_empty() => {
                    format!("see its {} and its limit on open files", LIMITS.join(", "))
                }
                limits => format!("it has {limits}"),
            };
            return Some(format!(
                "broker {} at {} takes no more connections ({cause}). This workload has {}, and each \
                 needs up to three connections to it",
                node.id,
                node.address,
                units::counted(clients as usize, "client")
            ));
        }
    }
    None
}
