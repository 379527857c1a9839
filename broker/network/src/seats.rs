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

/// What all of a node's listeners for clients share.
pub struct Hall {
    seats: Semaphore,
    arrivals: Option<TokenBucket>,
    per_address_max: Option<usize>,
    overrides: HashMap<IpAddr, usize>,
    /// The connections of each address that has a limit, and any.
    present: Mutex<HashMap<IpAddr, usize>>,
}

/// One listener's way in.
pub(super) struct Door {
    descriptors: Semaphore,
    own_seats: Semaphore,
    /// `None` if the listener is exempt.
    hall: Option<Arc<Hall>>,
}

/// A connection's place under every limit, until it is dropped.
pub(super) struct Seat {
    _permits: [Option<Permit>; 3],
    _presence: Option<Presence>,
}

struct Presence(Arc<Hall>, IpAddr);

impl Hall {
    pub fn new(node: &Node) -> Arc<Self> {
        let (config, descriptors) = (&node.config, node.connection_descriptors);
        let has_exempt = config.listeners.iter().any(|listener| is_exempt(listener, config));
        let kept = if has_exempt { descriptors / KEPT_FOR_BROKERS_ONE_IN } else { 0 };
        let bucket = |rate| TokenBucket::new(rate, Duration::from_secs(1), Instant::now());
        Arc::new(Self {
            seats: Semaphore::new(config.max_connections.min(descriptors - kept)),
            arrivals: config.clients.connections_per_second.map(bucket),
            per_address_max: config.clients.connections_per_address,
            overrides: config.clients.overridden_addresses.iter().copied().collect(),
            present: Mutex::default(),
        })
    }

    fn note(self: &Arc<Self>, address: IpAddr) -> Result<Option<Presence>, &'static str> {
        let limit = self.overrides.get(&address).copied().or(self.per_address_max);
        let Some(limit) = limit else { return Ok(None) };
        let mut present = self.present.lock().expect("never poisoned");
        if present.get(&address).copied().unwrap_or(0) >= limit {
            return Err("max.connections.per.ip, or the override for that address,");
        }
        *present.entry(address).or_default() += 1;
        Ok(Some(Presence(self.clone(), address)))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        match self.0.present.lock().expect("never poisoned").entry(self.1) {
            Entry::Occupied(count) if *count.get() == 1 => drop(count.remove()),
            entry => drop(entry.and_modify(|count| *count -= 1)),
        }
    }
}

impl Door {
    pub(super) fn new(listener: &Listener, node: &Node, hall: &Arc<Hall>) -> Self {
        let own_max = node.config.clients.connections_per_listener.get(&listener.name);
        Self {
            descriptors: node.connections.clone(),
            own_seats: Semaphore::new(own_max.copied().unwrap_or(usize::MAX)),
            hall: (!is_exempt(listener, &node.config)).then(|| hall.clone()),
        }
    }

    /// The error names the limit that is reached.
    pub(super) fn seat(&self, address: IpAddr) -> Result<Seat, &'static str> {
        let full = "max.connections, or the share of `ulimit -n` that connections may use,";
        let hall = self.hall.as_ref();
        let presence = hall.map_or(Ok(None), |hall| hall.note(address))?;
        let permits = [
            Some(self.own_seats.take(1).ok_or("this listener's max.connections")?),
            hall.map(|hall| hall.seats.take(1).ok_or(full)).transpose()?,
            Some(self.descriptors.take(1).ok_or(full)?),
        ];
        Ok(Seat { _permits: permits, _presence: presence })
    }

    /// Counts a connection against `max.connection.creation.rate`, and returns how long it must wait.
    pub(super) fn pause(&self) -> Duration {
        let arrivals = self.hall.as_ref().and_then(|hall| hall.arrivals.as_ref());
        arrivals.map_or(Duration::ZERO, |bucket| bucket.charge(1, Instant::now()))
    }
}

fn is_exempt(listener: &Listener, config: &BrokerConfig) -> bool {
    config.listeners.len() > 1 && listener.name == config.inter_broker_listener
}
