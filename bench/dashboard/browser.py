"""Opens a page in Debian's headless Chromium, with no network."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from playwright.sync_api import BrowserContext, sync_playwright


@contextmanager
def offline_browser() -> Iterator[BrowserContext]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium-headless-shell")
        yield browser.new_context(offline=True, viewport={"width": 1200, "height": 900})
        browser.close()


def share_chart(page_file: Path) -> str:
    """The page's first chart, as SVG."""
    with offline_browser() as browser:
        page = browser.new_page()
        page.goto(page_file.absolute().as_uri())
        rows = page.evaluate("document.getElementById('share').data[0].x.length")
        options = {"format": "svg", "width": 900, "height": 78 + 19 * rows}
        address = page.evaluate("options => Plotly.toImage('share', options)", options)
    return unquote(address.partition(",")[2]) + "\n"
