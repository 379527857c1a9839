//! Finds out what a cluster is: its nodes, their software, and the settings that bear on speed and durability.

mod admin;
mod node;
mod settings;
mod software;
mod topic;

use anyhow::Result;
use futures_channel::oneshot;
use ringlog_client::AdminConfig;
use ringlog_client::runtime::spawn;
use ringlog_client::unstable::ConnectionConfig;
use ringlog_loadgen_model::result::{Broker, Node};
use ringlog_loadgen_model::workload::Properties;

use software::{Signs, Software};
pub use topic::describe_topic;

/// Those with the lowest ids are asked, all at once. Any others are only counted.
const MAX_NODES: usize = 256;

/// Fills in all but `address` and `temporary`. It fails only if the brokers cannot be listed: what a
/// node withholds, or does not tell within seconds, is left out.
pub async fn describe(config: &AdminConfig, connection: &ConnectionConfig) -> Result<Broker> {
    let mut listed = admin::connect(config).await?.metadata(Some(&[])).await?;
    listed.brokers.sort_by_key(|broker| broker.node_id);
    let cluster_id = listed.cluster_id.as_deref().map(settings::printable);
    let mut asked = Vec::new();
    for broker in listed.brokers.iter().take(MAX_NODES) {
        let (host, port) = (settings::printable(&broker.host), broker.port);
        let address =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let rack = broker.rack.as_deref().map(settings::printable);
        let member = Node { id: broker.node_id, address, rack, ..Node::default() };
        let ((sender, answer), connection) = (oneshot::channel(), connection.clone());
        spawn(async move { _ = sender.send(examine(member, &connection).await) });
        asked.push(answer);
    }
    let (mut members, mut software, mut settings) = (Vec::new(), Vec::new(), Vec::new());
    for answer in asked {
        let (mut member, signs) = answer.await?;
        let found = signs.software(cluster_id.as_deref());
        member.software = found.as_ref().map(|Software { product, version }| match version {
            Some(version) => format!("{product} {version}"),
            None => product.to_string(),
        });
        members.push(member);
        software.extend(found);
        settings.push(signs.settings);
    }
    let product = distinct(software.iter().map(|it| it.product), " and ");
    let is_one_product = software.iter().all(|it| Some(it.product) == product.as_deref());
    let version = distinct(software.iter().filter_map(|it| it.version.as_deref()), " and ");
    Ok(Broker {
        nodes: listed.brokers.len(),
        version: version.filter(|_| is_one_product),
        product,
        cluster_id,
        members,
        settings: merge(&settings),
        ..Broker::default()
    })
}

async fn examine(mut member: Node, connection: &ConnectionConfig) -> (Node, Signs) {
    let round_trip = node::round_trip(member.address.clone()).await;
    member.round_trip_us = round_trip.map(|time| time.as_nanos() as f64 / 1e3);
    let signs = node::signs(member.id, &member.address, connection).await;
    (member, signs)
}

fn merge(nodes: &[Properties]) -> Properties {
    let merged = settings::OF_BROKERS.iter().filter_map(|&name| {
        let values = nodes.iter().filter_map(|node| Some(node.get(name)?.as_str()));
        Some((name.to_owned(), distinct(values, ", ")?))
    });
    merged.collect()
}

/// Each of the values once, in the order in which they come.
fn distinct<'a>(values: impl Iterator<Item = &'a str>, separator: &str) -> Option<String> {
    let mut seen = Vec::new();
    for value in values {
        if !seen.contains(&value) {
            seen.push(value);
        }
    }
    (!seen.is_empty()).then(|| seen.join(separator))
}
