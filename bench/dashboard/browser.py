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
        address = page.evaluate("Plotly.toImage('share', {format: 'svg', width: 900, height: 800})")
    return unquote(address.partition(",")[2]) + "\n"
