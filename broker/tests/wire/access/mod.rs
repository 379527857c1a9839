//! ACLs, on a broker with two listeners: an open one whose anonymous client is the super user, and
//! one on which `alice` logs in and has only the permissions that a test gives her.

/// A structure with these fields, and defaults for the others.
macro_rules! some {
    ($($path:ident)::+ { $($field:ident: $value:expr),+ }) => {
        $($path)::+ { $($field: $value,)+ ..Default::default() }
    };
}

mod cases;
mod manage;
mod requests;
mod secrecy;
mod walk;

use std::fmt::Debug;
use std::net::SocketAddr;

use ringlog_protocol::messages::create_acls::{AclCreation, CreateAclsRequest};
use ringlog_protocol::messages::delete_acls::{DeleteAclsFilter, DeleteAclsRequest};
use ringlog_protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use ringlog_protocol::messages::sasl_handshake::SaslHandshakeRequest;

use self::requests::*;
use crate::support::*;

const ANY: i8 = 1;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

/// With Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    All = 2,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}
use Operation::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum On {
    Topic(&'static str),
    Group(&'static str),
    Cluster,
    TransactionalId(&'static str),
}

type Permission = (Operation, On);

fn allow((operation, on): Permission) -> AclCreation {
    let (resource_type, name) = match on {
        On::Topic(name) => (2, name),
        On::Group(name) => (3, name),
        On::Cluster => (4, "kafka-cluster"),
        On::TransactionalId(name) => (5, name),
    };
    AclCreation {
        resource_type,
        resource_name: name.into(),
        resource_pattern_type: LITERAL,
        principal: "User:alice".into(),
        host: "*".into(),
        operation: operation as i8,
        permission_type: ALLOW,
    }
}

fn every_acl() -> DeleteAclsFilter {
    DeleteAclsFilter {
        resource_type_filter: ANY,
        pattern_type_filter: ANY,
        operation: ANY,
        permission_type: ANY,
        ..Default::default()
    }
}

/// Every error in a response, at whatever depth, once each.
fn errors_in(response: &impl Debug) -> Vec<ErrorCode> {
    let text = format!("{response:?}");
    let words: Vec<_> = text.split([' ', ',', '[', ']']).collect();
    let codes = (-1..200).map(ErrorCode).filter(|code| code.is_error());
    codes.filter(|code| code.name().is_some_and(|name| words.contains(&name))).collect()
}

struct TestEnv {
    broker: Broker,
    /// Of the listener that asks for a login.
    sasl: SocketAddr,
    admin: Connection,
}

impl TestEnv {
    fn start(settings: &[(&str, &str)]) -> Self {
        let mut broker = Broker::unstarted(&[
            AUTHORIZER,
            ("super.users", "User:ANONYMOUS"),
            ("sasl.enabled.mechanisms", "PLAIN"),
            (
                "listener.name.sasl_plaintext.plain.sasl.jaas.config",
                "org.apache.kafka.common.security.plain.PlainLoginModule required \
                 user_alice=\"wonderland\";",
            ),
            ("connection.failed.authentication.delay.ms", "0"),
            ("group.initial.rebalance.delay.ms", "0"),
            ("group.consumer.max.session.timeout.ms", "600000"),
            ("group.consumer.session.timeout.ms", "600000"),
            ("offsets.topic.num.partitions", "2"),
            ("transaction.state.log.num.partitions", "2"),
        ]);
        settings.iter().for_each(|(name, value)| broker.set(name, value));
        let [open, sasl] = free_addresses(broker.address().ip());
        broker.set("listeners", &format!("PLAINTEXT://{open},SASL_PLAINTEXT://{sasl}"));
        broker.launch();
        Self { admin: broker.connect(), broker, sasl }
    }

    fn alice(&self) -> Connection {
        let mut connection = Connection::open(self.sasl).unwrap();
        connection.ask(&SaslHandshakeRequest { mechanism: "PLAIN".into() });
        let auth_bytes = b"\0alice\0wonderland".to_vec().into();
        let response = connection.ask(&SaslAuthenticateRequest { auth_bytes });
        assert_eq!(response.error_code, ErrorCode::NONE);
        connection
    }

    /// Makes these the only ACLs.
    #[track_caller]
    fn set_acls(&mut self, creations: impl IntoIterator<Item = AclCreation>) {
        let deleted = self.admin.ask(&DeleteAclsRequest { filters: vec![every_acl()] });
        assert_eq!(errors_in(&deleted), []);
        let creations = creations.into_iter().collect();
        assert_eq!(errors_in(&self.admin.ask(&CreateAclsRequest { creations })), []);
    }

    /// Makes these all the permissions that alice has.
    #[track_caller]
    fn grant(&mut self, permissions: &[Permission]) {
        self.set_acls(permissions.iter().copied().map(allow));
    }
}
