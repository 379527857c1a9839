//! Whether a server's certificate is for the host that was dialled.

use std::net::IpAddr;

use super::certificate::Certificate;
use super::flaw::Flaw;
use super::name::GeneralName;

/// How many of a certificate's names an error shows.
const NAMES_SHOWN_MAX: usize = 10;

/// An address must be an alternative name. So must a DNS name, unless there are none: then the common name counts.
pub(super) fn check(certificate: &Certificate, host: &str) -> Result<(), Flaw> {
    let (mut patterns, mut addresses) = (Vec::new(), Vec::new());
    for name in certificate.alternative_names.iter().flatten() {
        match name {
            GeneralName::Dns(pattern) => patterns.push(pattern.clone()),
            GeneralName::Ip(bytes) => addresses.extend(address(bytes)),
            _ => {}
        }
    }
    if patterns.is_empty() {
        patterns.extend(certificate.subject.common_name());
    }
    let is_named = match host.parse::<IpAddr>() {
        Ok(address) => addresses.contains(&address.to_canonical()),
        Err(_) => patterns.iter().any(|it| matches(it, host.strip_suffix('.').unwrap_or(host))),
    };
    let names = patterns.into_iter().chain(addresses.iter().map(IpAddr::to_string));
    let flaw = || Flaw::WrongHost(host.to_owned(), names.take(NAMES_SHOWN_MAX).collect());
    is_named.then_some(()).ok_or_else(flaw)
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let address = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    Some(address.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_canonical())
}

/// Stars count in the first label only, where each stands for any characters, and a domain must follow.
fn matches(pattern: &str, host: &str) -> bool {
    let (pattern, host) = (pattern.to_ascii_lowercase(), host.to_ascii_lowercase());
    match (pattern.split_once('.'), host.split_once('.')) {
        (Some((first, domain)), Some((label, rest))) => domain == rest && fits(first, label),
        _ => pattern == host,
    }
}

fn fits(pattern: &str, label: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == label };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let skip = |left, piece| Some(str::split_once(left, piece)?.1);
    let left = label.strip_prefix(start).and_then(|left| middle.split('*').try_fold(left, skip));
    left.is_some_and(|left| left.ends_with(end))
}
