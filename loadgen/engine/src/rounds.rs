//! Repeats a measurement, with several targets taking turns, so that a drift in the machine's speed
//! falls on all of them alike.

use anyhow::Result;
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::result::Run;
use ringlog_loadgen_model::workload::Workload;

use crate::interrupt;
use crate::target::Target;

/// One measurement of one target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    pub round: u32,
    /// The target's index.
    pub target: usize,
}

/// The order of the targets in a round. It is reversed each time, so that none is always first.
pub fn order(round: u32, targets: usize) -> impl Iterator<Item = usize> {
    (0..targets).map(move |it| if round.is_multiple_of(2) { it } else { targets - 1 - it })
}

/// Every turn of so many rounds, until an interruption.
pub fn turns(rounds: u32, targets: usize) -> impl Iterator<Item = Turn> {
    (0..rounds)
        .flat_map(move |round| order(round, targets).map(move |target| Turn { round, target }))
        .take_while(|_| !interrupt::is_requested())
}

/// Says whose turn it is, and for `what`, unless that is plain.
pub fn announce(target: &Target, round: u32, rounds: u32, what: &str) {
    let round = if rounds > 1 { format!("round {} of {rounds}", round + 1) } else { String::new() };
    let parts = [target.spec.name.as_str(), &round, what];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    if !parts.is_empty() {
        console::eprint_line(&format!("== {}", parts.join(", ")));
    }
}

/// Runs `workload` on each target for so many rounds, and pools each one's. A round that fails, or
/// cannot be run, is the last. An interruption can leave out the last targets.
pub async fn run(targets: &[Target], workload: &Workload, rounds: u32) -> Result<Vec<Run>> {
    let mut all: Vec<Vec<Run>> = vec![Vec::new(); targets.len()];
    let mut stop = None;
    for Turn { round, target } in turns(rounds, targets.len()) {
        if all.iter().all(|done| done.len() == round as usize)
            && all.iter().flatten().any(|run| run.failure().is_some())
        {
            break;
        }
        announce(&targets[target], round, rounds, "");
        match crate::run(&targets[target], workload).await {
            Ok(run) => all[target].push(run),
            Err(_) if interrupt::is_requested() => break,
            Err(error) if round == 0 => return Err(targets[target].spec.blame(error)),
            Err(error) => {
                stop = Some((target, format!("round {} could not be run: {error:#}", round + 1)));
                break;
            }
        }
    }
    all.retain(|done| !done.is_empty());
    anyhow::ensure!(!all.is_empty(), interrupt::Interrupted);
    let pool = |(index, done): (usize, Vec<Run>)| {
        let count = done.len();
        let mut run = Run::pool(done)?;
        if count < rounds as usize {
            run.warnings.push(format!("Only {count} of the {rounds} rounds were run."));
        }
        let stop =
            stop.as_ref().filter(|(target, _)| *target == index && !interrupt::is_requested());
        Ok(Run { error: stop.map(|(_, error)| error.clone()), ..run })
    };
    all.into_iter().enumerate().map(pool).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_target_is_always_first() {
        assert_eq!(Vec::from_iter(turns(3, 2).map(|turn| turn.target)), [0, 1, 1, 0, 0, 1]);
    }
}
