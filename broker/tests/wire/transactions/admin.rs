//! Initialising and expiring transactional ids, and what tools are told about them.

use ringlog_protocol::messages::{api_versions::*, describe_producers::*, list_transactions};

use super::*;

#[test]
fn clients_are_told_that_each_transaction_may_have_its_own_epoch() {
    let broker = Broker::start();
    let request = ApiVersionsRequest {
        client_software_name: "test".into(),
        client_software_version: "1".into(),
        ..Default::default()
    };
    let response = broker.connect().call(3, &request);
    let feature = &response.finalized_features[0];
    assert_eq!((&*feature.name, feature.max_version_level), ("transaction.version", 2));
    assert!(response.finalized_features_epoch >= 0);
}

#[test]
fn a_bad_id_timeout_or_partition_is_refused_and_changes_nothing() {
    let (_broker, mut client) = start(&[("transaction.max.timeout.ms", "600000")]);
    let topic = client.create_topic("real", 1, &[]);
    for (name, timeout_ms, code) in [
        ("", 1, ErrorCode::INVALID_REQUEST),
        (&"x".repeat(1025), 1, ErrorCode::INVALID_REQUEST),
        ("id", 0, ErrorCode::INVALID_TRANSACTION_TIMEOUT),
        ("id", 600_001, ErrorCode::INVALID_TRANSACTION_TIMEOUT),
    ] {
        let refusal = Producer::init(&mut client, Kind::Old, &init_request(name, timeout_ms));
        assert_eq!(refusal.unwrap_err(), code);
    }
    assert_eq!(client.describe_transaction("id"), Err(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND));

    let producer = Producer::start(&mut client, "id", Kind::Old);
    assert_eq!(
        added(client.call(0, &producer.add_request(&topic, &[0, 1]))),
        [ErrorCode::OPERATION_NOT_ATTEMPTED, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION]
    );
    let state_log = Topic { name: "__transaction_state".into(), ..topic };
    assert_eq!(producer.add(&mut client, &state_log, 0), Err(ErrorCode::INVALID_TOPIC_EXCEPTION));
    assert_eq!(client.describe_transaction("id").unwrap().transaction_state, "Empty");
}

#[test]
fn transactions_are_described_and_listed_by_every_filter() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create_topic("payments", 2, &[]);
    let [mut open, mut done, _] =
        ["app-open", "app-done", "idle"].map(|name| Producer::start(&mut client, name, Kind::New));
    done.write(&mut client, &topic, "done");
    done.finish(&mut client, true);
    let began_ms = now_ms();
    open.write(&mut client, &topic, "open");

    let state = client.describe_transaction("app-open").unwrap();
    assert_eq!((&*state.transaction_state, state.transaction_timeout_ms), ("Ongoing", LONG_MS));
    assert_eq!((state.producer_id, state.producer_epoch), (open.id, 0));
    assert!((began_ms..=now_ms()).contains(&state.transaction_start_time_ms));
    assert_eq!(state.topics, [TopicData { topic: "payments".into(), partitions: vec![0] }]);

    let topics = vec![TopicRequest { name: topic.name, partition_indexes: vec![0] }];
    let described = only(only(client.ask(&DescribeProducersRequest { topics }).topics).partitions);
    let mut producers: Vec<_> = (described.active_producers.iter())
        .map(|state| (state.current_txn_start_offset, state.coordinator_epoch, state.producer_id))
        .collect();
    producers.sort();
    assert_eq!(producers, [(-1, 0, done.id), (2, -1, open.id)]);

    type Request = list_transactions::ListTransactionsRequest;
    let mut list = |change: &dyn Fn(&mut Request)| {
        let mut request = Request::default();
        change(&mut request);
        let response = persist(|| {
            let response = client.ask(&request);
            response.error_code.into_result().map(|()| response)
        })?;
        let mut names: Vec<_> =
            response.transaction_states.into_iter().map(|state| state.transactional_id).collect();
        names.sort();
        Ok((names.join(" "), response.unknown_state_filters))
    };
    let found = |names: &str| Ok((names.to_owned(), vec![]));
    assert_eq!(list(&|_| {}), found("app-done app-open idle"));
    assert_eq!(list(&|request| request.producer_id_filters = vec![done.id]), found("app-done"));
    // An id that has had no transaction counts as old, as in Kafka.
    assert_eq!(list(&|request| request.duration_filter = 3_600_000), found("idle"));
    let by_state = list(&|request| request.state_filters = vec!["Ongoing".into(), "Odd".into()]);
    assert_eq!(by_state, Ok(("app-open".into(), vec!["Odd".into()])));
    let mut by_pattern =
        |text: &str| list(&|request| request.transactional_id_pattern = Some(text.into()));
    assert_eq!(by_pattern("app-.*"), found("app-done app-open"));
    assert_eq!(by_pattern("app"), found(""));
    assert_eq!(by_pattern("("), Err(ErrorCode::INVALID_REGULAR_EXPRESSION));
}

#[test]
fn an_idle_id_expires_for_good_and_one_with_a_transaction_does_not() {
    let (mut broker, mut client) = start(&[]);
    let topic = client.create_topic("events", 1, &[]);
    let mut idle = Producer::start(&mut client, "idle", Kind::Old);
    Producer::start(&mut client, "busy", Kind::Old).write(&mut client, &topic, "open");
    broker.set("transactional.id.expiration.ms", "1");
    broker.set("transaction.remove.expired.transaction.cleanup.interval.ms", "10");
    client = broker.restart();
    eventually("the id has expired", || client.describe_transaction("idle").is_err());
    assert_eq!(idle.end(&mut client, false), Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));

    broker.set("transactional.id.expiration.ms", "3600000");
    client = broker.crash();
    assert_eq!(client.describe_transaction("idle"), Err(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND));
    assert_eq!(client.describe_transaction("busy").unwrap().transaction_state, "Ongoing");
    assert_ne!(Producer::start(&mut client, "idle", Kind::Old).id, idle.id);
}
