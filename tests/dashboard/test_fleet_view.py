import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.pages import COMPARISON, fact, listed, number, plotted, press, region
from tests.plants import Car, valve, valve_spec
from tests.servers import wait_until
from thetahat.clients import Client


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
    page.get_by_label("Parameter to compare").fill("Drag")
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


@pytest.fixture(scope="module")
def depots(server):
    """Valves with slopes near 70. One is far off, one barely fed, one in another unit, and one has no slope."""

    def add(name, slope=70.0, samples=1500, depot="north", unit="l/s", **changes):
        model = {"kind": "regression", "parameters": {"u": {"unit": unit}}}
        client.create(f"dep-{name}", valve_spec(model=model, tags={"Depot": depot, "set": "depots"}) | changes)
        u, y = valve(len(name), samples)
        client.post_samples(f"dep-{name}", u, y + (slope - 70) * u)

    with Client(server.url) as client:
        for index in range(6):
            add(f"usual-{index}", 68 + index, depot="north" if index < 4 else "northeast")
        add("odd", 95, depot="far north", alerts={"Overload": {"when": "u > 90"}})
        add("wild", 7000, samples=3, depot="south")
        add("gallons", unit="gal/s", depot="south")
        add("other", inputs=["v"], model={"kind": "regression"}, depot="south")


def test_a_tag_matches_exactly_and_an_alert_can_be_found_in_any_case(visit, client, depots):
    page = visit("?order=id&compare=u")

    def search(words, **filters):
        page.get_by_label("Search sessions").fill(f"set:depots {words}")
        ids = [session["id"] for session in client.sessions(**filters)["sessions"]]
        expect(listed(page)).to_have_text(ids)
        expect(page.get_by_role("button", name=re.compile("^All")).locator("b")).to_have_text(str(len(ids)))
        return ids

    north = search("depot:NORTH", tag=["Depot:north"])
    assert search("north", tag=["Depot:north"]) == north == [f"dep-usual-{index}" for index in range(4)]
    slopes = [client.theta(name)["parameters"]["u"]["value"] for name in north]
    median = fact(region(page, "Compare a parameter"), "Median of the trusted")
    wait_until(lambda: number(median.inner_text()) == pytest.approx(np.median(slopes), abs=0.01))
    search('depot:"far north"', tag=["Depot:far north"])
    assert client.session("dep-odd")["alerts"] == {"Overload": True}
    for words in ("overLOAD", "alert:overload", "alert"):
        search("", prefix="dep-")
        search(words, prefix="dep-odd")


def test_a_comparison_keeps_the_untrusted_apart_and_its_address_shows_the_same(visit, client, depots):
    page = visit("?search=set:depots")
    page.get_by_label("Order of the values").select_option("highest")
    expect(page.get_by_label("Parameter to compare")).to_have_value("u")
    # Left to itself, Compare would choose a parameter of the first session.
    page.get_by_label("Search sessions").fill("")
    other = visit(page.url.partition("#/")[2])
    expect(other.get_by_label("Parameter to compare")).to_have_value("u")
    other.get_by_label("Search sessions").fill("set:depots")

    rows = [row for row in client.parameter("u", prefix="dep-")["sessions"] if row["unit"] == "l/s"]
    trusted = sorted((row for row in rows if row["status"] == "trusted"), key=lambda row: -row["value"])
    assert len(trusted) == 7
    ranked = other.get_by_role("list", name="Trusted", exact=True)
    expect(ranked.get_by_role("link")).to_have_text([row["id"] for row in trusted])
    expect(ranked.get_by_role("listitem").filter(has_text="Stands out")).to_contain_text(["dep-odd"])
    expect(other.get_by_role("list", name="Not trusted").get_by_role("link")).to_have_text(["dep-wild"])
    other.get_by_text("Left out (2)").click()
    expect(other.get_by_role("list", name="Left out").get_by_role("listitem")).to_have_text(
        ["dep-gallonsin gal/s", "dep-otherhas no u"]
    )
    plot = plotted(other, COMPARISON, lambda plot: plot["data"][0]["y"] == [row["value"] for row in trusted])
    assert 60 < plot["layout"]["yaxis"]["range"][0] < plot["layout"]["yaxis"]["range"][1] < 100


def test_a_model_that_does_not_fit_needs_attention(visit, client):
    u, y = valve(0, 3000)
    client.create("misfit", valve_spec(corrections=False))
    client.post_samples("misfit", u, y + 40 * np.sin(np.arange(3000) / 30)[:, None])
    assert client.diagnostics("misfit")["fit"]["poor"]
    page = visit("?search=misfit&group=attention")
    expect(page.locator("td.verdict")).to_contain_text("Does not fit")
    expect(page.get_by_role("button", name="Need attention").locator("b")).to_have_text("1")
    listed(page).click()
    expect(region(page, "Verdict")).to_contain_text("does not fit the data")
