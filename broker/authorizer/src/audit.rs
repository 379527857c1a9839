//! The audit log of failed logins, denials and administrative changes. Its lines have a target of their own, so that
//! they can be filtered. Every successful change is logged. Refused requests are rate-limited, since anybody can send
//! them. Each caller has its own limit, so that a flood from one does not hide another's attempts.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ringlog_common::error_counters::ErrorCounter;
use ringlog_common::log_limit::{LogLimit, SuppressionNote};
use ringlog_config::Quoted;
use ringlog_protocol::ErrorCode;
use tracing::{info, warn};

use super::{Operation, Principal, Resource};

/// No level of logging leaves out lines with this target.
pub const TARGET: &str = "ringlog::access::audit";

/// Further callers share one limit, so that a flood from many addresses cannot fill the disk.
const CALLERS_MAX: usize = 32;

/// A caller that has been quiet for this long may lose its own limit to another caller.
const QUIET: Duration = Duration::from_secs(60);

#[cold]
pub fn failed_login(from: SocketAddr, listener: &str, reason: &dyn Display) {
    static LIMITS: CallerLimits = CallerLimits::new();
    ErrorCounter::FailedAuthentication.increment();
    if let Some(note) = LIMITS.take(&Principal::anonymous(), from.ip(), Instant::now()) {
        warn!(target: TARGET, "a login from {from} on {listener} failed: {reason}{note}");
    }
}

#[cold]
pub fn denial(who: &Principal, from: SocketAddr, operation: Operation, resource: Resource<'_>) {
    static LIMITS: CallerLimits = CallerLimits::new();
    ErrorCounter::Denial.increment();
    if let Some(note) = LIMITS.take(who, from.ip(), Instant::now()) {
        let who = Quoted(who.as_str());
        warn!(target: TARGET, "{who} from {from} was denied {operation} on {resource}{note}");
    }
}

/// `what` completes the sentence "asked to ...". It must hold no secret, and outside text only as [`Quoted`].
pub fn change(who: &Principal, from: SocketAddr, what: &dyn Display, outcome: ErrorCode) {
    static LIMITS: CallerLimits = CallerLimits::new();
    let name = Quoted(who.as_str());
    match outcome {
        ErrorCode::NONE => info!(target: TARGET, "{name} from {from} asked to {what}: done"),
        // The controller may have made the change, and its response been lost.
        ErrorCode::NOT_CONTROLLER | ErrorCode::REQUEST_TIMED_OUT => {
            info!(target: TARGET, "{name} from {from} asked to {what}: outcome unknown, {outcome}");
        }
        _ => {
            if let Some(note) = LIMITS.take(who, from.ip(), Instant::now()) {
                info!(target: TARGET, "{name} from {from} asked to {what}: refused with {outcome}{note}");
            }
        }
    }
}

/// The rate limits for one kind of line.
struct CallerLimits {
    callers: Mutex<Vec<Caller>>,
    shared: LogLimit,
}

struct Caller {
    principal: Principal,
    address: IpAddr,
    seen_at: Instant,
    limit: LogLimit,
}

impl CallerLimits {
    const fn new() -> Self {
        Self { callers: Mutex::new(Vec::new()), shared: LogLimit::new() }
    }

    fn take(&self, who: &Principal, address: IpAddr, now: Instant) -> Option<SuppressionNote> {
        let mut callers = self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        let is_same = |known: &&mut Caller| known.address == address && known.principal == *who;
        if let Some(known) = callers.iter_mut().find(is_same) {
            known.seen_at = now;
            return known.limit.take(now);
        }
        if callers.len() == CALLERS_MAX {
            callers.retain(|known| now.duration_since(known.seen_at) < QUIET);
        }
        if callers.len() == CALLERS_MAX {
            return self.shared.take(now);
        }
        let limit = LogLimit::new();
        let note = limit.take(now);
        callers.push(Caller { principal: who.clone(), address, seen_at: now, limit });
        note
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_hides_no_other_caller_and_a_crowd_is_bounded() {
        let (limits, start) = (CallerLimits::new(), Instant::now());
        let lines = |user: usize, now| {
            let (who, address) = (Principal::user(&user.to_string()), IpAddr::from([127, 0, 0, 1]));
            (0..50).filter_map(|_| limits.take(&who, address, now)).count()
        };
        assert!((0..=CALLERS_MAX).all(|user| lines(user, start) == 10));
        assert_eq!([lines(0, start), lines(100, start)], [0, 0]);
        assert_eq!([lines(100, start + QUIET), lines(101, start + QUIET)], [10, 10]);
    }
}
