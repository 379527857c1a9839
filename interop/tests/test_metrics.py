"""Prometheus's own programs, on Ringlog's metrics and example rules."""

import json
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from confluent_kafka import Producer

from harness import brokers, paths
from harness.processes import PATIENCE_S, Background, await_value, run, wait_until

REPOSITORY = paths.INTEROP.parent
RULES = REPOSITORY / "packaging/alerts.yml"
HOSTILE_GROUP = 'a\\"} 1\nforged_total 1\x1b[2J'
# Only a node with a TLS listener has these.
OF_TLS = {
    "ringlog_certificate_expiry_timestamp_seconds",
    "ringlog_crl_next_update_timestamp_seconds",
}


def get(url):
    with build_opener(ProxyHandler({})).open(url, timeout=PATIENCE_S) as response:
        return response.read().decode()


@pytest.fixture(scope="module")
def endpoint(request, tmp_path_factory, broker):
    """A broker with a mirror link, and two groups that are 7 and 1 records behind."""
    if request.config.getoption("broker") == "kafka":
        pytest.skip("Kafka has no such endpoint")
    directory = tmp_path_factory.mktemp("metrics")
    address = f"127.0.0.1:{brokers.free_port_pair()}"
    settings = [
        "listeners=PLAINTEXT://127.0.0.1:0",
        f"metrics.listener={address}",
        f"shards={brokers.SHARDS}",
    ]
    settings += [f"log.dirs={directory}/data", "offsets.topic.num.partitions=3"]
    overrides = (word for setting in settings for word in ("--override", setting))
    with brokers.serving([paths.RINGLOG, "serve", *overrides], directory) as watched:
        fall_behind(watched)
        link = ["feed", "--from", broker.address, "--topics", broker.create_topic()]
        run([paths.RINGLOG, "mirror", "add", *link, "--bootstrap-server", watched.address])
        wait_until(
            lambda: "ringlog_mirror_lag{" in get(f"http://{address}/metrics"), "the link copies"
        )
        yield address


def fall_behind(broker):
    topic = broker.create_topic(partitions=2, name="orders")
    producer = Producer({"bootstrap.servers": broker.address})
    for number in range(10):
        producer.produce(topic, b"order", partition=number % 2)
    assert producer.flush(PATIENCE_S) == 0
    for group, offsets in {"billing": [1, 2], HOSTILE_GROUP: [5, 4]}.items():
        broker.commit(group, topic, *offsets)


def test_promtool_accepts_the_metrics(endpoint):
    assert run(["promtool", "check", "metrics"], get(f"http://{endpoint}/metrics")) == ""


def test_promtool_accepts_the_rules_and_they_fire_when_they_should():
    assert "SUCCESS" in run(["promtool", "check", "rules", "--lint-fatal", RULES])
    cases = Path(__file__).with_name("alerts.test.yml")
    assert "SUCCESS" in run(["promtool", "test", "rules", cases])


def test_every_metric_that_the_rules_and_the_manual_ask_for_exists(endpoint):
    manual = (REPOSITORY / "docs/guides/monitoring.md").read_text()
    table = (REPOSITORY / "docs/reference/metrics.md").read_text()
    named = set(re.findall(r"\bringlog_\w+", RULES.read_text() + manual))
    served = set(re.findall(r"^\w+", get(f"http://{endpoint}/metrics"), re.MULTILINE))
    assert named - served == OF_TLS
    assert all(f"`{name}`" in table for name in OF_TLS)


@contextmanager
def scraping(job, tmp_path):
    """Runs Prometheus, and gives a function that queries it."""
    settings = {"global": {"scrape_interval": "1s"}, "rule_files": [str(RULES)]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(settings | {"scrape_configs": [job]}))
    port = brokers.free_port_pair()
    command = [
        "prometheus",
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address=127.0.0.1:{port}",
        "--log.level=warn",
    ]

    def query(expression):
        prometheus.lines()
        try:
            answer = get(f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': expression})}")
        except OSError:
            return []
        return json.loads(answer)["data"]["result"]

    with Background(command) as prometheus:
        yield query


def test_prometheus_scrapes_a_broker_and_answers_a_lag_query(endpoint, tmp_path):
    job = {"job_name": "ringlog", "static_configs": [{"targets": [endpoint]}]}
    with scraping(job, tmp_path) as query:

        def groups_by_lag():
            lags = query("sum by (group) (ringlog_group_lag)")
            return {each["value"][1]: each["metric"]["group"] for each in lags}

        await_value(lambda: set(groups_by_lag()), {"7", "1"}, "the set of lags")
        by_lag = groups_by_lag()
        assert by_lag["7"] == "billing"
        assert by_lag["1"].startswith(r"a\"} 1\nforged_total 1\u{1b}[2J~")
        assert query("forged_total") == []
        slowest = 'histogram_quantile(1, ringlog_request_duration_seconds_bucket{api="Produce"})'
        assert float(query(slowest)[0]["value"][1]) > 0


def test_prometheus_and_curl_scrape_over_tls_until_the_manuals_commands_revoke_them(tmp_path):
    guide = (REPOSITORY / "docs/guides/tls.md").read_text()
    blocks = re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)
    issue, revoke, curl = (
        next(it for it in blocks if word in it) for word in ("issue", "-revoke", "curl")
    )
    port = brokers.free_port_pair()

    def shell(script):
        script = script.replace(":9404", f":{port}").replace("curl", "curl -fsS --noproxy '*'")
        return subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True)

    assert shell(issue + re.sub(r".*-revoke .*\n", "", revoke)).returncode == 0
    settings = ["listeners=PLAINTEXT://127.0.0.1:0", f"log.dirs={tmp_path}/logs", "shards=1"]
    settings += [
        f"metrics.listener=https://127.0.0.1:{port}",
        "listener.name.metrics.ssl.client.auth=requested",
    ]
    for store, file in {"keystore": "node", "truststore": "ca", "crl": "revoked"}.items():
        settings.append(f"ssl.{store}.location={tmp_path}/{file}.pem")
    files = {"ca_file": "ca.pem", "cert_file": "alice.crt", "key_file": "alice.key"}
    job = {"job_name": "ringlog", "scheme": "https", "tls_config": files}
    job["static_configs"] = [{"targets": [f"localhost:{port}"]}]
    command = [paths.RINGLOG, "serve", *(f"--override={each}" for each in settings)]
    with brokers.serving(command, tmp_path), scraping(job, tmp_path) as query:
        wait_until(lambda: "ringlog_ready 1" in shell(curl).stdout, "curl finds the node ready")
        anonymous = curl.replace("--cert alice.pem", "")
        assert "403" in shell(anonymous).stderr
        assert shell(anonymous.replace("/metrics", "/ready")).stdout == "ok\n"
        wait_until(lambda: query("ringlog_crl_next_update_timestamp_seconds"), "it has scraped")
        assert shell(revoke).returncode == 0
        assert "certificate revoked" in shell(curl).stderr
        wait_until(lambda: query("up == 0"), "Prometheus is refused")
