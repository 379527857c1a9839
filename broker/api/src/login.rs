//! Carries a SASL exchange from its first token to its end. A login lasts no longer than the stored user that it was
//! checked against.

use std::fmt::Display;
use std::time::{Duration, Instant};

use ringlog_authorizer::{Principal, audit};
use ringlog_config::{ListenerSasl, Quoted};
use ringlog_metadata::Users;
use ringlog_runtime::sleep_until;
use ringlog_security::Secret;
use ringlog_security::sasl::{
    Authenticated, Directory, Hash, LoginError, Mechanism, Step, Verifier,
};

use super::Context;
use super::client::login::LoginState;

/// What the mechanism answers to a token.
pub(super) struct SaslReply {
    pub(super) token: Vec<u8>,
    /// How long the session lasts, if the login has just succeeded and has an end.
    pub(super) session_lifetime: Option<Duration>,
}

/// Why a message of a login gets no reply from the mechanism.
pub(super) enum Failure {
    /// The text is for the client.
    Refused(String),
    /// Clients give up for good when a login is refused, but try again after a closed connection.
    Busy,
}

impl Failure {
    pub(super) const BUSY: &str = "too many passwords are waiting to be checked";
}

impl Context {
    /// Only a SASL listener's connections get as far as asking.
    pub(super) fn sasl(&self) -> &ListenerSasl {
        self.shard.config().sasl.of(&self.client.listener.name)
    }

    /// Gives the mechanism the client's next token.
    pub(super) async fn authenticate(&self, token: &[u8]) -> Result<SaslReply, Failure> {
        let (login, received_at) = (&self.client.login, Instant::now());
        let server = login.sasl_server.take().expect("a mechanism has been chosen");
        let mechanism = login.mechanism.get().expect("a mechanism has been chosen");
        let image = self.shard.image();
        let known = KnownUsers { listener: self.sasl(), stored: image.users() };
        let mut step = server.evaluate(token, &known);
        let error = loop {
            step = match step {
                Ok(Step::Challenge(next, token)) => {
                    login.sasl_server.replace(Some(next));
                    return Ok(SaslReply { token, session_lifetime: None });
                }
                Ok(Step::Blocking(work)) => {
                    let node = self.shard.node();
                    let permit = node.blocking_logins.take(1).ok_or(Failure::Busy)?;
                    let _turn = self.services.blocking_login.lock().await;
                    node.crypto.run(move || (work.run(), permit)).await.0
                }
                Ok(Step::Complete(client, token)) => match self.complete_login(client, mechanism) {
                    Ok(session_lifetime) => return Ok(SaslReply { token, session_lifetime }),
                    Err(error) => break error,
                },
                Err(error) => break error,
            };
        };
        let claimed_user = match &error {
            LoginError::Denied { user } => format!(" as {}", Quoted(user)),
            _ => String::new(),
        };
        self.fail_login(received_at, format!("{error} ({mechanism}{claimed_user})")).await;
        // Kafka's words begin the same way, and applications look for them.
        Err(Failure::Refused(format!("Authentication failed: {error} ({mechanism})")))
    }

    /// Logs the failure, and waits out the delay. That counts from `since`, so that it hides what the check took.
    pub(super) async fn fail_login(&self, since: Instant, reason: impl Display) {
        let (peer, listener) = (self.client.peer, &self.client.listener.name);
        self.client.login.state.set(LoginState::Failed);
        audit::failed_login(peer, listener, &reason);
        sleep_until(since + self.sasl().failure_delay).await;
    }

    /// Returns how long the session lasts: until the credential expires, or `connections.max.reauth.ms` is over.
    fn complete_login(
        &self,
        client: Authenticated,
        mechanism: Mechanism,
    ) -> Result<Option<Duration>, LoginError> {
        let Authenticated { user, lifetime, stored_since } = client;
        let (login, principal) = (&self.client.login, Principal::user(&user));
        // The user may have been deleted during a blocking step.
        if stored_since.is_some() && stored_since != self.shard.image().users().since_version(&user)
        {
            return Err(LoginError::Denied { user });
        }
        if login.has_succeeded.replace(true) && principal != self.client.principal() {
            return Err(LoginError::Unsupported("a connection cannot change its user"));
        }
        tracing::debug!("{} logged in from {}", Quoted(&user), self.client.peer);
        self.client.set_principal(principal);
        login.stored_since.set(stored_since);
        let offered = self.sasl().mechanisms.iter().find(|(offered, _)| *offered == mechanism);
        let lifetime = offered.and_then(|(_, max)| *max).into_iter().chain(lifetime).min();
        let end = lifetime.and_then(|length| Instant::now().checked_add(length));
        login.state.set(end.map_or(LoginState::Authenticated, LoginState::AuthenticatedUntil));
        Ok(lifetime)
    }
}

struct KnownUsers<'a> {
    listener: &'a ListenerSasl,
    stored: &'a Users,
}

impl Directory for KnownUsers<'_> {
    fn password(&self, user: &str) -> Option<&Secret> {
        self.listener.plain_users.get(user)
    }

    /// A stored user belongs only to the listeners that offer its mechanism, even when it logs in by PLAIN.
    fn verifier(&self, user: &str, hash: Hash) -> Verifier {
        match self.listener.offers(Mechanism::Scram(hash)) {
            true => self.stored.verifier_or_decoy(user, hash),
            false => self.stored.decoy(user, hash),
        }
    }

    fn stored_since(&self, user: &str) -> Option<i64> {
        self.stored.since_version(user)
    }
}
