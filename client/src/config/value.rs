//! Parsers for the values of settings. Each error completes the sentence "NAME must be ...".

use std::time::Duration;

use ringlog_protocol::split_address;
use ringlog_security::SecurityProtocol;

use super::properties::Properties;
use crate::error::Error;

/// A setting's name, and how to apply a value. The error says what is allowed.
pub type Setting<C> = (&'static str, fn(&mut C, &str) -> Result<(), String>);

pub fn bad_value(name: &str, value: &str, allowed: &str) -> Error {
    Error::Config(match Properties::is_secret(name) {
        true => format!("{name} must be {allowed}"),
        false => format!("{name} must be {allowed}, not {value:?}"),
    })
}

/// Sizes and durations travel as 32-bit signed integers.
const MAX_WIRE_INTEGER: u64 = i32::MAX as u64;

/// Strings travel with a 16-bit signed length.
const MAX_TEXT_BYTES: usize = i16::MAX as usize;

pub fn number(value: &str, minimum: u64, maximum: u64) -> Result<u64, String> {
    let parsed = value.parse().ok().filter(|number| (minimum..=maximum).contains(number));
    parsed.ok_or_else(|| format!("a whole number from {minimum} to {maximum}"))
}

pub fn count(value: &str, minimum: u64) -> Result<usize, String> {
    number(value, minimum, MAX_WIRE_INTEGER).map(|number| number as usize)
}

pub fn millis(value: &str, minimum: u64) -> Result<Duration, String> {
    // Kafka's users write `Long.MAX_VALUE` for "never". Twenty-four days is as good, and can be
    // added to any instant.
    number(value, minimum, i64::MAX as u64)
        .map(|ms| Duration::from_millis(ms.min(MAX_WIRE_INTEGER)))
}

pub fn boolean(value: &str) -> Result<bool, String> {
    choice(value, &[("true", true), ("false", false)])
}

pub fn choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
    found
        .map(|&(_, choice)| choice)
        .ok_or_else(|| choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(" or "))
}

pub fn text(value: &str) -> Result<String, String> {
    if (1..=MAX_TEXT_BYTES).contains(&value.len()) {
        Ok(value.to_owned())
    } else {
        Err(format!("text of 1 to {MAX_TEXT_BYTES} bytes"))
    }
}

pub fn list(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub fn addresses(value: &str) -> Result<Vec<String>, String> {
    let parsed: Option<Vec<_>> = list(value).map(address).collect();
    parsed
        .filter(|addresses| !addresses.is_empty())
        .ok_or_else(|| "a comma-separated list of HOST:PORT".to_owned())
}

/// A listener's `PLAINTEXT://` is often pasted along with its address. As in Kafka, it decides nothing.
fn address(item: &str) -> Option<String> {
    let address = match item.split_once("://") {
        Some((scheme, rest)) => SecurityProtocol::parse(scheme).map(|_| rest)?,
        None => item,
    };
    let (host, port) = split_address::<u16>(address)?;
    let valid = !host.is_empty() && port != 0 && !address.contains(char::is_whitespace);
    valid.then(|| address.to_owned())
}
