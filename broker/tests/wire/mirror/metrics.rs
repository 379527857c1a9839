//! What the destination's metrics say of a link.

use super::*;
use crate::metrics::{Endpoint, LISTENER, top};

#[test]
fn a_links_lag_and_troubles_are_in_the_metrics_and_in_top() {
    const PARTITION: &str = r#"{link="site",topic="orders",partition="0"}"#;
    let (source, destination) = (start(&[]), start(&[LISTENER]));
    let (mut writer, endpoint) = (source.connect(), Endpoint::of(&destination));
    let topic = writer.create_topic("orders", 1, &[]);
    for _ in 0..20 {
        writer.append(&topic, 0, &[Record::of(noise(1, 500_000))]);
    }
    // At this rate the copy never gets to the end.
    Link::add("site", source.address(), destination.address(), "--topics orders --throttle 1000");
    eventually("what is copied and the lag make up the whole", || {
        let scrape = endpoint.scrape();
        let copied = scrape.sum(r#"ringlog_topic_appended_records_total{topic="orders"}"#);
        scrape
            .get(&format!("ringlog_mirror_lag{PARTITION}"))
            .is_some_and(|lag| lag > 0 && lag + copied == 20)
    });
    let scrape = endpoint.scrape();
    assert!(scrape.get(&format!("ringlog_mirror_lag_seconds{PARTITION}")).is_some());
    assert_eq!(
        scrape.get(r#"ringlog_mirror_link_info{link="site",mode="exact",state="running"}"#),
        Some(1)
    );
    let link = &top::sample(&destination, &[])["links"][0];
    assert!(link["link"] == "site" && link["lag"].as_i64() > Some(0), "{link}");

    writer.delete_topic(&topic);
    writer.create_topic("orders", 1, &[]);
    eventually("the halt is counted", || {
        let scrape = endpoint.scrape();
        scrape.get(r#"ringlog_mirror_halted_topics{link="site"}"#) == Some(1)
            && scrape.sum("ringlog_mirror_last_notice_timestamp_seconds") > 0
    });
}
