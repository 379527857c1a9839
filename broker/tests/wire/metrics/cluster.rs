//! What nodes say of their cluster, and of their place in it.

use nix::sys::signal::Signal;

use super::*;

fn scrape_all(cluster: &mut Cluster) -> Vec<Scrape> {
    cluster.live().into_iter().map(|id| Endpoint::of(cluster.node(id)).scrape()).collect()
}

/// Waits until the live nodes between them have the series exactly once, with this value.
#[track_caller]
fn await_once(cluster: &mut Cluster, series: &str, expected: i64) {
    eventually(&format!("one node has {series} {expected}"), || {
        scrape_all(cluster).iter().filter_map(|scrape| scrape.get(series)).eq([expected])
    });
}

#[track_caller]
fn await_sum(cluster: &mut Cluster, start: &str, expected: i64) {
    eventually(&format!("{start} adds up to {expected}"), || {
        scrape_all(cluster).iter().map(|scrape| scrape.sum(start)).sum::<i64>() == expected
    });
}

#[test]
fn a_groups_lag_comes_from_one_node_whoever_leads_and_outlives_its_coordinator() {
    const LAG: &str = r#"ringlog_group_lag{group="billing",topic="orders"}"#;
    let mut cluster = Cluster::with(&[LISTENER]);
    let topic = cluster.create_topic("orders", 3, &[("min.insync.replicas", "3")]);
    for partition in 0..3 {
        cluster.connect_to_leader(&topic, partition).append(&topic, partition, &numbered(0..100));
    }
    commit(&cluster.connect(1), "billing", &topic, &[99, 90, 0]);
    await_once(&mut cluster, LAG, 111);
    await_once(&mut cluster, r#"ringlog_partition_end_offset{topic="orders",partition="2"}"#, 100);
    await_sum(&mut cluster, "ringlog_controller_active", 1);
    await_sum(&mut cluster, "ringlog_under_replicated_partitions", 0);
    let copied = 2 * 3 * batch(&numbered(0..100)).len() as i64;
    let scrapes = scrape_all(&mut cluster);
    for series in
        ["ringlog_replication_received_bytes_total", "ringlog_replication_sent_bytes_total"]
    {
        assert!(scrapes.iter().map(|scrape| scrape.sum(series)).sum::<i64>() >= copied, "{series}");
    }
    assert!(
        scrapes
            .iter()
            .all(|it| it.sum(r#"ringlog_request_duration_seconds_count{api="Fetch"}"#) == 0)
    );

    let sample = top::sample(cluster.node(1), &[]);
    assert_eq!(sample["shards"].as_array().unwrap().len(), 3 * shards());
    assert_eq!(sample["groups"][0]["lag"], 111);

    let coordinator = VOTERS[scrapes.iter().position(|scrape| scrape.get(LAG).is_some()).unwrap()];
    let lonely = cluster.create_topic_on("lonely", &[coordinator], &[]);
    commit(&cluster.connect(1), "billing", &lonely, &[0]);
    cluster.stop(coordinator);
    await_once(&mut cluster, LAG, 111);
    await_once(&mut cluster, "ringlog_cluster_offline_partitions", 1);
    await_once(&mut cluster, r#"ringlog_cluster_brokers{state="active"}"#, 2);
    await_sum(&mut cluster, "ringlog_unknown_group_lags", 1);
    await_sum(&mut cluster, "ringlog_under_replicated_partitions", 6);
    await_sum(&mut cluster, "ringlog_under_min_isr_partitions", 3);
}

#[test]
fn a_node_that_waits_to_join_or_to_leave_is_healthy_but_not_ready() {
    let mut cluster = Cluster::unstarted(&[LISTENER, ("broker.session.timeout.ms", "600000")]);
    let _announced = cluster.node(1).spawn();
    let endpoint = Endpoint::of(cluster.node(1));
    endpoint.await_answer("/ready", 503, "the node has not joined its cluster");
    endpoint.await_answer("/health", 200, "ok");
    assert_eq!(endpoint.scrape_once().get("ringlog_controller_known"), Some(0));
    cluster.launch(&[2, 3]);
    endpoint.await_answer("/ready", 200, "ok");

    // There is nobody to hand its partitions to, and it does not know that.
    cluster.pause(2);
    cluster.pause(3);
    cluster.node(1).signal(Signal::SIGTERM);
    endpoint.await_answer("/ready", 503, "the node is stopping");
    endpoint.await_answer("/health", 200, "ok");
}

#[test]
fn a_broker_is_healthy_but_not_ready_while_no_controller_answers_it() {
    let session = [("broker.session.timeout.ms", "1500"), ("broker.heartbeat.interval.ms", "100")];
    let mut cluster = Cluster::with(&[LISTENER, session[0], session[1]]);
    let endpoint = Endpoint::of(cluster.node(1));
    endpoint.await_answer("/ready", 200, "ok");

    cluster.pause(2);
    cluster.pause(3);
    let cause = "no controller has answered the node for broker.session.timeout.ms";
    endpoint.await_answer("/ready", 503, cause);
    endpoint.await_answer("/health", 200, "ok");
    assert_eq!(endpoint.scrape_once().get("ringlog_ready"), Some(0));

    cluster.resume(2);
    endpoint.await_answer("/ready", 200, "ok");
}

#[test]
fn a_node_that_is_only_a_controller_serves_the_routes_too() {
    let mut controller = Broker::unstarted(&[LISTENER, ("process.roles", "controller")]);
    let [address] = free_addresses(controller.address().ip());
    controller.set("listeners", &format!("CONTROLLER://{address}"));
    controller.set("controller.quorum.voters", &format!("1@{address}"));
    let _announced = controller.spawn();
    let endpoint = Endpoint::of(&controller);
    endpoint.await_answer("/ready", 200, "ok");
    endpoint.await_answer("/health", 200, "ok");
    eventually("it is active", || {
        endpoint.scrape_once().get("ringlog_controller_active") == Some(1)
    });
    assert!(endpoint.scrape_once().starting("ringlog_shard").is_empty());
    controller.stop();
}
