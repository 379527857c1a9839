"""The load generator on several machines and against a cluster, each in a network namespace."""

import json
import shutil

import pytest

from harness import cluster as clusters
from harness import network, paths
from harness.cluster import NODES
from harness.processes import run

WORKERS = {11: "+3d", 12: "-2d"}

# Stands in for ssh. Each worker's date is days off, and its monotonic clock has another zero.
SHELL = """case $1 in {cases} esac
namespace=$1
shift
exec ip netns exec "$namespace" unshare --time --monotonic "$zero" \\
  faketime --exclude-monotonic -f "$skew" "$@"
"""


@pytest.fixture(scope="module")
def site(request, tmp_path_factory):
    if reason := network.why_no_namespaces():
        pytest.skip(reason)
    if not shutil.which("faketime"):
        pytest.skip("a wrong date needs faketime")
    folder, is_kafka = (
        tmp_path_factory.mktemp("site"),
        request.config.getoption("broker") == "kafka",
    )
    with (
        network.namespaces([*NODES, *WORKERS]) as made,
        clusters.running(folder, made, is_kafka) as cluster,
    ):
        yield cluster


def generate(cluster, folder, *flags):
    command = [*cluster.network.enter(network.CLIENTS), paths.LOAD_GENERATOR, "run"]
    run([*command, "--bootstrap-server", cluster.bootstrap, "--output", folder, *flags])
    return json.loads((folder / "result.json").read_text())


def test_workers_with_wrong_clocks_give_one_true_result(site, tmp_path):
    names = {node: site.network.name(node) for node in WORKERS}
    cases = " ".join(f"{names[n]}) skew={skew} zero={n}00000;;" for n, skew in WORKERS.items())
    (tmp_path / "shell").write_text(SHELL.format(cases=cases))
    # The brokers refuse records that are stamped with a worker's own date.
    dates = [f"--topic-config=message.timestamp.{it}.max.ms=600000" for it in ("after", "before")]
    result = generate(
        *(site, tmp_path / "out", "--worker", ",".join(names.values())),
        *("--remote-shell", f"sh {tmp_path}/shell", "--worker-program", paths.LOAD_GENERATOR),
        *("--broker-pid", ",".join(str(site.pid(node)) for node in NODES), *dates),
        *("--rate", 400, "--record-size", 100, "--groups", 1, "--warmup", "1s", "--duration", "2s"),
    )

    assert len(result["machines"]) == 2
    assert result["check"]["verified"] == result["sends"]["acknowledged"] == 1200
    assert result["measured_seconds"] == pytest.approx(2)
    assert 0 < result["latency"]["end_to_end"]["max_us"] < 60e6
    assert result["timeline"][-1]["start_seconds"] < 60
    assert result["usage"]["processes"] == 3


def test_new_topics_have_the_clusters_replicas_and_every_broker_knows_them_at_once(site, tmp_path):
    load = ["--count", 12, "--rate", "max", "--partitions", 6, "--producers", 3, "--consumers", 3]
    result = generate(site, tmp_path, *load, "--repeat", 40)

    assert result["workload"]["replication_factor"] == result["durability"]["replicas"] == 3
    assert len(result["broker"]["members"]) == 3
    assert result["check"]["verified"] == 12 * 40
