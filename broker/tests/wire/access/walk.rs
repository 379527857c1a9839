//! Walks every API that the broker says it serves. One that has no case fails the walk.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io;
use std::ops::RangeInclusive;

use ringlog_protocol::messages::api_versions::ApiVersionsRequest;
use ringlog_protocol::messages::describe_client_quotas::DescribeClientQuotasRequest;
use ringlog_protocol::messages::describe_user_scram_credentials::DescribeUserScramCredentialsRequest;
use ringlog_protocol::messages::list_groups::ListGroupsRequest;
use ringlog_protocol::messages::list_transactions::ListTransactionsRequest;
use ringlog_protocol::messages::losses::FetchMissingRequest;
use ringlog_protocol::{ApiKey, Request};

use super::cases::{self, World};
use super::*;

/// A login needs them.
const ALLOWED_BEFORE_LOGIN: [ApiKey; 3] =
    [ApiKey::API_VERSIONS, ApiKey::SASL_HANDSHAKE, ApiKey::SASL_AUTHENTICATE];

type Send = Box<dyn Fn(&mut Connection, i16) -> io::Result<Box<dyn Debug>>>;

/// One use of an API.
pub struct Case {
    key: ApiKey,
    versions: RangeInclusive<i16>,
    send: Send,
    /// All of these together.
    needs: Vec<Permission>,
    /// Each of these is enough by itself.
    others: Vec<Permission>,
    /// What is still wrong with the request when the client has the permissions.
    fault: Option<ErrorCode>,
    denial: Option<ErrorCode>,
    /// The name that is left out of a list, in place of an error.
    listed: Option<&'static str>,
}

pub fn case<R: Request<Response: Debug> + 'static>(needs: &[Permission], request: R) -> Case {
    let send = move |connection: &mut Connection, version| {
        let pending = connection.try_send(version, &request)?;
        Ok(Box::new(connection.try_receive(pending)?) as Box<dyn Debug>)
    };
    Case {
        key: R::KEY,
        versions: R::VERSIONS,
        send: Box::new(send),
        needs: needs.to_vec(),
        others: Vec::new(),
        fault: None,
        denial: None,
        listed: None,
    }
}

impl Case {
    pub fn since(self, first: i16) -> Self {
        Self { versions: first..=*self.versions.end(), ..self }
    }

    pub fn until(self, last: i16) -> Self {
        Self { versions: *self.versions.start()..=last, ..self }
    }

    pub fn or(mut self, permission: Permission) -> Self {
        self.others.push(permission);
        self
    }

    pub fn ending_in(self, fault: ErrorCode) -> Self {
        Self { fault: Some(fault), ..self }
    }

    pub fn denied_with(self, code: ErrorCode) -> Self {
        Self { denial: Some(code), ..self }
    }

    pub fn listing(self, name: &'static str) -> Self {
        Self { listed: Some(name), ..self }
    }

    fn lists(&self, response: &dyn Debug) -> Option<bool> {
        self.listed.map(|name| format!("{response:?}").contains(&format!("{name:?}")))
    }

    fn assert_denied(&self, alice: &mut Connection, (operation, on): Permission) {
        let code = self.denial.unwrap_or(match on {
            On::Topic(_) => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            On::Group(_) => ErrorCode::GROUP_AUTHORIZATION_FAILED,
            On::Cluster => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
            On::TransactionalId(_) => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        });
        for version in self.versions.clone() {
            let response = (self.send)(alice, version).unwrap();
            let is_denied = self.lists(&response).map_or(errors_in(&response) == [code], |it| !it);
            assert!(
                is_denied,
                "{} {version} without {operation:?} on {on:?}: {response:?}",
                self.key
            );
        }
    }

    /// All the permissions that it needs but `missing`, and on that resource every other that does not imply it.
    fn all_but(&self, missing @ (lacked, on): Permission) -> Vec<Permission> {
        let implying: &[_] = match lacked {
            Describe => &[Read, Write, Delete, Alter],
            DescribeConfigs => &[AlterConfigs],
            _ => &[],
        };
        let near = [Read, Write, Create, Delete, Alter, Describe, ClusterAction];
        let near = near.into_iter().chain([DescribeConfigs, AlterConfigs, IdempotentWrite]);
        let near = near.filter(|it| !implying.contains(it)).map(|operation| (operation, on));
        let permissions = near.chain(self.needs.iter().copied());
        permissions
            .filter(|permission| *permission != missing && !self.others.contains(permission))
            .collect()
    }
}

fn served(connection: &mut Connection) -> BTreeSet<ApiKey> {
    let apis = connection.call(0, &ApiVersionsRequest::default()).api_keys;
    apis.iter().map(|api| ApiKey(api.api_key)).collect()
}

fn prepare() -> (TestEnv, World, Vec<Case>) {
    prepare_with(&[])
}

fn prepare_with(settings: &[(&str, &str)]) -> (TestEnv, World, Vec<Case>) {
    let mut env = TestEnv::start(settings);
    let world = World::create(&mut env.admin);
    let cases = cases::all(&world);
    let covered = cases.iter().map(|case| case.key).chain(ALLOWED_BEFORE_LOGIN).collect();
    let without: Vec<_> =
        served(&mut env.admin).difference(&covered).map(ApiKey::to_string).collect();
    assert!(without.is_empty(), "these APIs are served, and have no case: {without:?}");
    (env, world, cases)
}

/// What the cases would change.
fn state(admin: &mut Connection, world: &World) -> String {
    let mut groups = admin.ask(&ListGroupsRequest::default()).groups;
    groups.sort_by(|one, other| one.group_id.cmp(&other.group_id));
    let parts: [&dyn Debug; 9] = [
        &admin.topic_names(),
        &admin.ask(&metadata_request(&[cases::TOPIC])),
        &admin.offset_range(&world.topic, 0),
        &groups,
        &admin.call(8, &cases::offset_fetch(world)),
        &admin.ask(&ListTransactionsRequest::default()),
        &admin.ask(&describe_configs(TOPIC_RESOURCE, cases::TOPIC, None)),
        &admin.ask(&DescribeUserScramCredentialsRequest::default()),
        &admin.ask(&DescribeClientQuotasRequest::default()),
    ];
    format!("{parts:?}")
}

#[test]
fn no_api_but_those_of_the_login_answers_a_client_that_has_not_logged_in() {
    let (mut env, world, cases) = prepare();
    let before = state(&mut env.admin, &world);
    // Until it logs in a connection has the name of this broker's super user, so only the login check stops it.
    for case in &cases {
        for version in [*case.versions.start(), *case.versions.end()] {
            let outcome = (case.send)(&mut Connection::open(env.sasl).unwrap(), version);
            let kind = outcome.map_err(|error| error.kind()).err();
            let is_closed =
                matches!(kind, Some(io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset));
            assert!(is_closed, "{} {version}: {kind:?}", case.key);
        }
    }
    assert_eq!(state(&mut env.admin, &world), before);
}

#[test]
fn every_api_in_every_version_refuses_a_client_that_lacks_any_one_of_its_permissions() {
    let (mut env, world, cases) = prepare();
    let (mut alice, before) = (env.alice(), state(&mut env.admin, &world));
    for case in cases.iter().filter(|case| !case.needs.is_empty()) {
        case.assert_denied(&mut alice, case.needs[0]);
    }
    for case in &cases {
        for &missing in &case.needs {
            env.grant(&case.all_but(missing));
            case.assert_denied(&mut alice, missing);
        }
    }
    assert_eq!(state(&mut env.admin, &world), before);
}

#[test]
fn a_deny_holds_in_every_api_where_all_else_is_open_for_want_of_acls() {
    let (mut env, world, cases) = prepare_with(&[("allow.everyone.if.no.acl.found", "true")]);
    let (mut alice, before) = (env.alice(), state(&mut env.admin, &world));
    let deny = |permission| AclCreation { permission_type: DENY, ..allow(permission) };
    for case in &cases {
        // The permission to write some topic does in place of IdempotentWrite.
        for &denied @ (_, on) in
            case.needs.iter().filter(|permission| permission.0 != IdempotentWrite)
        {
            let also_enough = case.others.iter().copied().filter(|other| other.1 == on);
            env.set_acls(also_enough.chain([denied]).map(deny).chain([allow((All, on))]));
            case.assert_denied(&mut alice, denied);
        }
    }
    assert_eq!(state(&mut env.admin, &world), before);

    env.set_acls([deny((Read, On::Topic(cases::TOPIC)))]);
    let mut as_follower = world.topic.fetch_request([(0, 0)], 1024);
    as_follower.replica_state.replica_id = 7;
    assert_eq!(errors_in(&alice.ask(&as_follower)), [ErrorCode::TOPIC_AUTHORIZATION_FAILED]);
    let for_repair = FetchMissingRequest { topic_id: world.topic.id, ..Default::default() };
    assert_eq!(errors_in(&alice.ask(&for_repair)), [ErrorCode::TOPIC_AUTHORIZATION_FAILED]);
}

#[test]
fn the_permissions_that_the_manual_gives_for_each_api_are_enough() {
    let (mut env, _, cases) = prepare();
    let (mut alice, manual) = (env.alice(), include_str!("../../../../docs/reference/acls.md"));
    for case in &cases {
        let name = case.key.to_string();
        let mut rows = manual.lines().filter_map(|line| line.strip_prefix("| ")?.split_once(" | "));
        let row = rows.find(|(apis, _)| apis.split(", ").any(|api| api == name));
        let (_, documented) = row.unwrap_or_else(|| panic!("docs/reference/acls.md lacks {name}"));
        for (operation, on) in case.needs.iter().chain(&case.others) {
            let kind = match on {
                On::Topic(_) => "topic",
                On::Group(_) => "group",
                On::Cluster => "cluster",
                On::TransactionalId(_) => "transactional id",
            };
            let words = format!("{operation:?} on the {kind}");
            assert!(
                documented.contains(&words),
                "docs/reference/acls.md lacks \"{words}\" for {name}"
            );
        }

        let mut ask_with = |permissions: &[Permission]| {
            env.grant(permissions);
            (case.send)(&mut alice, *case.versions.end()).unwrap()
        };
        let response = ask_with(&case.needs);
        assert_eq!(errors_in(&response), Vec::from_iter(case.fault), "{name}: {response:?}");
        assert_ne!(case.lists(&response), Some(false), "{name}: {response:?}");
        // What has been done cannot be done again, so these may fail for other reasons.
        for &permission in &case.others {
            let response = ask_with(&[permission]);
            let is_denied = format!("{response:?}").contains("AUTHORIZATION_FAILED")
                || case.lists(&response) == Some(false);
            assert!(!is_denied, "{name} with {permission:?}: {response:?}");
        }
    }
}
