//! Sizes, rates, counts, durations and fractions, read as people type them and printed as people read them.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;

/// Above this an `f64` no longer holds every whole number.
const MAX_EXACT: f64 = (1u64 << 53) as f64;

/// Splits a leading number from what follows. Digits may be grouped as `1_000` or `1,000`; any
/// other comma is refused, since `1,5` is a decimal to some and a typing mistake to others.
fn split_number(text: &str) -> Option<(f64, &str)> {
    let is_numeric = |c: char| c.is_ascii_digit() || ".,_".contains(c);
    let mut end = text.find(|c| !is_numeric(c)).unwrap_or(text.len());
    if let Some(exponent) = text[end..].strip_prefix('e') {
        end += exponent.bytes().take_while(u8::is_ascii_digit).count() + 1;
    }
    let (number, rest) = text.split_at(end);
    let is_thousands = |group: &str| group.split('.').next().is_some_and(|whole| whole.len() == 3);
    if !number.split(',').skip(1).all(is_thousands) {
        return None;
    }
    Some((number.replace([',', '_'], "").parse().ok()?, rest.trim_start()))
}

fn scaled(text: &str, scale: impl Fn(&str) -> Option<u64>) -> Option<f64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = split_number(&text)?;
    Some(number * scale(unit)? as f64).filter(|value| *value <= MAX_EXACT)
}

/// `k`, `KB` and `KiB` all mean 1,024, as they do in Kafka's own settings.
fn bytes_in(unit: &str) -> Option<u64> {
    match unit {
        "" | "b" | "byte" | "bytes" => Some(1),
        "k" | "kb" | "ki" | "kib" => Some(KIB),
        "m" | "mb" | "mi" | "mib" => Some(MIB),
        "g" | "gb" | "gi" | "gib" => Some(GIB),
        "t" | "tb" | "ti" | "tib" => Some(TIB),
        _ => None,
    }
}

/// Reads a whole number of bytes a second, such as `50M`. It is exact up to `i64::MAX`, Kafka's way to say "no limit".
pub fn parse_byte_rate(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let rate = number.parse::<u64>().ok()?.checked_mul(bytes_in(unit.trim())?)?;
    i64::try_from(rate).is_ok().then_some(rate)
}

/// Reads a size in bytes.
pub fn parse_size(text: &str) -> Result<u64> {
    let bytes = scaled(text, bytes_in).ok_or_else(|| {
        anyhow!("{text:?} is not a size; write it like 100, 16k, 16KiB or 1.5GiB")
    })?;
    Ok(bytes.round() as u64)
}

/// Reads a whole number, in which `k` is 1,000 and `M` is 1,000,000.
pub fn parse_count(text: &str) -> Result<u64> {
    let scale = |unit: &str| match unit {
        "" => Some(1),
        "k" => Some(1_000),
        "m" => Some(1_000_000),
        _ => None,
    };
    match scaled(text, scale) {
        Some(count) if (count - count.round()).abs() < 1e-6 => Ok(count.round() as u64),
        _ => bail!("{text:?} is not a whole number; write it like 12, 5000, 5k or 1.5M"),
    }
}

/// Reads a duration such as `5ms` or `1m30s`. A bare number counts in `bare_unit`.
pub fn parse_duration(text: &str, bare_unit: Duration) -> Result<Duration> {
    let invalid = || anyhow!("{text:?} is not a duration; write it like 500us, 5ms, 8s, 2m or 1h");
    let lower = text.trim().to_lowercase();
    let mut rest = lower.as_str();
    let mut total_ns = 0.0;
    loop {
        let (number, tail) = split_number(rest).ok_or_else(invalid)?;
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let unit_ns = match unit {
            "" if rest == lower && tail.is_empty() => bare_unit.as_nanos() as f64,
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" | "sec" | "secs" | "second" | "seconds" => 1e9,
            "m" | "min" | "mins" | "minute" | "minutes" => 60e9,
            "h" | "hr" | "hour" | "hours" => 3600e9,
            "d" | "day" | "days" => 86_400e9,
            _ => return Err(invalid()),
        };
        total_ns += number * unit_ns;
        rest = tail.trim_start();
        if rest.is_empty() {
            ensure!(total_ns <= MAX_EXACT, "{text:?} is too long");
            return Ok(Duration::from_nanos(total_ns.round() as u64));
        }
    }
}

/// Reads a share written as `0.25` or `25%`.
pub fn parse_fraction(text: &str) -> Result<f64> {
    match split_number(text.trim()) {
        Some((number, "")) if number <= 1.0 => Ok(number),
        Some((number, "%")) if number <= 100.0 => Ok(number / 100.0),
        _ => bail!("{text:?} is not a share; write it from 0 to 1, or from 0% to 100%"),
    }
}

/// Reads a yes or a no.
pub fn parse_switch(text: &str) -> Result<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => bail!("{text:?} is neither true nor false"),
    }
}

/// `1234567` as `1,234,567`.
pub fn count(value: u64) -> String {
    let digits = value.to_string();
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// As in "1 topic" and "2 topics".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A value rounded to three significant digits, all of which are shown: `2.00` or `1,750,000`.
pub fn significant(value: f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    let magnitude = |value: f64| value.abs().log10().floor() as i32;
    let step = 10f64.powi(magnitude(value) - 2);
    let rounded = (value / step).round() * step;
    match (2 - magnitude(rounded)).max(0) as usize {
        0 => {
            format!("{}{}", if value < 0.0 { "-" } else { "" }, count(rounded.abs().round() as u64))
        }
        decimals => format!("{rounded:.decimals$}"),
    }
}

/// A measured value to three significant digits, or whole when it has more before the point.
pub fn figure(value: f64) -> String {
    let decimals = match value {
        99.95.. => return count(value.round() as u64),
        9.995.. => 1,
        0.9995.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// `1500000.0` as `1.5M`, for axes and progress lines.
pub fn short_count(value: f64) -> String {
    match value {
        1e9.. => format!("{}G", figure(value / 1e9)),
        1e6.. => format!("{}M", figure(value / 1e6)),
        1e3.. => format!("{}k", figure(value / 1e3)),
        _ => figure(value),
    }
}

/// The largest unit of size whose number of bytes `fits`.
fn size_unit(fits: impl Fn(u64) -> bool) -> (u64, &'static str) {
    let units = [(TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")];
    units.into_iter().find(|&(scale, _)| fits(scale)).unwrap_or((1, "B"))
}

/// A measured number of bytes, rounded, in the largest unit that fits.
pub fn size(bytes: f64) -> String {
    let (scale, unit) = size_unit(|scale| bytes >= scale as f64);
    format!("{} {unit}", figure(bytes / scale as f64))
}

/// Like [`size`], but always with one decimal above bytes: `512 B` or `2.0 MiB`.
pub fn fixed_size(bytes: u64) -> String {
    let (scale, unit) = size_unit(|scale| bytes >= scale);
    format!("{:.*} {unit}", usize::from(scale > 1), bytes as f64 / scale as f64)
}

/// A configured size, never rounded, so that two settings that differ also read differently.
pub fn exact_size(bytes: u64) -> String {
    let (scale, unit) = size_unit(|scale| scale <= GIB && bytes > 0 && bytes.is_multiple_of(scale));
    format!("{} {unit}", count(bytes / scale))
}

/// A measured time, rounded, in the largest unit that fits.
pub fn microseconds(value_us: f64) -> String {
    match value_us {
        999_500.0.. => format!("{} s", figure(value_us / 1e6)),
        999.5.. => format!("{} ms", figure(value_us / 1e3)),
        _ => format!("{} µs", figure(value_us)),
    }
}

/// A configured duration, exact to the microsecond.
pub fn duration(value: Duration) -> String {
    let value_us = value.as_micros() as u64;
    let units = [(3_600_000_000, "h"), (60_000_000, "min"), (1_000_000, "s"), (1_000, "ms")];
    match units.into_iter().find(|(scale, _)| value_us.is_multiple_of(*scale)) {
        _ if value_us == 0 => "0 s".to_owned(),
        Some((scale, unit)) => format!("{} {unit}", count(value_us / scale)),
        None => format!("{} µs", count(value_us)),
    }
}

/// A share as a percentage.
pub fn percent(fraction: f64) -> String {
    format!("{}%", figure(fraction * 100.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn sizes_are_binary_however_they_are_spelled() {
        for text in ["16KiB", "16k", "16K", " 16 kb ", "16384", "16,384", "16_384 B"] {
            assert_eq!(parse_size(text).unwrap(), 16_384, "{text}");
        }
        assert_eq!(parse_size("1.5GiB").unwrap(), 3 * GIB / 2);
    }

    #[test]
    fn byte_rates_are_whole_and_exact_up_to_the_largest_long() {
        for text in ["52428800", "50M", " 50 mib ", "51200KB"] {
            assert_eq!(parse_byte_rate(text), Some(50 * MIB), "{text}");
        }
        assert_eq!(parse_byte_rate("9223372036854775807"), Some(i64::MAX as u64));
        for text in ["", "M", "-1", "1.5M", "fast", "9223372036854775808", "99999999999999G"] {
            assert_eq!(parse_byte_rate(text), None, "{text}");
        }
    }

    #[test]
    fn significant_digits_keep_their_zeros_and_group_their_thousands() {
        assert_eq!(
            [0.0, 0.031_26, 2.0, 99.96, 999.6, -123_456.0, 1_754_321.0].map(significant),
            ["0", "0.0313", "2.00", "100", "1,000", "-123,000", "1,750,000"]
        );
    }

    #[test]
    fn counts_are_decimal_and_whole() {
        for text in ["1500000", "1.5M", "1500k", "1,500,000", "1.5e6"] {
            assert_eq!(parse_count(text).unwrap(), 1_500_000, "{text}");
        }
        assert!(parse_count("1.5").is_err());
    }

    #[test]
    fn durations_may_have_several_parts() {
        for text in ["90", "90s", "1.5m", "1m30s", "1 min 30 sec", "90000MS"] {
            assert_eq!(parse_duration(text, SECOND).unwrap(), 90 * SECOND, "{text}");
        }
    }

    #[test]
    fn ambiguous_or_absurd_values_are_refused() {
        for text in ["", "-1", "1,5", "k", "1e", "1e400", "nan", "inf", "1..2", "5 parsecs", "1m30"]
        {
            assert!(parse_size(text).is_err(), "{text}");
            assert!(parse_count(text).is_err(), "{text}");
            assert!(parse_duration(text, SECOND).is_err(), "{text}");
            assert!(parse_fraction(text).is_err(), "{text}");
        }
    }

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!(
            [0.0, 0.25, 10.0, 12.34, 99.99, 1234.5].map(figure),
            ["0", "0.25", "10", "12.3", "100", "1,235"]
        );
        assert_eq!(microseconds(999.9), "1 ms");
        assert_eq!(exact_size(1025), "1,025 B");
        assert_eq!([0, 1023, 2 * MIB].map(fixed_size), ["0 B", "1023 B", "2.0 MiB"]);
    }
}
