"""Clients and Kafka's tools against one broker, with a listener for each kind of protection."""

import re
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    OffsetSpec,
    ResourcePatternType,
    ResourceType,
)

from harness import certificates, clients, paths
from harness.brokers import SHARDS, Broker
from harness.processes import PATIENCE_S, Background, run, wait_until
from harness.tools import tool

LISTENERS = {
    "PLAINTEXT": "PLAINTEXT",
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "SASL": "SASL_PLAINTEXT",
    "BOTH": "SASL_SSL",
}
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
MODULES = "org.apache.kafka.common.security"
# For a client that is hung up on, and that tries again for as long as it may.
BRIEF_S = 4

BAD_LOGIN = "(?i)authentication.?failed"
NO_RIGHT = "(?i)authori[sz]"
ANYHOW = ""


@dataclass(frozen=True)
class Visit:
    """The fields of a line for the `visit` command, but for the first."""

    listener: str
    patience_s: int = PATIENCE_S // 2
    protocol: str = ""
    authority: str = ""
    identity: str = ""
    mechanism: str = ""
    user: str = ""
    password: str = ""


@dataclass
class Site:
    # Its open listener, whose anonymous clients are super users.
    broker: Broker
    addresses: dict[str, str]
    folder: Path

    def visit(self, client: clients.Client, topic: str, visits: dict[str, Visit]) -> dict[str, str]:
        """Each visit writes its name, and reads it back. Returns what the client says of each."""

        def line(name: str, visit: Visit) -> str:
            protocol = visit.protocol or LISTENERS[visit.listener]
            visit = replace(visit, listener=self.addresses[visit.listener], protocol=protocol)
            return "\t".join(map(str, (name, *astuple(visit)))) + "\n"

        lines = "".join(line(name, visit) for name, visit in visits.items())
        output = run([*client.command(), "visit", "-", topic, self.folder], lines)
        return dict(zip(visits, output.splitlines(), strict=True))

    def tool(self, words: str, oldest: bool = False) -> str:
        """Runs one of Kafka's tools as the super user `admin`."""
        login = ["--command-config", str(self.folder / "admin.properties")]
        server = ["--bootstrap-server", self.addresses["BOTH"]]
        return tool(*words.split(), *server, *login, oldest=oldest)


def login(mechanism, user="alice", password="", listener="BOTH"):
    authority = "bank" if listener == "BOTH" else ""
    password = password or f"{user}-secret"
    return Visit(listener, authority=authority, mechanism=mechanism, user=user, password=password)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    for name in ("bank", "forger"):
        certificates.authority(folder, name)
    for name, issuer in [("node", "bank"), ("carol", "bank"), ("dave", "bank"), ("eve", "forger")]:
        certificates.identity(folder, name, issuer)
    (folder / "admin.properties").write_text(
        "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\n"
        f"sasl.jaas.config={MODULES}.scram.ScramLoginModule required "
        'username="admin" password="admin-secret";\n'
        f"ssl.truststore.type=PKCS12\nssl.truststore.location={folder}/bank.p12\n"
        f"ssl.truststore.password={certificates.STORE_PASSWORD}\n"
    )
    plain = (
        f"{MODULES}.plain.PlainLoginModule required "
        'user_alice="alice-secret" user_mallory="mallory-secret";'
    )
    first_users = [("256", "alice"), ("512", "alice"), ("512", "admin")]
    settings = {
        "log.dirs": folder / "data",
        "shards": SHARDS,
        "listeners": ",".join(f"{name}://127.0.0.1:0" for name in LISTENERS),
        "listener.security.protocol.map": ",".join(map(":".join, LISTENERS.items())),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "node.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "bank.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(MECHANISMS),
        "listener.name.sasl.plain.sasl.jaas.config": plain,
        "listener.name.both.plain.sasl.jaas.config": plain,
        "sasl.scram.initial.users": ",".join(
            f"SCRAM-SHA-{bits}=[name={user},password={user}-secret]" for bits, user in first_users
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:admin;User:ANONYMOUS",
    }
    (folder / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    with Background([paths.RINGLOG, "serve", folder / "server.properties"]) as process:

        def addresses():
            found = dict(re.findall(r"Listening on (\w+)://(\S+)", "\n".join(process.lines())))
            return found if found.keys() == LISTENERS.keys() else None

        found = wait_until(addresses, "Ringlog listens")
        broker = Broker(found["PLAINTEXT"], folder)
        topics = (ResourceType.TOPIC, "shared-", ResourcePatternType.PREFIXED)
        # librdkafka's consumer looks for its group's coordinator even if it never joins.
        group = (ResourceType.GROUP, "unused", ResourcePatternType.LITERAL)
        rights = [
            (topics, AclOperation.READ),
            (topics, AclOperation.WRITE),
            (group, AclOperation.DESCRIBE),
        ]
        acls = [
            AclBinding(*pattern, principal, "*", operation, AclPermissionType.ALLOW)
            for principal in ("User:alice", "User:CN=carol")
            for pattern, operation in rights
        ]
        for created in broker.admin.create_acls(acls).values():
            created.result(PATIENCE_S)
        yield Site(broker, found, folder)
        assert process.terminate() == 0


WELCOME = {
    "tls": Visit("TLS", authority="bank"),
    "mutual tls": Visit("MUTUAL", authority="bank", identity="carol"),
    **{f"{each} over tls": login(each) for each in MECHANISMS},
    **{f"{each} in the clear": login(each, listener="SASL") for each in MECHANISMS},
}
# Each with a pattern for the reason that the client must give.
UNWELCOME = {
    "no tls": (Visit("TLS", BRIEF_S, "PLAINTEXT"), ANYHOW),
    "a broker that is not trusted": (Visit("TLS", BRIEF_S, authority="forger"), ANYHOW),
    "no certificate": (Visit("MUTUAL", BRIEF_S, authority="bank"), ANYHOW),
    "a forged certificate": (Visit("MUTUAL", BRIEF_S, authority="bank", identity="eve"), ANYHOW),
    "a certificate without rights": (Visit("MUTUAL", authority="bank", identity="dave"), NO_RIGHT),
    "no login": (Visit("SASL", BRIEF_S, "PLAINTEXT"), ANYHOW),
    "no login over tls": (Visit("BOTH", BRIEF_S, "SSL", "bank"), ANYHOW),
    "a login without rights": (login("PLAIN", "mallory"), NO_RIGHT),
    **{
        f"{each} with a bad password": (login(each, password="no"), BAD_LOGIN)
        for each in MECHANISMS
    },
    **{f"{each} as nobody": (login(each, "nobody"), BAD_LOGIN) for each in MECHANISMS},
}


@pytest.mark.parametrize(
    "client",
    [clients.JAVA, clients.OLD_JAVA, clients.CONFLUENT, clients.KAFKA_PYTHON, clients.FRANZ],
    ids=str,
)
def test_a_client_gets_in_with_every_kind_of_credentials_and_not_without(site, client):
    topic = site.broker.create_topic(name=f"shared-{client}")
    unwelcome = dict(UNWELCOME)
    if client is clients.KAFKA_PYTHON:
        # While it bootstraps it only logs a failed login, and tries again.
        for name, (visit, reason) in UNWELCOME.items():
            if reason == BAD_LOGIN:
                unwelcome[name] = (replace(visit, patience_s=BRIEF_S), ANYHOW)
    said = site.visit(client, topic, WELCOME | {name: it for name, (it, _) in unwelcome.items()})
    assert {name: said[name] for name in WELCOME} == {name: f"read\t{name}" for name in WELCOME}
    amiss = {
        name: said[name]
        for name, (_, reason) in unwelcome.items()
        if not (said[name].startswith("refused\t") and re.search(reason, said[name]))
    }
    assert not amiss
    [end] = site.broker.admin.list_offsets({TopicPartition(topic, 0): OffsetSpec.latest()}).values()
    assert end.result(PATIENCE_S).offset == len(WELCOME)


def test_kafka_acls_gives_lists_and_takes_rights(site):
    topic = site.broker.create_topic(name="guarded")

    def outcome():
        return site.visit(clients.WITNESS, topic, {"it": login("PLAIN", "mallory")})["it"]

    rights = f"--allow-principal User:mallory --topic {topic}"
    site.tool(f"acls --add {rights} --producer")
    site.tool(f"acls --add {rights} --consumer --group readers", oldest=True)
    assert outcome() == "read\tit"
    listed = site.tool("acls --list")
    assert "name=shared-, patternType=PREFIXED" in listed
    assert "name=readers" in listed
    mallorys = re.findall(r"User:mallory, host=\*, operation=(\w+), permissionType=ALLOW", listed)
    assert sorted(mallorys) == ["CREATE", "DESCRIBE", "READ", "READ", "WRITE"]
    site.tool(f"acls --remove --force {rights} --operation Write")
    assert re.search(NO_RIGHT, outcome())


def test_kafka_configs_manages_users_and_their_quotas(site):
    topic = site.broker.create_topic(name="shared-by-users")

    def outcomes():
        visits = {each: login(each, "CN=carol", "carol-secret") for each in MECHANISMS[1:]}
        return list(site.visit(clients.WITNESS, topic, visits).values())

    # The name has an equals sign, which SCRAM has to escape.
    carol = "--entity-type users --entity-name CN=carol"
    passwords = "SCRAM-SHA-256=[iterations=8192,password=carol-secret]"
    passwords += ",SCRAM-SHA-512=[password=carol-secret]"
    site.tool(f"configs --alter {carol} --add-config {passwords}")
    assert outcomes() == ["read\tSCRAM-SHA-256", "read\tSCRAM-SHA-512"]
    site.tool(f"configs --alter {carol} --add-config producer_byte_rate=1048576")
    site.tool("configs --alter --client-defaults --add-config consumer_byte_rate=99000000")
    site.tool(f"configs --alter {carol} --delete-config SCRAM-SHA-512")
    kept, deleted = outcomes()
    assert kept.startswith("read")
    assert re.search(BAD_LOGIN, deleted)

    described = site.tool(f"configs --describe {carol}")
    assert "producer_byte_rate=1048576" in described
    assert "SCRAM-SHA-256=iterations=8192" in described
    assert "SCRAM-SHA-512" not in described
    assert "consumer_byte_rate=9" in site.tool("configs --describe --client-defaults")
