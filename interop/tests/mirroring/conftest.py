import pytest

from harness import servers


@pytest.fixture(scope="package")
def oldest_kafka(tmp_path_factory):
    with servers.oldest_kafka(tmp_path_factory.mktemp("kafka-2.2.1")) as started:
        yield started


@pytest.fixture(scope="package")
def kafka(tmp_path_factory):
    with servers.kafka(tmp_path_factory.mktemp("kafka-4")) as started:
        yield started


@pytest.fixture
def ringlog(tmp_path):
    with servers.ringlog(tmp_path) as started:
        yield started
