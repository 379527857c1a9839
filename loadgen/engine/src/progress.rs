//! Shows how a run is going: one line that is redrawn on a terminal, or a plain line every second.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;

use ringlog_format::units;

use super::meter::{Counts, EncodedHistogram, Sample};
use super::shared::{Shared, WorkerStatus, lock};
use ringlog_loadgen_model::console;

const TERMINAL_PERIOD_NS: u64 = 500_000_000;
const PLAIN_PERIOD_NS: u64 = 1_000_000_000;
/// Returns to the start of the line and erases it.
const CLEAR_LINE: &str = "\r\x1b[K";
/// A line that wrapped could not be redrawn, so wrapping is off while it is written.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

pub struct Progress {
    is_terminal: bool,
    period_ns: u64,
    shown_ns: u64,
    shown_counts: Counts,
}

impl Progress {
    pub fn new(shared: &Shared) -> Self {
        let is_terminal = io::stderr().is_terminal();
        let period_ns =
            if is_terminal { TERMINAL_PERIOD_NS } else { PLAIN_PERIOD_NS.max(shared.interval_ns) };
        Self { is_terminal, period_ns, shown_ns: 0, shown_counts: Counts::default() }
    }

    /// Shows a line if one is due.
    pub fn show(&mut self, shared: &Shared, stage: &str, counts: &Counts) {
        let now_ns = shared.now_ns();
        if now_ns / self.period_ns == self.shown_ns / self.period_ns {
            return;
        }
        let seconds = (now_ns - self.shown_ns) as f64 / 1e9;
        let rate = |now: u64, before: u64| units::short_count((now - before) as f64 / seconds);
        // The highest p99 of the latest intervals, which bounds their joint p99 and costs no merge.
        let p99 = |of: fn(&Sample) -> &EncodedHistogram| {
            let intervals = self.period_ns.div_ceil(shared.interval_ns) as usize;
            let of_worker = |status: &Mutex<WorkerStatus>| {
                lock(status)
                    .samples
                    .iter()
                    .rev()
                    .take(intervals)
                    .map(|sample| of(sample).p99_ns)
                    .max()
            };
            let highest_ns = shared
                .worker_statuses
                .iter()
                .filter_map(of_worker)
                .max()
                .filter(|highest| *highest > 0);
            highest_ns.map_or("-".to_owned(), |highest| units::microseconds(highest as f64 / 1e3))
        };
        let produced = rate(counts.acknowledged, self.shown_counts.acknowledged);
        let mut line = format!(
            "{:>4}s {stage:<9}  in {produced:>5}/s p99≤{:>7}",
            now_ns / 1_000_000_000,
            p99(|sample| &sample.ack)
        );
        if !counts.consumed.is_empty() {
            let consumed = rate(counts.total_consumed(), self.shown_counts.total_consumed());
            let lag = units::short_count(counts.highest_lag() as f64);
            line += &format!(
                "  out {consumed:>5}/s p99≤{:>7}  lag {lag}",
                p99(|sample| &sample.end_to_end)
            );
        }
        if counts.failed > 0 {
            line += &format!("  failed {}", units::count(counts.failed));
        }
        match self.is_terminal {
            true => redraw(&line),
            false => console::eprint_line(&line),
        }
        self.shown_ns = now_ns;
        self.shown_counts.clone_from(counts);
    }
}

fn redraw(line: &str) {
    // Progress is not worth failing a run for.
    let _ = io::stderr().write_all(format!("{CLEAR_LINE}{WRAP_OFF}{line}{WRAP_ON}").as_bytes());
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_terminal {
            redraw("");
        }
    }
}
