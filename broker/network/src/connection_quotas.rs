//! How many connections there may be: in all, on one listener, from one address, and in a second. The listener between
//! brokers, unless it is the only one, is held only to its own limit and to the descriptors, so that no crowd of
//! clients can stop replication.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringlog_common::semaphore::{Permit, Semaphore};
use ringlog_common::token_bucket::TokenBucket;
use ringlog_config::{BrokerConfig, Listener};
use ringlog_shard::Node;

/// Of the descriptors for connections, one in this many is kept for other brokers.
const KEPT_FOR_BROKERS_ONE_IN: usize = 8;

/// The limits that all of a node's listeners for clients share.
pub struct ConnectionQuotas {
    connections: Semaphore,
    creation_rate: Option<TokenBucket>,
    per_address_max: Option<usize>,
    overrides: HashMap<IpAddr, usize>,
    /// The connections of each address that has a limit, and any.
    per_address: Mutex<HashMap<IpAddr, usize>>,
}

/// The limits that apply to one listener.
pub(super) struct ListenerQuota {
    descriptors: Semaphore,
    listener_connections: Semaphore,
    /// `None` if the listener is exempt.
    quotas: Option<Arc<ConnectionQuotas>>,
}

/// Counts a connection against every limit, until it is dropped.
pub(super) struct ConnectionPermit {
    _permits: [Option<Permit>; 3],
    _address: Option<AddressPermit>,
}

struct AddressPermit(Arc<ConnectionQuotas>, IpAddr);

impl ConnectionQuotas {
    pub fn new(node: &Node) -> Arc<Self> {
        let (config, descriptors) = (&node.config, node.connection_descriptors);
        let has_exempt = config.listeners.iter().any(|listener| is_exempt(listener, config));
        let kept = if has_exempt { descriptors / KEPT_FOR_BROKERS_ONE_IN } else { 0 };
        let bucket = |rate| TokenBucket::new(rate, Duration::from_secs(1), Instant::now());
        Arc::new(Self {
            connections: Semaphore::new(config.max_connections.min(descriptors - kept)),
            creation_rate: config.clients.connections_per_second.map(bucket),
            per_address_max: config.clients.connections_per_address,
            overrides: config.clients.overridden_addresses.iter().copied().collect(),
            per_address: Mutex::default(),
        })
    }

    fn note(self: &Arc<Self>, address: IpAddr) -> Result<Option<AddressPermit>, &'static str> {
        let limit = self.overrides.get(&address).copied().or(self.per_address_max);
        let Some(limit) = limit else { return Ok(None) };
        let mut per_address = self.per_address.lock().expect("never poisoned");
        if per_address.get(&address).copied().unwrap_or(0) >= limit {
            return Err("max.connections.per.ip, or the override for that address,");
        }
        *per_address.entry(address).or_default() += 1;
        Ok(Some(AddressPermit(self.clone(), address)))
    }
}

impl Drop for AddressPermit {
    fn drop(&mut self) {
        match self.0.per_address.lock().expect("never poisoned").entry(self.1) {
            Entry::Occupied(count) if *count.get() == 1 => drop(count.remove()),
            entry => drop(entry.and_modify(|count| *count -= 1)),
        }
    }
}

impl ListenerQuota {
    pub(super) fn new(listener: &Listener, node: &Node, quotas: &Arc<ConnectionQuotas>) -> Self {
        let own_max = node.config.clients.connections_per_listener.get(&listener.name);
        Self {
            descriptors: node.connections.clone(),
            listener_connections: Semaphore::new(own_max.copied().unwrap_or(usize::MAX)),
            quotas: (!is_exempt(listener, &node.config)).then(|| quotas.clone()),
        }
    }

    /// The error names the limit that is reached.
    pub(super) fn acquire(&self, address: IpAddr) -> Result<ConnectionPermit, &'static str> {
        let full = "max.connections, or the share of `ulimit -n` that connections may use,";
        let quotas = self.quotas.as_ref();
        let address_permit = quotas.map_or(Ok(None), |quotas| quotas.note(address))?;
        let permits = [
            Some(self.listener_connections.take(1).ok_or("this listener's max.connections")?),
            quotas.map(|quotas| quotas.connections.take(1).ok_or(full)).transpose()?,
            Some(self.descriptors.take(1).ok_or(full)?),
        ];
        Ok(ConnectionPermit { _permits: permits, _address: address_permit })
    }

    /// Counts a connection against `max.connection.creation.rate`, and returns how long it must wait.
    pub(super) fn pause(&self) -> Duration {
        let creation_rate = self.quotas.as_ref().and_then(|quotas| quotas.creation_rate.as_ref());
        creation_rate.map_or(Duration::ZERO, |bucket| bucket.charge(1, Instant::now()))
    }
}

fn is_exempt(listener: &Listener, config: &BrokerConfig) -> bool {
    config.listeners.len() > 1 && listener.name == config.inter_broker_listener
}
