//! Finds a path of signatures from a trusted certificate to the other end's own, and validates it.

use super::certificate::{Certificate, Role};
use super::flaw::Flaw;
use super::{Trust, policies, revocation};

/// The most authorities in a path that has to be searched for, as in Java.
const SEARCH_DEPTH_MAX: usize = 5;

/// Ten certificates of one name can be put in millions of orders. Honest chains take a few steps.
const SEARCH_STEPS_MAX: usize = 64;

/// A path is its certificates from the leaf upwards, without the anchor.
struct Search<'a> {
    trust: &'a Trust,
    chain: &'a [Certificate],
    role: Role,
    now_seconds: u64,
    steps: usize,
    /// The first that says more than that no signer was found.
    flaw: Flaw,
}

/// A chain that was sent in order is taken at its word, and any other is searched. The anchor comes last.
pub(super) fn find<'a>(
    trust: &'a Trust,
    chain: &'a [Certificate],
    role: Role,
    now_seconds: u64,
) -> Result<Vec<&'a Certificate>, Flaw> {
    let mut search =
        Search { trust, chain, role, now_seconds, steps: 0, flaw: Flaw::UnknownIssuer };
    let as_sent = search.path_as_sent();
    let mut path = as_sent.clone().unwrap_or_else(|| vec![&chain[0]]);
    let (top, mut anchors) = (path[path.len() - 1], trust.anchors.certificates.iter());
    let anchor = match as_sent {
        Some(_) => anchors.find(|anchor| top.points_to(anchor) && search.attempt(&path, anchor)),
        None => search.extend(&mut path),
    };
    path.push(anchor.ok_or(search.flaw)?);
    Ok(path)
}

impl<'a> Search<'a> {
    /// The start of the chain, if its names lead to a trusted certificate.
    fn path_as_sent(&self) -> Option<Vec<&'a Certificate>> {
        let anchors = &self.trust.anchors.certificates;
        let mut path = vec![&self.chain[0]];
        for (below, next) in self.chain.iter().zip(&self.chain[1..]) {
            if below.issuer != next.subject {
                return None;
            }
            if anchors.iter().any(|it| it.subject == next.subject && it.key == next.key) {
                return Some(path);
            }
            path.push(next);
        }
        let top = path[path.len() - 1];
        anchors.iter().any(|anchor| anchor.subject == top.issuer).then_some(path)
    }

    /// Returns the anchor that the path then leads to.
    fn extend(&mut self, path: &mut Vec<&'a Certificate>) -> Option<&'a Certificate> {
        let (top, anchors) = (path[path.len() - 1], &self.trust.anchors.certificates);
        for anchor in anchors.iter().filter(|anchor| anchor.subject == top.issuer) {
            if self.take_step() && self.attempt(path, anchor) {
                return Some(anchor);
            }
        }
        if path[1..].iter().filter(|it| !it.is_self_issued()).count() == SEARCH_DEPTH_MAX {
            return None;
        }
        for next in self.chain.iter().filter(|next| next.subject == top.issuer) {
            let is_loop = path.iter().any(|it| it.subject == next.subject && it.key == next.key);
            if !is_loop && self.take_step() {
                path.push(next);
                if let Some(anchor) = self.extend(path) {
                    return Some(anchor);
                }
                path.pop();
            }
        }
        None
    }

    fn take_step(&mut self) -> bool {
        self.steps += 1;
        self.steps <= SEARCH_STEPS_MAX
    }

    fn attempt(&mut self, path: &[&Certificate], anchor: &Certificate) -> bool {
        let Err(flaw) = self.validate(path, anchor) else { return true };
        if self.flaw == Flaw::UnknownIssuer {
            self.flaw = flaw;
        }
        false
    }

    /// From the top down, so that no work is done on what no trusted key has signed. The anchor's dates and
    /// path length do not count, as in Java.
    fn validate(&self, path: &[&Certificate], anchor: &Certificate) -> Result<(), Flaw> {
        for (depth, certificate) in path.iter().enumerate().rev() {
            let issuer = path.get(depth + 1).copied();
            self.check_signature(certificate, issuer.unwrap_or(anchor))?;
            match issuer {
                Some(issuer) => check_intermediate(issuer, &path[..=depth])?,
                None => self.check_anchor(anchor, path)?,
            }
            certificate.check_dates(self.now_seconds)?;
            if let Some(id) = &certificate.unknown_critical_extension {
                return Err(Flaw::UnknownExtension(certificate.subject.to_string(), id.clone()));
            }
            if let Some(lists) = &self.trust.revocation_lists {
                revocation::check(lists, certificate, issuer.unwrap_or(anchor), self.now_seconds)?;
            }
        }
        policies::check(path.iter().rev().map(|it| (&it.policies, it.is_self_issued())))
    }

    fn check_signature(&self, certificate: &Certificate, issuer: &Certificate) -> Result<(), Flaw> {
        if self.trust.anchors.are_public && certificate.signature.uses_sha1() {
            return Err(Flaw::UnsupportedAlgorithm("SHA-1".to_owned()));
        }
        certificate.signature.is_by(&issuer.key)?.then_some(()).ok_or(Flaw::UnknownIssuer)
    }

    /// Java lets any anchor of version 1 sign, and ignores an anchor's name constraints. Either would let a
    /// trusted certificate vouch for names that are not its to give.
    fn check_anchor(&self, anchor: &Certificate, below: &[&Certificate]) -> Result<(), Flaw> {
        // Version 1 cannot say that it is no authority, and clients' own certificates are often trusted.
        if !anchor.is_version_1_root() || self.role == Role::Client {
            anchor.check_may_sign()?;
        }
        self.trust.check_anchor_stands(anchor)?;
        check_names(anchor, below, |depth| depth == 0 && self.role == Role::Server)
    }
}

fn check_intermediate(authority: &Certificate, below: &[&Certificate]) -> Result<(), Flaw> {
    authority.check_may_sign()?;
    let authorities = below[1..].iter().filter(|it| !it.is_self_issued()).count();
    if authority.path_length.is_some_and(|most| authorities > most as usize) {
        return Err(Flaw::PathTooLong(authority.subject.to_string()));
    }
    check_names(authority, below, |_| true)
}

/// `is_host` says at which depths a common name is held to the constraints on hosts.
fn check_names(
    authority: &Certificate,
    below: &[&Certificate],
    is_host: impl Fn(usize) -> bool,
) -> Result<(), Flaw> {
    let Some(constraints) = &authority.name_constraints else { return Ok(()) };
    // An authority that renews its own key keeps its name.
    let mut bound = below.iter().enumerate().filter(|(at, it)| *at == 0 || !it.is_self_issued());
    let are_allowed = bound.all(|(depth, it)| {
        constraints.allow(&it.subject, it.alternative_names.as_deref(), is_host(depth))
    });
    are_allowed.then_some(()).ok_or_else(|| Flaw::NameNotAllowed(authority.subject.to_string()))
}
