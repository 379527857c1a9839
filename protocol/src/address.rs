//! Addresses as Kafka's settings and tools write them.

use std::str::FromStr;

/// Reads `host:number`, where the number is usually a port. An IPv6 host may be in brackets, which are left out. Which
/// hosts and numbers make sense is for the caller to say: a listener's may be empty and 0.
pub fn split_address<Number: FromStr>(address: &str) -> Option<(&str, Number)> {
    let (host, number) = address.rsplit_once(':')?;
    Some((host.trim().trim_matches(['[', ']']), number.trim().parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_follows_the_last_colon_and_brackets_and_spaces_are_left_out() {
        for (address, host) in
            [("a:1", "a"), (" a : 1", "a"), (":1", ""), ("[::1]:1", "::1"), ("::1:1", "::1")]
        {
            assert_eq!(split_address(address), Some((host, 1_u16)), "{address}");
        }
    }

    #[test]
    fn an_address_needs_a_port_that_fits() {
        for address in ["", "a", "a:", "a:b", "a:-1", "a:65536", "[::1]"] {
            assert_eq!(split_address::<u16>(address), None, "{address}");
        }
    }
}
