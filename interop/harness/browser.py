"""The system's Chromium, showing a report page from a file."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, Locator, Page, sync_playwright

from harness.processes import PATIENCE_S


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium")
    if not program:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        # It needs no host, and so is to look none up.
        arguments = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        with playwright.chromium.launch(executable_path=program, args=arguments) as browser:
            yield browser


@contextmanager
def opened(browser: Browser, file: Path, **options: Any) -> Iterator[Page]:
    """Fails at its end if the page asked for anything but itself, or wrote to the console."""
    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        page = context.new_page()
        requests: list[str] = []
        complaints: list[str] = []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.goto(file.as_uri())
        yield page
        assert requests == [file.as_uri()]
        assert complaints == []


class Chart:
    """Places in it are shares of its plot, from the left and from the top."""

    def __init__(self, page: Page, title: str) -> None:
        self.page = page
        heading = page.get_by_role("heading", name=title, exact=True)
        self.figure: Locator = page.locator("figure").filter(has=heading)
        assert self.figure.count() == 1, page.locator("figure h3").all_text_contents()
        self.plot = self.figure.locator(".plot")
        self.zoom_out = self.figure.get_by_role("button", name="Zoom out")

    def place(self, x: float, y: float = 0.5) -> tuple[float, float]:
        self.plot.scroll_into_view_if_needed()
        box = self.plot.bounding_box()
        assert box
        return box["x"] + x * box["width"], box["y"] + y * box["height"]

    def hover(self, x: float, y: float = 0.5) -> None:
        self.page.mouse.move(*self.place(x, y))

    def drag(self, start: float, end: float) -> None:
        self.hover(start)
        self.page.mouse.down()
        self.hover(end)
        self.page.mouse.up()

    def tooltip(self) -> list[str]:
        return self.figure.locator(".tooltip :is(b, span, output)").all_text_contents()

    def labels(self, axis: str) -> list[str]:
        return self.figure.locator(f".{axis} text").filter(visible=True).all_text_contents()
