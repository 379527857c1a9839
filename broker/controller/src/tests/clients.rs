//! Users and quotas.

use ringlog_metadata::{QuotaEntity, QuotaType, records};
use ringlog_security::sasl::Hash;

use super::*;

const FIRST_USERS: &[(&str, &str)] =
    &[("sasl.scram.initial.users", "SCRAM-SHA-256=[name=admin,password=secret]")];

/// Fails over to a controller that has only a stored snapshot.
fn restore(rig: &mut Rig) {
    let mut image = empty_image(FIRST_USERS);
    for record in records::decode(&records::encode(&rig.image().snapshot())).unwrap() {
        image.apply(&record).unwrap();
    }
    rig.controller.revert_to(image);
    rig.fail_over();
}

#[test]
fn a_snapshot_keeps_users_decoys_and_quotas() {
    let mut rig = Rig::with(1, FIRST_USERS);
    let entity = QuotaEntity { user: Some(None), client_id: Some(Some("app".to_owned())) };
    rig.controller.edit_quotas(&entity, &[(QuotaType::Fetch, Some(5))]).unwrap();
    let logins = |rig: &Rig| {
        let verifier = |name| rig.image().users().verifier_or_decoy(name, Hash::Sha256);
        ["admin", "nobody"].map(verifier).map(|it| (it.salt, it.stored_key, it.server_key))
    };
    let before = logins(&rig);
    restore(&mut rig);
    assert_eq!(logins(&rig), before);
    assert!(rig.image().client_quotas().iter().eq([(&entity, &[None, Some(5)])]));
}

#[test]
fn no_successor_brings_a_deleted_first_user_back() {
    let mut rig = Rig::with(1, FIRST_USERS);
    rig.controller.edit_user("admin", vec![PasswordEdit::Remove(Hash::Sha256)]).unwrap();
    restore(&mut rig);
    assert_eq!(rig.image().users().iter().len(), 0);
}
