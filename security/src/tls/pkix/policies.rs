//! Certificate policies (RFC 5280, section 6.1). Any policy will do here, so all that matters is whether one
//! is left where an authority requires that. The standard's tree is therefore kept as the set of its leaves.

use std::collections::BTreeSet;

use der::Sequence;
use der::asn1::AnyRef;
use der::oid::db::rfc5280::{
    ID_CE_CERTIFICATE_POLICIES, ID_CE_INHIBIT_ANY_POLICY, ID_CE_POLICY_CONSTRAINTS,
    ID_CE_POLICY_MAPPINGS,
};
use x509_cert::ext::pkix::PolicyConstraints;

use super::asn1::{Extensions, dotted};
use super::flaw::Flaw;

const ANY: &str = "2.5.29.32.0";

/// What one certificate says. Each number counts the certificates that may follow before its rule begins.
#[derive(Debug)]
pub(super) struct Policies {
    asserted: Vec<String>,
    /// These are notices that somebody must read, and nobody is there to do so.
    has_critical_qualifiers: bool,
    /// From the issuer's policy to the subject's.
    mappings: Vec<[String; 2]>,
    require_explicit: Option<u32>,
    inhibit_mapping: Option<u32>,
    inhibit_any: Option<u32>,
}

#[derive(Sequence)]
struct Policy<'a> {
    id: AnyRef<'a>,
    #[asn1(optional = "true")]
    qualifiers: Option<Vec<AnyRef<'a>>>,
}

#[derive(Sequence)]
struct Mapping<'a> {
    from: AnyRef<'a>,
    to: AnyRef<'a>,
}

impl Policies {
    pub fn of(extensions: &Extensions<'_>) -> der::Result<Self> {
        let is_critical = extensions.is_critical(ID_CE_CERTIFICATE_POLICIES);
        let asserted: Vec<Policy<'_>> = match extensions.get(ID_CE_CERTIFICATE_POLICIES) {
            Err(_) if !is_critical => Vec::new(),
            asserted => asserted?.unwrap_or_default(),
        };
        let constraints = extensions.get::<PolicyConstraints>(ID_CE_POLICY_CONSTRAINTS)?;
        let mappings = extensions.get::<Vec<Mapping<'_>>>(ID_CE_POLICY_MAPPINGS)?;
        let is_qualified = |it: &Policy<'_>| it.qualifiers.is_some() && dotted(it.id) != ANY;
        Ok(Self {
            asserted: asserted.iter().map(|policy| dotted(policy.id)).collect(),
            has_critical_qualifiers: is_critical && asserted.iter().any(is_qualified),
            mappings: mappings
                .into_iter()
                .flatten()
                .map(|it| [it.from, it.to].map(dotted))
                .collect(),
            require_explicit: constraints.as_ref().and_then(|it| it.require_explicit_policy),
            inhibit_mapping: constraints.and_then(|it| it.inhibit_policy_mapping),
            inhibit_any: extensions.get(ID_CE_INHIBIT_ANY_POLICY)?,
        })
    }

    /// What the next certificate may assert, given what is `valid` in this one.
    fn map<'a>(&'a self, valid: BTreeSet<&'a str>, may_map: bool) -> BTreeSet<&'a str> {
        let mut expected = valid.clone();
        for [from, _] in &self.mappings {
            expected.remove(&**from);
        }
        let used = self.mappings.iter().filter(|[from, _]| may_map && valid.contains(&**from));
        expected.extend(used.map(|[_, to]| &**to));
        expected
    }
}

/// The `path` goes down to the leaf, and says of each certificate whether it is self-issued.
pub(super) fn check<'a>(
    path: impl ExactSizeIterator<Item = (&'a Policies, bool)>,
) -> Result<(), Flaw> {
    let (length, mut expected) = (path.len(), BTreeSet::from([ANY]));
    let [mut until_explicit, mut until_no_mapping, mut until_no_any] = [u32::MAX; 3];
    for (index, (own, is_self_issued)) in path.enumerate() {
        let is_leaf = index + 1 == length;
        let asserted = || own.asserted.iter().map(String::as_str);
        let is_expected = |id: &&str| expected.contains(id) || expected.contains(ANY);
        let mut valid: BTreeSet<_> =
            asserted().filter(|id| *id != ANY).filter(is_expected).collect();
        if asserted().any(|id| id == ANY) && (until_no_any > 0 || (is_self_issued && !is_leaf)) {
            valid.extend(&expected);
        }
        let maps_any = own.mappings.iter().flatten().any(|id| id == ANY);
        if (own.has_critical_qualifiers && !expected.is_empty())
            || (maps_any && !is_leaf && !valid.is_empty())
        {
            return Err(Flaw::Policy);
        }
        expected = if is_leaf { valid } else { own.map(valid, until_no_mapping > 0) };
        for (left, limit) in [
            (&mut until_explicit, own.require_explicit),
            (&mut until_no_mapping, own.inhibit_mapping),
            (&mut until_no_any, own.inhibit_any),
        ] {
            *left = left.saturating_sub(u32::from(!is_self_issued)).min(limit.unwrap_or(u32::MAX));
        }
    }
    // Neither the count nor the set comes back from nothing, so one look at the end is enough.
    if until_explicit == 0 && expected.is_empty() { Err(Flaw::Policy) } else { Ok(()) }
}
