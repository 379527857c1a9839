//! Whom a connection logs in as: from `sasl.jaas.config`, as Java's clients are told, or from
//! librdkafka's `sasl.username` and `sasl.password`. Whichever is set last holds.

use ringlog_security::Secret;
use ringlog_security::sasl::{Account, Credentials, Jaas, Mechanism};

use crate::error::{Error, Result};

#[derive(Clone, Debug, Default)]
pub(crate) struct SaslSettings {
    mechanism: Option<Mechanism>,
    pub(super) user: Option<String>,
    pub(super) password: Option<Secret>,
}

impl SaslSettings {
    pub(super) fn of(Credentials { mechanism, account }: Credentials) -> Self {
        Self {
            mechanism: Some(mechanism),
            user: Some(account.user),
            password: Some(account.password),
        }
    }

    pub(super) fn set_mechanism(&mut self, name: &str) -> Result<(), String> {
        self.mechanism = Some(Mechanism::named(name).ok_or_else(|| Mechanism::NAMES.join(" or "))?);
        Ok(())
    }

    pub(super) fn set_jaas(&mut self, line: &str) -> Result<(), String> {
        let jaas = Jaas::parse(line).map_err(|cause| format!("a JAAS line: {cause}"))?;
        let account = jaas.account.ok_or("a JAAS line with a username and a password")?;
        (self.user, self.password) = (Some(account.user), Some(account.password));
        Ok(())
    }

    pub(crate) fn credentials(&self) -> Result<Credentials> {
        let missing = |what| Err(Error::Config(format!("a SASL security.protocol needs {what}")));
        match self.clone() {
            Self { mechanism: None, .. } => {
                missing("sasl.mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
            }
            Self { mechanism: Some(mechanism), user: Some(user), password: Some(password) } => {
                Ok(Credentials { mechanism, account: Account { user, password } })
            }
            _ => missing("sasl.jaas.config, or sasl.username and sasl.password"),
        }
    }
}
