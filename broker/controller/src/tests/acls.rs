//! The number of ACLs is bounded, and a snapshot has them all.

use ringlog_authorizer::{Acl, Filter, Operation, Pattern, PatternType, Permission, ResourceType};

use super::*;

fn acl(number: usize) -> Acl {
    let name = format!("t{}", number / 10_000).into();
    let pattern_type = PatternType::EVERY[number / 10_000 % 2];
    Acl {
        pattern: Pattern { resource_type: ResourceType::Group, pattern_type, name },
        principal: format!("User:{:06}", number / 10).into(),
        host: "*".into(),
        permission: Permission::EVERY[number % 2],
        operation: Operation::EVERY[number % 10],
    }
}

#[test]
fn a_full_table_takes_another_acl_only_once_one_has_gone() {
    let controller = &mut Rig::new(1).controller;
    let made = (0..).take_while(|&number| controller.create_acl(&acl(number)).is_ok()).count();
    assert_eq!(made, 100_000);
    assert_eq!(code(controller.create_acl(&acl(made))), ErrorCode::POLICY_VIOLATION);
    assert_eq!(controller.create_acl(&acl(0)), Ok(()), "it exists already");
    controller.delete_acl(&acl(0));
    assert_eq!(controller.create_acl(&acl(made)), Ok(()));
}

#[test]
fn a_snapshot_has_the_acls_that_remain() {
    let controller = &mut Rig::new(1).controller;
    [1, 2, 10_003].into_iter().for_each(|number| controller.create_acl(&acl(number)).unwrap());
    controller.delete_acl(&acl(2));
    let stored = ringlog_metadata::records::encode(&controller.image().snapshot());
    let mut image = empty_image(&[]);
    for record in ringlog_metadata::records::decode(&stored).unwrap() {
        image.apply(&record).unwrap();
    }
    assert_eq!(Vec::from_iter(image.acls().matching(Filter::default())), [acl(1), acl(10_003)]);
}
