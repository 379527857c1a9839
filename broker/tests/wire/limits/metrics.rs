//! What the metrics say of clients that meet a limit.

use super::*;
use crate::metrics::{Endpoint, LISTENER};

#[test]
fn throttled_requests_and_refused_connections_are_counted() {
    let (broker, mut client, topic) =
        Broker::with(&[LISTENER, ("max.connections", "1")]).with_topic(1, &[]);
    set_quota(&mut client, &[("client-id", None)], PRODUCE, Some(1.0));
    broker.connect().assert_closed();
    client.append(&topic, 0, &numbered(0..100));

    let scrape = Endpoint::of(&broker).scrape();
    assert_eq!(scrape.get("ringlog_throttled_requests_total"), Some(1));
    assert_eq!(scrape.get("ringlog_refused_connections_total"), Some(1));
}
