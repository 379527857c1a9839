//! Logging in with SASL: the mechanisms, sessions, users, and the client library.

mod library;
mod logins;
mod providers;
mod sessions;
mod users;

use ringlog_protocol::messages::alter_user_scram_credentials::*;
use ringlog_protocol::messages::sasl_authenticate::*;
use ringlog_protocol::messages::sasl_handshake::*;
use ringlog_security::Secret;
use ringlog_security::sasl::{Account, ClientLogin, Credentials, Hash, Mechanism, SaltedPassword};

use crate::support::*;

const SCRAM_256: Mechanism = Mechanism::Scram(Hash::Sha256);
const SCRAM_512: Mechanism = Mechanism::Scram(Hash::Sha512);

/// The harness knows its listener by the name PLAINTEXT, whatever the protocol. Every password ends
/// in "-secret".
pub const SECURED: &[(&str, &str)] = &[
    ("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT"),
    ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"),
    (
        "sasl.scram.initial.users",
        "SCRAM-SHA-256=[name=admin,password=admin-secret],\
         SCRAM-SHA-512=[name=admin,password=admin-secret]",
    ),
    (
        "listener.name.plaintext.plain.sasl.jaas.config",
        "org.apache.kafka.common.security.plain.PlainLoginModule required \
         user_alice=\"alice-secret\" user_bob=\"bob-secret\";",
    ),
];

pub fn secured(settings: &[(&str, &str)]) -> Broker {
    Broker::with(&[SECURED, settings].concat())
}

/// A connection of alice, bob or admin.
#[track_caller]
pub fn connect_as(broker: &Broker, user: &str) -> Connection {
    let mut connection = broker.connect();
    log_in(&mut connection, Mechanism::Plain, user, &format!("{user}-secret")).unwrap();
    connection
}

fn begin(mechanism: Mechanism, user: &str, password: &str) -> (ClientLogin, Vec<u8>) {
    let account = Account { user: user.into(), password: Secret::new(password) };
    ClientLogin::start(&Credentials { mechanism, account })
}

fn handshake(mechanism: impl ToString) -> SaslHandshakeRequest {
    SaslHandshakeRequest { mechanism: mechanism.to_string() }
}

fn authenticate(message: impl Into<Vec<u8>>) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest { auth_bytes: message.into().into() }
}

/// The session's lifetime, or the response that refused it.
#[track_caller]
fn log_in(
    connection: &mut Connection,
    mechanism: Mechanism,
    user: &str,
    password: &str,
) -> Result<i64, SaslAuthenticateResponse> {
    assert_eq!(connection.ask(&handshake(mechanism)).error_code, ErrorCode::NONE);
    let (mut login, mut message) = begin(mechanism, user, password);
    loop {
        let response = connection.ask(&authenticate(message));
        if response.error_code != ErrorCode::NONE {
            return Err(response);
        }
        match login.step(&response.auth_bytes).unwrap() {
            Some(next) => message = next,
            None => return Ok(response.session_lifetime_ms),
        }
    }
}

fn can_log_in(broker: &Broker, mechanism: Mechanism, user: &str, password: &str) -> bool {
    log_in(&mut broker.connect(), mechanism, user, password).is_ok()
}

fn upsertion(name: &str, hash: Hash, password: &str) -> ScramCredentialUpsertion {
    let SaltedPassword { salt, bytes, .. } = SaltedPassword::new(hash, password, 4096);
    ScramCredentialUpsertion {
        name: name.into(),
        mechanism: hash.code(),
        iterations: 4096,
        salt: salt.into(),
        salted_password: bytes.into(),
    }
}

/// Each user's outcome, in the order of their names.
fn alter_users(
    connection: &mut Connection,
    upsertions: Vec<ScramCredentialUpsertion>,
    deletions: &[(&str, Hash)],
) -> Vec<ErrorCode> {
    let deletion = |&(name, hash): &(&str, Hash)| ScramCredentialDeletion {
        name: name.into(),
        mechanism: hash.code(),
    };
    let deletions = deletions.iter().map(deletion).collect();
    let results =
        connection.ask(&AlterUserScramCredentialsRequest { deletions, upsertions }).results;
    results.iter().map(|result| result.error_code).collect()
}
