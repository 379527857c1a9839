//! A broker whose load arrives at its TLS listener. Topics are still set up in plaintext.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;

use super::broker::Broker;
use super::{Server, Topic};
use crate::driver::Endpoint;
use crate::options::Contender;

pub struct Secured<'a>(pub &'a Broker);

impl Server for Secured<'_> {
    fn contender(&self) -> Contender {
        self.0.contender()
    }

    fn address(&self) -> SocketAddr {
        self.0.address()
    }

    fn endpoint(&self) -> Endpoint {
        self.0.tls.clone().expect("a broker has a TLS listener if a scenario needs it")
    }

    fn cpu_time(&self) -> Result<Duration> {
        self.0.cpu_time()
    }

    fn create_topic(&self, partitions: i32, settings: &[(&str, &str)]) -> Result<Topic> {
        self.0.create_topic(partitions, settings)
    }

    fn records_in(&self, topic: &Topic) -> Result<u64> {
        self.0.records_in(topic)
    }

    fn delete_topic(&self, topic: &Topic) -> Result<()> {
        self.0.delete_topic(topic)
    }

    fn broker(&self) -> Option<&Broker> {
        Some(self.0)
    }
}
