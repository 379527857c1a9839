//! Creating, listing and deleting ACLs, their life across restarts and nodes, and the audit log.

use ringlog_protocol::messages::describe_acls::DescribeAclsRequest;
use ringlog_protocol::messages::describe_groups::DescribeGroupsRequest;

use super::*;

fn everything() -> DescribeAclsRequest {
    some!(DescribeAclsRequest {
        resource_type_filter: ANY,
        pattern_type_filter: ANY,
        operation: ANY,
        permission_type: ANY
    })
}

/// The name of the resource of each ACL that is found.
fn names(client: &mut Connection, version: i16, filter: &DescribeAclsRequest) -> Vec<String> {
    let response = client.call(version, filter);
    assert_eq!(response.error_code, ErrorCode::NONE);
    let each =
        response.resources.iter().flat_map(|it| it.acls.iter().map(|_| it.resource_name.clone()));
    each.collect()
}

fn prefixed(permission: Permission) -> AclCreation {
    AclCreation { resource_pattern_type: PREFIXED, ..allow(permission) }
}

#[test]
fn acls_are_found_and_deleted_by_filters_and_outlive_a_crash() {
    let mut env = TestEnv::start(&[]);
    let read = |name| (Read, On::Topic(name));
    env.set_acls([
        allow(read("*")),
        allow(read("ab")),
        allow(read("ab")),
        allow(read("b")),
        prefixed(read("a")),
    ]);
    env.admin = env.broker.crash();
    assert_eq!(names(&mut env.admin, 3, &everything()), ["*", "ab", "b", "a"]);
    assert_eq!(
        names(&mut env.admin, 0, &everything()),
        ["*", "ab", "b"],
        "version 0 has no prefixes"
    );
    let about = |pattern_type_filter| DescribeAclsRequest {
        pattern_type_filter,
        resource_name_filter: Some("ab".into()),
        ..everything()
    };
    assert_eq!(names(&mut env.admin, 1, &about(ANY)), ["ab"]);
    assert_eq!(names(&mut env.admin, 2, &about(2)), ["ab", "*", "a"]);

    let named =
        |name: &str| DeleteAclsFilter { resource_name_filter: Some(name.into()), ..every_acl() };
    let filters =
        vec![named("*"), DeleteAclsFilter { operation: 0, ..every_acl() }, named("a"), named("a")];
    let results = env.admin.ask(&DeleteAclsRequest { filters }).filter_results;
    let results =
        Vec::from_iter(results.iter().map(|it| (it.error_code.is_ok(), it.matching_acls.len())));
    assert_eq!(results, [(true, 1), (false, 0), (true, 1), (true, 1)]);
    env.admin = env.broker.restart();
    assert_eq!(names(&mut env.admin, 3, &everything()), ["ab", "b"]);
    assert_eq!(
        errors_in(&env.alice().ask(&metadata_request(&["ab"]))),
        [ErrorCode::UNKNOWN_TOPIC_OR_PARTITION]
    );
}

#[test]
fn a_denial_beats_an_allowance_and_any_acl_closes_a_resource_that_was_open() {
    let mut env = TestEnv::start(&[("allow.everyone.if.no.acl.found", "true")]);
    for name in ["free", "here", "not-here", "not-her", "others"] {
        env.admin.create_topic(name, 1, &[]);
    }
    let from =
        |host: &str, name| AclCreation { host: host.into(), ..allow((Read, On::Topic(name))) };
    env.set_acls([
        from("127.0.0.0/8", "here"),
        from("192.0.2.1", "not-here"),
        AclCreation { principal: "User:*".into(), ..allow((All, On::Topic("not-her"))) },
        AclCreation { permission_type: DENY, ..allow((Describe, On::Topic("not-her"))) },
        AclCreation { principal: "User:bob".into(), ..prefixed((Read, On::Topic("oth"))) },
    ]);
    assert_eq!(env.alice().topic_names(), ["free", "here"]);
}

#[test]
fn a_bad_acl_or_too_many_are_refused_and_the_others_are_made() {
    let mut env = TestEnv::start(&[]);
    let good = allow((Read, On::Topic("t")));
    let creations = vec![AclCreation { principal: "alice".into(), ..good.clone() }, good.clone()];
    let results = env.admin.ask(&CreateAclsRequest { creations }).results;
    assert_eq!(errors_in(&results[0]), [ErrorCode::INVALID_REQUEST]);
    assert!(results[0].error_message.as_ref().unwrap().contains("User:NAME"));
    assert_eq!(names(&mut env.admin, 3, &everything()), ["t"]);

    let for_users = |count| {
        let acl = |user| AclCreation { principal: format!("User:{user:05}"), ..good.clone() };
        CreateAclsRequest { creations: (0..count).map(acl).collect() }
    };
    let refused = |admin: &mut Connection, count| {
        let results = admin.ask(&for_users(count)).results;
        results.iter().filter(|it| it.error_code == ErrorCode::POLICY_VIOLATION).count()
    };
    assert_eq!(refused(&mut env.admin, 10_001), 10_001, "too many for one request");
    assert_eq!(refused(&mut env.admin, 10_000), 1, "too many for one pattern");
    env.admin.ask(&CreateAclsRequest { creations: vec![allow((Read, On::Cluster))] });
    let deleted = env.admin.ask(&DeleteAclsRequest { filters: vec![every_acl()] });
    assert_eq!(errors_in(&deleted), [ErrorCode::POLICY_VIOLATION]);
    assert_eq!(names(&mut env.admin, 3, &everything()).len(), 10_001);
}

#[test]
fn without_an_authorizer_no_acl_is_taken_and_with_an_unknown_one_nothing_is_served() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let answers: [&dyn Debug; 3] = [
        &client.ask(&CreateAclsRequest { creations: vec![allow((Read, On::Cluster))] }),
        &client.ask(&everything()),
        &client.ask(&DeleteAclsRequest { filters: vec![every_acl()] }),
    ];
    answers.iter().for_each(|it| assert_eq!(errors_in(it), [ErrorCode::SECURITY_DISABLED]));
    broker.stop();
    broker.set(AUTHORIZER.0, "org.example.Ranger");
    assert!(broker.launch_refused().contains("authorizer.class.name"));
}

#[test]
fn a_node_that_was_away_has_the_acls_before_it_serves() {
    let mut cluster = Cluster::with(&[AUTHORIZER, ("super.users", "User:ANONYMOUS")]);
    cluster.stop(3);
    let creations = vec![allow((Read, On::Topic("t")))];
    let request = CreateAclsRequest { creations };
    eventually("the ACL is made", || errors_in(&cluster.connect(1).ask(&request)).is_empty());
    cluster.launch(&[3]);
    assert_eq!(names(&mut cluster.connect(3), 3, &everything()), ["t"]);
}

#[test]
fn changes_and_denials_are_logged_with_principal_and_address_and_a_flood_is_rate_limited() {
    let mut env = TestEnv::start(&[]);
    let topic = env.admin.create_topic("t", 1, &[]);
    env.admin.alter_topic(&topic, "retention.ms", "5000");
    env.grant(&[(Delete, On::Topic("t"))]);
    let mut alice = env.alice();
    alice.delete_topic(&topic);
    let groups = vec!["a\nforged line\x1b[2J".to_owned()];
    (0..100)
        .for_each(|_| drop(alice.ask(&some!(DescribeGroupsRequest { groups: groups.clone() }))));

    let who = |user, client: &Connection| {
        format!("\"User:{user}\" from {}", client.stream().local_addr().unwrap())
    };
    let (admin, alice, log) =
        (who("ANONYMOUS", &env.admin), who("alice", &alice), env.broker.log());
    for line in [
        format!(r#"{admin} asked to create topic "t": done"#),
        format!(r#"{admin} asked to change the settings "retention.ms" of topic "t": done"#),
        format!(
            r#"{admin} asked to create the ACL Allow "User:alice" from "*" to Delete Topic "t""#
        ),
        format!(r#"{alice} asked to delete topic "t": done"#),
        format!(r#"{alice} was denied Describe on group "a\nforged line\u{{1b}}[2J""#),
    ] {
        assert!(log.contains(&line), "{line}");
    }
    assert!(log.matches("was denied").count() <= 20 && !log.contains("wonderland"));
}

#[test]
fn a_change_is_logged_at_any_level_even_if_its_client_has_hung_up() {
    use nix::sys::socket::{setsockopt, sockopt::Linger};
    use ringlog_protocol::messages::api_versions::ApiVersionsRequest;
    use ringlog_protocol::messages::create_topics::CreateTopicsRequest;
    use ringlog_protocol::messages::metadata::MetadataRequest;

    let broker = Broker::with(&[("logging.level", "error"), ("auto.create.topics.enable", "true")]);
    let mut witness = broker.connect();
    for (name, is_by_use) in [("ordered", false), ("used", true)] {
        eventually("the topic is created", || {
            let (mut hasty, mut bytes) = (broker.connect(), Vec::new());
            // The broker learns of the reset when it answers this, which is after it has begun the change.
            hasty.encode(&mut bytes, 0, &ApiVersionsRequest::default());
            if is_by_use {
                let request = metadata_request(&[name]);
                hasty.encode(
                    &mut bytes,
                    12,
                    &MetadataRequest { allow_auto_topic_creation: true, ..request },
                );
            } else {
                let topics = vec![creatable(name, 1, &[])];
                hasty.encode(&mut bytes, 7, &some!(CreateTopicsRequest { topics: topics }));
            }
            let reset = nix::libc::linger { l_onoff: 1, l_linger: 0 };
            setsockopt(hasty.stream(), Linger, &reset).unwrap();
            std::io::Write::write_all(&mut hasty.stream(), &bytes).unwrap();
            drop(hasty);
            witness.topic_names().iter().any(|topic| topic == name)
        });
        let asked = format!("asked to create topic {name:?}");
        eventually("that is logged", || {
            broker.log().lines().any(|line| line.contains(&asked) && line.ends_with("done"))
        });
    }
}
