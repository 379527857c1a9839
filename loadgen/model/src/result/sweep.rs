//! The result of runs that differ in one setting.

use serde::{Deserialize, Serialize};

use super::Run;
use crate::statistics::Estimate;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    pub setting: String,
    pub points: Vec<SweepPoint>,
    pub target: Option<RateSearch>,
    /// Why the sweep could not go on, if it could not.
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepPoint {
    pub value: String,
    pub run: Run,
}

/// The search for the highest rate that holds a p99.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RateSearch {
    pub p99_us: f64,
    pub highest_rate: Option<u64>,
    /// What each of the searches found; 0 where no rate held.
    #[serde(default)]
    pub highest_rates: Vec<u64>,
}

impl RateSearch {
    /// Takes in what one more search found.
    pub fn add(&mut self, highest_rate: Option<u64>) {
        self.highest_rates.push(highest_rate.unwrap_or(0));
        self.highest_rate = Some(self.estimate().value.round() as u64).filter(|rate| *rate > 0);
    }

    pub fn estimate(&self) -> Estimate {
        Estimate::of(&self.samples())
    }

    pub(super) fn samples(&self) -> Vec<f64> {
        match self.highest_rates.as_slice() {
            [] => vec![self.highest_rate.unwrap_or(0) as f64],
            rates => rates.iter().map(|rate| *rate as f64).collect(),
        }
    }
}
