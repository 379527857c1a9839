//! What metrics cost the data path: one record per request, which shows it most, on a broker that
//! is scraped and on one that has no metrics listener.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::load::produce::{Produce, SINGLE};
use crate::machine::PATIENCE;
use crate::server::broker::Setup;
use crate::stage::{Entrant, Stage};
use crate::wire;

/// Far more often than Prometheus would.
const SCRAPE_INTERVAL: Duration = Duration::from_secs(1);
/// A machine's speed drifts by more than the cost within a second, so turns are many and short.
const PAIRS: u64 = 240;
const TURN: Duration = Duration::from_millis(100);

pub fn cost(stage: &Stage) -> Result<()> {
    let plain = stage.ringlog(Setup::default())?;
    let scraped = stage.ringlog(Setup { metrics: true, ..Setup::default() })?;
    let mut sides = [("without", &plain), ("with", &scraped)]
        .map(|(side, broker)| Entrant::new(side, broker, Produce::new(broker, SINGLE)));

    let address = scraped.metrics_address();
    std::thread::scope(|scope| {
        let (keep_scraping, stop) = mpsc::channel();
        let scraper = scope.spawn(move || scrape_until(&stop, address));
        stage.race_for(stage.options.shrunk(PAIRS) as u32, TURN, "metrics", &mut sides)?;
        drop(keep_scraping);
        scraper.join().expect("the scraper does not panic")
    })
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
