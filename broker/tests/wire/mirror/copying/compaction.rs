//! A link that falls far behind a compacted source says that it may have missed tombstones, and only such a link.

use super::*;

/// The link is paused after one record, which `successor` then replaces. Returns what it reports of tombstones.
fn reports(mode: &str, delete_retention_ms: &str, successor: Record) -> Vec<serde_json::Value> {
    let mut pair = Pair::start();
    let settings = [&QUICKLY_COMPACTED[..3], &[("delete.retention.ms", delete_retention_ms)]];
    let topic = pair.there.create_topic("orders", 1, &settings.concat());
    pair.there.append(&topic, 0, &[Record::keyed("key", "old")]);
    let (link, copy) = pair.link(&topic, mode);
    await_end(&mut pair.here, &copy, 1);
    link.succeed("pause");
    let kept_offset = if successor.value.is_some() { 1 } else { 2 };
    pair.there.append(&topic, 0, &[successor]);
    pair.there.append(&topic, 0, &[Record::keyed("filler", "")]);
    compact_away(&mut pair.there, &topic, kept_offset);
    eventually("a record that was not copied is gone", || {
        pair.there.append(&topic, 0, &[Record::keyed("filler", "")]);
        !offsets(&pair.there.read_all(&topic, 0)).contains(&2)
    });
    link.succeed("resume");
    problems(&link.await_caught_up(), "tombstones")
}

#[test]
fn a_tombstone_that_may_have_been_compacted_away_during_a_pause_is_reported() {
    for mode in ["", "--merge"] {
        let problem = only(reports(mode, "1", Record { value: None, ..Record::keyed("key", "") }));
        assert_eq!((span(&problem)[0], &problem["stored"]), (Some(1), &true.into()), "{mode}");
    }
}

#[test]
fn gaps_are_not_reported_while_the_source_still_has_its_tombstones() {
    assert!(reports("", "3600000", Record::keyed("key", "new")).is_empty());
}

#[test]
fn gaps_from_before_the_link_are_not_reported() {
    let mut pair = Pair::start();
    let settings = [&QUICKLY_COMPACTED[..3], &[("delete.retention.ms", "3600000")]];
    let topic = pair.there.create_topic("orders", 1, &settings.concat());
    let long_ago_ms = now_ms() - 7_200_000;
    // Each fetch of the throttled link brings one batch.
    for key in ["kept", "twice", "twice"] {
        pair.there.append(&topic, 0, &[Record::keyed(key, noise(0, 2000)).at(long_ago_ms)]);
    }
    eventually("there is a gap", || {
        pair.there.append(&topic, 0, &[Record::keyed("filler", "")]);
        offsets(&pair.there.read_all(&topic, 0)).starts_with(&[0, 2])
    });
    let (link, _) = pair.link(&topic, "--throttle 20000");
    assert!(problems(&link.await_caught_up(), "tombstones").is_empty());
}
