import json
import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.pages import fact, number, plotted, press, region
from tests.plants import Car, valve_spec
from tests.servers import wait_until

COMPARISON = "The parameter in each session, from lowest to highest"


def listed(page):
    return page.locator("table.sessions tbody a")


def test_those_that_need_attention_come_first_and_the_list_can_be_searched_sorted_and_shared(visit, client):
    page = visit("?search=fleet:fixed")
    expect(listed(page)).to_have_text(["d-pinned", "c-twins", "a-healthy", "b-loaded"])
    expect(page.locator("td.verdict")).to_have_text(["Invalid", "Unexcited", "Trusted", "Trusted"])
    healthy = page.get_by_role("row").filter(has_text="a-healthy")
    expect(healthy.locator(".samples")).to_have_text("8,000")
    shown = healthy.locator(".fit").evaluate("cell => cell.firstChild.data")
    assert number(shown) == pytest.approx(client.session("a-healthy")["summary"]["rmse"], rel=0.01)

    press(page, "Samples")
    expect(listed(page)).to_have_text(["a-healthy", "b-loaded", "c-twins", "d-pinned"])
    press(page, "Samples")
    page.get_by_role("button", name="Need attention").click()
    expect(listed(page)).to_have_text(["d-pinned", "c-twins"])
    page.reload()
    expect(listed(page)).to_have_text(["d-pinned", "c-twins"])

    page.get_by_role("button", name=re.compile("^All")).click()
    page.get_by_label("Search sessions").fill("DEPOT:north")
    expect(listed(page)).to_have_text(["a-healthy"])
    page.get_by_label("Search sessions").fill("no such thing")
    expect(page.get_by_text("No session matches.")).to_be_visible()


def test_a_fed_session_shows_its_rate_and_when_it_was_last_seen(visit, client, car):
    page = visit(f"?search={car}")
    expect(page.locator("tr.stale td.seen")).to_have_text("never")
    plant = Car(0)
    with client.stream(car) as stream:

        def shows_a_rate():
            stream.update(*plant.drive(1))
            return "Hz" in page.locator("td.rate").inner_text() and page.locator("td.seen").inner_text() == "now"

        wait_until(shows_a_rate, every=0.1)
    expect(page.locator("tr.stale")).to_have_count(0)


def test_a_long_list_comes_in_pages_in_the_order_of_its_numbers(visit, client):
    for index in range(60):
        client.create(f"valve-{index}", valve_spec())
    page = visit("?search=valve-")
    expect(listed(page)).to_have_text([f"valve-{index}" for index in range(50)])
    press(page, "Next")
    expect(listed(page)).to_have_text([f"valve-{index}" for index in range(50, 60)])


def test_sessions_past_the_end_of_the_sockets_list_are_read_too(visit, client):
    first = json.dumps({"type": "summary", "time": 0} | client.sessions(limit=1))
    page = visit("sessions/nobody", locale="en-US")
    page.route_web_socket(re.compile(r"/v1/watch\?every"), lambda socket: socket.send(first))
    page.evaluate("location.hash = '#/?search=fleet:fixed&order=id'")
    page.reload()
    expect(listed(page)).to_have_text(["a-healthy", "b-loaded", "c-twins", "d-pinned"])


def test_one_parameter_is_compared_across_the_listed_sessions(visit, client):
    page = visit("?search=fleet:fixed")
    panel = region(page, "Compare a parameter")
    expect(panel.get_by_role("link")).to_have_text(["a-healthy", "b-loaded"])
    page.get_by_label("Parameter to compare").fill("drag")
    page.keyboard.press("Enter")
    drags = sorted(client.theta(name)["parameters"]["drag"]["value"] for name in ("a-healthy", "b-loaded"))
    plotted(page, COMPARISON, lambda plot: sorted(y for trace in plot["data"] for y in trace["y"]) == drags)
    expect(fact(panel, "Trusted")).to_contain_text("of 2")
    assert "compare=drag" in page.url
    page.get_by_label("Parameter to compare").fill("mass")
    page.keyboard.press("Enter")
    expect(fact(panel, "Median of the trusted")).to_contain_text("kg")
    masses = [client.theta(name)["parameters"]["mass"]["value"] for name in ("a-healthy", "b-loaded")]
    assert number(fact(panel, "Median of the trusted").inner_text()) == pytest.approx(sum(masses) / 2, abs=1)
