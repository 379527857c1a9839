import os

import pytest

pytest.register_assert_rewrite("harness")

from harness import brokers, groups, network, scenarios  # noqa: E402
from harness import cluster as clusters  # noqa: E402

# A CI service may keep only the end of the output, so one failure must not push out the others.
REASON_CHARACTERS = 500
TRACEBACK_ENTRY_LINES = 15
CAPTURED_LINES = 30


def pytest_addoption(parser):
    parser.addoption(
        "--broker",
        choices=["ringlog", "kafka"],
        default="ringlog",
        help="with kafka, a failure shows that a test expects what Apache Kafka does not do",
    )
    parser.addoption(
        "--fault-seconds",
        type=int,
        default=60,
        help="how long the load generator runs against a cluster that is being hurt",
    )
    parser.addoption("--soak-seconds", type=int, default=0, help="how long the soak test runs")
    parser.addoption(
        "--upgrade-from",
        metavar="PROGRAM_OR_COMMIT",
        help="the older Ringlog from which a cluster is upgraded; a commit is built first",
    )
    parser.addoption(
        "--franz-go-records",
        type=int,
        default=5000,
        help="how many records the long tests of franz-go's suite pass; its own default is 500000",
    )


def pytest_collection_modifyitems(config, items):
    for marker, option in [("soak", "soak_seconds"), ("upgrade", "upgrade_from")]:
        if not config.getoption(option):
            unwanted = [item for item in items if item.get_closest_marker(marker)]
            config.hook.pytest_deselected(items=unwanted)
            items[:] = [item for item in items if item not in unwanted]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if os.environ.get("CI"):
        if report.skipped:
            *_, reason = report.longrepr
            report.outcome, report.longrepr = "failed", f"No test may be skipped in CI. {reason}"
        elif report.failed:
            shorten(report)
    return report


def shorten(report):
    """Makes the reason one line for the summary, and cuts long differences and logs."""
    if crash := getattr(report.longrepr, "reprcrash", None):
        crash.message = " ".join(crash.message.split())[:REASON_CHARACTERS]
    for traceback, *_ in getattr(report.longrepr, "chain", []):
        for entry in traceback.reprentries:
            entry.lines = [line[:REASON_CHARACTERS] for line in entry.lines[:TRACEBACK_ENTRY_LINES]]
    for index, (title, text) in enumerate(report.sections):
        lines = text.splitlines()[-CAPTURED_LINES:]
        report.sections[index] = title, "\n".join(line[:REASON_CHARACTERS] for line in lines)


@pytest.fixture(scope="session")
def broker(request, tmp_path_factory):
    """The broker that most tests share, each with topics and groups of its own."""
    start = brokers.kafka if request.config.getoption("broker") == "kafka" else brokers.ringlog
    with start(tmp_path_factory.mktemp("broker")) as started:
        yield started


@pytest.fixture(scope="session")
def every_codec(broker):
    return scenarios.write_every_codec(broker)


@pytest.fixture
def group(broker):
    with groups.Group(broker) as new_group:
        yield new_group


@pytest.fixture
def cluster(request, tmp_path):
    """Three nodes on loopback, for one test to hurt as it likes. A parameter adds settings."""
    is_kafka = request.config.getoption("broker") == "kafka"
    loopback, settings = network.Loopback(clusters.NODES), getattr(request, "param", [])
    with clusters.running(tmp_path, loopback, is_kafka, settings) as started:
        yield started
