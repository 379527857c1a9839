//! How far a connection is with its login, and which requests that allows. On a SASL listener, nothing but ApiVersions
//! and the two SASL requests is served until a login has succeeded. Once its session has run out, all that it can do
//! is begin another.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use ringlog_common::error_counters::ErrorCounter;
use ringlog_protocol::ApiKey;
use ringlog_security::sasl::{Mechanism, SaslServer};

use crate::error::Refusal;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// For as long as the connection lasts, as on every listener without SASL.
    Admitted,
    AdmittedUntil(Instant),
    Stranger,
    /// A mechanism is chosen, and its messages come in SaslAuthenticate.
    Talking,
    /// The same, but they come as bare frames.
    TalkingBare,
    /// The connection ends once it has been told why.
    TurnedAway,
}

pub struct Login {
    pub(crate) standing: Cell<Standing>,
    /// That of the latest handshake.
    pub(crate) mechanism: Cell<Option<Mechanism>>,
    pub(crate) conversation: RefCell<Option<Box<dyn SaslServer>>>,
    pub(crate) has_succeeded: Cell<bool>,
    /// See [`Authenticated::stored_since`](ringlog_security::sasl::Authenticated::stored_since).
    pub(crate) stored_since: Cell<Option<i64>>,
    /// Whether it awaits the answer to a change of users, which may delete its own.
    pub(crate) is_changing_users: Cell<bool>,
}

impl Login {
    pub(crate) fn new(is_required: bool) -> Self {
        let standing = Cell::new(if is_required { Standing::Stranger } else { Standing::Admitted });
        let (mechanism, conversation, has_succeeded, stored_since, is_changing_users) =
            Default::default();
        Self { standing, mechanism, conversation, has_succeeded, stored_since, is_changing_users }
    }

    pub(crate) fn is_pending(&self) -> bool {
        !matches!(self.standing.get(), Standing::Admitted | Standing::AdmittedUntil(_))
    }

    pub fn has_failed(&self) -> bool {
        self.standing.get() == Standing::TurnedAway
    }

    pub(crate) fn standing(&self) -> Standing {
        self.standing.get()
    }

    /// The gate.
    #[inline]
    pub(crate) fn check(&self, api: ApiKey) -> Result<(), Refusal> {
        let is_open_to_all = || {
            [ApiKey::API_VERSIONS, ApiKey::SASL_HANDSHAKE, ApiKey::SASL_AUTHENTICATE].contains(&api)
        };
        match self.standing.get() {
            Standing::Admitted => Ok(()),
            Standing::AdmittedUntil(end) if Instant::now() < end => Ok(()),
            Standing::TurnedAway => Err(Refusal::NotLoggedIn(api)),
            Standing::AdmittedUntil(_) if api == ApiKey::SASL_HANDSHAKE => Ok(()),
            Standing::AdmittedUntil(_) => Err(Refusal::SessionOver),
            _ if is_open_to_all() => Ok(()),
            _ => {
                ErrorCounter::FailedAuthentication.increment();
                Err(Refusal::NotLoggedIn(api))
            }
        }
    }

    /// Starts a login. False if an earlier one used another mechanism.
    pub(crate) fn begin(&self, mechanism: Mechanism, standing: Standing) -> bool {
        self.standing.set(standing);
        self.conversation.replace(Some(mechanism.server()));
        self.mechanism.replace(Some(mechanism)).is_none_or(|earlier| earlier == mechanism)
    }
}
