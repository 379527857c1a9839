"""The client programs. All have the command line that interop/README.md describes."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from . import paths
from .brokers import Broker
from .processes import QUICK_JVM, Command, run
from .records import Place, Placed, Record, parse_placed


@dataclass(frozen=True)
class Client:
    name: str
    # Worked out on first use, since a class path takes a process to find.
    command: Callable[[], Command]

    def __str__(self) -> str:
        return self.name

    def produce(
        self, broker: Broker, topic: str, records: Sequence[Record], codec: str = "none"
    ) -> list[Placed]:
        """Returns each record with the place that the broker acknowledged for it."""
        lines = "".join(record.line() for record in records)
        output = run([*self.command(), "produce", broker.address, topic, codec], lines)
        places = (Place(*map(int, line.split("\t")[1:])) for line in output.splitlines())
        return list(zip(places, records, strict=True))

    def consume(self, broker: Broker, topic: str, count: int) -> list[Placed]:
        """Returns records by partition, and within each in the order of their arrival."""
        output = run([*self.command(), "consume", broker.address, topic, count])
        placed = (parse_placed(line.split("\t")[1:]) for line in output.splitlines())
        return sorted(placed, key=lambda each: each[0].partition)


@cache
def java(release: str, main_class: str = "Client") -> Command:
    flags = ["--oldest"] if release == "oldest" else []
    jars = run([paths.KAFKA, *flags, "classpath"]).strip()
    return [
        "java",
        *QUICK_JVM,
        "-Dfile.encoding=UTF-8",
        "-Dstdout.encoding=UTF-8",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        *("-cp", f"{paths.CACHE}/java-{release}:{jars}", main_class),
    ]


def _python(script: str) -> Command:
    return [sys.executable, "-X", "utf8", paths.INTEROP / "clients/python" / script]


JAVA = Client("java-4", lambda: java("current"))
OLD_JAVA = Client("java-2.2.1", lambda: java("oldest"))
CONFLUENT = Client("confluent-kafka", lambda: _python("confluent_client.py"))
KAFKA_PYTHON = Client("kafka-python", lambda: _python("kafka_python_client.py"))
FRANZ = Client("franz-go", lambda: [paths.CACHE / "go-client", "franz-go"])
SARAMA = Client("sarama", lambda: [paths.CACHE / "go-client", "sarama"])
RINGLOG = Client("ringlog-client", lambda: [paths.RINGLOG_CLIENT])
PAYMENT_TOTALS = Client("kafka-streams", lambda: java("current", "PaymentTotals"))
CONNECT_WORKER = Client(
    "kafka-connect", lambda: java("current", "org.apache.kafka.connect.cli.ConnectDistributed")
)

ALL = [JAVA, OLD_JAVA, CONFLUENT, KAFKA_PYTHON, FRANZ, SARAMA, RINGLOG]
# Writes and reads on behalf of tests that are about something else. It starts fastest.
WITNESS = FRANZ
