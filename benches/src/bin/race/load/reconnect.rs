//! A client that connects, produces one record and hangs up, as a short-lived script does. It has a
//! bare socket, since the client library would first ask for the broker's versions.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_protocol::frame;

use super::{Load, produce};
use crate::machine::PATIENCE;
use crate::server::{Server, Topic};

/// A closed connection keeps its port for a while, and there are only some 28,000.
const MAX_ROUND_CONNECTIONS: u64 = 5000;
const MAX_ANSWER_BYTES: usize = 4096;

pub struct Reconnect<'a> {
    server: &'a dyn Server,
    topic: Topic,
    request: Vec<u8>,
    records: u64,
}

impl<'a> Reconnect<'a> {
    pub fn new(server: &'a dyn Server) -> Result<Self> {
        let (topic, mut request) = (server.create_topic(1, &[])?, Vec::new());
        frame::encode_request(
            &mut request,
            0,
            "race",
            produce::VERSION,
            &produce::one_record(&topic),
        );
        Ok(Self { server, topic, request, records: 0 })
    }

    fn visit(&self) -> Result<()> {
        let (mut stream, mut size) =
            (TcpStream::connect(self.server.address())?, [0; frame::SIZE_BYTES]);
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(&self.request)?;
        stream.read_exact(&mut size)?;
        let mut answer = vec![0; frame::frame_size(&size, MAX_ANSWER_BYTES)?.unwrap_or_default()];
        stream.read_exact(&mut answer)?;
        produce::ensure_acknowledged(&frame::decode_response(&answer.into(), produce::VERSION)?)
    }
}

impl Load for Reconnect<'_> {
    fn run(&mut self, time: Duration) -> Result<u64> {
        let (start, mut records) = (Instant::now(), 0);
        while start.elapsed() < time && records < MAX_ROUND_CONNECTIONS {
            self.visit()?;
            records += 1;
        }
        self.records += records;
        Ok(records)
    }

    fn finish(&mut self) -> Result<()> {
        produce::verify_and_delete(self.server, &self.topic, self.records)
    }
}
