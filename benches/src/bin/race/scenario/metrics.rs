//! What metrics cost the data path: one record per request, which shows it most, on a broker that
//! is scraped and on one that has no metrics listener.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use ringlog_loadgen_probe::Scraper;

use crate::load::produce::Produce;
use crate::load::shape::{self, SINGLE};
use crate::server::broker::Setup;
use crate::stage::{Entrant, Stage};

/// Far more often than Prometheus would.
const SCRAPE_INTERVAL: Duration = Duration::from_secs(1);
/// A machine's speed drifts by more than the cost within a second, so turns are many and short.
const PAIRS_PER_ROUND: u64 = 48;
const TURNS_PER_ROUND_TIME: u32 = 10;

pub fn cost(stage: &Stage) -> Result<()> {
    let plain = stage.ringlog(Setup::default())?;
    let scraped = stage.ringlog(Setup { metrics: true, ..Setup::default() })?;
    let single = shape::of(&[SINGLE])?;
    let mut sides = [("without", &plain), ("with", &scraped)]
        .map(|(side, broker)| Entrant::new(side, broker, Produce::new(broker, &single)));

    let metrics = scraped.scraper()?;
    std::thread::scope(|scope| {
        let (keep_scraping, stop) = mpsc::channel();
        let scraper = scope.spawn(move || scrape_until(&stop, &metrics));
        let pairs = stage.options.shrunk(PAIRS_PER_ROUND) as u32 * stage.options.rounds;
        let turn = stage.options.round_time / TURNS_PER_ROUND_TIME;
        stage.race_for(pairs, turn, "metrics", &mut sides)?;
        drop(keep_scraping);
        scraper.join().expect("the scraper does not panic")
    })
}

fn scrape_until(stop: &Receiver<()>, metrics: &Scraper) -> Result<()> {
    loop {
        metrics.scrape()?;
        if stop.recv_timeout(SCRAPE_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            return Ok(());
        }
    }
}
