"""Issues certificates of any shape, including those that careful libraries will not make."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from ipaddress import ip_address
from itertools import count

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, padding, rsa

from .processes import run

Key = (
    ec.EllipticCurvePrivateKey
    | rsa.RSAPrivateKey
    | ed25519.Ed25519PrivateKey
    | ed448.Ed448PrivateKey
)
Dates = tuple[int, int]

CURRENT, EXPIRED, FUTURE = (2020, 2099), (2020, 2021), (2090, 2099)
LOOPBACK = x509.IPAddress(ip_address("127.0.0.1"))

# Each with its identifiers: with RSA, and with ECDSA.
_HASHES: dict[str, tuple[hashes.HashAlgorithm, str, str]] = {
    "md5": (hashes.MD5(), "1.2.840.113549.1.1.4", ""),
    "sha1": (hashes.SHA1(), "1.2.840.113549.1.1.5", "1.2.840.10045.4.1"),
    "sha224": (hashes.SHA224(), "1.2.840.113549.1.1.14", "1.2.840.10045.4.3.1"),
    "sha256": (hashes.SHA256(), "1.2.840.113549.1.1.11", "1.2.840.10045.4.3.2"),
    "sha384": (hashes.SHA384(), "1.2.840.113549.1.1.12", "1.2.840.10045.4.3.3"),
    "sha512": (hashes.SHA512(), "1.2.840.113549.1.1.13", "1.2.840.10045.4.3.4"),
    "sha3": (hashes.SHA3_256(), "2.16.840.1.101.3.4.3.14", "2.16.840.1.101.3.4.3.10"),
}
_serials = count(1)


@dataclass(frozen=True)
class Certificate:
    der: bytes
    subject: x509.Name
    key: Key


def issue(
    issuer: Certificate | None,
    extensions: Sequence[bytes],
    subject: str = "",
    key: Key | None = None,
    dates: Dates = CURRENT,
    digest: str = "sha256",
    pss_salt_bytes: int | None = None,
) -> Certificate:
    """Without an issuer it signs itself, and without extensions it is of version 1."""
    serial, key = next(_serials), key or ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(subject or f"CN=number {serial}")
    signer = issuer or Certificate(b"", name, key)
    algorithm = _algorithm(signer.key, digest, pss_salt_bytes)
    public_key = key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    content = sequence(
        tagged(0xA0, integer(2)) if extensions else b"",
        integer(serial),
        algorithm,
        signer.subject.public_bytes(),
        sequence(*map(_new_year, dates)),
        name.public_bytes(),
        public_key,
        tagged(0xA3, sequence(*extensions)) if extensions else b"",
    )
    signature = _sign(signer.key, content, digest, pss_salt_bytes)
    return Certificate(sequence(content, algorithm, tagged(3, b"\0" + signature)), name, key)


def extension(value: x509.ExtensionType, critical: bool = False) -> bytes:
    return raw_extension(value.oid.dotted_string, value.public_bytes(), critical)


def raw_extension(name: str, value: bytes, critical: bool = False) -> bytes:
    return sequence(identifier(name), tagged(1, b"\xff") if critical else b"", tagged(4, value))


@cache
def rsa_key(bits: int) -> rsa.RSAPrivateKey:
    # The library makes no short keys, but it reads them.
    pem = run(["openssl", "genrsa", bits]).encode()
    key = serialization.load_pem_private_key(pem, None)
    assert isinstance(key, rsa.RSAPrivateKey)
    return key


def tagged(tag: int, content: bytes) -> bytes:
    size = len(content).to_bytes(max(1, (len(content).bit_length() + 7) // 8))
    return (
        bytes([tag]) + (size if len(content) < 128 else bytes([128 + len(size)]) + size) + content
    )


def sequence(*parts: bytes) -> bytes:
    return tagged(0x30, b"".join(parts))


def integer(value: int) -> bytes:
    return tagged(2, value.to_bytes(value.bit_length() // 8 + 1))


def identifier(dotted: str) -> bytes:
    first, second, *rest = map(int, dotted.split("."))

    def digits(arc: int) -> bytes:
        shifts = reversed(range(0, max(1, arc.bit_length()), 7))
        return bytes((arc >> shift) & 127 | (128 if shift else 0) for shift in shifts)

    return tagged(6, b"".join(map(digits, [40 * first + second, *rest])))


def _new_year(year: int) -> bytes:
    text = f"{year}0101000000Z".encode()
    return tagged(0x17, text[2:]) if year < 2050 else tagged(0x18, text)


def _algorithm(key: Key, digest: str, pss_salt_bytes: int | None) -> bytes:
    _, with_rsa, with_ecdsa = _HASHES[digest]
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return sequence(identifier(with_ecdsa))
    if not isinstance(key, rsa.RSAPrivateKey):
        is_448 = isinstance(key, ed448.Ed448PrivateKey)
        return sequence(identifier("1.3.101.113" if is_448 else "1.3.101.112"))
    if pss_salt_bytes is None:
        return sequence(identifier(with_rsa), tagged(5, b""))
    sha256 = sequence(identifier("2.16.840.1.101.3.4.2.1"), tagged(5, b""))
    mask = sequence(identifier("1.2.840.113549.1.1.8"), sha256)
    parameters = [tagged(0xA0, sha256), tagged(0xA1, mask), tagged(0xA2, integer(pss_salt_bytes))]
    return sequence(identifier("1.2.840.113549.1.1.10"), sequence(*parameters))


def _sign(key: Key, content: bytes, digest: str, pss_salt_bytes: int | None) -> bytes:
    function = _HASHES[digest][0]
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return key.sign(content, ec.ECDSA(function))
    if not isinstance(key, rsa.RSAPrivateKey):
        return key.sign(content)
    if pss_salt_bytes is None:
        return key.sign(content, padding.PKCS1v15(), function)
    return key.sign(content, padding.PSS(padding.MGF1(function), pss_salt_bytes), function)
