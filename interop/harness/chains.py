"""Chains of certificates in many shapes, each with the verdict that it must get."""

from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, replace
from ipaddress import ip_address, ip_network
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519

from .issuing import (
    EXPIRED,
    FUTURE,
    LOOPBACK,
    Certificate,
    extension,
    identifier,
    integer,
    issue,
    raw_extension,
    rsa_key,
    sequence,
    tagged,
)

ROLES = ("client", "server")
Chain = list[Certificate]

# Parts of the reasons that Ringlog gives.
UNTRUSTED, NO_AUTHORITY, EXPIRY = "not signed by a trusted", "is no authority", "has expired"
ALGORITHM, CONSTRAINED, POLICY = "too weak or is not supported", "name constraints", "policies"
ELSEWHERE, UNREADABLE, CRITICAL = "for another host", "cannot be read", "unknown critical"

SIGNATURE, ENCIPHERMENT, CERT_SIGN, CRL_SIGN = 0x80, 0x20, 0x04, 0x02
SERVER_AUTH, CLIENT_AUTH = "1.3.6.1.5.5.7.3.1", "1.3.6.1.5.5.7.3.2"
GOLD, SILVER, ANY_POLICY = "2.999.1", "2.999.2", "2.5.29.32.0"


@dataclass(frozen=True)
class Shape:
    name: str
    trusted: Chain
    # As it is sent.
    chain: Chain
    # Part of Ringlog's reason to refuse it in the roles of `refused_as`.
    reason: str = ""
    refused_as: tuple[str, ...] = ROLES
    host: str = "127.0.0.1"
    # The roles in which Java gives the other verdict. docs/reference/certificates.md lists them.
    java_differs_as: tuple[str, ...] = ()
    # Java's verdict depends on its release, or on the version of TLS.
    java_wavers: bool = False
    versions: tuple[str, ...] = ("TLSv1_2", "TLSv1_3")

    def refusal(self, role: str) -> str:
        return self.reason if role in self.refused_as else ""


def names(*alternatives: x509.GeneralName, critical: bool = False) -> bytes:
    return extension(x509.SubjectAlternativeName(alternatives), critical)


def basic(is_authority: bool, path_length: int | None = None) -> bytes:
    return extension(x509.BasicConstraints(is_authority, path_length), critical=True)


def bits(name: str, value: int, critical: bool = False) -> bytes:
    unused = (value & -value).bit_length() - 1
    return raw_extension(name, tagged(3, bytes([unused, value])), critical)


def usage(value: int, critical: bool = True) -> bytes:
    return bits("2.5.29.15", value, critical)


def purposes(*dotted: str) -> bytes:
    return raw_extension("2.5.29.37", sequence(*map(identifier, dotted)))


def garbled(name: str, critical: bool = False) -> bytes:
    return raw_extension(name, integer(1), critical)


def leaf(issuer: Certificate | None, *extensions: bytes, **options: Any) -> Certificate:
    return issue(issuer, [names(LOOPBACK), *extensions], **options)


def authority(issuer: Certificate | None, *extensions: bytes, **options: Any) -> Certificate:
    return issue(issuer, [basic(True), *extensions], **options)


def twin(original: Certificate) -> dict[str, Any]:
    """The options for another certificate of the same name and key."""
    return {"subject": original.subject.rfc4514_string(), "key": original.key}


def line(top: Certificate, length: int) -> Chain:
    """A leaf under so many authorities."""
    chain = [top]
    for _ in range(length):
        chain.insert(0, authority(chain[0]))
    return [leaf(chain[0]), *chain[:-1]]


def anchored(name: str, anchor: Certificate, reason: str = "", **options: Any) -> Shape:
    return Shape(name, [anchor], [leaf(anchor, **options)], reason)


def through(name: str, root: Certificate, middle: Certificate, reason: str = "") -> Shape:
    return Shape(name, [root], [leaf(middle), middle], reason)


def stricter(shape: Shape) -> Shape:
    return replace(shape, java_differs_as=shape.refused_as)


def anchors(root: Certificate) -> Iterator[Shape]:
    yield anchored("a trusted authority signs", root)
    yield Shape("a stranger signs", [root], [leaf(authority(None))], UNTRUSTED)
    forger = authority(None, subject=root.subject.rfc4514_string())
    yield Shape("a stranger signs in the anchor's name", [root], [leaf(forger)], UNTRUSTED)
    yield Shape("that stranger comes along", [root], [leaf(forger), forger], UNTRUSTED)
    yield Shape("a self-signed stranger", [root], [leaf(None)], UNTRUSTED)
    alice = leaf(None, basic(False))
    yield anchored("a trusted CA:FALSE signs admin", alice, NO_AUTHORITY, subject="CN=admin")
    yield through("a trusted CA:FALSE signs and comes along", alice, alice, NO_AUTHORITY)
    yield through("a trusted CA:FALSE signs an authority", alice, authority(alice), NO_AUTHORITY)
    yield anchored("an anchor without basic constraints", leaf(None), NO_AUTHORITY)
    signing = leaf(None, usage(CERT_SIGN))
    yield anchored("an anchor with keyCertSign alone", signing, NO_AUTHORITY)
    yield anchored("an anchor without keyCertSign", authority(None, usage(CRL_SIGN)), "keyCertSign")
    yield anchored("an expired anchor", authority(None, dates=EXPIRED))
    yield anchored("an anchor that is not valid yet", authority(None, dates=FUTURE))
    yield anchored("an anchor for e-mail", authority(None, purposes("1.3.6.1.5.5.7.3.4")))
    unknown = raw_extension("2.999.9", sequence(), critical=True)
    yield anchored("an anchor with an unknown critical extension", authority(None, unknown))
    short = issue(None, [basic(True, 0)])
    yield Shape("an anchor's path length is exceeded", [short], line(short, 1))
    shape = anchored("a root of version 1", issue(None, []), NO_AUTHORITY)
    yield stricter(replace(shape, refused_as=("client",)))
    old = issue(authority(None), [])
    yield stricter(anchored("a trusted leaf of version 1 signs", old, NO_AUTHORITY))
    first = authority(None)
    second = authority(None, subject=first.subject.rfc4514_string())
    yield Shape("two anchors share a name", [first, second], [leaf(second)])
    spelt = authority(None, subject="CN=Spelt Root,O=Bank")
    respelt = replace(spelt, subject=x509.Name.from_rfc4514_string("CN=spelt  ROOT,O=bank"))
    yield Shape("the issuer's name differs in case and spaces", [spelt], [leaf(respelt)])
    keyed = authority(None, extension(x509.SubjectKeyIdentifier(b"one")))
    for name, wanted, reason in [
        ("the anchor's key identifier", x509.AuthorityKeyIdentifier(b"one", None, None), ""),
        ("another key identifier", x509.AuthorityKeyIdentifier(b"two", None, None), UNTRUSTED),
        (
            "another serial number",
            x509.AuthorityKeyIdentifier(None, [x509.DirectoryName(keyed.subject)], 99999),
            UNTRUSTED,
        ),
    ]:
        yield Shape(f"a leaf asks for {name}", [keyed], [leaf(keyed, extension(wanted))], reason)


def pins(root: Certificate) -> Iterator[Shape]:
    stranger = authority(None)
    for name, pinned, reason in [
        ("self-signed CA:FALSE", leaf(None, basic(False)), ""),
        ("self-signed CA:TRUE", leaf(None, basic(True)), ""),
        ("leaf of an untrusted issuer", leaf(stranger), ""),
        ("expired leaf", leaf(stranger, dates=EXPIRED), ""),
        (
            "leaf without digitalSignature",
            leaf(stranger, usage(ENCIPHERMENT), key=rsa_key(2048)),
            "",
        ),
        ("leaf for e-mail", leaf(stranger, purposes("1.3.6.1.5.5.7.3.4")), ""),
        (
            "leaf with an unknown critical extension",
            leaf(stranger, raw_extension("2.999.9", sequence(), critical=True)),
            "",
        ),
    ]:
        yield Shape(f"a pinned {name}", [pinned], [pinned], reason)
    pinned = leaf(stranger)
    yield Shape("a pinned leaf comes with its issuer", [pinned], [pinned, stranger])
    yield Shape("the sibling of a pinned leaf", [pinned], [leaf(stranger), stranger], UNTRUSTED)
    yield Shape("a pinned leaf is renewed", [pinned], [leaf(stranger, **twin(pinned))], UNTRUSTED)
    yield Shape("a stranger brings a pinned leaf", [pinned], [leaf(None), pinned], UNTRUSTED)
    middle = authority(stranger)
    yield anchored("a pinned intermediate", middle)
    yield through("a pinned intermediate comes along", middle, middle)
    yield Shape("a pinned intermediate and its root", [middle], [leaf(middle), middle, stranger])
    yield through("the sibling of a pinned intermediate", middle, authority(stranger), UNTRUSTED)
    yield anchored("a pinned expired intermediate", authority(root, dates=EXPIRED))
    old = issue(None, [], subject="CN=old.test")
    yield Shape("a pinned self-signed version 1", [old], [old], host="old.test")


def intermediates(root: Certificate) -> Iterator[Shape]:
    unknown = raw_extension("2.999.9", sequence(), critical=True)
    for name, middle, reason in [
        ("is sound", authority(root, usage(CERT_SIGN)), ""),
        ("is CA:FALSE", issue(root, [basic(False)]), NO_AUTHORITY),
        ("lacks basic constraints", leaf(root), NO_AUTHORITY),
        ("is of version 1", issue(root, []), NO_AUTHORITY),
        ("lacks keyCertSign", authority(root, usage(SIGNATURE | CRL_SIGN)), "keyCertSign"),
        ("lacks it, uncritically", authority(root, usage(SIGNATURE, False)), "keyCertSign"),
        (
            "is an authority uncritically",
            issue(root, [extension(x509.BasicConstraints(True, 0))]),
            "",
        ),
        ("has expired", authority(root, dates=EXPIRED), EXPIRY),
        ("is not valid yet", authority(root, dates=FUTURE), "not valid yet"),
        ("is for e-mail", authority(root, purposes("1.3.6.1.5.5.7.3.4")), ""),
        ("has an unknown critical extension", authority(root, unknown), CRITICAL),
        # OpenSSL would not show a leaf with one of these.
        ("has an extension twice", authority(root, basic(True)), UNREADABLE),
        ("has a garbled key identifier", authority(root, garbled("2.5.29.35")), ""),
        ("has a garbled critical usage", authority(root, garbled("2.5.29.15", True)), UNREADABLE),
        ("has a large path length", issue(root, [basic(True, 2**31 - 1)]), ""),
    ]:
        yield through(f"an intermediate {name}", root, middle, reason)
    middle = authority(root, garbled("2.5.29.15"))
    yield stricter(through("an intermediate has a garbled usage", root, middle, UNREADABLE))
    namesake = issue(root, [], subject=root.subject.rfc4514_string())
    yield stricter(
        through("a version 1 namesake of the anchor signs", root, namesake, NO_AUTHORITY)
    )
    for length, reason in [(0, "path length"), (1, "")]:
        top = issue(root, [basic(True, length)])
        yield Shape(
            f"one authority under path length {length}", [root], [*line(top, 1), top], reason
        )
    top = issue(root, [basic(True, 0)])
    renewed = authority(top, subject=top.subject.rfc4514_string())
    yield Shape("a new key under path length 0", [root], [leaf(renewed), renewed, top])


def orders(root: Certificate) -> Iterator[Shape]:
    own, lower, upper = line(root, 2)
    stranger = authority(None)
    yield Shape("the root comes along", [root], [own, lower, upper, root])
    yield Shape("out of order", [root], [own, root, upper, lower])
    yield Shape("an intermediate is missing", [root], [own, upper], UNTRUSTED)
    yield Shape("a stranger in the middle", [root], [own, stranger, lower, upper])
    yield Shape("a stranger at the end", [root], [own, lower, upper, stranger])
    yield Shape("an intermediate twice", [root], [own, lower, lower, upper])
    stale = authority(root, dates=EXPIRED, **twin(upper))
    yield Shape("an expired twin comes first", [root], [own, lower, stale, upper])
    yield Shape("an expired twin comes last", [root], [own, lower, upper, stale])
    yield Shape("only the expired twin", [root], [own, lower, stale], EXPIRY)
    foreign = authority(stranger, **twin(upper))
    yield Shape("cross-signed, with both", [root], [own, lower, foreign, stranger, upper])
    yield Shape("cross-signed, with the other", [root], [own, lower, foreign], UNTRUSTED)
    retired = authority(stranger, dates=EXPIRED, **twin(root))
    yield Shape("the root's expired cross-certificate", [root], [own, lower, upper, retired])
    newer = authority(None)
    yield Shape("a new root is cross-signed", [root], [leaf(newer), authority(root, **twin(newer))])
    forger = authority(None, subject=root.subject.rfc4514_string())
    yield Shape("the anchor's namesake follows", [root], [leaf(root), forger], UNTRUSTED)
    one = authority(None)
    other = authority(one)
    loop = [leaf(one), authority(other, **twin(one)), other]
    yield Shape("two authorities sign each other", [root], loop, UNTRUSTED)
    long = line(root, 10)
    yield Shape("seven authorities in order", [root], [leaf(long[4]), *long[4:]])
    yield Shape("five authorities out of order", [root], [leaf(long[6]), *long[:5:-1]])
    yield Shape("six authorities out of order", [root], [leaf(long[5]), *long[:4:-1]], UNTRUSTED)
    yield Shape("eleven certificates", [root], long, "more than 10")


def leaves(root: Certificate) -> Iterator[Shape]:
    def shape(name: str, extra: bytes, reason: str = "", roles: tuple[str, ...] = ROLES) -> Shape:
        return Shape(f"a leaf with {name}", [root], [leaf(root, extra)], reason, roles)

    netscape, long_name = "2.16.840.1.113730.1.1", f"2.25.{2**127 + 1}"
    yield anchored("an expired leaf", root, EXPIRY, dates=EXPIRED)
    yield anchored("a leaf that is not valid yet", root, "not valid yet", dates=FUTURE)
    yield Shape("a leaf of version 1", [root], [issue(root, [], "CN=one.test")], host="one.test")
    yield shape("CA:TRUE", basic(True))
    yield shape("digitalSignature", usage(SIGNATURE))
    for name, extra in [
        ("keyEncipherment alone", usage(ENCIPHERMENT)),
        ("that, uncritically", usage(ENCIPHERMENT, False)),
        ("nonRepudiation alone", usage(0x40)),
    ]:
        # In TLS 1.2, OpenSSL would not show these with a key on a curve.
        own = leaf(root, extra, key=rsa_key(2048))
        yield Shape(f"a leaf with {name}", [root], [own], "digitalSignature")
    yield shape("both purposes", purposes(CLIENT_AUTH, SERVER_AUTH))
    yield shape("clientAuth alone", purposes(CLIENT_AUTH), "serverAuth", ("server",))
    yield shape("serverAuth alone", purposes(SERVER_AUTH), "clientAuth", ("client",))
    yield shape("any purpose", purposes("2.5.29.37.0"))
    yield shape(
        "an old server purpose", purposes("1.3.6.1.4.1.311.10.3.3"), "clientAuth", ("client",)
    )
    yield shape("Netscape's client type", bits(netscape, 0x80), "nsCertType", ("server",))
    yield shape("Netscape's server type", bits(netscape, 0x40), "nsCertType", ("client",))
    yield shape("a critical Netscape type", bits(netscape, 0xC0, critical=True), CRITICAL)
    yield shape("an unknown extension", raw_extension(long_name, sequence()))
    yield shape("an unknown critical one", raw_extension(long_name, sequence(), True), CRITICAL)
    critical_id = extension(x509.SubjectKeyIdentifier(b"one"), critical=True)
    yield shape("a critical key identifier", critical_id, CRITICAL)


def algorithms(root: Certificate) -> Iterator[Shape]:
    strong = authority(None, key=rsa_key(2048))
    for digest in ["md5", "sha1", "sha224", "sha256", "sha384", "sha512", "sha3"]:
        reason = ALGORITHM if digest in ("md5", "sha3") else ""
        shape = anchored(f"RSA with {digest}", strong, reason, digest=digest)
        yield replace(shape, java_wavers=digest == "sha224")
    for salt_bytes in [32, 222]:
        yield anchored(f"RSA-PSS with {salt_bytes} of salt", strong, pss_salt_bytes=salt_bytes)
    for digest in ["sha1", "sha384", "sha512"]:
        yield anchored(f"P-256 with {digest}", root, digest=digest)
    yield anchored(
        "an anchor signed itself with md5", authority(None, key=rsa_key(2048), digest="md5")
    )
    for name, key, reason in [
        ("RSA of 768 bits", rsa_key(768), ALGORITHM),
        ("RSA of 1024 bits", rsa_key(1024), ""),
        ("RSA of 2048 bits", rsa_key(2048), ""),
        ("P-192", ec.generate_private_key(ec.SECP192R1()), ALGORITHM),
        ("P-384", ec.generate_private_key(ec.SECP384R1()), ""),
        ("P-521", ec.generate_private_key(ec.SECP521R1()), ""),
        ("secp256k1", ec.generate_private_key(ec.SECP256K1()), ALGORITHM),
        ("Ed25519", ed25519.Ed25519PrivateKey.generate(), ""),
    ]:
        yield anchored(f"an anchor on {name}", authority(None, key=key), reason, digest="sha512")
        shape = anchored(f"a leaf on {name}", root, reason, key=key)
        # TLS 1.2 would need the key exchange on that curve too.
        yield replace(shape, versions=("TLSv1_3",)) if name == "P-521" else shape
    rare = authority(None, key=ed448.Ed448PrivateKey.generate())
    yield stricter(anchored("an anchor on Ed448", rare, ALGORITHM))


def constraints(root: Certificate) -> Iterator[Shape]:
    def limit(
        permitted: x509.GeneralName | None, excluded: x509.GeneralName | None = None
    ) -> bytes:
        subtrees = ([each] if each else None for each in (permitted, excluded))
        return extension(x509.NameConstraints(*subtrees), critical=True)

    def directory(text: str) -> x509.GeneralName:
        return x509.DirectoryName(x509.Name.from_rfc4514_string(text))

    dns, email, uri = x509.DNSName, x509.RFC822Name, x509.UniformResourceIdentifier
    bank, private = dns("bank.test"), x509.IPAddress(ip_network("10.0.0.0/8"))
    cases: list[tuple[str, bytes, list[x509.GeneralName], str, bool]] = [
        ("a permitted host", limit(bank), [dns("a.BANK.test")], "", True),
        ("a host that only ends alike", limit(bank), [dns("notbank.test")], "", False),
        ("one host of two", limit(bank), [bank, dns("other.test")], "", False),
        ("an excluded host", limit(None, bank), [dns("a.bank.test")], "", False),
        ("a host that is not excluded", limit(None, bank), [dns("other.test")], "", True),
        ("a common name like a host", limit(bank), [], "CN=alice", False),
        ("a common name beside a host", limit(bank), [bank], "CN=alice", True),
        ("a permitted address", limit(x509.IPAddress(ip_network("127.0.0.0/8"))), [], "", True),
        ("another address", limit(private), [], "", False),
        ("an address of another family", limit(x509.IPAddress(ip_network("::/0"))), [], "", False),
        ("a permitted subject", limit(directory("O=Bank")), [], "CN=a b,O=bank", True),
        ("another subject", limit(directory("O=Bank")), [], "CN=a b,O=Other", False),
        ("an excluded subject", limit(None, directory("O=Bank")), [], "CN=a b,O=BANK", False),
        ("a permitted mailbox", limit(email("bank.test")), [email("a@bank.test")], "", True),
        ("a mailbox below", limit(email("bank.test")), [email("a@b.bank.test")], "", False),
        ("a permitted URI", limit(uri(".bank.test")), [uri("spiffe://a.bank.test/b")], "", True),
        ("another URI", limit(uri(".bank.test")), [uri("spiffe://other.test/b")], "", False),
    ]
    for name, limits, alternatives, subject, is_allowed in cases:
        middle = authority(root, limits)
        chain = [issue(middle, [names(LOOPBACK, *alternatives)], subject), middle]
        yield Shape(f"constraints and {name}", [root], chain, "" if is_allowed else CONSTRAINED)
    top = authority(root, limit(private))
    yield Shape("constraints from two levels up", [root], [*line(top, 1), top], CONSTRAINED)
    middle = authority(root, limit(bank))
    wild = [leaf(middle, subject="CN=*.other.test"), middle]
    yield stricter(Shape("constraints and a wild common name", [root], wild, CONSTRAINED))
    yield stricter(
        anchored("an anchor's constraints", authority(None, limit(private)), CONSTRAINED)
    )
    bound = authority(None, limit(bank))
    shape = anchored(
        "an anchor's constraints and a common name", bound, CONSTRAINED, subject="CN=bob"
    )
    yield stricter(replace(shape, refused_as=("server",)))


def policies(root: Certificate) -> Iterator[Shape]:
    def asserts(policy: str, notices: list[str] | None = None, critical: bool = False) -> bytes:
        information = x509.PolicyInformation(x509.ObjectIdentifier(policy), notices)
        return extension(x509.CertificatePolicies([information]), critical)

    def requires(skipped: int, inhibit_mapping: int | None = None) -> bytes:
        return extension(x509.PolicyConstraints(skipped, inhibit_mapping), critical=True)

    gold, silver, anything = map(asserts, (GOLD, SILVER, ANY_POLICY))
    mapping = raw_extension("2.5.29.33", sequence(sequence(*map(identifier, (GOLD, SILVER)))), True)
    no_any = extension(x509.InhibitAnyPolicy(0), critical=True)
    notice = ["https://bank.test/notice"]
    cases: list[tuple[str, list[list[bytes]], str]] = [
        ("differ, and none is required", [[gold], [silver]], ""),
        ("are required, and agree", [[gold, requires(0)], [gold]], ""),
        ("are required, and differ", [[gold, requires(0)], [silver]], POLICY),
        ("are required, and absent", [[gold, requires(1)], []], POLICY),
        ("are required further down", [[gold, requires(2)], []], ""),
        ("are required, and any will do", [[anything, requires(0)], [silver]], ""),
        ("are required, and any is claimed", [[gold, requires(0)], [anything]], ""),
        ("forbid claiming any", [[gold, requires(0), no_any], [anything]], POLICY),
        ("are mapped", [[gold, requires(0), mapping], [silver]], ""),
        ("are mapped away", [[gold, requires(0), mapping], [gold]], POLICY),
        ("forbid mapping", [[gold, requires(0, 0)], [gold, mapping], [silver]], POLICY),
        ("are critical", [[asserts(GOLD, critical=True)]], ""),
        ("have a notice", [[asserts(GOLD, notice)]], ""),
        ("have a critical notice", [[asserts(GOLD, notice, critical=True)]], POLICY),
    ]
    for name, (*above, own), reason in cases:
        chain = [root]
        for extensions in above:
            chain.insert(0, authority(chain[0], *extensions))
        yield Shape(f"policies {name}", [root], [leaf(chain[0], *own), *chain[:-1]], reason)


def hosts(root: Certificate) -> Iterator[Shape]:
    for host, alternatives, common_name, is_named in [
        ("a.bank.test", ["other.test", "A.Bank.Test"], "x", True),
        ("a.bank.test", ["b.bank.test"], "a.bank.test", False),
        ("a.bank.test", [], "A.bank.test", True),
        ("a.bank.test", ["127.0.0.1"], "a.bank.test", True),
        ("a.bank.test", ["127.0.0.1"], "x", False),
        ("a.bank.test", [], "*.bank.test", True),
        ("a.bank.test", [], "a.bank.test,CN=x", True),
        ("a.bank.test", [], "x,CN=a.bank.test", False),
        ("a.bank.test", ["*.bank.test"], "x", True),
        ("bank.test", ["*.bank.test"], "x", False),
        ("a.b.bank.test", ["*.bank.test"], "x", False),
        ("a.b.bank.test", ["a.*.bank.test"], "x", False),
        ("a.b.bank.test", ["*.*.bank.test"], "x", False),
        ("kafka-1.bank.test", ["kafka-*.bank.test"], "x", True),
        ("kafka-1.bank.test", ["k*f*1.bank.test"], "x", True),
        ("kafka-1.bank.test", ["*2.bank.test"], "x", False),
        ("bank.test", ["*.test"], "x", True),
        ("localhost", ["*"], "x", False),
        ("localhost", ["local*"], "x", False),
        ("127.0.0.1", ["127.0.0.2"], "x", False),
        ("127.0.0.1", [], "127.0.0.1", False),
        ("127.0.0.1", ["localhost"], "x", False),
        ("127.0.0.1", ["DNS:127.0.0.1"], "x", False),
        ("kafka_1.bank.test", ["kafka_1.bank.test"], "x", True),
    ]:
        listed = [
            x509.IPAddress(ip_address(each))
            if each[0].isdigit()
            else x509.DNSName(each.removeprefix("DNS:"))
            for each in alternatives
        ]
        own = issue(root, [names(*listed) if listed else basic(False)], f"CN={common_name}")
        name = f"{host} meets CN={common_name} with [{', '.join(alternatives)}]"
        shape = Shape(name, [root], [own], "" if is_named else ELSEWHERE, ("server",), host)
        # Java 17 takes a star in any label, and Java 25 only in the first.
        shape = replace(shape, java_wavers=any(".*" in each for each in alternatives))
        yield replace(shape, java_differs_as=("server",)) if "_" in host else shape


def shapes() -> list[Shape]:
    """No two kinds of anchor share a name, so that one truststore can hold them all."""
    root = authority(None)
    groups = [
        anchors,
        pins,
        intermediates,
        orders,
        leaves,
        algorithms,
        constraints,
        policies,
        hosts,
    ]
    return [shape for group in groups for shape in group(root)]


def recorded(all_shapes: list[Shape]) -> str:
    """The shapes without their keys, as the tests of the security crate read them."""
    numbers: dict[bytes, int] = {}

    def listed(chain: Chain) -> str:
        return " ".join(str(numbers.setdefault(each.der, len(numbers))) for each in chain)

    rows = [
        "|".join([each.name, each.host, *map(each.refusal, ROLES)])
        + f"|{listed(each.trusted)}|{listed(each.chain)}"
        for each in all_shapes
    ]
    return "\n".join([*rows, "", *(b64encode(der).decode() for der in numbers), ""])
