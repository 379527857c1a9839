//! A load of one step after another, each of which waits for its answers and is one unit of work.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Load;
use crate::driver::Driver;
use crate::server::{Server, Topic};

pub trait Step: 'static {
    async fn step(&mut self) -> Result<()>;
}

pub struct Serial<'a, S> {
    driver: Driver<S>,
    /// A topic that is this load's alone, and goes with it.
    own: Option<(&'a dyn Server, Topic)>,
}

impl<'a, S: Step> Serial<'a, S> {
    pub fn start(open: impl AsyncFnOnce() -> Result<S> + Send + 'static) -> Result<Self> {
        Ok(Self { driver: Driver::start(open)?, own: None })
    }

    pub fn owning(self, server: &'a dyn Server, topic: Topic) -> Self {
        Self { own: Some((server, topic)), ..self }
    }
}

impl<S: Step> Load for Serial<'_, S> {
    fn run(&mut self, time: Duration) -> Result<u64> {
        self.driver.call(async move |script| {
            let (start, mut steps) = (Instant::now(), 0);
            while steps == 0 || start.elapsed() < time {
                script.step().await?;
                steps += 1;
            }
            Ok(steps)
        })
    }

    fn finish(&mut self) -> Result<()> {
        self.own.take().map_or(Ok(()), |(server, topic)| server.delete_topic(&topic))
    }
}
