//! Links, and the topics that follow them.

use ringlog_metadata::records::ConfigRecord;
use ringlog_metadata::{
    Link, LinkState, MAX_NOTICES_PER_LINK, Notice, NoticeKind, SourceSetting, SourceTopic, records,
};
use ringlog_protocol::Offset;

use super::*;
use crate::{AddNotices, AdvanceLink, AlterLink, FollowSource};

const SOURCE_ID: &str = "source";

fn definition(name: &str) -> Link {
    Link { name: name.into(), source: "host:9092".into(), topics: ".*".into(), ..Link::default() }
}

impl Rig {
    /// Starts with one link, named `a`, that mirrors the topic `t`.
    fn mirroring() -> Self {
        let mut rig = Self::new(3);
        let source_settings = SourceSetting::list([("ssl.key.password".into(), "sesame".into())]);
        rig.controller.add_link(Link { source_settings, ..definition("a") }).unwrap();
        assert_eq!(rig.follow("t", &[("retention.ms", "5")]), []);
        rig
    }

    fn link(&self) -> Link {
        Link::clone(self.image().links().named("a").unwrap())
    }

    fn follow(&mut self, topic: &str, settings: &[(&str, &str)]) -> Vec<NoticeKind> {
        let setting =
            |&(name, value): &(&str, &str)| ConfigRecord { name: name.into(), value: value.into() };
        let settings = settings.iter().map(setting).collect();
        let topics = vec![SourceTopic {
            topic: topic.into(),
            partitions: 2,
            settings,
            ..SourceTopic::default()
        }];
        let seen = FollowSource {
            link_id: self.link().id,
            cluster_id: SOURCE_ID.into(),
            topics,
            is_last: false,
        };
        self.controller.follow_source(seen).unwrap().iter().map(|problem| problem.kind).collect()
    }

    fn ask_for(&mut self, state: LinkState) -> Result<(), ControllerError> {
        self.controller.alter_link(AlterLink {
            name: "a".into(),
            state: Some(state),
            ..Default::default()
        })
    }

    fn advance(&mut self, seen: &Link) -> Result<(), ControllerError> {
        let (link_id, from, promotion) = (seen.id, seen.state, seen.promotion.clone());
        self.controller.advance_link(AdvanceLink { link_id, from, promotion, ..Default::default() })
    }

    fn file(&mut self, first_offset: i64, end_offset: i64) {
        let notice = Notice {
            first_offset: Offset(first_offset),
            end_offset: Offset(end_offset),
            ..Notice::new(NoticeKind::Expired, "t", "")
        };
        let filing = AddNotices { link_id: self.link().id, notices: vec![notice], halts: None };
        self.controller.add_notices(filing).unwrap();
    }

    fn is_read_only(&self) -> bool {
        self.image().topic("t").unwrap().is_read_only()
    }
}

#[test]
fn a_snapshot_keeps_links_source_topics_and_notices_and_prints_no_secret() {
    let mut rig = Rig::mirroring();
    rig.file(3, 9);
    let snapshot = records::decode(&records::encode(&rig.image().snapshot())).unwrap();
    let mut image = empty_image(&[]);
    snapshot.iter().for_each(|record| image.apply(record).unwrap());

    let link = rig.link();
    assert_eq!(**image.links().get(link.id).unwrap(), link);
    assert_eq!(image.links().notices(link.id), rig.image().links().notices(link.id));
    assert_eq!(
        image.topic("t").unwrap().source_topics,
        rig.image().topic("t").unwrap().source_topics
    );
    assert_eq!(link.source_properties()["ssl.key.password"], "sesame");
    assert!(!format!("{snapshot:?}").contains("sesame"));
}

#[test]
fn topics_become_writable_only_at_the_last_step_and_a_stale_planner_takes_none() {
    let mut rig = Rig::mirroring();
    rig.ask_for(LinkState::CatchingUp).unwrap();
    let first_attempt = rig.link();
    rig.ask_for(LinkState::Running).unwrap();
    rig.ask_for(LinkState::CatchingUp).unwrap();
    assert!(rig.advance(&first_attempt).is_err());

    let catching_up = rig.link();
    rig.advance(&catching_up).unwrap();
    rig.fail_over();
    assert!(rig.advance(&catching_up).is_err() && rig.ask_for(LinkState::Running).is_err());
    rig.follow("late", &[]);
    assert!(rig.is_read_only() && rig.image().topic("late").is_none());
    rig.advance(&rig.link()).unwrap();
    assert_eq!((rig.link().state, rig.is_read_only()), (LinkState::Promoted, false));
}

#[test]
fn what_cannot_follow_is_reported_and_stores_nothing() {
    let mut rig = Rig::mirroring();
    rig.controller.take_records();
    let at_odds = [("min.compaction.lag.ms", "9"), ("max.compaction.lag.ms", "1")];
    assert_eq!(rig.follow("t", &[("retention.ms", "5")]), []);
    assert_eq!(rig.follow("t", &at_odds), [NoticeKind::Refused]);
    assert_eq!(rig.follow("__transaction_state", &[]), [NoticeKind::Exists]);
    assert_eq!(rig.follow(&"x".repeat(250), &[]), [NoticeKind::Refused]);
    assert_eq!(rig.controller.take_records(), []);
}

#[test]
fn links_and_notices_are_limited_and_a_repeated_notice_replaces_the_first() {
    let mut rig = Rig::mirroring();
    (1..MAX_LINKS).for_each(|n| rig.controller.add_link(definition(&n.to_string())).unwrap());
    assert_eq!(code(rig.controller.add_link(definition("more"))), ErrorCode::INVALID_REQUEST);

    (0..=MAX_NOTICES_PER_LINK as i64).for_each(|first| rig.file(first, first + 1));
    rig.file(1, 50);
    let notices = rig.image().links().notices(rig.link().id);
    assert_eq!((notices.kept.len(), notices.dropped), (MAX_NOTICES_PER_LINK, 1));
    assert_eq!(notices.kept[0].end_offset, Offset(50));
}
