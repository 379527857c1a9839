//! Carries a SASL exchange from its first token to its end. A login lasts no longer than the stored user that it was
//! checked against.

use std::fmt::Display;
use std::time::{Duration, Instant};

use ringlog_authorizer::{Principal, audit};
use ringlog_config::{ListenerSasl, Quoted};
use ringlog_metadata::Users;
use ringlog_runtime::sleep_until;
use ringlog_security::Secret;
use ringlog_security::sasl::{Directory, Hash, LoginError, Mechanism, Step, Verifier};

use super::Context;
use super::client::login::Standing;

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

    /// How long a login by the connection's mechanism lasts, if it ends.
    pub(super) fn session_length(&self) -> Option<Duration> {
        let chosen = self.client.login.mechanism.get()?;
        self.sasl().mechanisms.iter().find(|(mechanism, _)| *mechanism == chosen)?.1
    }

    /// Gives the mechanism the client's next message, and returns its reply.
    pub(super) async fn converse(&self, message: &[u8]) -> Result<Vec<u8>, Failure> {
        let (login, received_at) = (&self.client.login, Instant::now());
        let conversation = login.conversation.take().expect("a mechanism has been chosen");
        let image = self.shard.image();
        let known = KnownUsers { listener: self.sasl(), stored: image.users() };
        let stored_since = |user: &str| image.users().since_version(user);
        let outcome = match conversation.step(message, &known) {
            Ok(Step::Challenge(next, reply)) => {
                login.conversation.replace(Some(Box::new(next)));
                return Ok(reply);
            }
            Ok(Step::Accept { user, reply }) => {
                let is_listed = login.mechanism.get() == Some(Mechanism::Plain);
                Ok((stored_since(&user).filter(|_| !is_listed), user, reply))
            }
            Ok(Step::Check(check)) => {
                let node = self.shard.node();
                let place = node.password_checks.take(1).ok_or(Failure::Busy)?;
                let _held = self.services.password_turn.lock().await;
                let (outcome, _) = node.crypto.run(move || (check.run(), place)).await;
                outcome.map(|user| (stored_since(&user), user, Vec::new()))
            }
            Err(error) => Err(error),
        };
        let error = match outcome
            .and_then(|(since, user, reply)| self.let_in(&user, since).map(|()| reply))
        {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        let mechanism = login.mechanism.get().expect("a mechanism has been chosen");
        let claim = match &error {
            LoginError::Denied { user } => format!(" as {}", Quoted(user)),
            _ => String::new(),
        };
        self.turn_away(received_at, format!("{error} ({mechanism}{claim})")).await;
        // Kafka's words begin the same way, and applications look for them.
        Err(Failure::Refused(format!("Authentication failed: {error} ({mechanism})")))
    }

    /// Logs the failure, and waits out the delay. That counts from `since`, so that it hides what the check took.
    pub(super) async fn turn_away(&self, since: Instant, reason: impl Display) {
        let (peer, listener) = (self.client.peer, &self.client.listener.name);
        self.client.login.standing.set(Standing::TurnedAway);
        audit::failed_login(peer, listener, &reason);
        sleep_until(since + self.sasl().failure_delay).await;
    }

    fn let_in(&self, user: &str, stored_since: Option<i64>) -> Result<(), LoginError> {
        let (login, principal) = (&self.client.login, Principal::user(user));
        // The user may have been deleted while the password was checked.
        if stored_since.is_some() && stored_since != self.shard.image().users().since_version(user)
        {
            return Err(LoginError::Denied { user: user.to_owned() });
        }
        if login.has_succeeded.replace(true) && principal != self.client.principal() {
            return Err(LoginError::Unsupported("a connection cannot change its user"));
        }
        tracing::debug!("{} logged in from {}", Quoted(user), self.client.peer);
        self.client.set_principal(principal);
        login.stored_since.set(stored_since);
        let end = self.session_length().and_then(|length| Instant::now().checked_add(length));
        login.standing.set(end.map_or(Standing::Admitted, Standing::AdmittedUntil));
        Ok(())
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
}
