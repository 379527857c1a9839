//! The brokers as one client can reach them: each at its endpoint for the listener that the client came in by.

use ringlog_metadata::{Broker, Image, PartitionState};
use ringlog_protocol::{ErrorCode, NodeId};

use super::Context;

pub(super) struct ReachableBrokers<'a> {
    image: &'a Image,
    context: &'a Context,
}

pub(super) struct Entry<'a> {
    pub(super) broker: &'a Broker,
    pub(super) host: &'a str,
    pub(super) port: i32,
}

impl<'a> ReachableBrokers<'a> {
    pub(super) fn new(image: &'a Image, context: &'a Context) -> Self {
        Self { image, context }
    }

    /// Fenced brokers included.
    pub(super) fn all(&self) -> impl Iterator<Item = Entry<'a>> {
        self.image.brokers().filter_map(|broker| self.entry(broker))
    }

    pub(super) fn live(&self) -> impl Iterator<Item = Entry<'a>> {
        self.all().filter(|entry| !entry.broker.fenced)
    }

    /// Where admin clients should send their requests. Any broker passes them on, and this one is known to answer.
    pub(super) fn controller_id(&self) -> NodeId {
        let own_id = self.context.shard.config().node_id;
        let entry = self.find(own_id).or_else(|| self.live().next());
        entry.map_or(NodeId::NONE, |entry| entry.broker.id)
    }

    pub(super) fn leader(&self, partition: &PartitionState) -> Result<Entry<'a>, ErrorCode> {
        self.find(partition.leader).ok_or_else(|| match self.image.broker(partition.leader) {
            Some(broker) if !broker.fenced => ErrorCode::LISTENER_NOT_FOUND,
            _ => ErrorCode::LEADER_NOT_AVAILABLE,
        })
    }

    pub(super) fn offline_replicas(
        &self,
        partition: &PartitionState,
    ) -> impl Iterator<Item = NodeId> {
        partition.replicas.iter().copied().filter(|&id| self.find(id).is_none())
    }

    fn find(&self, id: NodeId) -> Option<Entry<'a>> {
        self.entry(self.image.broker(id).filter(|broker| !broker.fenced)?)
    }

    fn entry(&self, broker: &'a Broker) -> Option<Entry<'a>> {
        let listener = &self.context.client.listener;
        // This node may have been given another port than the one that it last registered.
        let (host, port) = match broker.id == self.context.shard.config().node_id {
            true => (&listener.advertised_host, listener.advertised_port),
            false => broker.endpoint(&listener.name).map(|found| (&found.host, found.port))?,
        };
        Some(Entry { broker, host, port: port.into() })
    }
}
