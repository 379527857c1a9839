//! Wraps a load, and notes for each round what Ringlog's shards did for it.

use std::time::Duration;

use anyhow::Result;

use super::Load;
use crate::server::broker::Broker;
use crate::server::metrics::ShardCounters;
use crate::server::perf::SystemCalls;

/// What one round added.
pub struct Counts {
    pub shards: ShardCounters,
    pub system_calls: Option<u64>,
}

pub struct Counted<'a> {
    broker: &'a Broker,
    load: Box<dyn Load + 'a>,
    counts_system_calls: bool,
    rounds: &'a mut Vec<Counts>,
    before: ShardCounters,
    /// A scrape wakes every shard, which would outweigh a round of few records.
    cost_of_scrape: ShardCounters,
    system_calls: Option<SystemCalls>,
}

impl<'a> Counted<'a> {
    pub fn new(
        broker: &'a Broker,
        load: Box<dyn Load + 'a>,
        counts_system_calls: bool,
        rounds: &'a mut Vec<Counts>,
    ) -> Self {
        let (before, cost_of_scrape) = Default::default();
        Self {
            broker,
            load,
            counts_system_calls,
            rounds,
            before,
            cost_of_scrape,
            system_calls: None,
        }
    }

    fn scrape(&self) -> Result<ShardCounters> {
        Ok(ShardCounters::on(&self.broker.scraper()?.scrape()?))
    }
}

impl Load for Counted<'_> {
    fn prepare(&mut self) -> Result<u64> {
        let bytes = self.load.prepare()?;
        if self.counts_system_calls {
            self.system_calls = Some(SystemCalls::attach(&self.broker.process)?);
        }
        let earlier = self.scrape()?;
        self.before = self.scrape()?;
        self.cost_of_scrape = self.before.minus(&earlier);
        Ok(bytes)
    }

    fn run(&mut self, time: Duration) -> Result<u64> {
        self.system_calls.as_ref().map(|calls| calls.count(true)).transpose()?;
        let units = self.load.run(time)?;
        self.system_calls.as_ref().map(|calls| calls.count(false)).transpose()?;
        Ok(units)
    }

    fn conclude(&mut self) -> Result<()> {
        let shards = self.scrape()?.minus(&self.before).minus(&self.cost_of_scrape);
        let system_calls = self.system_calls.take().map(SystemCalls::total).transpose()?;
        self.rounds.push(Counts { shards, system_calls });
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.load.finish()
    }
}
