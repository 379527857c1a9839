//! Whether the other end's certificates are good, by RFC 5280 as Java's PKIX applies it to TLS. Servers and clients are
//! judged by the same code, which does no I/O and is told the time. `docs/reference/certificates.md` has the rules, and
//! the few places where they are not Java's.

mod asn1;
mod certificate;
mod flaw;
mod host;
mod name;
mod name_constraints;
mod path;
mod policies;
mod revocation;
mod signature;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use rustls::DistinguishedName;

pub(super) use asn1::elements;
pub(super) use certificate::{Certificate, Role};
pub(super) use flaw::Flaw;
pub(super) use revocation::{IssuerAndSerial, RevocationList, check_none_is_named};
pub(super) use signature::{HANDSHAKE_SCHEMES, verify_handshake};

/// The most certificates that the other end may send, as in Java.
const CHAIN_MAX: usize = 10;

/// Java takes no handshake message of more than 32 KiB.
const HINTS_MAX_BYTES: usize = 24 * 1024;

/// What the other end is judged by.
#[derive(Debug, Clone)]
pub(super) struct Trust {
    pub anchors: Arc<Anchors>,
    /// `None` if revocation is not checked.
    pub revocation_lists: Option<Arc<[RevocationList]>>,
}

/// The certificates of a truststore. Each stands for itself, and those of authorities also for what they sign.
#[derive(Debug)]
pub(super) struct Anchors {
    pub certificates: Vec<Certificate>,
    /// The system's authorities have long stopped signing with SHA-1, so such a signature is a forgery.
    are_public: bool,
    /// The issuers that a server tells its clients to show a certificate of. None means any.
    pub hints: Arc<[DistinguishedName]>,
}

impl Anchors {
    pub fn new(certificates: Vec<Certificate>, are_public: bool) -> Self {
        // Java's and Go's clients keep to the hints, so a pinned certificate's issuer must be among them.
        let issuers = certificates.iter().map(|it| match it.can_be_root() {
            true => &it.subject.der,
            false => &it.issuer.der,
        });
        let issuers: BTreeSet<_> = issuers.collect();
        let fit = issuers.iter().map(|name| 2 + name.len()).sum::<usize>() <= HINTS_MAX_BYTES;
        let hints = issuers.into_iter().filter(|_| fit).map(|name| name.clone().into()).collect();
        Self { certificates, are_public, hints }
    }
}

impl Trust {
    /// `chain` is as it was sent, with the sender's own certificate first. `host` is what that must name.
    /// Returns the path that makes it good, from that certificate to the trusted one.
    pub fn verify(
        &self,
        chain: &[impl AsRef<[u8]>],
        role: Role,
        host: Option<&str>,
        now_seconds: u64,
    ) -> Result<Vec<IssuerAndSerial>, Flaw> {
        if chain.len() > CHAIN_MAX {
            return Err(Flaw::TooMany(CHAIN_MAX));
        }
        let chain: Vec<_> =
            chain.iter().map(|it| Certificate::parse(it.as_ref())).collect::<Result<_, _>>()?;
        let leaf = chain.first().ok_or(Flaw::UnknownIssuer)?;
        signature::check_key(&leaf.key)?;
        // As in Java, a pinned certificate is good whatever it says of its dates and uses.
        let mut path = if self.anchors.certificates.contains(leaf) {
            self.check_anchor_stands(leaf)?;
            vec![leaf]
        } else {
            let path = path::find(self, &chain, role, now_seconds)?;
            leaf.check_usage(role)?;
            path
        };
        // A truststore may hold a whole chain, and the revocation of any authority in it must count.
        while let top = path[path.len() - 1]
            && !top.is_self_issued()
            && let Some(above) =
                self.anchors.certificates.iter().find(|it| top.points_to(it) && !path.contains(it))
        {
            self.check_anchor_stands(above)?;
            path.push(above);
        }
        host.map_or(Ok(()), |host| host::check(leaf, host))?;
        Ok(path.into_iter().map(Into::into).collect())
    }

    /// A trusted certificate needs no list, but one that names it is heeded.
    fn check_anchor_stands(&self, anchor: &Certificate) -> Result<(), Flaw> {
        let lists = self.revocation_lists.as_ref();
        lists.map_or(Ok(()), |lists| check_none_is_named(lists, &[anchor.into()]))
    }
}
