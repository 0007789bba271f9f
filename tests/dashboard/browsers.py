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
# Not every browser writes these to the console that a test hears.
REPORT_POLICY_FAULTS = """addEventListener("securitypolicyviolation", (fault) =>
    console.error(`Content Security Policy: ${fault.effectiveDirective} at ${fault.sourceFile}:${fault.lineNumber}`))"""


def program(name, *others):
    path = next(filter(None, map(shutil.which, (name, *others))), None)
    if path is None:
        raise FileNotFoundError(f"{name} is not on PATH. On Debian: apt-get install {name}")
    return path


@contextmanager
def chromium():
    path = program("chromium", "chromium-browser")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=QUIET) as browser:
        yield browser


def hasten(page, times):
    """Has the next session that the page opens send it this many times as many messages, to age it faster."""
    page.evaluate(
        """(every) => { window.WebSocket = class extends WebSocket {
            constructor(url, protocols) { super(String(url).replace("every=0.5", `every=${every}`), protocols); }
        } }""",
        0.5 / times,
    )
