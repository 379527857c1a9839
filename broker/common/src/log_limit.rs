//! Log lines that a client, or a lasting fault, can cause as often as it likes. Each place that
//! writes one has a limit of its own, so that a flood neither fills the disk nor hides other news.

use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

#[doc(hidden)]
pub use tracing;

/// Enough to show who or what is affected, and about 3 MB a day at worst.
const LINES_PER_PERIOD: u32 = 10;
const PERIOD: Duration = Duration::from_secs(60);

/// Writes a line, as in `log_limited!(warn, "refused {peer}")`, unless this place has reached its limit.
#[macro_export]
macro_rules! log_limited {
    ($level:ident, $($text:tt)+) => {{
        static LIMIT: $crate::log_limit::LogLimit = $crate::log_limit::LogLimit::new();
        if let Some(note) = LIMIT.take(std::time::Instant::now()) {
            $crate::log_limit::tracing::$level!("{}{note}", format_args!($($text)+));
        }
    }};
}

pub struct LogLimit(Mutex<Period>);

struct Period {
    began: Option<Instant>,
    written: u32,
    left_out: u64,
}

/// The end of a line, which tells the reader about those that are missing.
pub enum SuppressionNote {
    Nothing,
    LastForNow,
    LeftOut(u64),
}

impl Default for LogLimit {
    fn default() -> Self {
        Self::new()
    }
}

impl LogLimit {
    pub const fn new() -> Self {
        Self(Mutex::new(Period { began: None, written: 0, left_out: 0 }))
    }

    /// `None` if the line is to be left out.
    #[cold]
    pub fn take(&self, now: Instant) -> Option<SuppressionNote> {
        let mut period = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if period.began.is_none_or(|began| now.duration_since(began) >= PERIOD) {
            (period.began, period.written) = (Some(now), 0);
        }
        if period.written == LINES_PER_PERIOD {
            period.left_out += 1;
            return None;
        }
        period.written += 1;
        Some(match std::mem::take(&mut period.left_out) {
            0 if period.written == LINES_PER_PERIOD => SuppressionNote::LastForNow,
            0 => SuppressionNote::Nothing,
            count => SuppressionNote::LeftOut(count),
        })
    }
}

impl fmt::Display for SuppressionNote {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => Ok(()),
            Self::LastForNow => write!(out, " [more like this are left out for up to a minute]"),
            Self::LeftOut(count) => write!(out, " [{count} like this were left out]"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_short_and_the_next_period_says_by_how_much() {
        let (limit, start) = (LogLimit::new(), Instant::now());
        let flood =
            |now| Vec::from_iter((0..100).filter_map(|_| Some(limit.take(now)?.to_string())));
        let first = flood(start);
        assert_eq!(first[..9], [""; 9]);
        assert_eq!(first[9..], [" [more like this are left out for up to a minute]"]);
        assert!(flood(start + PERIOD / 2).is_empty());
        let next = flood(start + PERIOD);
        assert_eq!((next.len(), &*next[0]), (10, " [190 like this were left out]"));
    }
}
