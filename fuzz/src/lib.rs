//! What is fuzzed, and what must hold. A target panics on a finding. `fuzz/run` drives one with
//! libFuzzer, and the tests here keep each of them running on its seeds.
//!
//! **Unstable.** This crate is internal to Ringlog.

mod batches;
mod recovery;
mod requests;

pub struct Target {
    pub name: &'static str,
    /// Says whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
    /// Inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 3] = [
    Target { name: "requests", check: requests::check, seeds: requests::seeds },
    Target { name: "batches", check: batches::check, seeds: batches::seeds },
    Target { name: "recovery", check: recovery::check, seeds: recovery::seeds },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_accepts_some_changed_seeds_and_refuses_others() {
        let mut random = fastrand::Rng::with_seed(1);
        for target in TARGETS {
            let mut outcomes = [0; 2];
            for mut input in (target.seeds)() {
                for _ in 0..3 {
                    outcomes[usize::from((target.check)(&input))] += 1;
                    let position = random.usize(..input.len());
                    input[position] = random.u8(..);
                }
            }
            assert!(!outcomes.contains(&0), "{}: {outcomes:?}", target.name);
        }
    }
}
