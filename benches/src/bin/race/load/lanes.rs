//! Connections that each follow a script flat out, in the generator's pipelines, for one round at a time.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_loadgen_engine::encoded::{Pipeline, Script};
use ringlog_protocol::Request;

use crate::driver::{Driver, Endpoint, together};

/// A script that has no end of its own.
pub trait Lane: 'static {
    type Request: Request<Response: Default>;
    const VERSION: i16;

    fn next(&mut self) -> &Self::Request;
    /// Checks the answer to the oldest request in flight, and returns the units of work in it.
    fn check(&mut self, response: <Self::Request as Request>::Response) -> Result<u64>;
}

pub struct Lanes<L>(Driver<Vec<(Pipeline, L)>>);

impl<L: Lane> Lanes<L> {
    /// Opens a connection for each lane that `make` returns.
    pub fn connect(
        endpoint: Endpoint,
        in_flight: usize,
        make: impl FnOnce() -> Vec<L> + Send + 'static,
    ) -> Result<Self> {
        let open = async move || {
            let mut lanes = Vec::new();
            for lane in make() {
                lanes.push((Pipeline::new(endpoint.connect().await?, in_flight), lane));
            }
            Ok(lanes)
        };
        Driver::start(open).map(Self)
    }

    pub fn run_for(&self, time: Duration) -> Result<u64> {
        self.run(time, u64::MAX)
    }

    /// Sends until `time` has passed or `requests` have gone, then waits for the last answers.
    /// Returns the units of work that were answered.
    pub fn run(&self, time: Duration, requests: u64) -> Result<u64> {
        self.0.call(async move |lanes| {
            let (end, requests) = (Instant::now().checked_add(time), Rc::new(Cell::new(requests)));
            together(lanes, async move |(pipeline, lane)| {
                let mut round = Round { lane, end, requests_left: &requests, units: 0 };
                pipeline.run(&mut round).await.map(|()| round.units)
            })
            .await
        })
    }
}

struct Round<'a, L> {
    lane: &'a mut L,
    end: Option<Instant>,
    requests_left: &'a Cell<u64>,
    units: u64,
}

impl<L: Lane> Script for Round<'_, L> {
    type Request = L::Request;
    const VERSION: Option<i16> = Some(L::VERSION);

    fn next(&mut self) -> Option<&L::Request> {
        let is_in_time = self.end.is_none_or(|end| ringlog_runtime::turn_time() < end);
        self.requests_left.set(self.requests_left.get().checked_sub(1).filter(|_| is_in_time)?);
        Some(self.lane.next())
    }

    fn check(
        &mut self,
        answer: <L::Request as Request>::Response,
        _: Option<Instant>,
        _: bool,
    ) -> Result<()> {
        self.units += self.lane.check(answer)?;
        Ok(())
    }
}
