//! The figures measured so far, kept in `results.json`. A run replaces the figures that it
//! measures and keeps the others, so that Ringlog can be measured again without waiting for Kafka.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ringlog_loadgen_model::statistics::{Estimate, Ratio};
use serde::{Deserialize, Serialize};

use crate::options::Contender;

const FILE_NAME: &str = "results.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub machine: String,
    pub shrink: u64,
    /// Counts the runs that have added to these results.
    pub run: u32,
    /// Whether Kafka's latest warm-up ran out of time.
    #[serde(skip)]
    pub jvm_is_cold: bool,
    /// By name, then by side: a contender, or one half of a comparison of Ringlog with itself.
    figures: BTreeMap<String, BTreeMap<String, Figure>>,
}

#[derive(Serialize, Deserialize)]
pub struct Figure {
    rounds: Vec<f64>,
    /// Whether its rounds took turns with those of the other sides, and so pair up with them.
    #[serde(default)]
    in_turns: bool,
    /// The run that measured it. Only ratios within one run are to be trusted.
    pub run: u32,
    /// Measured on a JVM that was still warming, and so unfair to Kafka.
    pub cold: bool,
}

impl Figure {
    pub fn estimate(&self) -> Estimate {
        Estimate::of(&self.rounds)
    }

    pub fn value(&self) -> f64 {
        self.estimate().value
    }

    /// How many times as large as `baseline` it is, if both are positive.
    pub fn over(&self, baseline: &Self) -> Option<Estimate> {
        let are_paired = self.in_turns && baseline.in_turns && self.run == baseline.run;
        Ratio::of(&baseline.rounds, &self.rounds, are_paired).map(Ratio::estimate)
    }
}

impl Results {
    /// Carries on with the results in `directory`, if there are any.
    pub fn resume(directory: &Path, machine: &str, shrink: u64) -> Result<Self> {
        let path = directory.join(FILE_NAME);
        if !path.exists() {
            return Ok(Self { machine: machine.to_owned(), shrink, ..Self::default() });
        }
        let earlier: Self = serde_json::from_slice(&fs::read(&path)?)
            .with_context(|| format!("reading {}", path.display()))?;
        ensure!(
            earlier.machine == machine && earlier.shrink == shrink,
            "{} was measured with --shrink {} on {}; remove it, or choose another --output",
            path.display(),
            earlier.shrink,
            earlier.machine,
        );
        Ok(Self { run: earlier.run + 1, ..earlier })
    }

    pub fn save(&self, directory: &Path) -> Result<()> {
        Ok(fs::write(directory.join(FILE_NAME), serde_json::to_string_pretty(self)? + "\n")?)
    }

    pub fn insert(&mut self, name: &str, side: &str, rounds: Vec<f64>) {
        let cold = self.jvm_is_cold && side == Contender::Kafka.name();
        let figure = Figure { rounds, in_turns: false, run: self.run, cold };
        self.figures.entry(name.to_owned()).or_default().insert(side.to_owned(), figure);
    }

    /// Notes that a figure's rounds took turns with those of the other sides.
    pub fn pair(&mut self, name: &str, side: &str) {
        let sides = self.figures.get_mut(name);
        sides.and_then(|sides| sides.get_mut(side)).into_iter().for_each(|it| it.in_turns = true);
    }

    pub fn get(&self, name: &str, side: &str) -> Option<&Figure> {
        self.figures.get(name)?.get(side)
    }

    pub fn sides(&self, name: &str) -> Vec<(&String, &Figure)> {
        self.figures.get(name).into_iter().flatten().collect()
    }

    pub fn is_from_this_run(&self, name: &str, side: &str) -> bool {
        self.get(name, side).is_some_and(|figure| figure.run == self.run)
    }
}
