//! Reaching leaders and coordinators while nodes come and go. Whatever goes wrong gives `None`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use ringlog_protocol::Request;
use ringlog_protocol::batch::BatchHeader;
use ringlog_protocol::messages::fetch::FetchRequest;
use ringlog_protocol::messages::init_producer_id::*;

use crate::support::*;

/// The addresses of all nodes, running or not.
pub struct Routes(pub Vec<SocketAddr>);

/// A connection to a node, and those partitions of one topic that it leads.
pub struct Leader {
    pub connection: Connection,
    pub topic: Topic,
    pub partitions: Vec<i32>,
}

pub fn ask<R: Request>(connection: &mut Connection, request: &R) -> Option<R::Response> {
    let pending = connection.try_send(*R::VERSIONS.end(), request).ok()?;
    connection.try_receive(pending).ok()
}

pub fn succeeded(code: ErrorCode) -> Option<()> {
    code.into_result().ok()
}

fn connect(host: &str, port: i32) -> Option<Connection> {
    Connection::open(format!("{host}:{port}").parse().ok()?).ok()
}

impl Routes {
    pub fn ask_any<R: Request>(&self, request: &R) -> Option<R::Response> {
        self.0.iter().find_map(|&node| ask(&mut Connection::open(node).ok()?, request))
    }

    /// The leaders of all the topic's partitions.
    pub fn leaders(&self, name: &str) -> Option<Vec<Leader>> {
        let view = self.ask_any(&metadata_request(&[name]))?;
        let listed = only(view.topics);
        succeeded(listed.error_code)?;
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for partition in &listed.partitions {
            led.entry(partition.leader_id).or_default().push(partition.partition_index);
        }
        let leader = |(id, partitions)| {
            let node = view.brokers.iter().find(|node| node.node_id == id)?;
            let topic = Topic { name: name.into(), id: listed.topic_id };
            Some(Leader { connection: connect(&node.host, node.port)?, topic, partitions })
        };
        led.into_iter().map(leader).collect()
    }

    pub fn coordinator(&self, key_type: i8, key: &str) -> Option<Connection> {
        let found = only(self.ask_any(&find_coordinator(key_type, key))?.coordinators);
        succeeded(found.error_code)?;
        connect(&found.host, found.port)
    }

    /// Starts a transactional producer, which ends whatever transaction its forerunner left.
    pub fn start_producer(&self, name: &str) -> Option<(Connection, InitProducerIdResponse)> {
        let mut coordinator = self.coordinator(TRANSACTION_KEY, name)?;
        let request = InitProducerIdRequest {
            transactional_id: Some(name.into()),
            transaction_timeout_ms: 600_000,
            ..Default::default()
        };
        let response = ask(&mut coordinator, &request)?;
        succeeded(response.error_code).map(|()| (coordinator, response))
    }
}

impl Leader {
    /// One fetch from each partition, at the offset that `position` gives for it.
    pub fn fetch(
        &mut self,
        position: impl Fn(i32) -> i64,
        max_wait_ms: i32,
    ) -> Option<Vec<(i32, Vec<BatchHeader>)>> {
        let positions = self.partitions.iter().map(|&index| (index, position(index)));
        let request = FetchRequest { max_wait_ms, ..self.topic.fetch_request(positions, 4 << 20) };
        let answers = fetched(ask(&mut self.connection, &request)?).into_iter().map(|data| {
            succeeded(data.error_code)?;
            Some((data.partition_index, headers_of(data.records.as_slice())))
        });
        answers.collect()
    }
}
