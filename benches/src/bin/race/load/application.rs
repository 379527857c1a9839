//! Kafka's Java client at a fixed rate: idempotent producers of keyed records, and groups that read
//! them. A round ends when every group has read exactly what was sent.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use super::Load;
use super::java::Java;
use super::produce::verify_and_delete;
use crate::server::{Server, Topic};

const VALUE_BYTES: u64 = 200;

#[derive(Clone, Copy)]
pub struct Traffic {
    partitions: i32,
    producers: u64,
    groups: u64,
    linger_ms: u64,
    /// Records a second, of all producers together.
    rate: u64,
}

pub const BUSY: Traffic =
    Traffic { partitions: 200, producers: 2, groups: 3, linger_ms: 5, rate: 20_000 };
/// So slow that each record is produced and consumed alone.
pub const LONE: Traffic =
    Traffic { partitions: 16, producers: 1, groups: 1, linger_ms: 0, rate: 50 };

pub struct Application<'a> {
    java: Rc<Java>,
    server: &'a dyn Server,
    topic: Topic,
    rate: u64,
    round_lengths: u32,
}

impl<'a> Application<'a> {
    /// Returns once every group has joined and read its first records.
    pub fn open(java: Rc<Java>, server: &'a dyn Server, traffic: Traffic) -> Result<Self> {
        let Traffic { partitions, producers, groups, linger_ms, rate } = traffic;
        let topic = server.create_topic(partitions, &[])?;
        java.call("open", server, &topic, &[producers, groups, linger_ms])?;
        let application = Self { java, server, topic, rate, round_lengths: 1 };
        // Enough to reach every partition, whose first write opens its files.
        application.send(BUSY.rate, partitions as u64 * 20)?;
        Ok(application)
    }

    pub fn with_rounds_longer_by(self, factor: u32) -> Self {
        Self { round_lengths: factor, ..self }
    }

    fn send(&self, rate: u64, records: u64) -> Result<u64> {
        self.java.call("send", self.server, &self.topic, &[VALUE_BYTES, rate, records])
    }
}

impl Load for Application<'_> {
    fn prepare(&mut self) -> Result<u64> {
        /// A few seconds' worth.
        const STORED_BYTES: u64 = 16 << 20;
        Ok(STORED_BYTES)
    }

    fn run(&mut self, time: Duration) -> Result<u64> {
        let seconds = (time * self.round_lengths).as_secs_f64();
        self.send(self.rate, (seconds * self.rate as f64).ceil() as u64)
    }

    fn finish(&mut self) -> Result<()> {
        let sent = self.java.call("close", self.server, &self.topic, &[])?;
        verify_and_delete(self.server, &self.topic, sent)
    }
}
