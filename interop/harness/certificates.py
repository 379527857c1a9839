"""Certificates for one test run, as PEM and, for Java 2.2.1, as PKCS#12."""

from pathlib import Path

from .processes import run

STORE_PASSWORD = "not-secret"


def authority(folder: Path, name: str) -> None:
    """Makes NAME.pem and NAME.p12, with the certificate alone."""
    _issue(folder, name, [])
    (folder / f"{name}.crt").rename(folder / f"{name}.pem")
    store = ["-keystore", f"{folder}/{name}.p12", "-storepass", STORE_PASSWORD]
    run(["keytool", "-importcert", "-noprompt", "-file", f"{folder}/{name}.pem", *store])


def identity(folder: Path, name: str, issuer: str) -> None:
    """Makes NAME.pem and NAME.p12, with a key and a certificate for CN=NAME on 127.0.0.1."""
    signing = ["-CA", f"{folder}/{issuer}.pem", "-CAkey", f"{folder}/{issuer}.key"]
    # With SASL, Java 2.2.1 looks up the name of the address that it was given, and checks that.
    hosts = "subjectAltName=IP:127.0.0.1,DNS:localhost"
    uses = ["-addext", hosts, "-addext", "basicConstraints=CA:FALSE"]
    _issue(folder, name, [*signing, *uses])
    both = folder / f"{name}.pem"
    both.write_text("".join(both.with_suffix(each).read_text() for each in (".key", ".crt")))
    store = ["-out", f"{folder}/{name}.p12", "-passout", f"pass:{STORE_PASSWORD}"]
    run(["openssl", "pkcs12", "-export", "-in", both, *store])


def _issue(folder: Path, name: str, options: list[str]) -> None:
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    files = ["-keyout", f"{folder}/{name}.key", "-out", f"{folder}/{name}.crt"]
    run(["openssl", "req", "-x509", "-days", 2, "-subj", f"/CN={name}", *key, *files, *options])
