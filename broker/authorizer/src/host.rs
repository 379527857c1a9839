//! The client addresses that an ACL's host matches. They are compared as addresses and not as text, so that another
//! spelling of an address cannot evade a denial.

use std::net::IpAddr;

use super::codes::WILDCARD;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Hosts {
    Any,
    /// The addresses that share this many leading bits with this one.
    Network(IpAddr, u8),
}

impl Hosts {
    /// Reads `*`, an address, or a network such as `10.0.0.0/8`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        if text == WILDCARD {
            return Some(Self::Any);
        }
        let (address, length) = match text.split_once('/') {
            Some((address, length)) => (address, Some(length.parse::<u8>().ok()?)),
            None => (text, None),
        };
        let address = address.parse::<IpAddr>().ok()?.to_canonical();
        let width = if address.is_ipv4() { 32 } else { 128 };
        let length = length.unwrap_or(width);
        (length <= width).then_some(Self::Network(address, length))
    }

    pub(super) fn contains(self, client: IpAddr) -> bool {
        let Self::Network(address, length) = self else { return true };
        let shared_bits = match (address, client.to_canonical()) {
            (IpAddr::V4(one), IpAddr::V4(other)) => {
                (one.to_bits() ^ other.to_bits()).leading_zeros()
            }
            (IpAddr::V6(one), IpAddr::V6(other)) => {
                (one.to_bits() ^ other.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        shared_bits >= length.into()
    }
}
