//! The settings of access control.

use super::ConfigError;
use super::macros::settings;
use super::setting::Setting;
use super::value::ConfigType::{Boolean, OneOf, Text};

/// Kafka's own authorizers, newest first. They decide alike.
const AUTHORIZERS: &[&str] = &[
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
    "kafka.security.auth.SimpleAclAuthorizer",
];

settings! {
    /// The settings of the authorizer, besides the ACLs.
    pub struct AccessConfig {
        /// Enables ACLs. The three values are equivalent.
        authorizer: Option<String> = Setting::new("authorizer.class.name", OneOf(AUTHORIZERS)),
        /// The principals that bypass ACLs and can manage users, separated by semicolons.
        super_users: Option<String> = Setting::new("super.users", Text),
        /// Whether everyone can access a resource that has no ACLs.
        allow_if_no_acl: bool = Setting::new("allow.everyone.if.no.acl.found", Boolean).default("false"),
    }
}

impl AccessConfig {
    pub fn is_on(&self) -> bool {
        self.authorizer.is_some()
    }

    pub fn is_super_user(&self, principal: &str) -> bool {
        self.each_super_user().any(|user| user == principal)
    }

    pub fn has_super_users(&self) -> bool {
        self.each_super_user().next().is_some()
    }

    fn each_super_user(&self) -> impl Iterator<Item = &str> {
        let users = self.super_users.iter().flat_map(|users| users.split(';'));
        users.map(str::trim).filter(|user| !user.is_empty())
    }

    /// Returns a warning, if there is cause for one.
    pub(super) fn check(&self) -> Result<Option<String>, ConfigError> {
        let is_malformed = |user: &&str| !user.starts_with("User:") || user.contains(",User:");
        if let Some(user) = self.each_super_user().find(is_malformed) {
            let allowed = "principals such as User:admin, with semicolons between them";
            return Err(ConfigError::invalid("super.users", user, allowed));
        }
        let warning = match (self.is_on(), self.each_super_user().next()) {
            (false, Some(_)) => {
                "without authorizer.class.name, super.users only decides who may change other users: all else is open \
                 to everybody"
            }
            (true, None) if !self.allow_if_no_acl => {
                "super.users is not set, so nobody may create the first ACL"
            }
            _ => return Ok(None),
        };
        Ok(Some(warning.to_owned()))
    }
}
