//! Compares the table with a linear search through a plain list of ACLs, over seeded changes and checks.

use std::collections::BTreeSet;
use std::net::IpAddr;

use fastrand::Rng;
use ringlog_config::AccessConfig;
use ringlog_protocol::messages::create_acls::AclCreation;
use ringlog_protocol::messages::delete_acls::DeleteAclsFilter;

use super::host::Hosts;
use super::*;

const OPERATIONS: [Operation; 6] = {
    use Operation::*;
    [All, Read, Write, Describe, AlterConfigs, DescribeConfigs]
};

fn config(allow_if_no_acl: bool) -> AccessConfig {
    let super_users = Some(" User:root ; User:CN=a,O=b;".to_owned());
    AccessConfig { authorizer: Some(String::new()), super_users, allow_if_no_acl }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// From few letters, so that names are often prefixes of each other. Two of them share their first byte.
fn name(rng: &mut Rng) -> String {
    (0..rng.usize(1..5)).map(|_| pick(rng, &['a', 'é', 'è', '*'])).collect()
}

fn acl(rng: &mut Rng) -> Acl {
    Acl {
        pattern: Pattern {
            resource_type: pick(rng, &[ResourceType::Topic, ResourceType::Group]),
            pattern_type: pick(rng, PatternType::EVERY),
            name: name(rng).into(),
        },
        principal: pick(rng, &["User:ann", "User:anna", "User:*", "Group:ann"]).into(),
        host: pick(rng, &["*", "10.0.0.1", "10.0.0.2"]).into(),
        permission: pick(rng, &[Permission::Allow, Permission::Allow, Permission::Deny]),
        operation: pick(rng, &OPERATIONS),
    }
}

fn covers(pattern: &Pattern, topic: &str) -> bool {
    pattern.resource_type == ResourceType::Topic
        && match pattern.pattern_type {
            PatternType::Literal => [topic, "*"].contains(&&*pattern.name),
            PatternType::Prefixed => topic.starts_with(&*pattern.name),
        }
}

/// Whether `User:ann`, from 10.0.0.1, may do `wanted`.
fn permits(list: &BTreeSet<Acl>, if_none: bool, wanted: Operation, topic: &str) -> bool {
    use Operation::*;
    let covering: Vec<_> = list.iter().filter(|acl| covers(&acl.pattern, topic)).collect();
    let has = |permission, operations: &[Operation]| {
        covering.iter().any(|acl| {
            ["User:ann", "User:*"].contains(&&*acl.principal)
                && ["10.0.0.1", "*"].contains(&&*acl.host)
                && acl.permission == permission
                && operations.contains(&acl.operation)
        })
    };
    let enough: &[_] = match wanted {
        Describe => &[All, Describe, Read, Write],
        DescribeConfigs => &[All, DescribeConfigs, AlterConfigs],
        _ => &[All, wanted],
    };
    match covering.is_empty() {
        true => if_none,
        false => has(Permission::Allow, enough) && !has(Permission::Deny, &[All, wanted]),
    }
}

#[test]
fn the_table_answers_as_a_reading_of_every_acl_would() {
    let principal = Principal::user("ann");
    let requester = Requester { principal: &principal, address: [10, 0, 0, 1].into() };
    for seed in 0..60 {
        let (rng, config) = (&mut Rng::with_seed(seed), config(seed % 3 == 0));
        let (mut table, mut list) = (Acls::default(), BTreeSet::new());
        for _ in 0..60 {
            let known = list.iter().nth(rng.usize(..=2 * list.len())).cloned();
            let is_present = known.is_none() || rng.u8(..4) == 0;
            let acl = known.unwrap_or_else(|| acl(rng));
            table.set(&acl, is_present);
            let _ = if is_present { list.insert(acl) } else { list.remove(&acl) };
            assert_eq!(table.count(), list.len(), "seed {seed}");

            let may = |wanted, topic: &str| permits(&list, config.allow_if_no_acl, wanted, topic);
            let topic = name(rng);
            let rights = table.rights(&config, requester, Resource::Topic(&topic));
            for &wanted in &OPERATIONS[1..] {
                assert_eq!(rights.contains(wanted), may(wanted, &topic), "seed {seed}: {wanted}");
            }
            let names = list.iter().map(|acl| &*acl.pattern.name).chain([""]);
            let mut topics = names.flat_map(|name| [name.to_owned(), format!("{name}z")]);
            let writes = topics.any(|topic| !topic.is_empty() && may(Operation::Write, &topic));
            assert_eq!(table.may_write_some_topic(&config, requester), writes, "seed {seed}");

            let filter = DeleteAclsFilter {
                resource_type_filter: ResourceType::Topic.code(),
                resource_name_filter: Some(topic.clone()),
                pattern_type_filter: 2,
                operation: 1,
                permission_type: 1,
                ..Default::default()
            };
            let mut found = Vec::from_iter(table.matching(Filter::try_from(&filter).unwrap()));
            found.sort();
            assert!(found.iter().eq(list.iter().filter(|acl| covers(&acl.pattern, &topic))));
        }
        assert_eq!(BTreeSet::from_iter(table.matching(Filter::default())), list, "seed {seed}");
    }
}

#[test]
fn no_denial_binds_a_super_user() {
    let mut table = Acls::default();
    let (resource_type, pattern_type) = (ResourceType::Topic, PatternType::Literal);
    let pattern = Pattern { resource_type, pattern_type, name: "*".into() };
    let (permission, operation) = (Permission::Deny, Operation::All);
    let (principal, host) = ("User:*".into(), "*".into());
    table.set(&Acl { pattern, principal, host, permission, operation }, true);
    for (user, is_super) in [("root", true), ("CN=a,O=b", true), ("Root", false), ("", false)] {
        let requester =
            Requester { principal: &Principal::user(user), address: [10, 0, 0, 1].into() };
        let rights = table.rights(&config(true), requester, Resource::Topic("t"));
        assert_eq!(rights.contains(Operation::Read), is_super, "{user}");
    }
}

#[test]
fn a_host_is_an_address_or_a_network_however_it_is_spelled() {
    for (host, client, is_in) in [
        ("0:0:0:0:0:0:0:1", "::1", true),
        ("10.0.0.1", "::ffff:10.0.0.1", true),
        ("10.0.0.1", "10.0.0.0", false),
        ("10.0.0.0/9", "10.127.3.4", true),
        ("10.0.0.0/9", "10.128.0.0", false),
        ("0.0.0.0/0", "::1", false),
        ("fd00::/8", "fd12::7", true),
    ] {
        let client: IpAddr = client.parse().unwrap();
        assert_eq!(Hosts::parse(host).unwrap().contains(client), is_in, "{client} in {host}");
    }
    for host in ["db.example", "10.0.0.0/33", "10.0.0.*", "10.0.0.0/"] {
        assert_eq!(Hosts::parse(host), None, "{host}");
    }
}

#[test]
fn an_acl_that_could_never_apply_is_refused_with_the_reason() {
    let good = AclCreation::from(&acl(&mut Rng::with_seed(0)));
    let with = || good.clone();
    for (bad, phrase) in [
        (AclCreation { resource_type: 1, ..with() }, "1 is not a resource type"),
        (AclCreation { resource_type: 4, ..with() }, "kafka-cluster"),
        (AclCreation { resource_pattern_type: 2, ..with() }, "2 is not a pattern type"),
        (AclCreation { resource_name: String::new(), ..with() }, "resource name is empty"),
        (AclCreation { principal: "ann".into(), ..with() }, "User:NAME"),
        (AclCreation { principal: "User:".repeat(300), ..with() }, "longer than"),
        (AclCreation { host: "db.example".into(), ..with() }, "IP address"),
        (AclCreation { operation: 99, ..with() }, "99 is not"),
        (AclCreation { permission_type: 1, ..with() }, "1 is not a permission"),
    ] {
        let message = Acl::try_from(&bad).unwrap_err().to_string();
        assert!(message.contains(phrase), "{message}");
    }
}
