//! The log line about a shard that has kept ready work waiting.

use std::time::Duration;

use ringlog_common::log_limited;
use ringlog_runtime::{Stall, on_stall};

/// About a hundred of a shard's turns, and far more than the kernel makes a thread wait on a machine with CPUs to spare.
const THRESHOLD: Duration = Duration::from_millis(100);

/// For the shard that runs on this thread, whether or not metrics are on.
pub(super) fn log_stalls(shard: usize) {
    on_stall(THRESHOLD, move |stall| {
        let stalled_ms = stall.duration.as_millis();
        log_limited!(warn, "shard {shard} stalled for {stalled_ms} ms, {}", explain(stall));
    });
}

fn explain(Stall { duration, running, waiting_for_cpu }: Stall) -> String {
    let rest = duration - running;
    let mut parts = vec![("running", running)];
    match waiting_for_cpu {
        Some(waiting) => {
            parts.extend([("waiting for a CPU", waiting), ("blocked", rest - waiting)])
        }
        None => parts.push(("blocked or waiting for a CPU", rest)),
    }
    let (cause, _) = parts.iter().max_by_key(|(_, time)| time).expect("there are parts");
    let each = parts.iter().map(|(name, time)| format!("{name} {} ms", time.as_millis()));
    format!("mostly {cause} ({})", Vec::from_iter(each).join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_part_is_named_as_the_cause() {
        let ms = Duration::from_millis;
        let explained = |running, waiting: Option<u64>| {
            explain(Stall {
                duration: ms(200),
                running: ms(running),
                waiting_for_cpu: waiting.map(ms),
            })
        };
        assert_eq!(
            explained(5, Some(15)),
            "mostly blocked (running 5 ms, waiting for a CPU 15 ms, blocked 180 ms)"
        );
        assert!(explained(150, Some(15)).starts_with("mostly running ("));
        assert!(explained(5, Some(150)).starts_with("mostly waiting for a CPU ("));
        assert!(explained(5, None).starts_with("mostly blocked or waiting for a CPU ("));
    }
}
