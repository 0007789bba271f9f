"""One browser and one server with a small fleet. Every page is checked for console errors and foreign requests."""

import secrets
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.browsers import REPORT_POLICY_FAULTS, chromium
from tests.dashboard.fleet import create_fleet
from tests.plants import Car, car_spec
from tests.servers import Server
from thetahat.clients import Client

PATIENCE_MS = 60_000
# Tall, because a plot is drawn only once it is in sight.
DESKTOP = {"width": 1400, "height": 1500}


@pytest.fixture(scope="package")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("dashboard")) as started:
        with Client(started.url) as client:
            create_fleet(client)
        yield started


@pytest.fixture
def client(server):
    with Client(server.url) as opened:
        yield opened


@pytest.fixture
def car(client):
    """The id of a new session."""
    session = f"own-{secrets.token_hex(4)}"
    client.create(session, car_spec())
    return session


@pytest.fixture
def drive_log(tmp_path):
    """Two minutes of a car, as a logger might save them."""
    u, y = Car(0).drive(120)
    rows = (f"{k / 10},{force:.2f},{3.6 * speed:.3f},{k // 300}" for k, (force, speed) in enumerate(np.c_[u, y]))
    path = tmp_path / "drive.csv"
    path.write_text("\n".join(["Time (s),Force [N],v [km/h],lap", *rows]))
    return path


@pytest.fixture(scope="package")
def shared_context(browser):
    """Its cache spares each test the fetching and compiling of plotly.js."""
    return browser.new_context(viewport=DESKTOP)


@pytest.fixture
def visit(browser, shared_context, server):
    """visit(address) opens a page. `refusals` are the texts of the failed requests that the test brings about."""
    pages, faults = [], []

    def open_page(address="", url=None, refusals=(), **options):
        url = url or server.url
        page = browser.new_page(**{"viewport": DESKTOP} | options) if options else shared_context.new_page()
        pages.append(page)
        page.set_default_timeout(PATIENCE_MS)

        def on_message(message):
            # A model that has seen too little has no response yet, and the page says so.
            too_early = "/response" in message.location["url"] and "422" in message.text
            if (
                message.type in ("error", "warning")
                and not too_early
                and not any(text in message.text for text in refusals)
            ):
                faults.append(message.text)

        def on_request(request):
            if urlsplit(request.url.removeprefix("blob:")).netloc != urlsplit(url).netloc:
                faults.append(f"request to {request.url}")

        page.on("console", on_message)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", on_request)
        page.on("websocket", on_request)
        page.add_init_script(REPORT_POLICY_FAULTS)
        page.goto(f"{url}/#/{address}")
        return page

    yield open_page
    seen = list(faults)
    for page in pages:
        page.close()
    assert seen == []
