import re

import pytest
from playwright.sync_api import expect

from tests.commands import thetahat
from tests.dashboard.pages import OUTPUT, drop, fact, plotted, press, region, sign_in
from tests.plants import Car, car_spec
from tests.servers import Server
from tests.service.support import Socket
from thetahat.clients import Client

# With characters that a websocket subprotocol cannot hold.
TOKEN = "a made-up/token+(for tests)=="


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("locked"), token=TOKEN) as server:
        yield server


@pytest.fixture
def admin(locked):
    with Client(locked.url, TOKEN) as client:
        yield client
        for session in client.sessions()["sessions"]:
            client.delete(session["id"])


def test_an_empty_server_shows_a_recipe_that_works_until_any_tab_signs_out(visit, locked, admin, monkeypatch):
    page = visit(url=locked.url, refusals=["status of 401"])
    sign_in(page, "not the token")
    expect(page.get_by_text("The token is unknown or was revoked")).to_be_visible()
    sign_in(page, TOKEN)
    expect(page.get_by_role("heading", name="No sessions yet")).to_be_visible()
    expect(page.get_by_text(f"thetahat feed drive.csv --url {locked.url}")).to_be_visible()

    monkeypatch.setenv("THETAHAT_TOKEN", TOKEN)
    exec(page.locator("pre").last.inner_text(), {"samples": zip(range(20), *Car(0).drive(2), strict=True)})
    expect(page.locator("td.samples")).to_have_text("20")
    page.reload()
    expect(page.get_by_role("link", name="car-7").first).to_be_visible()
    other_tab = visit("sessions/car-7", url=locked.url)
    sign_in(other_tab, TOKEN)
    expect(region(other_tab, "Verdict")).to_be_visible()
    press(page, "Sign out")
    expect(other_tab.get_by_role("heading", name="Sign in")).to_be_visible()
    expect(region(other_tab, "Verdict")).to_have_count(0)
    assert other_tab.evaluate("sessionStorage.length") == 0
    page.reload()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_token_is_offered_what_it_may_do_until_it_is_revoked(visit, locked, admin, tmp_path):
    folder = ("--data-dir", locked.data_dir)
    made = thetahat("token", "create", "--scope", "feed", "--name", "gateway", *folder)
    admin.create("car", car_spec())
    page = visit("sessions/car", url=locked.url, refusals=["status of 401"])
    sign_in(page, re.search(r"th_[\w-]+", made.stdout)[0])
    expect(page.locator(".actions button")).to_have_text(["Feed a log…", "Try another model…", "Export…"])

    (tmp_path / "drive.csv").write_text("force,speed\n" + "400,20.5\n410,20.6\n" * 10)
    drop(page, tmp_path / "drive.csv")
    press(page, "Feed")
    expect(page.get_by_text("20 rows read")).to_be_visible()

    assert thetahat("token", "revoke", "gateway", *folder).returncode == 0
    expect(page.get_by_text("The token is unknown or was revoked")).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_lost_connection_is_shown_and_mended(visit, locked, admin):
    plant = Car(0)
    admin.create("car", car_spec())
    admin.post_samples("car", *plant.drive(10))
    page = visit("sessions/car", url=locked.url, refusals=["net::ERR_", "WebSocket connection"])
    sign_in(page, TOKEN)
    plotted(page, OUTPUT)
    feed = fact(region(page, "Verdict"), "Feed")
    with Socket(locked.url, "/v1/sessions/car/stream", additional_headers={"Authorization": f"Bearer {TOKEN}"}):
        expect(feed).to_have_text("connected")
        locked.kill()
    expect(feed).to_have_text("unknown")
    expect(page.get_by_text("Connection lost. What you see is from")).to_be_visible()
    expect(page.locator(".live")).to_have_css("filter", "grayscale(1)")
    locked.start()
    admin.post_samples("car", *plant.drive(10))
    expect(fact(region(page, "Verdict"), "Samples")).to_have_text("200")
    expect(page.get_by_text("Connection lost")).to_be_hidden()
    plot = plotted(page, OUTPUT, lambda plot: plot["data"][0]["x"][-1] == pytest.approx(19.9))
    assert plot["data"][0]["x"] == sorted(set(plot["data"][0]["x"]))


def test_a_session_without_new_samples_looks_stale_by_the_servers_clock(visit, client, car):
    page = visit("sessions/d-pinned", locale="en-US")
    expect(region(page, "Verdict")).to_contain_text("Stale: no samples for")
    expect(page.get_by_role("article").first).to_have_css("border-top-style", "dashed")

    page.add_init_script("{ const real = Date.now; Date.now = () => real() + 86400e3; }")
    page.evaluate(f"location.hash = '#/sessions/{car}'")
    page.reload()
    expect(fact(region(page, "Verdict"), "Last seen")).to_have_text("never")
    client.post_samples(car, *Car(0).drive(1))
    expect(fact(region(page, "Verdict"), "Last seen")).to_have_text(re.compile(r"^(now|\d+ s ago)$"))
