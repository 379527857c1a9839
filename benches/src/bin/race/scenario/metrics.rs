//! What metrics cost the data path: one record per request, which shows it most, on a broker that
//! is scraped and on one that has no metrics listener.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::load::Workload;
use crate::load::produce::{Produce, SINGLE};
use crate::machine::PATIENCE;
use crate::server::broker::Setup;
use crate::stage::Stage;
use crate::wire;

/// Far more often than Prometheus would, so that every round has its scrape.
const SCRAPE_INTERVAL: Duration = Duration::from_secs(1);
/// The cost is smaller than the noise of a round, so there are this many times more of them.
const ROUND_FACTOR: u32 = 4;

pub fn cost(stage: &Stage) -> Result<()> {
    let plain = stage.ringlog(Setup::default())?;
    let scraped = stage.ringlog(Setup { metrics: true, ..Setup::default() })?;
    let mut sides = [("without", &plain), ("with", &scraped)]
        .map(|(side, broker)| (side, broker, Produce::new(broker, SINGLE), Vec::new()));

    let address = scraped.metrics_address();
    std::thread::scope(|scope| {
        let (keep_scraping, stop) = mpsc::channel();
        let scraper = scope.spawn(move || scrape_until(&stop, address));
        for pair in 0..=stage.options.rounds * ROUND_FACTOR {
            let measured = pair > 0;
            for (_, broker, produce, rounds) in &mut sides {
                let round = stage.round(*broker, produce, measured)?;
                rounds.extend(measured.then_some(round));
            }
            // Each goes first in turn, so that a drift of the machine's speed falls on both.
            sides.reverse();
        }
        drop(keep_scraping);
        scraper.join().expect("the scraper does not panic")
    })?;
    for (side, _, produce, rounds) in sides {
        produce.finish()?;
        stage.record_rounds("metrics", side, &rounds);
    }
    Ok(())
}

fn scrape_until(stop: &Receiver<()>, address: SocketAddr) -> Result<()> {
    let request = format!("GET /metrics HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    loop {
        let (mut stream, mut answer) = (wire::connect(address)?, String::new());
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(request.as_bytes())?;
        stream.read_to_string(&mut answer)?;
        ensure!(answer.contains("\n# TYPE "), "a scrape brought no metrics: {answer:.200}");
        if stop.recv_timeout(SCRAPE_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            return Ok(());
        }
    }
}
