"""The load generator's report page, in Chromium. The results are real, with known figures written
over those that a test reads, so that nothing depends on how fast this machine is."""

import copy
import json
import re

import pytest

from harness.browser import Chart, chromium, opened
from harness.paths import LOAD_GENERATOR
from harness.processes import run

HOSTILE = "</script><img src=x onerror=console.log(1)><!--\"'&amp;"
LOAD = ["--rate", 500, "--warmup", "500ms", "--duration", "2s"]
ACK = "Ack latency over time"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def repeated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repeated")
    run([LOAD_GENERATOR, "run", *LOAD, "--repeat", 2, "--name", HOSTILE, "--output", folder])
    return folder


@pytest.fixture(scope="module")
def comparison(repeated, tmp_path_factory):
    """Acks take 1 ms in the first result and 2 ms in the second. For the last quarter of the run
    they take 100 times as long, and in the warm-up longer still."""
    folder = tmp_path_factory.mktemp("comparison")
    real = json.loads((repeated / "result.json").read_text())
    results = [folder / "<img src=x>", folder / "slow"]
    for directory, usual_us in zip(results, [1000, 2000], strict=True):
        result = copy.deepcopy(real)
        result["workload"]["name"] = None
        result["broker"] |= {"product": HOSTILE, "settings": {HOSTILE: HOSTILE}}
        result["warnings"] = [HOSTILE]
        result["usage"]["stages"][0]["name"] = HOSTILE
        stages = {"generator_us": 1, "client_us": 2, "network_us": 3, "broker_us": 7994}
        slow = {"due_seconds": 1, "topic": 0, "partition": 3, "latency_us": 8000, "stages": stages}
        result["tail"]["ack"] = [slow, slow | {"due_seconds": 0.2, "partition": 2}]
        for one, factor in zip(result["rounds"], [1 / 1.01, 1.01], strict=True):
            one["measured_seconds"] = 2
            one["timeline"] = []
            for tenth in range(25):
                time_us = usual_us * factor * (9000 if tenth < 5 else 100 if tenth >= 20 else 1)
                latency = real["latency"]["ack"] | {"p50_us": time_us, "p99_us": time_us}
                times = {"start_seconds": tenth / 10, "seconds": 0.1}
                latencies = {"ack": latency, "end_to_end": latency}
                one["timeline"].append(real["timeline"][0] | times | latencies)
            for sample in one["usage"]["samples"]:
                sample["stages"] = {HOSTILE: {"p99_us": 5, "max_us": 9}}
        directory.mkdir()
        (directory / "result.json").write_text(json.dumps(result))
    run([LOAD_GENERATOR, "compare", *results, "--output", folder / "page"])
    return folder / "page/report.html"


@pytest.fixture
def page(browser, comparison):
    with opened(browser, comparison) as shown:
        yield shown


def test_hover_shows_values_with_their_intervals(page):
    chart = Chart(page, ACK)
    chart.hover(0.27)
    title, _, first, _, _, name, second, *_ = chart.tooltip()
    assert (title, first) == ("0.5 s to 0.6 s", "1 ms (881 µs to 1.13 ms)")
    assert (name, second) == ("slow: p99", "2 ms (1.76 ms to 2.27 ms)")
    assert Chart(page, "Records produced over time").figure.locator(".cursor line").count() == 1
    page.mouse.move(0, 0)
    assert chart.tooltip() == []


def test_charts_over_time_zoom_together_and_their_value_axes_follow(page):
    chart, other = Chart(page, ACK), Chart(page, "slow: End-to-end latency heat map")
    percentiles = Chart(page, "Ack latency by percentile")
    whole = chart.labels("x"), chart.labels("y"), chart.plot.screenshot(caret="initial")
    assert (whole[0][0], whole[0][-1], whole[1][-1]) == ("0 s", "2 s", "100 ms")
    assert chart.zoom_out.is_hidden()

    chart.drag(0.24, 0.51)
    assert chart.labels("x") == ["0.5 s", "0.6 s", "0.7 s", "0.8 s", "0.9 s", "1 s"]
    assert other.labels("x") == chart.labels("x")
    assert chart.labels("y") == ["500 µs", "1 ms", "2 ms", "5 ms"]
    assert percentiles.zoom_out.is_hidden()
    # The line has moved with the labels: 2 ms is 0.6 of the way from 500 µs to 5 ms.
    x, y = chart.place(0.5, 0.398)
    found = page.evaluate("([x, y]) => document.elementFromPoint(x, y).classList.value", [x, y])
    assert found == "line result-1 solid"

    other.zoom_out.click()
    page.mouse.move(0, 0)
    assert (chart.labels("x"), chart.labels("y"), chart.plot.screenshot(caret="initial")) == whole


def test_the_keyboard_reads_and_zooms(page):
    chart = Chart(page, ACK)
    chart.plot.focus()
    for key, title in [("ArrowRight", "0 s"), ("ArrowRight", "0.1 s"), ("End", "1.9 s")]:
        page.keyboard.press(key)
        assert chart.tooltip()[0].startswith(f"{title} to")
    page.keyboard.press("+")
    assert chart.labels("x")[0] == "1 s"
    page.keyboard.press("Home")
    page.keyboard.press("ArrowLeft")
    assert chart.tooltip()[0] == "0.9 s to 1 s"
    page.keyboard.press("Escape")
    assert chart.labels("x")[0] == "0 s"


def test_a_phone_fits_the_page_and_taps_and_drags_with_a_finger(browser, comparison):
    with opened(
        browser, comparison, has_touch=True, viewport={"width": 360, "height": 700}
    ) as page:
        chart = Chart(page, ACK)
        page.touchscreen.tap(*chart.place(0.47))
        assert chart.tooltip()[0] == "0.9 s to 1 s"
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        finger = page.context.new_cdp_session(page)
        for kind, places in [("Start", [0.1]), ("Move", [0.3]), ("Move", [0.5]), ("End", [])]:
            points = [dict(zip("xy", chart.place(x), strict=True)) for x in places]
            finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        chart.zoom_out.wait_for()


def test_heat_maps_share_their_scale_and_tell_each_cell(page):
    chart = Chart(page, "slow: End-to-end latency heat map")
    other = Chart(page, "<img src=x>: End-to-end latency heat map")
    assert chart.labels("y") == other.labels("y") != []
    chart.hover(0.52, 0.999)
    title, lowest, count = chart.tooltip()
    assert title == "1 s to 1.1 s"
    assert re.fullmatch(r"[\d.]+ [µm]?s to [\d.]+ [µm]?s", lowest)
    assert re.fullmatch(r"[\d,]+ \([\d.]+%\)", count)
    cell = chart.figure.locator(".cursor circle").bounding_box()
    middle = [cell["x"] + cell["width"] / 2, cell["y"] + cell["height"] / 2]
    under = "([x, y]) => document.elementsFromPoint(x, y).map((it) => it.classList.value).join()"
    assert "area shade-" in page.evaluate(under, middle)
    chart.hover(0.52, 0.001)
    assert chart.tooltip()[1] != lowest


def test_a_slow_record_tells_its_partition_and_stages(page):
    chart = Chart(page, "slow: Slowest acks")
    chart.hover(0.45)
    assert " ".join(chart.tooltip()) == (
        "1 s latency 8 ms partition 3 round 1 "
        "generator 1 µs client 2 µs network 3 µs broker 7.99 ms"
    )


def test_hostile_names_stay_text(browser, repeated, page):
    chart = Chart(page, f"In Ringlog: {HOSTILE}")
    chart.hover(0.5)
    assert chart.tooltip()[1] == "<img src=x>: p99"
    assert page.locator("img").count() == 0
    with opened(browser, repeated / "report.html") as single:
        assert single.title() == single.locator("h1").inner_text() == HOSTILE
        assert single.locator("img").count() == 0


def test_the_policy_refuses_any_other_script_and_every_fetch(browser, comparison, tmp_path):
    file = tmp_path / "report.html"
    extra = "<script>document.title = 'ran'</script><img src=data:,x>"
    file.write_text(comparison.read_text().replace("<main>", f"<main>{extra}"))
    with browser.new_page() as page:
        refusals = []
        page.on("console", lambda message: refusals.append(message.text))
        page.goto(file.as_uri())
        assert page.title() != "ran"
        assert sum("Content Security Policy" in refusal for refusal in refusals) == 2


def test_every_chart_is_there_without_the_script_and_in_print(browser, repeated):
    def drawn(page):
        figures = page.locator("figure").filter(has=page.locator(".marks path"))
        return figures.filter(visible=True).locator("h3").all_text_contents()

    with opened(browser, repeated / "report.html") as page:
        titles = drawn(page)
        assert {ACK, "Ack latency heat map", "Broker CPU over time", "Slowest acks"} <= set(titles)
        assert "durability" in page.locator("main .cards > *").first.get_attribute("class")
        page.emulate_media(media="print")
        assert drawn(page) == titles
    with opened(browser, repeated / "report.html", java_script_enabled=False) as page:
        assert drawn(page) == titles
        assert Chart(page, ACK).labels("x")[0] == "0 s"
        assert page.get_by_text("drag across it").is_hidden()
