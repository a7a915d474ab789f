"""Opening a page in a real browser."""

import shutil
from contextlib import contextmanager

import pytest

PHONE = 375
DESKTOP = 1200


@contextmanager
def open_page(url, width=PHONE):
    """Yields the loaded page. Afterwards it must have fitted the width, logged no error and fetched nothing else."""
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("needs `chromium` on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": width, "height": 800})
        fetched, errors = set(), []
        page.on("request", lambda request: fetched.add(request.url.rstrip("/")))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(url)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        assert fetched == {url.rstrip("/")}
        assert not errors
