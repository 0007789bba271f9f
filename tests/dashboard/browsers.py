"""The system's Chromium under Playwright. No browser is ever downloaded."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        raise FileNotFoundError("Chromium is not on PATH. On Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


def hasten(page, times):
    """Has the next session that the page opens send it this many times as many messages, to age it faster."""
    page.evaluate(
        """(every) => { window.WebSocket = class extends WebSocket {
            constructor(url, protocols) { super(String(url).replace("every=0.5", `every=${every}`), protocols); }
        } }""",
        0.5 / times,
    )
