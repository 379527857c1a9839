//! The settings that limit clients: the number of connections, and the windows over which quotas are measured.

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use ringlog_protocol::split_address;

use super::macros::settings;
use super::setting::Setting;
use super::value::ConfigType::{Int, List};
use super::value::at_least;
use super::{ConfigError, Layers, Listener, Properties, overrides};

const OVERRIDES: &str = "max.connections.per.ip.overrides";

settings! {
    pub struct ClientLimits {
        /// The maximum number of client connections from one address.
        connections_per_address: Option<usize> =
            Setting::new("max.connections.per.ip", at_least(0)).unset_by("2147483647"),
        /// Limits for specific addresses, as `host:count`. Host names are resolved at start-up.
        address_overrides: Option<Vec<String>> = Setting::new(OVERRIDES, List),
        /// The maximum number of new client connections per second.
        connections_per_second: Option<u64> =
            Setting::new("max.connection.creation.rate", at_least(1)).unset_by("2147483647"),
        /// The number of quota windows. An idle client can save up the quota of all but one of them, and
        /// always that of one.
        window_count: u64 = Setting::new("quota.window.num", Int(1, 3600)).default("11"),
        /// The length of a quota window.
        window_seconds: u64 = Setting::new("quota.window.size.seconds", Int(1, 3600)).default("1"),
    }
    derived {
        /// The addresses of `max.connections.per.ip.overrides`, with their limits.
        overridden_addresses: Vec<(IpAddr, usize)>,
        /// The listeners that have a `max.connections` of their own, by name.
        connections_per_listener: BTreeMap<String, usize>,
    }
}

impl ClientLimits {
    pub(super) fn new(
        properties: &Properties,
        listeners: &[Listener],
    ) -> Result<Self, ConfigError> {
        let own_limit = |Listener { name, .. }: &Listener| {
            let limit =
                overrides::of_listener(properties, name).get("max.connections")?.parse().ok()?;
            Some((name.clone(), limit))
        };
        let per_listener = listeners.iter().filter_map(own_limit).collect();
        let given = Self::resolve(&Layers::of_file(properties), Vec::new(), per_listener);
        let overridden_addresses = given.look_up_overrides()?;
        if given.connections_per_address == Some(0) && overridden_addresses.is_empty() {
            let allowed = format!("1 or more, unless {OVERRIDES} lets somebody in");
            return Err(ConfigError::invalid("max.connections.per.ip", "0", allowed));
        }
        Ok(Self { overridden_addresses, ..given })
    }

    /// How much time's worth of a quota may be used at once.
    pub fn burst(&self) -> Duration {
        Duration::from_secs((self.window_count - 1).max(1) * self.window_seconds)
    }

    fn look_up_overrides(&self) -> Result<Vec<(IpAddr, usize)>, ConfigError> {
        let mut limits = Vec::new();
        for entry in self.address_overrides.iter().flatten() {
            let refuse = |allowed| ConfigError::invalid(OVERRIDES, entry, allowed);
            let (host, count) = split_address(entry)
                .ok_or_else(|| refuse("of the form host:count, such as 10.0.0.7:200"))?;
            let addresses = (host, 0)
                .to_socket_addrs()
                .map_err(|_| refuse("an address, or a host name that can be looked up"))?;
            limits.extend(addresses.map(|address| (address.ip().to_canonical(), count)));
        }
        Ok(limits)
    }
}
