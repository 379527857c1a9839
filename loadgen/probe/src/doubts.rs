//! Whether what is watched is the cluster under test: all of it, once, and nothing else.

use ringlog_loadgen_model::result::Broker;
use ringlog_protocol::split_address;

use crate::process::Process;
use crate::source::{Source, Watched};

impl Watched {
    /// A sentence for each reason to think that what is watched is not just `broker`'s nodes. What
    /// cannot be told raises no doubt. It blocks while it scrapes.
    pub fn doubts(&self, broker: &Broker) -> Vec<String> {
        let (mut doubts, mut seen, mut watched) = (Vec::new(), Vec::new(), 0);
        for mut source in self.sources().unwrap_or_default() {
            let name = source.to_string();
            let doubt = match &mut source {
                Source::Process(process, _) => of_process(process, broker),
                Source::Metrics { scraper, .. } => scraper.scrape_node().ok().and_then(|page| {
                    let info = page.series("ringlog_node_info").next()?;
                    let node = info.label("node")?.parse().ok()?;
                    of_page(name, node, info.label("cluster_id")?, broker, &mut seen)
                }),
            };
            // A process that is doubted may still be a node, behind a proxy.
            let is_node = doubt.is_none() || matches!(source, Source::Process(..));
            watched += usize::from(is_node && source.tells_resources());
            doubts.extend(doubt);
        }
        if (1..broker.nodes).contains(&watched) {
            doubts.push(format!(
                "Only {watched} of the cluster's {} nodes were watched, so it used more than is shown.",
                broker.nodes
            ));
        }
        doubts
    }
}

fn of_process(process: &Process, broker: &Broker) -> Option<String> {
    let listening = process.listening_ports().ok()?;
    let addresses = broker.members.iter().map(|node| &node.address).chain([&broker.address]);
    let addresses = addresses.flat_map(|list| list.split(','));
    let mut ports = addresses.filter_map(|it| Some(split_address::<u16>(it.trim())?.1));
    // A container's ports may be published under other numbers.
    let knows_ports = process.shares_our_network() && lists_every_node(broker);
    let is_wrong =
        listening.is_empty() || (knows_ports && !ports.any(|port| listening.contains(&port)));
    is_wrong.then(|| {
        format!(
            "Process {} listens on none of the cluster's ports, so it may not be one of its brokers.",
            process.pid()
        )
    })
}

/// `seen` holds the cluster's nodes whose pages came before, and the names of those pages.
fn of_page(
    name: String,
    node: i32,
    cluster_id: &str,
    broker: &Broker,
    seen: &mut Vec<(i32, String)>,
) -> Option<String> {
    if broker.cluster_id.as_ref().is_some_and(|id| id != cluster_id) {
        return Some(format!("The metrics at {name} are those of another cluster."));
    }
    if lists_every_node(broker) && broker.members.iter().all(|member| member.id != node) {
        return Some(format!(
            "The metrics at {name} are those of node {node}, which is not one of the cluster's brokers."
        ));
    }
    if let Some((_, first)) = seen.iter().find(|(id, _)| *id == node) {
        return Some(format!(
            "The metrics at {first} and {name} are both those of node {node}, which is counted twice."
        ));
    }
    seen.push((node, name));
    None
}

fn lists_every_node(broker: &Broker) -> bool {
    broker.members.len() == broker.nodes
}
