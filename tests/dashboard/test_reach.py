"""Another browser, a proxy with TLS, and assistive technology."""

import re
import subprocess
from contextlib import contextmanager

import pytest
import trustme
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

from tests.dashboard.browsers import REPORT_POLICY_FAULTS
from tests.dashboard.firefox import firefox
from tests.dashboard.pages import COMPARISON, OUTPUT, plotted, press
from tests.nats_servers import free_ports, program
from tests.plants import Car, car_spec
from tests.servers import ForkedServer, wait_until
from tests.service.cluster.harness import is_ready
from thetahat.clients import Client

TOKEN = "a made-up token for tests"
PROXY = """
defaults
    mode http
    timeout connect 5s
    timeout client 60s
    timeout server 60s
listen dashboard
    bind 127.0.0.1:{port} ssl crt {certificate} alpn h2,http/1.1
    http-request deny unless {{ path_beg /models/ }}
    http-request replace-path /models(/.*) \\1
    server only {server}
"""


@contextmanager
def behind_a_proxy(url, folder):
    """Gives the server's address there, which has TLS and a path of its own."""
    [port], certificate, config = free_ports(1), folder / "proxy.pem", folder / "proxy.cfg"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    config.write_text(PROXY.format(port=port, certificate=certificate, server=url.removeprefix("http://")))
    with subprocess.Popen([program("haproxy"), "-q", "-n", "100", "-f", config]) as proxy:
        try:
            wait_until(lambda: is_ready(f"https://127.0.0.1:{port}/models"))
            yield f"https://127.0.0.1:{port}/models"
        finally:
            proxy.kill()


def test_the_main_paths_work_in_firefox_behind_a_proxy_with_tls(drive_log, tmp_path):
    def draws(label, condition):
        wait_until(lambda: (data := tab.read(f'[aria-label="{label}"] .plot', "data")) and condition(data), every=0.2)
        tab.shows(f'[aria-label="{label}"] .xtick', "")

    with (
        ForkedServer(tmp_path, token=TOKEN) as server,
        Client(server.url, TOKEN) as client,
        behind_a_proxy(server.url, tmp_path) as url,
        firefox(tmp_path / "profile") as tab,
    ):
        tab.open(f"{url}/", REPORT_POLICY_FAULTS)
        tab.type("[type=password]", TOKEN)
        tab.click("button", "Sign in")
        tab.choose_file(".dropzone input", drive_log)
        tab.type('[aria-label="Use of Force [N]"]', "I")
        tab.type('[aria-label="Use of v [km/h]"]', "O")
        tab.click("button", "Learn")
        tab.shows(".headline dd", "1,200")
        tab.shows(".headline", client.theta("drive")["reason"])

        client.create("car", car_spec())
        tab.click("a", "Fleet")
        tab.click("td a", "car")
        tab.shows("h2", "No samples yet")
        u, y = Car(0).drive(8)
        client.post_samples("car", u, y)
        draws(OUTPUT, lambda data: data[0]["y"] == y[:, 0].tolist())
        tab.click(f'[aria-label="{OUTPUT}"]')
        tab.shows(".tip", "predicted")
        tab.click('[aria-label="Zoom in"]')
        draws(OUTPUT, lambda data: data[0]["x"][0] > 3)
        tab.type(".forecast input", "2500")
        expected = [row[0] for row in client.forecast("car", [[2500.0]] * 100)["mean"]]
        draws("Forecast", lambda data: data[1]["y"] == expected)
        tab.click("button", "Pause learning")
        tab.shows(".headline", "Learning paused")

        tab.click("a", "Fleet")
        mass = client.theta("car")["parameters"]["mass"]["value"]
        draws(COMPARISON, lambda data: [value for trace in data for value in trace["y"]] == [mass])
        tab.click("button", "Sign out")
        tab.shows("h1", "Sign in")
        assert tab.faults == []


def serious_faults(page):
    found = page.evaluate("axe.run({ resultTypes: ['violations'] })")["violations"]
    return [
        (one["id"], node["html"], node["failureSummary"])
        for one in found
        for node in one["nodes"]
        if one["impact"] in ("serious", "critical")
    ]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_no_serious_fault(visit, drive_log, scheme):
    page = visit("?search=fleet:fixed")
    page.emulate_media(color_scheme=scheme)
    page.evaluate(AXE_SCRIPT)
    plotted(page, COMPARISON)
    faults = serious_faults(page)
    if scheme == "light":
        page.locator(".heading input[type=file]").set_input_files(drive_log)
        page.get_by_label("Use of lap").select_option("input")
        faults += serious_faults(page)
        page.keyboard.press("Escape")

    page.get_by_role("link", name="b-loaded").first.click()
    plotted(page, OUTPUT)
    faults += serious_faults(page)
    for label in ("Roll back…", "Export…") if scheme == "light" else ():
        press(page, label)
        expect(page.get_by_role("radio", name=re.compile(".")).first).to_be_visible()
        faults += serious_faults(page)
        page.keyboard.press("Escape")
    assert faults == []
