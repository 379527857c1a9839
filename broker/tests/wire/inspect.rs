//! `ringlog inspect`.

use std::fs;
use std::path::Path;

use crate::support::*;

pub fn inspect(dir: &Path, flags: &[&str]) -> Finished {
    ringlog("inspect").arg(dir).args(flags).run()
}

#[test]
fn damage_is_reported_with_its_offsets_and_a_repair_sets_it_aside() {
    let (mut broker, mut client, topic) = Broker::start().with_topic(2, &[]);
    for first in [0, 3, 6] {
        client.append(&topic, 0, &numbered(first..first + 3));
    }
    broker.stop();
    inspect(&broker.data_dir(), &[])
        .exits(0)
        .says("t-0: start=0 end=9 segments=1 batches=3 records=9");
    let file = only(broker.partition_files("t", 0, ".log"));
    let mut bytes = fs::read(&file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&file, &bytes).unwrap();

    let report = format!("{file:?} is damaged at byte {}, offset 3", bytes.len() / 3);
    inspect(&broker.data_dir(), &[]).exits(1).says(&report);
    assert_eq!(fs::read(&file).unwrap(), bytes);
    inspect(&broker.data_dir(), &["--repair"]).exits(0).says("Offsets 3 to 5 are lost");
    inspect(&broker.data_dir(), &[]).exits(0).says("Partitions inspected: 2. Damaged: 0.");
    inspect(&broker.data_dir(), &[]).exits(0).says("damaged bytes that were cut out earlier");
    inspect(&broker.data_dir(), &[]).exits(0).says("It lacks offsets 3 to 5.");
    broker.launch();
    inspect(&broker.data_dir(), &["--repair"]).exits(1).says("is in use");
    broker.await_log("t-0 has lost offsets 3 to 5,");
    let mut client = broker.connect();
    eventually("the partition is led", || !client.fetch(&topic, 0, 0, 1).error_code.is_error());
    assert_eq!(offsets(&client.read_all(&topic, 0)), [0, 1, 2, 6, 7, 8]);
    assert_eq!(client.append(&topic, 0, &numbered(9..10)), 9);
}

#[test]
fn records_are_dumped_as_harmless_text() {
    let (mut broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let records = [Record::keyed("größe\x1b[2J", *b"\xff\n").at(7)];
    client.produce(&topic, 0, Codec::ALL[1].batch(&records)).unwrap();
    broker.kill();
    let expected = r#"record offset=0 timestamp=7 key="größe\u{1b}[2J" value="\xff\n""#;
    inspect(&broker.data_dir().join("t-0"), &["--records"]).exits(0).says(expected);
}

#[test]
fn a_directory_that_holds_no_data_is_named() {
    let empty = tempfile::tempdir().unwrap();
    inspect(empty.path(), &[]).exits(1).says("neither a Ringlog data directory");
    inspect(&empty.path().join("missing"), &[]).exits(1).says("missing");
}
