//! The agreement on a feature level, and what waits for it.

use ringlog_metadata::records::FeatureLevelRecord;
use ringlog_metadata::{FeatureLevel, Link, Scope, SourceSetting};
use ringlog_protocol::messages::link::Resolution;

use super::*;

const OLD: FeatureLevel = FeatureLevel(0);
const NEW: FeatureLevel = FeatureLevel::SUPPORTED;
const FUTURE: FeatureLevel = FeatureLevel(NEW.0 + 1);

impl Rig {
    /// The voters are the nodes 1 to 3, and only the `running` nodes state their level.
    fn agree(&mut self, running: &[(i32, FeatureLevel)]) -> FeatureLevel {
        let stated = |id: NodeId| running.iter().find(|it| it.0 == id.0).map(|it| it.1);
        self.controller.agree_on_features([1, 2, 3].map(NodeId), stated);
        self.image().agreed_features()
    }

    /// Fails over to a controller that has only a snapshot.
    fn restore(&mut self) {
        let mut image = empty_image(&[]);
        self.image().snapshot().iter().for_each(|record| image.apply(record).unwrap());
        self.controller.revert_to(image);
        self.fail_over();
    }
}

#[test]
fn a_node_that_is_down_counts_with_its_last_level() {
    let mut rig = Rig::new(4);
    assert_eq!(rig.agree(&[(1, NEW), (2, NEW), (3, OLD), (4, NEW)]), OLD);
    assert_eq!(rig.agree(&[(1, NEW), (2, NEW)]), OLD);
    rig.restore();
    assert_eq!(rig.agree(&[(1, NEW), (3, NEW)]), NEW);
}

#[test]
fn a_node_that_goes_back_to_an_older_program_holds_the_level_down_again() {
    let mut rig = Rig::new(3);
    rig.agree(&[(1, NEW), (2, NEW)]);
    rig.agree(&[(1, NEW), (2, OLD)]);
    assert_eq!(rig.agree(&[(1, NEW), (3, NEW)]), OLD);
}

#[test]
fn a_voter_that_is_no_broker_counts_and_a_removed_broker_does_not() {
    let mut rig = Rig::new(2);
    rig.start(4, |_| {});
    assert_eq!(rig.agree(&[(1, NEW), (2, NEW), (3, OLD)]), OLD);
    rig.lose(&[4]);
    rig.controller.unregister(NodeId(4)).unwrap();
    assert_eq!(rig.agree(&[(1, NEW), (2, NEW), (3, OLD)]), OLD);
    assert_eq!(rig.agree(&[(1, NEW), (2, NEW), (3, NEW)]), NEW);
}

#[test]
fn the_level_neither_falls_nor_passes_what_this_program_supports() {
    let mut rig = Rig::new(3);
    assert_eq!(rig.agree(&[(1, FUTURE), (2, FUTURE), (3, FUTURE)]), NEW);
    rig.restore();
    assert_eq!(rig.agree(&[(1, NEW), (2, OLD), (3, NEW)]), NEW);

    let record = Record::FeatureLevel(FeatureLevelRecord { level: FUTURE });
    let refusal = rig.image().clone().apply(&record).unwrap_err().to_string();
    assert!(refusal.contains(&format!("uses feature level {FUTURE}")), "{refusal}");
}

#[test]
fn levels_that_have_not_changed_are_not_stored_again() {
    let mut rig = Rig::new(3);
    rig.agree(&[(1, NEW), (2, OLD)]);
    rig.controller.take_records();
    rig.agree(&[(1, NEW), (2, OLD)]);
    assert_eq!(rig.controller.take_records(), []);
}

#[test]
fn what_an_older_node_would_ignore_is_refused_until_the_level_is_agreed() {
    let mut rig = Rig::new(3);
    rig.create(&[1]);
    let link = |name: &str| Link {
        name: name.into(),
        source: "host:9092".into(),
        topics: ".*".into(),
        ..Link::default()
    };
    rig.controller.add_link(link("a")).unwrap();
    let attempts = |Rig { controller, .. }: &mut Rig| {
        let settings = vec![("write.caching".to_owned(), "true".to_owned())];
        let source_settings = SourceSetting::list([("ssl.crl.location".into(), "crl".into())]);
        let change = AlterLink { name: "a".into(), ..AlterLink::default() };
        let (topic, cluster) =
            (ConfigResource::Topic("t".into()), ConfigResource::Brokers(Scope::Cluster));
        [
            controller.create_topic(NewTopic { settings, ..spread("u", 1, 1) }).map(drop),
            controller.edit_settings(&topic, set("write.caching", true)),
            controller.replace_settings(&cluster, set("log.write.caching", false)),
            controller.add_link(Link { source_settings, ..link("b") }),
            controller.alter_link(AlterLink { resolutions: vec![Resolution::default()], ..change }),
        ]
    };
    for outcome in attempts(&mut rig) {
        assert!(matches!(outcome, Err(ControllerError::NotAgreed { .. })), "{outcome:?}");
    }
    rig.agree(&[(1, NEW), (2, NEW), (3, NEW)]);
    assert_eq!(attempts(&mut rig).map(code), [ErrorCode::NONE; 5]);
}
