"""Kafka and Ringlog judge the same chains of certificates, as brokers and as clients.

OpenSSL shows the chains, because it sends whatever it is given. A chain counts as accepted if the
program that judges it goes on to speak Kafka's protocol.
"""

import os
import socket
import ssl
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from cryptography.hazmat.primitives import serialization

from harness import brokers, chains, clients, paths
from harness.processes import PATIENCE_S, Background
from harness.servers import QUICK_SERVER_JVM

RECORDED = paths.INTEROP.parent / "security/src/tls/pkix/chains.txt"
API_VERSIONS = struct.pack(">ihhih", 10, 18, 0, 1, -1)


def pem(certificates):
    return "".join(ssl.DER_cert_to_PEM_cert(each.der) for each in certificates)


@pytest.fixture(scope="module")
def shapes():
    return chains.shapes()


@pytest.fixture(scope="module")
def trials(shapes, tmp_path_factory):
    """Each shape in each version of TLS, with the files of its keystore and its truststore."""
    folder, trials = tmp_path_factory.mktemp("chains"), []
    for number, shape in enumerate(shapes):
        key = shape.chain[0].key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        keystore, truststore = folder / f"{number}.pem", folder / f"{number}.trusted.pem"
        keystore.write_text(key.decode() + pem(shape.chain))
        truststore.write_text(pem(shape.trusted))
        trials += [(shape, version, keystore, truststore) for version in shape.versions]
    return trials


def showing(side, version, keystore):
    context = ssl.SSLContext(side)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = context.maximum_version = ssl.TLSVersion[version]
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.load_cert_chain(keystore)
    return context


def assert_verdicts(trials, accepted, role, judge):
    def is_expected(shape, is_accepted):
        if judge == "kafka" and shape.java_wavers:
            return True
        differs = judge == "kafka" and role in shape.java_differs_as
        return is_accepted == (bool(shape.refusal(role)) == differs)

    wrong = [
        f"{'accepted' if is_accepted else 'refused'} in {version}: {shape.name}"
        for (shape, version, *_), is_accepted in zip(trials, accepted, strict=True)
        if not is_expected(shape, is_accepted)
    ]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("judge", ["kafka", "ringlog"])
def test_a_broker_judges_its_clients(judge, shapes, trials, tmp_path):
    trusted = {each.der: each for shape in shapes for each in shape.trusted}
    (tmp_path / "trusted.pem").write_text(pem(trusted.values()))
    port, plain_port = brokers.free_port_pair(), brokers.free_port_pair()
    listeners = f"listeners=SSL://127.0.0.1:{port},PLAINTEXT://127.0.0.1:{plain_port}"
    settings = ["ssl.client.auth=required", "ssl.keystore.type=PEM", "ssl.truststore.type=PEM"]
    settings += [f"ssl.keystore.location={trials[0][2]}", f"log.dirs={tmp_path}/data"]
    settings += [f"ssl.truststore.location={tmp_path}/trusted.pem"]
    if judge == "kafka":
        listeners += f",CONTROLLER://127.0.0.1:{plain_port + 1}"
        protocols = (
            "listener.security.protocol.map=SSL:SSL,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT"
        )
        command = [paths.KAFKA, "broker", tmp_path, plain_port, listeners, protocols, *settings]
    else:
        settings += [listeners, "shards=1", "logging.level=error"]
        command = [paths.RINGLOG, "serve", *(f"--override={each}" for each in settings)]

    def is_served(_shape, version, keystore, _truststore):
        context = showing(ssl.PROTOCOL_TLS_CLIENT, version, keystore)
        with socket.create_connection(("127.0.0.1", port), PATIENCE_S) as connection:
            try:
                with context.wrap_socket(connection) as secured:
                    secured.sendall(API_VERSIONS)
                    return bool(secured.recv(1))
            except (ssl.SSLError, ConnectionError):
                return False

    with Background(command, KAFKA_OPTS=QUICK_SERVER_JVM) as broker:
        broker.await_listening(port)
        assert_verdicts(trials, [is_served(*trial) for trial in trials], "client", judge)


def is_asked(listener, version, keystore):
    """Whether the first caller sends a request."""
    context = showing(ssl.PROTOCOL_TLS_SERVER, version, keystore)
    listener.settimeout(PATIENCE_S)
    with listener.accept()[0] as connection:
        connection.settimeout(PATIENCE_S)
        try:
            with context.wrap_socket(connection, server_side=True) as secured:
                return bool(secured.recv(1))
        except (ssl.SSLError, ConnectionError):
            return False


@pytest.fixture
def hosts(shapes, tmp_path):
    """A file that puts every host on loopback."""
    names = {shape.host for shape in shapes} - {"127.0.0.1"}
    (tmp_path / "hosts").write_text("".join(f"127.0.0.1 {name}\n" for name in names))
    return tmp_path / "hosts"


def test_kafkas_client_judges_its_brokers(trials, hosts, tmp_path):
    with ExitStack() as stack, ThreadPoolExecutor(len(trials)) as threads:
        calls, verdicts = "", []
        for shape, version, keystore, truststore in trials:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            calls += f"{shape.host}:{listener.getsockname()[1]}\t{truststore}\n"
            verdicts.append(threads.submit(is_asked, listener, version, keystore))
        (tmp_path / "calls").write_text(calls)
        quiet = "-Dorg.slf4j.simpleLogger.log.org.apache.kafka=off"
        options = f"-Djdk.net.hosts.file={hosts} {quiet}"
        with Background(
            [*clients.java("current", "Caller"), tmp_path / "calls"], JDK_JAVA_OPTIONS=options
        ):
            assert_verdicts(trials, [each.result() for each in verdicts], "server", "kafka")


def test_ringlogs_client_judges_its_brokers(trials, hosts, tmp_path):
    script = 'mount --bind "$0" /etc/hosts && exec "$@"'
    with_hosts = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, hosts]
    if subprocess.run([*with_hosts, "true"], check=False).returncode != 0:
        pytest.skip("naming hosts needs a mount namespace")

    def is_called(shape, version, keystore, truststore):
        settings = tmp_path / "client.properties"
        settings.write_text(f"security.protocol=SSL\nssl.truststore.location={truststore}\n")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = f"{shape.host}:{listener.getsockname()[1]}"
            options = ["--bootstrap-server", address, "--command-config", settings]
            with Background([*with_hosts, paths.RINGLOG, "topic", "list", *options]):
                return is_asked(listener, version, keystore)

    assert_verdicts(trials, [is_called(*trial) for trial in trials], "server", "ringlog")


def test_the_security_crate_is_tested_with_the_same_shapes(shapes):
    fresh = chains.recorded(shapes)
    if os.environ.get("RINGLOG_UPDATE_CHAINS"):
        RECORDED.write_text(fresh)
    rows = [text.split("\n\n")[0] for text in (fresh, RECORDED.read_text())]
    assert rows[0] == rows[1], "run this test with RINGLOG_UPDATE_CHAINS=1"
