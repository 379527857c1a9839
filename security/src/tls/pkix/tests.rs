//! The verdicts that `interop/tests/test_certificates.py` checks against Kafka, and revocation.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer,
    CrlDistributionPoint, CrlIssuingDistributionPoint, CrlScope, IsCa, KeyPair, date_time_ymd,
};
use ringlog_testkit::certificates::{Issuer, issuer, revocation_list as list, with_serial};

use super::*;

/// That test writes it. Each line of its first part is a shape, and each of its second a certificate.
const CHAINS: &str = include_str!("chains.txt");

/// The start of 2030.
const NOW_SECONDS: u64 = 1_893_456_000;

struct Shape {
    name: &'static str,
    host: &'static str,
    /// Part of the reason to refuse it as a client's and as a server's, or nothing.
    reasons: [&'static str; 2],
    trusted: Vec<Vec<u8>>,
    chain: Vec<Vec<u8>>,
}

fn shapes() -> Vec<Shape> {
    let (shapes, certificates) = CHAINS.split_once("\n\n").unwrap();
    let certificates: Vec<_> = certificates.lines().collect();
    let listed = |numbers: &str| {
        let decode =
            |number: &str| BASE64_STANDARD.decode(certificates[number.parse::<usize>().unwrap()]);
        numbers.split(' ').map(decode).collect::<Result<_, _>>().unwrap()
    };
    let shape = |line: &'static str| {
        let [name, host, client, server, trusted, chain] = line.split('|').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        Shape {
            name,
            host,
            reasons: [client, server],
            trusted: listed(trusted),
            chain: listed(chain),
        }
    };
    shapes.lines().map(shape).collect()
}

fn shape(name: &str) -> Shape {
    shapes().into_iter().find(|shape| shape.name == name).unwrap()
}

fn trusting(certificates: &[impl AsRef<[u8]>]) -> Trust {
    let parsed = certificates.iter().map(|it| Certificate::parse(it.as_ref()).unwrap());
    Trust { anchors: Arc::new(Anchors::new(parsed.collect(), false)), revocation_lists: None }
}

#[test]
fn every_shape_of_chain_gets_the_verdict_that_was_checked_against_kafka() {
    let mut wrong = Vec::new();
    for Shape { name, host, reasons, trusted, chain } in shapes() {
        let roles = [(Role::Client, None), (Role::Server, Some(host))];
        for ((role, host), reason) in roles.into_iter().zip(reasons) {
            match trusting(&trusted).verify(&chain, role, host, NOW_SECONDS) {
                Ok(_) if reason.is_empty() => {}
                Err(flaw) if !reason.is_empty() && flaw.to_string().contains(reason) => {}
                verdict => wrong.push(format!("{name}, as {role:?}: {verdict:?}")),
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_chain_with_a_changed_bit_is_refused_whatever_its_algorithm() {
    let mut random = fastrand::Rng::with_seed(1);
    let is_good = |it: &Shape| it.reasons[0].is_empty() && it.trusted[0] != it.chain[0];
    for Shape { name, trusted, chain, .. } in shapes().into_iter().filter(is_good) {
        let (trust, length) = (trusting(&trusted), chain[0].len());
        for at in [length - 1, random.usize(..length), random.usize(..length)] {
            let mut changed = chain.clone();
            changed[0][at] ^= 1 << random.u8(..8);
            let verdict = trust.verify(&changed, Role::Client, None, NOW_SECONDS);
            assert!(verdict.is_err(), "{name}, at {at}");
        }
    }
}

#[test]
fn the_systems_authorities_do_not_count_with_sha1() {
    let Shape { trusted, chain, .. } = shape("RSA with sha1");
    let anchors = Arc::new(Anchors::new(vec![Certificate::parse(&trusted[0]).unwrap()], true));
    let verdict =
        Trust { anchors, revocation_lists: None }.verify(&chain, Role::Server, None, NOW_SECONDS);
    assert_eq!(verdict, Err(Flaw::UnsupportedAlgorithm("SHA-1".to_owned())));
}

#[test]
fn a_handshake_counts_only_if_the_certificates_key_signed_it_in_a_way_that_its_version_allows() {
    use rustls::SignatureScheme::*;

    // A certificate serves as a message with a signature.
    let signed = |name, scheme, is_changed: bool, is_tls13| {
        let Shape { trusted, chain, .. } = shape(name);
        let [signer, mut signed] =
            [&trusted[0], &chain[0]].map(|it| Certificate::parse(it).unwrap());
        signed.signature.message[9] ^= u8::from(is_changed);
        let signature = (scheme, &signed.signature.value[..]);
        verify_handshake(&signer.key, signature, &signed.signature.message, is_tls13).is_ok()
    };
    for (name, scheme, suits_tls13) in [
        ("a trusted authority signs", ECDSA_NISTP256_SHA256, true),
        ("P-256 with sha384", ECDSA_NISTP384_SHA384, false),
        ("RSA with sha256", RSA_PKCS1_SHA256, false),
        ("RSA-PSS with 32 of salt", RSA_PSS_SHA256, true),
    ] {
        assert!(signed(name, scheme, false, false) && !signed(name, scheme, true, false), "{name}");
        assert_eq!(signed(name, scheme, false, true), suits_tls13, "{name}");
    }
    assert!(!signed("RSA with sha1", RSA_PKCS1_SHA1, false, false));
}

fn leaf(params: &CertificateParams, issuer: &Issuer) -> Vec<u8> {
    params.signed_by(&KeyPair::generate().unwrap(), issuer).unwrap().der().to_vec()
}

fn judge(
    trusted: &[u8],
    chain: &[&[u8]],
    lists: &[(&Issuer, CertificateRevocationListParams)],
) -> Result<(), Flaw> {
    let signed = lists.iter().map(|(issuer, list)| list.signed_by(issuer).unwrap());
    let lists = signed.map(|list| RevocationList::parse(list.der()).unwrap()).collect();
    let trust = Trust { revocation_lists: Some(lists), ..trusting(&[trusted]) };
    trust.verify(chain, Role::Client, None, NOW_SECONDS).map(drop)
}

#[test]
fn each_certificate_of_a_path_needs_a_list_of_its_issuer_that_does_not_name_it() {
    let root = issuer("root", 1, None);
    let middle = issuer("middle", 2, Some(&root));
    let alice = leaf(&with_serial("alice", 200), &middle);
    let judge = |lists: &[_]| judge(root.der(), &[&alice, middle.der()], lists);
    // Each has the other's number.
    assert_eq!(judge(&[(&root, list(&[200])), (&middle, list(&[2]))]), Ok(()));
    let revoked = |name: &str| Err(Flaw::Revoked(format!("CN={name}")));
    assert_eq!(judge(&[(&root, list(&[])), (&middle, list(&[7, 200]))]), revoked("alice"));
    assert_eq!(judge(&[(&root, list(&[2])), (&middle, list(&[]))]), revoked("middle"));
    let with_an_older = [(&root, list(&[])), (&middle, list(&[])), (&middle, list(&[200]))];
    assert_eq!(judge(&with_an_older), revoked("alice"));
    let missing = |name: &str| Err(Flaw::NoRevocationList(format!("CN={name}")));
    assert_eq!(judge(&[(&root, list(&[]))]), missing("middle"));
    assert_eq!(judge(&[(&middle, list(&[]))]), missing("root"));
    let forger = issuer("middle", 2, None);
    assert_eq!(judge(&[(&root, list(&[])), (&forger, list(&[]))]), missing("middle"));
}

#[test]
fn a_list_that_is_overdue_or_for_other_certificates_lets_nobody_in() {
    let root = issuer("root", 1, None);
    let point =
        |name: &str| CrlDistributionPoint { uris: vec![format!("http://bank.test/{name}")] };
    let mut alice = with_serial("alice", 2);
    alice.crl_distribution_points = vec![point("first")];
    let alice = leaf(&alice, &root);
    let judge = |list| judge(root.der(), &[&alice], &[(&root, list)]);
    let overdue =
        CertificateRevocationListParams { next_update: date_time_ymd(2029, 12, 31), ..list(&[]) };
    assert_eq!(judge(overdue), Err(Flaw::StaleRevocationList("CN=root".to_owned())));
    let part = |name, scope| {
        let part = CrlIssuingDistributionPoint { distribution_point: point(name), scope };
        CertificateRevocationListParams { issuing_distribution_point: Some(part), ..list(&[]) }
    };
    assert_eq!(judge(part("first", Some(CrlScope::UserCertsOnly))), Ok(()));
    for other in [part("second", None), part("first", Some(CrlScope::CaCertsOnly))] {
        assert_eq!(judge(other), Err(Flaw::NoRevocationList("CN=root".to_owned())));
    }
}

#[test]
fn a_pinned_certificate_needs_no_list_but_can_be_revoked() {
    let root = issuer("root", 1, None);
    let (middle, alice) = (issuer("middle", 2, Some(&root)), leaf(&with_serial("alice", 3), &root));
    assert_eq!(judge(&alice, &[&alice], &[(&middle, list(&[3]))]), Ok(()));
    assert!(matches!(judge(&alice, &[&alice], &[(&root, list(&[3]))]), Err(Flaw::Revoked(_))));
    let bob = leaf(&with_serial("bob", 4), &middle);
    assert_eq!(judge(middle.der(), &[&bob], &[(&middle, list(&[]))]), Ok(()));
    let verdict = judge(middle.der(), &[&bob], &[(&middle, list(&[])), (&root, list(&[2]))]);
    assert_eq!(verdict, Err(Flaw::Revoked("CN=middle".to_owned())));
}

#[test]
fn ten_namesakes_in_a_chain_cost_little() {
    let root = issuer("same", 1, None);
    let mut chain = vec![leaf(&with_serial("alice", 2), &issuer("same", 3, None))];
    chain.extend((0..8).map(|_| issuer("same", 4, None).der().to_vec()));
    // Out of order, so that all 8! orders are candidates.
    chain.push(issuer("other", 5, None).der().to_vec());
    let started = std::time::Instant::now();
    let verdict = trusting(&[root.der()]).verify(&chain, Role::Client, None, NOW_SECONDS);
    assert_eq!(verdict, Err(Flaw::UnknownIssuer));
    assert!(started.elapsed().as_secs() < 3);
}

#[test]
fn names_and_constraints_have_a_limit() {
    let hosts = |count| (0..count).map(|number| format!("host{number}.test"));
    let mut bound = with_serial("root", 1);
    bound.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let permitted_subtrees = hosts(100).map(rcgen::GeneralSubtree::DnsName).collect();
    bound.name_constraints =
        Some(rcgen::NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    let root = CertifiedIssuer::self_signed(bound, KeyPair::generate().unwrap()).unwrap();
    // The subject is a name too.
    for (count, is_good) in [(99, true), (100, false)] {
        let own = leaf(&CertificateParams::new(hosts(count).collect::<Vec<_>>()).unwrap(), &root);
        let verdict = trusting(&[root.der()]).verify(&[own], Role::Client, None, NOW_SECONDS);
        assert_eq!(verdict.is_ok(), is_good, "{verdict:?}");
    }
}

/// The list with another of the standard's extensions in place of one.
fn relabelled(
    list: &CertificateRevocationListParams,
    issuer: &Issuer,
    old: u8,
    new: u8,
) -> Vec<u8> {
    use der::asn1::{AnyRef, BitStringRef};
    use der::{Encode, Tag};
    use rcgen::SigningKey;

    let signed = list.signed_by(issuer).unwrap();
    let parts = elements(elements(signed.der()).unwrap()[0].value()).unwrap();
    let [mut content, algorithm] = [0, 1].map(|index| parts[index].to_der().unwrap());
    let at = content.windows(5).position(|id| id == [6, 3, 0x55, 0x1d, old]).unwrap();
    content[at + 4] = new;
    let signature = issuer.key().sign(&content).unwrap();
    let signature = BitStringRef::from_bytes(&signature).unwrap().to_der().unwrap();
    AnyRef::new(Tag::Sequence, &[content, algorithm, signature].concat()).unwrap().to_der().unwrap()
}

#[test]
fn a_delta_list_revokes_but_does_not_cover_and_an_unknown_critical_extension_spoils_a_list() {
    let (number, delta, scope) = (20, 27, 28);
    let root = issuer("root", 1, None);
    let alice = leaf(&with_serial("alice", 2), &root);
    let judge = |serials, kind| {
        let list = RevocationList::parse(&relabelled(&list(serials), &root, number, kind)).unwrap();
        let trust = Trust { revocation_lists: Some([list].into()), ..trusting(&[root.der()]) };
        trust.verify(&[&alice], Role::Client, None, NOW_SECONDS).map(drop)
    };
    assert_eq!(judge(&[], number), Ok(()));
    assert_eq!(judge(&[], delta), Err(Flaw::NoRevocationList("CN=root".to_owned())));
    assert_eq!(judge(&[2], delta), Err(Flaw::Revoked("CN=alice".to_owned())));

    let distribution_point = CrlDistributionPoint { uris: vec!["http://bank.test".to_owned()] };
    let part = Some(CrlIssuingDistributionPoint { distribution_point, scope: None });
    let part = CertificateRevocationListParams { issuing_distribution_point: part, ..list(&[]) };
    let reason = RevocationList::parse(&relabelled(&part, &root, scope, 99)).unwrap_err();
    assert!(reason.contains("critical extension 2.5.29.99"), "{reason}");
}

#[test]
fn no_damage_makes_reading_a_certificate_or_a_list_panic() {
    let mut random = fastrand::Rng::with_seed(2);
    let list = list(&[1, 2]).signed_by(&issuer("root", 1, None)).unwrap().der().to_vec();
    for sound in shapes().into_iter().flat_map(|shape| shape.chain).chain(vec![list; 50]) {
        for _ in 0..20 {
            let mut bytes = sound.clone();
            (0..random.u8(1..4)).for_each(|_| bytes[random.usize(..sound.len())] = random.u8(..));
            let _ = Certificate::parse(&bytes).map(|it| host::check(&it, "a.bank.test"));
            let _ = RevocationList::parse(&bytes);
        }
    }
}
