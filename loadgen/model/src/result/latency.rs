//! A latency distribution as results hold it: the usual percentiles for people and scripts, and
//! the whole histogram in HdrHistogram's own compressed encoding.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer, V2Serializer};
use serde::{Deserialize, Serialize};

/// Counts of nanoseconds, the unit that the standard tools assume.
pub type Histogram = hdrhistogram::Histogram<u64>;

/// Finer than any network, and coarse enough to keep a histogram within a CPU's cache.
const RESOLUTION_NS: u64 = 512;
/// A day. Longer latencies are recorded as this.
const MAX_LATENCY_NS: u64 = 86_400 * 1_000_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;
/// Nine bytes for every bucket come to less than this.
const MAX_ENCODED_BYTES: u64 = 1 << 19;

pub fn new_histogram() -> Histogram {
    Histogram::new_with_bounds(RESOLUTION_NS, MAX_LATENCY_NS, SIGNIFICANT_DIGITS)
        .expect("the bounds are valid")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub count: u64,
    pub mean_us: f64,
    pub p50_us: f64,
    pub p90_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    pub p9999_us: f64,
    pub max_us: f64,
    pub(super) histogram: String,
}

impl Default for Latency {
    fn default() -> Self {
        Self::of(&new_histogram())
    }
}

impl Latency {
    pub const PERCENTILE_NAMES: [&str; 6] = ["p50", "p90", "p99", "p99.9", "p99.99", "max"];

    pub fn of(histogram: &Histogram) -> Self {
        let mut encoded = Vec::new();
        V2DeflateSerializer::new()
            .serialize(histogram, &mut encoded)
            .expect("writing to memory succeeds");
        let at = |quantile| match histogram.is_empty() {
            true => 0.0,
            false => histogram.value_at_quantile(quantile) as f64 / 1e3,
        };
        Self {
            count: histogram.len(),
            mean_us: histogram.mean().round() / 1e3,
            p50_us: at(0.5),
            p90_us: at(0.9),
            p99_us: at(0.99),
            p999_us: at(0.999),
            p9999_us: at(0.9999),
            max_us: at(1.0),
            histogram: BASE64_STANDARD.encode(encoded),
        }
    }

    /// The distribution of all the values in `parts`.
    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Histogram>) -> Self {
        let mut sum = new_histogram();
        parts.into_iter().for_each(|part| sum += part);
        Self::of(&sum)
    }

    /// The same for distributions as results hold them.
    pub fn pool<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        let mut sum = new_histogram();
        for part in parts {
            sum += part.histogram()?;
        }
        Ok(Self::of(&sum))
    }

    /// One of [`Latency::PERCENTILE_NAMES`], unless nothing was timed.
    pub fn percentile_us(&self, name: &str) -> Option<f64> {
        let index = Self::PERCENTILE_NAMES.iter().position(|known| *known == name)?;
        (self.count > 0).then(|| self.percentiles_us()[index])
    }

    /// In the order of [`Latency::PERCENTILE_NAMES`].
    pub fn percentiles_us(&self) -> [f64; 6] {
        [self.p50_us, self.p90_us, self.p99_us, self.p999_us, self.p9999_us, self.max_us]
    }

    pub fn histogram(&self) -> Result<Histogram> {
        self.decode().context("a histogram in the result is damaged")
    }

    /// The library allocates whatever the header asks for, so the header is checked first.
    fn decode(&self) -> Result<Histogram> {
        const WRAPPER_BYTES: usize = 8;
        const HEADER_BYTES: usize = 40;
        let compressed = BASE64_STANDARD.decode(&self.histogram)?;
        let mut plain = Vec::new();
        let deflated = compressed.get(WRAPPER_BYTES..).unwrap_or_default();
        flate2::read::ZlibDecoder::new(deflated).take(MAX_ENCODED_BYTES).read_to_end(&mut plain)?;

        let mut expected = Vec::new();
        V2Serializer::new().serialize(&new_histogram(), &mut expected)?;
        expected[4..8]
            .copy_from_slice(&(plain.len().saturating_sub(HEADER_BYTES) as u32).to_be_bytes());
        ensure!(plain.starts_with(&expected[..HEADER_BYTES]), "its length or precision is wrong");
        Ok(Deserializer::new().deserialize(&mut plain.as_slice())?)
    }
}
