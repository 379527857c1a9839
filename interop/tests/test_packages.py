"""The tarball and the Debian package, away from the source, as an ordinary user."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import brokers, paths
from harness.processes import run

SOURCE = paths.INTEROP.parent
# The kernel's own limits, which a service manager or a login only ever raises.
DEFAULT_LIMITS = ["prlimit", "--nofile=1024:4096", f"--memlock={8 << 20}"]
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@pytest.fixture(scope="module")
def scratch():
    """Holds both packages, unpacked. Pytest's own directories are closed to other users."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o755)
        build = [SOURCE / "packaging/build", "--quick", "--binaries", paths.RINGLOG.parent]
        tarball, deb = run([*build, "--output", directory]).splitlines()
        run(["dpkg-deb", "--raw-extract", deb, directory / "deb"])
        (directory / "tarball").mkdir()
        run(["tar", "-xf", tarball, "-C", directory / "tarball", "--strip-components=1"])
        yield directory


@pytest.mark.parametrize(
    ("prefix", "settings"),
    [
        ("deb/usr", "deb/etc/ringlog/server.properties"),
        ("tarball", "tarball/share/ringlog/server.properties"),
    ],
    ids=["deb", "tarball"],
)
def test_the_shipped_configuration_serves_and_keeps_records(scratch, prefix, settings):
    home = Path(tempfile.mkdtemp(dir=scratch))
    user = [*DEFAULT_LIMITS, "env", "--ignore-environment", f"--chdir={home}"]
    if os.geteuid() == 0:
        shutil.chown(home, 65534, 65534)
        user = [*NOBODY, *user]
    ringlog = [*user, scratch / prefix / "bin/ringlog"]
    serve = [*ringlog, "serve", scratch / settings, "--override", f"log.dirs={home}/data"]
    serve += ["--override", "listeners=PLAINTEXT://127.0.0.1:0"]
    lines = [f"order {number}" for number in range(1000)]

    with brokers.serving(serve, home) as broker:
        server = ["--bootstrap-server", broker.address]
        run([*ringlog, "topic", "create", "orders", "--partitions", 3, *server])
        run([*ringlog, "produce", "orders", *server], stdin="\n".join(lines))
    with brokers.serving(serve, home) as broker:
        server = ["--bootstrap-server", broker.address]
        printed = run([*ringlog, "consume", "orders", "--until-end", *server])
        assert sorted(printed.splitlines()) == sorted(lines)
        load = ["--rate", 200, "--warmup", "0s", "--duration", "500ms"]
        run([*user, scratch / prefix / "bin/ringlog-loadgen", "run", *load, *server])


@pytest.mark.parametrize(("root", "prefix"), [("deb/usr", "/usr"), ("tarball", "/usr/local")])
def test_the_unit_names_only_files_that_are_shipped(scratch, root, prefix):
    unit = (scratch / root / "lib/systemd/system/ringlog.service").read_text()
    named = [Path(path).relative_to(prefix) for path in re.findall(r"/usr/\S+", unit)]
    assert Path("bin/ringlog") in named
    extras = ["share/ringlog/alerts.yml", "share/bash-completion/completions/ringlog"]
    assert [path for path in [*named, *extras] if not (scratch / root / path).is_file()] == []


@pytest.mark.parametrize("root", ["deb/usr", "tarball"])
def test_the_manual_links_only_to_files_that_are_shipped(scratch, root):
    targets = [
        page.parent / target
        for page in (scratch / root / "share/doc/ringlog").rglob("*.md")
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert len(targets) > 50
    assert [target for target in targets if not target.is_file()] == []


def test_the_package_declares_its_needs_and_its_configuration(scratch):
    control = (scratch / "deb/DEBIAN/control").read_text()
    assert re.search(r"^Depends: adduser, libc6 \(>= ", control, re.MULTILINE)
    assert (scratch / "deb/DEBIAN/conffiles").read_text() == "/etc/ringlog/server.properties\n"


def test_the_configuration_listens_on_loopback_and_its_examples_are_real_settings(scratch):
    text = (scratch / "deb/etc/ringlog/server.properties").read_text()
    assert re.findall(r"^\S*listeners?=.*", re.sub("#.*", "", text), re.MULTILINE) == [
        "listeners=PLAINTEXT://127.0.0.1:9092"
    ]
    manual = (scratch / "deb/usr/share/doc/ringlog/docs/reference/settings.md").read_text()
    names = re.findall(r"^#?([a-z.]+)=", text, re.MULTILINE)
    assert len(names) > 10
    assert [name for name in names if f"`{name}`" not in manual] == []
