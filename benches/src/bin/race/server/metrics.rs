//! Ringlog's metrics, as the race reads them.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::SocketAddr;

use anyhow::{Result, ensure};

use crate::machine::PATIENCE;
use crate::wire;

pub fn scrape(address: SocketAddr) -> Result<String> {
    let request = format!("GET /metrics HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    let (mut stream, mut answer) = (wire::connect(address)?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut answer)?;
    ensure!(answer.contains("\n# TYPE "), "a scrape brought no metrics: {answer:.200}");
    Ok(answer)
}

/// Each series of the counters `ringlog_shard_NAME_total`, by that name and its labels.
#[derive(Default)]
pub struct ShardCounters(BTreeMap<(String, String), f64>);

impl ShardCounters {
    pub fn scrape(address: SocketAddr) -> Result<Self> {
        Ok(Self::parse(&scrape(address)?))
    }

    fn parse(text: &str) -> Self {
        let series = text.lines().filter_map(|line| {
            let (name, rest) = line.strip_prefix("ringlog_shard_")?.split_once("_total{")?;
            let (labels, value) = rest.split_once("} ")?;
            Some(((name.to_owned(), labels.to_owned()), value.parse().ok()?))
        });
        Self(series.collect())
    }

    pub fn minus(&self, other: &Self) -> Self {
        let rest = self.0.iter().map(|(series, value)| {
            (series.clone(), (value - other.0.get(series).unwrap_or(&0.0)).max(0.0))
        });
        Self(rest.collect())
    }

    /// The sum over the shards; `None` if the broker has no such counter.
    pub fn total(&self, name: &str) -> Option<f64> {
        self.values(name).reduce(|sum, value| sum + value)
    }

    /// The part of the shards' CPU time that the busiest of them used.
    pub fn busiest_share(&self) -> Option<f64> {
        let total = self.total("cpu_seconds").filter(|&total| total > 0.0)?;
        Some(self.values("cpu_seconds").reduce(f64::max)? / total)
    }

    fn values(&self, name: &str) -> impl Iterator<Item = f64> {
        self.0.iter().filter(move |((it, _), _)| it == name).map(|(_, &value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpu_seconds(first: f64, second: f64) -> ShardCounters {
        ShardCounters::parse(&format!(
            "# TYPE ringlog_shard_cpu_seconds counter\n\
             ringlog_shard_cpu_seconds_total{{shard=\"0\"}} {first}\n\
             ringlog_shard_cpu_seconds_total{{shard=\"1\"}} {second}\n"
        ))
    }

    #[test]
    fn the_busiest_shard_is_the_one_that_gained_most() {
        assert_eq!(
            cpu_seconds(11.0, 4.0).minus(&cpu_seconds(10.0, 1.0)).busiest_share(),
            Some(0.75)
        );
    }

    #[test]
    fn an_absent_counter_is_unknown_and_not_zero() {
        assert_eq!(cpu_seconds(0.0, 0.0).total("cpu_seconds"), Some(0.0));
        assert_eq!(cpu_seconds(0.0, 0.0).total("wakes"), None);
    }
}
