//! A blocking connection, and the calls that set a scenario up.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use ringlog_protocol::messages::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use ringlog_protocol::messages::delete_topics::DeleteTopicsRequest;
use ringlog_protocol::messages::find_coordinator::FindCoordinatorRequest;
use ringlog_protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};
use ringlog_protocol::messages::metadata::{MetadataRequest, MetadataResponse};
use ringlog_protocol::{ErrorCode, Request, frame};
use rustls::ClientConfig;
use uuid::Uuid;

use crate::machine::PATIENCE;

/// Far above the largest answer of any scenario, which is about 1 MiB.
pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// For requests that carry a timeout.
pub const TIMEOUT_MS: i32 = PATIENCE.as_millis() as i32;

/// A whole request, size included, with correlation id 0.
pub fn encode<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let mut output = Vec::new();
    frame::encode_request(&mut output, 0, "race", version, request);
    output
}

/// The only entry of a list in an answer about one thing.
pub fn only<T>(entries: &[T]) -> Result<&T> {
    ensure!(entries.len() == 1, "an answer has {} entries where one was asked for", entries.len());
    Ok(&entries[0])
}

/// Whether a request has succeeded; false if it may yet, and an error if it never will.
pub fn has_succeeded(code: ErrorCode) -> Result<bool> {
    ensure!(code.is_ok() || code.is_retriable(), code);
    Ok(code.is_ok())
}

/// A listener, and for one that speaks TLS what a client needs.
#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub tls: Option<Arc<ClientConfig>>,
}

pub fn connect(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(address).with_context(|| format!("connecting to {address}"))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub struct Connection(TcpStream);

impl Connection {
    pub fn open(address: SocketAddr) -> Result<Self> {
        let stream = connect(address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(stream))
    }

    /// Sends an encoded request and returns the frame that answers it.
    pub fn exchange(&mut self, request: &[u8]) -> Result<Bytes> {
        self.send(request)?;
        self.receive()
    }

    pub fn send(&self, request: &[u8]) -> Result<()> {
        Ok((&self.0).write_all(request)?)
    }

    /// The frame that answers the oldest request sent.
    pub fn receive(&self) -> Result<Bytes> {
        let (mut stream, mut size) = (&self.0, [0; frame::SIZE_BYTES]);
        stream.read_exact(&mut size).context("reading an answer")?;
        let mut answer = vec![0; frame::frame_size(&size, MAX_FRAME_BYTES)?.unwrap_or_default()];
        stream.read_exact(&mut answer).context("reading an answer")?;
        Ok(answer.into())
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        let answer = self.exchange(&encode(version, request)).context(R::KEY)?;
        Ok(frame::decode_response(&answer, version)?)
    }

    pub fn lists_a_broker(&mut self) -> Result<bool> {
        let request = MetadataRequest { topics: Some(Vec::new()), ..Default::default() };
        Ok(!self.call(12, &request)?.brokers.is_empty())
    }

    pub fn metadata(&mut self) -> Result<MetadataResponse> {
        self.call(12, &MetadataRequest::default())
    }

    /// Every partition gets these `replicas`, led by the first; or just one, if none are named.
    pub fn create_topic(
        &mut self,
        name: &str,
        partitions: i32,
        replicas: &[i32],
        settings: &[(&str, &str)],
    ) -> Result<Uuid> {
        let configs = settings.iter().map(|&(name, value)| CreatableTopicConfig {
            name: name.to_owned(),
            value: Some(value.to_owned()),
        });
        let assignment = |partition_index| CreatableReplicaAssignment {
            partition_index,
            broker_ids: replicas.to_vec(),
        };
        let (num_partitions, replication_factor, assignments) = match replicas {
            [] => (partitions, 1, Vec::new()),
            _ => (-1, -1, (0..partitions).map(assignment).collect()),
        };
        let topics = vec![CreatableTopic {
            name: name.to_owned(),
            num_partitions,
            replication_factor,
            assignments,
            configs: configs.collect(),
        }];
        let request = CreateTopicsRequest { topics, timeout_ms: TIMEOUT_MS, validate_only: false };
        let response = self.call(7, &request)?;
        let topic = only(&response.topics)?;
        let reason = topic.error_message.as_deref().unwrap_or_default();
        ensure!(topic.error_code.is_ok(), "creating a topic: {} {reason}", topic.error_code);
        Ok(topic.topic_id)
    }

    pub fn delete_topic(&mut self, name: &str) -> Result<()> {
        let topic_names = vec![name.to_owned()];
        let request = DeleteTopicsRequest { topic_names, timeout_ms: TIMEOUT_MS, topics: vec![] };
        only(&self.call(5, &request)?.responses)?
            .error_code
            .into_result()
            .context("deleting a topic")
    }

    /// Adds up the partitions' offsets at `timestamp`; `None` until all of them have a leader.
    pub fn sum_of_offsets(
        &mut self,
        name: &str,
        partitions: i32,
        timestamp: i64,
    ) -> Result<Option<u64>> {
        let partitions = (0..partitions)
            .map(|partition_index| ListOffsetsPartition {
                partition_index,
                timestamp,
                ..Default::default()
            })
            .collect();
        let topics = vec![ListOffsetsTopic { name: name.to_owned(), partitions }];
        let request = ListOffsetsRequest { replica_id: -1, topics, ..Default::default() };
        let mut sum = 0;
        for partition in &only(&self.call(7, &request)?.topics)?.partitions {
            if !has_succeeded(partition.error_code)? {
                return Ok(None);
            }
            sum += u64::try_from(partition.offset)?;
        }
        Ok(Some(sum))
    }

    /// Asking makes a broker create its offsets topic.
    pub fn has_coordinator(&mut self, group: &str) -> Result<bool> {
        let request = FindCoordinatorRequest { key: group.to_owned(), ..Default::default() };
        has_succeeded(self.call(3, &request)?.error_code)
    }
}
