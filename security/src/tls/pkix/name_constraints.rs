//! The names that an authority may and may not vouch for (RFC 5280, section 4.2.1.10).

use der::asn1::AnyRef;
use der::oid::db::rfc5280::ID_CE_NAME_CONSTRAINTS;
use der::{Decode, Encode, ErrorKind};
use x509_cert::ext::pkix;
use x509_cert::ext::pkix::constraints::name::GeneralSubtree;

use super::asn1::Extensions;
use super::name::{DistinguishedName, GeneralName};

/// Each name is compared with each constraint, and an authority below the trusted one chooses how many there are.
const COMPARISONS_MAX: usize = 10_000;

#[derive(Debug)]
pub(super) struct NameConstraints {
    permitted: Vec<GeneralName>,
    excluded: Vec<GeneralName>,
}

impl NameConstraints {
    pub fn of(extensions: &Extensions<'_>) -> der::Result<Option<Self>> {
        let Some(given) = extensions.get::<pkix::NameConstraints>(ID_CE_NAME_CONSTRAINTS)? else {
            return Ok(None);
        };
        let root = |subtree: GeneralSubtree| match (subtree.minimum, subtree.maximum) {
            (0, None) => GeneralName::parse(AnyRef::from_der(&subtree.base.to_der()?)?),
            _ => Err(ErrorKind::Failed.into()),
        };
        let [permitted, excluded] = [given.permitted_subtrees, given.excluded_subtrees]
            .map(|subtrees| subtrees.into_iter().flatten().map(root).collect::<der::Result<_>>());
        Ok(Some(Self { permitted: permitted?, excluded: excluded? }))
    }

    /// With `is_host`, a common name that could be taken for a host is held to the constraints on hosts.
    pub fn allow(
        &self,
        subject: &DistinguishedName,
        alternatives: Option<&[GeneralName]>,
        is_host: bool,
    ) -> bool {
        let mut names = match alternatives {
            Some(names) => names.to_vec(),
            None => subject.email_addresses().map(GeneralName::Email).collect(),
        };
        let host = subject.common_name().filter(|name| is_host && could_be_host(name));
        let host = host.map(|host| GeneralName::of_host(&host));
        names.extend(host.filter(|host| !names.iter().any(|name| name.is_same_kind(host))));
        names.extend((!subject.is_empty()).then(|| GeneralName::Directory(subject.clone())));
        names.len() * (self.permitted.len() + self.excluded.len()) <= COMPARISONS_MAX
            && names.iter().all(|name| self.allow_one(name))
    }

    /// A name that cannot be compared with a constraint of its kind is not allowed.
    fn allow_one(&self, name: &GeneralName) -> bool {
        let is_relevant = |root: &&GeneralName| root.is_same_kind(name);
        let mut permitted = self.permitted.iter().filter(is_relevant).peekable();
        self.excluded.iter().filter(is_relevant).all(|root| is_within(name, root) == Some(false))
            && (permitted.peek().is_none() || permitted.any(|it| is_within(name, it) == Some(true)))
    }
}

/// Java leaves out wildcards here, though it then matches hosts against them.
fn could_be_host(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_*:".contains(&byte);
    name.split('.').all(|label| !label.is_empty() && label.bytes().all(is_allowed))
}

fn is_within(name: &GeneralName, root: &GeneralName) -> Option<bool> {
    use GeneralName::*;
    Some(match (name, root) {
        (Directory(name), Directory(root)) => name.is_within(root),
        (Dns(name), Dns(root)) => {
            root.is_empty() || is_at(name, root) || is_at(name, &format!(".{root}"))
        }
        (Email(name), Email(root)) if root.contains('@') => name.eq_ignore_ascii_case(root),
        (Email(name), Email(root)) => is_at(name.rsplit_once('@')?.1, root),
        (Uri(name), Uri(root)) => {
            let authority = name.split_once("://")?.1.split(['/', '?', '#']).next()?;
            is_at(authority.rsplit('@').next()?.split(':').next()?, root)
        }
        (Ip(address), Ip(root)) => {
            let (network, mask) = root.split_at(root.len() / 2);
            root.len() == 2 * address.len()
                && address.iter().zip(mask).map(|(byte, mask)| byte & mask).eq(network.to_vec())
        }
        _ => return None,
    })
}

/// A root that starts with a dot stands for every host below it, and any other for one host.
fn is_at(host: &str, root: &str) -> bool {
    let (host, root) = (host.to_ascii_lowercase(), root.to_ascii_lowercase());
    if root.starts_with('.') { host.ends_with(&root) } else { host == root }
}
