//! The seeds of a randomised test. `RINGLOG_SEEDS=FROM..TO` replaces the test's own with FROM up to
//! but excluding TO, and `RINGLOG_SEEDS=N` replays seed N alone.

use std::ops::Range;
use std::{env, thread};

/// Iterates over seeds. If the test panics in the meantime, it prints how to replay the seed that
/// it gave out last.
#[derive(Clone, Debug)]
pub struct Seeds {
    remaining: Range<u64>,
    current: Option<u64>,
    is_replay: bool,
}

/// The seeds that `RINGLOG_SEEDS` names, or else `default`.
#[track_caller]
pub fn seeds(default: Range<u64>) -> Seeds {
    let Some(text) = env::var_os("RINGLOG_SEEDS") else {
        return Seeds { remaining: default, current: None, is_replay: false };
    };
    let Some(seeds) = text.to_str().and_then(Seeds::parse) else {
        panic!(
            "RINGLOG_SEEDS is {text:?}, but must be one seed, such as 17, or a range that is not \
             empty, such as 100..200"
        );
    };
    seeds
}

impl Seeds {
    fn parse(text: &str) -> Option<Self> {
        let (remaining, is_replay) = match text.split_once("..") {
            Some((from, to)) => (from.parse().ok()?..to.parse().ok()?, false),
            None => (text.parse().ok()?..text.parse::<u64>().ok()?.checked_add(1)?, true),
        };
        (!remaining.is_empty()).then(|| Self { remaining, current: None, is_replay })
    }

    /// Whether one seed was asked for. A test then prints its events, and expects no averages.
    pub fn is_replay(&self) -> bool {
        self.is_replay
    }
}

impl Iterator for Seeds {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        self.current = self.remaining.next();
        self.current
    }
}

impl Drop for Seeds {
    fn drop(&mut self) {
        if let Some(seed) = self.current.filter(|_| thread::panicking()) {
            eprintln!("Replay this failure with RINGLOG_SEEDS={seed}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_or_one_seed_is_accepted_and_nothing_else() {
        let parse = |text| Seeds::parse(text).map(|it| (it.is_replay(), Vec::from_iter(it)));
        assert_eq!(parse("3..6"), Some((false, vec![3, 4, 5])));
        assert_eq!(parse("17"), Some((true, vec![17])));
        for bad in ["", "many", "-1", "3..", "..3", "3..3", "6..3", "1..=3", "18446744073709551615"]
        {
            assert_eq!(parse(bad), None, "{bad:?}");
        }
    }
}
