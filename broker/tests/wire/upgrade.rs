//! Data directories that earlier format versions wrote, kept in `tests/data`.

use std::fs;
use std::path::Path;
use std::process::Command;

use ringlog_protocol::messages::describe_transactions::DescribeTransactionsRequest;
use ringlog_protocol::messages::fetch::FetchRequest;
use ringlog_protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestGroup};

use crate::support::*;

/// It holds the topic `orders`, to which `clerk` wrote three transactions of one record and aborted
/// the second, and the group `readers`, which has read the first.
#[test]
fn a_directory_of_format_1_opens_whole() {
    let forever = i32::MAX.to_string();
    let mut broker = Broker::unstarted(&[
        ("offsets.retention.minutes", &forever),
        ("transactional.id.expiration.ms", &forever),
    ]);
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-1");
    let copy = Command::new("cp").arg("-rT").arg(stored).arg(broker.data_dir()).status();
    assert!(copy.unwrap().success());
    broker.launch();

    let mut client = broker.connect();
    let id = only(client.ask(&metadata_request(&["orders"])).topics).topic_id;
    let topic = Topic { name: "orders".into(), id };
    let records = client.read_all(&topic, 0).into_iter().step_by(2);
    let values = Vec::from_iter(records.filter_map(|record| record.value));
    assert_eq!(values, [&b"first"[..], b"aborted", b"last"]);
    let committed = FetchRequest { isolation_level: 1, ..topic.fetch_request([(0, 0)], 1 << 20) };
    let aborted = only(fetched(client.ask(&committed))).aborted_transactions;
    assert_eq!(only(aborted.unwrap()).first_offset, 2);

    let group = OffsetFetchRequestGroup { group_id: "readers".into(), ..Default::default() };
    let offsets = OffsetFetchRequest { groups: vec![group], ..Default::default() };
    eventually("the group's offset is loaded", || {
        let topics = only(client.ask(&offsets).groups).topics;
        topics.first().is_some_and(|topic| topic.partitions[0].committed_offset == 2)
    });
    // Its coordinator may forget it by now, but must have read its records without complaint.
    let clerk = DescribeTransactionsRequest { transactional_ids: vec!["clerk".into()] };
    eventually("the transactions are loaded", || {
        let code = only(client.ask(&clerk).transaction_states).error_code;
        [ErrorCode::NONE, ErrorCode::TRANSACTIONAL_ID_NOT_FOUND].contains(&code)
    });
    assert!(!broker.log().contains("ERROR"), "{}", broker.log());

    assert_eq!(client.append(&topic, 0, &numbered(6..7)), 6);
    let stamp = fs::read_to_string(broker.data_dir().join("ringlog.properties")).unwrap();
    assert!(stamp.contains("format.version=2\n"), "{stamp}");
}
