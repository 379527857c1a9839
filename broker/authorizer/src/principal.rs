//! The principal of a connection, which is the identity that ACLs name.

use std::fmt;
use std::sync::{Arc, LazyLock};

const USER: &str = "User:";

/// `User:NAME`. A copy costs a reference count. It displays as it is, so quote it for a log.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Principal(Arc<str>);

impl Principal {
    /// `name` is a SASL user's, or the subject of a certificate.
    pub fn user(name: &str) -> Self {
        Self([USER, name].concat().into())
    }

    /// Whoever has shown neither a certificate nor a password.
    pub fn anonymous() -> Self {
        static ANONYMOUS: LazyLock<Principal> = LazyLock::new(|| Principal::user("ANONYMOUS"));
        ANONYMOUS.clone()
    }

    /// Without `User:`.
    pub fn name(&self) -> &str {
        &self.0[USER.len()..]
    }

    /// With `User:`.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0)
    }
}
