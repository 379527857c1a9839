//! Parsers for the values that several commands take. An error completes clap's "invalid value for --flag: ".

use std::time::{Duration, SystemTime};

use ringlog_config::items;

/// The protocol's older versions give a name a length of 16 bits, with a sign.
const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// The end of the year 9999, beyond which RFC 3339 has no words.
const MAX_PRINTABLE_TIME_MS: i64 = 253_402_300_799_999;

/// A name that a request can carry.
pub(super) fn name(text: &str) -> Result<String, String> {
    match text.len() {
        1..=MAX_TEXT_BYTES => Ok(text.to_owned()),
        _ => Err(format!("it must have between 1 and {MAX_TEXT_BYTES} bytes")),
    }
}

/// `KEY=VALUE`, without the spaces around either.
pub(super) fn setting(text: &str) -> Result<(String, String), String> {
    match text.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
        _ if text.len() > MAX_TEXT_BYTES => Err(format!("it exceeds {MAX_TEXT_BYTES} bytes")),
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err("it must be KEY=VALUE".to_owned()),
    }
}

/// `HOST:PORT,...`, in which each may be pasted from a `listeners` line, with the listener's name.
pub(super) fn addresses(text: &str) -> String {
    let addresses = items(text).map(|item| item.split_once("://").map_or(item, |(_, it)| it));
    Vec::from_iter(addresses).join(",")
}

/// A moment, in milliseconds since the Unix epoch.
pub(super) fn time_ms(text: &str) -> Result<i64, &'static str> {
    let text = text.trim();
    let ago = || SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?);
    let since_epoch = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok();
    let milliseconds = text.parse::<u64>().ok().map(Duration::from_millis);
    milliseconds
        .or_else(|| ago().or_else(|| date(text)).map(|time| since_epoch(time).unwrap_or_default()))
        .and_then(|time| time.as_millis().try_into().ok())
        .ok_or(
            "it must be a time such as 2025-03-01T09:30:00Z or 2025-03-01T10:30:00+01:00, \
             an age such as 15m or 2d, or milliseconds since 1970",
        )
}

/// RFC 3339, of which the zone, or all but the day, may be left out to mean UTC.
fn date(text: &str) -> Option<SystemTime> {
    let parse = |text: &str| humantime::parse_rfc3339_weak(&text.to_ascii_uppercase()).ok();
    if text.len() == "2025-03-01".len() {
        return parse(&format!("{text}T00:00:00"));
    }
    let (local, zone) = text.split_at_checked(text.len().checked_sub("+01:00".len())?)?;
    let Some((hours, minutes)) = zone.strip_prefix(['+', '-']).and_then(|it| it.split_once(':'))
    else {
        return parse(text);
    };
    let minutes = hours.parse::<u64>().ok()? * 60 + minutes.parse::<u64>().ok()?;
    match zone.starts_with('+') {
        true => parse(local)?.checked_sub(Duration::from_secs(minutes * 60)),
        false => parse(local)?.checked_add(Duration::from_secs(minutes * 60)),
    }
}

/// In UTC; or the number itself, since a producer may stamp a record with any.
pub(super) fn time_text(time_ms: i64) -> String {
    if !(0..=MAX_PRINTABLE_TIME_MS).contains(&time_ms) {
        return time_ms.to_string();
    }
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(time_ms.cast_unsigned());
    humantime::format_rfc3339_millis(time).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_moment_can_be_written_in_many_ways() {
        for text in [
            "2025-03-01",
            "2025-03-01T00:00:00Z",
            "2025-03-01 00:00:00",
            "2025-03-01t00:00:00.000z",
            "2025-03-01T05:30:00+05:30",
            "2025-02-28T16:00:00-08:00",
            " 1740787200000 ",
        ] {
            assert_eq!(time_ms(text), Ok(1_740_787_200_000), "{text}");
        }
        for text in ["", "yesterday", "2025-13-01", "-5", "ééééé+é", "99999999999999999999"] {
            assert!(time_ms(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_age_counts_back_from_now_and_stops_at_the_epoch() {
        let hour_ms = time_ms("1h").unwrap();
        assert!(time_ms("2h").unwrap() < hour_ms && hour_ms < time_ms("59m").unwrap());
        assert_eq!(time_ms("500years"), Ok(0));
    }

    #[test]
    fn any_timestamp_can_be_printed() {
        assert_eq!(time_text(1_740_787_200_001), "2025-03-01T00:00:00.001Z");
        assert_eq!(time_text(MAX_PRINTABLE_TIME_MS), "9999-12-31T23:59:59.999Z");
        assert_eq!(time_text(i64::MAX), i64::MAX.to_string());
        assert_eq!(time_text(-1), "-1");
    }
}
