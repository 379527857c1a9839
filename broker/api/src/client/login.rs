//! How far a connection is with its login, and which requests that allows. On a SASL listener, nothing but ApiVersions
//! and the two SASL requests is served until a login has succeeded. Once its session has run out, all that it can do
//! is begin another.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use ringlog_common::error_counters::ErrorCounter;
use ringlog_protocol::ApiKey;
use ringlog_security::sasl::{Mechanism, SaslServer};

use crate::error::RequestError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LoginState {
    /// For as long as the connection lasts, as on every listener without SASL.
    Authenticated,
    AuthenticatedUntil(Instant),
    AwaitingHandshake,
    /// A mechanism is chosen, and its messages come in SaslAuthenticate.
    Authenticating,
    /// The same, but they come as bare frames.
    AuthenticatingBare,
    /// The connection ends once it has been told why.
    Failed,
}

pub struct Login {
    pub(crate) state: Cell<LoginState>,
    /// That of the latest handshake.
    pub(crate) mechanism: Cell<Option<Mechanism>>,
    pub(crate) sasl_server: RefCell<Option<Box<dyn SaslServer>>>,
    pub(crate) has_succeeded: Cell<bool>,
    /// See [`Authenticated::stored_since`](ringlog_security::sasl::Authenticated::stored_since).
    pub(crate) stored_since: Cell<Option<i64>>,
    /// Whether it awaits the answer to a change of users, which may delete its own.
    pub(crate) is_changing_users: Cell<bool>,
}

impl Login {
    pub(crate) fn new(is_required: bool) -> Self {
        let state = Cell::new(if is_required {
            LoginState::AwaitingHandshake
        } else {
            LoginState::Authenticated
        });
        let (mechanism, sasl_server, has_succeeded, stored_since, is_changing_users) =
            Default::default();
        Self { state, mechanism, sasl_server, has_succeeded, stored_since, is_changing_users }
    }

    pub(crate) fn is_pending(&self) -> bool {
        !matches!(self.state.get(), LoginState::Authenticated | LoginState::AuthenticatedUntil(_))
    }

    pub fn has_failed(&self) -> bool {
        self.state.get() == LoginState::Failed
    }

    pub(crate) fn state(&self) -> LoginState {
        self.state.get()
    }

    /// Whether a request for `api` may be served now.
    #[inline]
    pub(crate) fn check(&self, api: ApiKey) -> Result<(), RequestError> {
        let is_open_to_all = || {
            [ApiKey::API_VERSIONS, ApiKey::SASL_HANDSHAKE, ApiKey::SASL_AUTHENTICATE].contains(&api)
        };
        match self.state.get() {
            LoginState::Authenticated => Ok(()),
            LoginState::AuthenticatedUntil(end) if Instant::now() < end => Ok(()),
            LoginState::Failed => Err(RequestError::NotLoggedIn(api)),
            LoginState::AuthenticatedUntil(_) if api == ApiKey::SASL_HANDSHAKE => Ok(()),
            LoginState::AuthenticatedUntil(_) => Err(RequestError::SessionOver),
            _ if is_open_to_all() => Ok(()),
            _ => {
                ErrorCounter::FailedAuthentication.increment();
                Err(RequestError::NotLoggedIn(api))
            }
        }
    }

    /// Starts a login. False if an earlier one used another mechanism.
    pub(crate) fn begin(&self, mechanism: Mechanism, state: LoginState) -> bool {
        self.state.set(state);
        self.sasl_server.replace(Some(mechanism.server()));
        self.mechanism.replace(Some(mechanism)).is_none_or(|earlier| earlier == mechanism)
    }
}
