//! The pause that a broker asks of a client which has overdrawn its quota (KIP-219).

use std::any::Any;
use std::time::Duration;

use ringlog_protocol::messages::fetch::FetchResponse;
use ringlog_protocol::messages::produce::ProduceResponse;

/// Before these versions a broker may have taken the pause itself, by answering late.
const FIRST_PRODUCE_THAT_PAUSES: i16 = 6;
const FIRST_FETCH_THAT_PAUSES: i16 = 8;

/// The longest that a broker is obeyed, so that a wild figure cannot silence a connection for days.
const PAUSE_MAX: Duration = Duration::from_secs(300);

pub(super) fn throttle_time(response: &dyn Any, version: i16) -> Option<Duration> {
    let pause_ms = match response.downcast_ref::<ProduceResponse>() {
        Some(response) if version >= FIRST_PRODUCE_THAT_PAUSES => response.throttle_time_ms,
        _ if version >= FIRST_FETCH_THAT_PAUSES => {
            response.downcast_ref::<FetchResponse>()?.throttle_time_ms
        }
        _ => 0,
    };
    (pause_ms > 0).then(|| Duration::from_millis(pause_ms as u64).min(PAUSE_MAX))
}
