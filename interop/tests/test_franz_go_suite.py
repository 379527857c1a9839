"""franz-go's own tests, which come with its Go module, against one node and against three.

Some of them dial fixed ports, so they and the brokers run in network namespaces of their own.
"""

import re
import subprocess

import pytest

from harness import cluster as clusters
from harness import network, paths
from harness.brokers import SHARDS
from harness.cluster import NODES
from harness.processes import Background, run, wait_until

PLAIN, SCRAM = "127.0.0.1:9092", "127.0.0.1:9094"
NEED_SHARE_GROUPS = {
    "TestConsumeRegexShareSkipsInternal",
    "TestShareGroup",
    "TestShareGroupAckOnClose",
    "TestShareGroupETL",
    "TestShareGroupOffsetsAdmin",
}
NEED_SCRAM = {"TestSCRAMAuth", "TestSCRAMAuthBadCredentials"}
# The first needs an OAUTHBEARER listener; the second skips wherever Produce 2 is advertised.
SKIPPED_ON_KAFKA_TOO = {"TestOAuthAuth", "TestIssueProduceBrokerTooOldFailsRecords"}


@pytest.fixture
def namespaces():
    if reason := network.why_no_namespaces():
        pytest.skip(reason)
    with network.namespaces(NODES) as made:
        yield made


@pytest.fixture
def skipped_by_suite(request, namespaces, capsys):
    """Runs the suite, which must pass, and returns the tests that it skipped."""

    def run_suite(**variables):
        where = ["go", "list", "-C", paths.INTEROP / "clients/go", "-f", "{{.Dir}}"]
        sources = run([*where, "github.com/twmb/franz-go/pkg/kgo"]).strip()
        records = request.config.getoption("franz_go_records")
        variables |= {"KGO_TEST_RECORDS": records, "KGO_LOG_LEVEL": "none"}
        environment = ["env", *(f"{name}={value}" for name, value in variables.items())]
        suite = [paths.CACHE / "franz-go-suite", "-test.v", "-test.parallel=8", "-test.timeout=20m"]
        command = [*namespaces.enter(network.CLIENTS), *environment, *suite]
        finished = subprocess.run(command, cwd=sources, stdout=subprocess.PIPE, text=True)
        print(finished.stdout)
        failed, passed, skipped = (
            set(re.findall(rf"--- {outcome}: (\S+)", finished.stdout))
            for outcome in ("FAIL", "PASS", "SKIP")
        )
        assert finished.returncode == bool(failed)
        assert failed <= lost_its_own_race(finished.stdout)
        with capsys.disabled():
            print(f"\n{len(passed)} passed, {len(failed)} excused, {len(skipped)} skipped")
        return skipped

    return run_suite


def lost_its_own_race(output):
    """One test reads two topics and `__consumer_offsets`, and stops as soon as any two have given
    records. If it then misses one, before any of its time limits, the broker is not to blame."""
    name = "Test848RegexBrokerResolves"
    ending = re.search(rf"--- FAIL: {name} \(([\d.]+)s\)", output)
    missed = re.findall(r"did not consume from \w+-orders", output)
    return {name} if ending and float(ending[1]) < 15 and len(missed) == 1 else set()


def test_one_node(namespaces, skipped_by_suite, tmp_path):
    enter = namespaces.enter(network.CLIENTS)
    settings = [
        f"listeners=PLAINTEXT://{PLAIN},SASL_PLAINTEXT://{SCRAM}",
        "sasl.enabled.mechanisms=SCRAM-SHA-256",
        f"log.dirs={tmp_path}",
        f"shards={SHARDS}",
    ]
    overrides = (word for each in settings for word in ("--override", each))
    with Background([*enter, paths.RINGLOG, "serve", *overrides]) as broker:
        wait_until(lambda: any("Listening" in line for line in broker.lines()), "it listens")
        add_user = [paths.RINGLOG, "user", "create", "franz", "--bootstrap-server", PLAIN]
        run([*enter, *add_user, "--password-stdin"], "secret\n")
        skipped = skipped_by_suite(
            KGO_SEEDS=PLAIN,
            KGO_TEST_RF=1,
            KGO_TEST_SCRAM_SEEDS=SCRAM,
            KGO_TEST_SCRAM="franz:secret",
        )
    assert skipped <= NEED_SHARE_GROUPS | SKIPPED_ON_KAFKA_TOO


def test_three_nodes(namespaces, skipped_by_suite, request, tmp_path):
    is_kafka = request.config.getoption("broker") == "kafka"
    with clusters.running(tmp_path, namespaces, is_kafka) as cluster:
        skipped = skipped_by_suite(KGO_SEEDS=cluster.bootstrap, KGO_TEST_RF=3)
    assert skipped <= NEED_SHARE_GROUPS | NEED_SCRAM | SKIPPED_ON_KAFKA_TOO
