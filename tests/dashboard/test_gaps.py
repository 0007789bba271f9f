"""No plot runs across a time of which nothing is known."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.pages import (
    LOSING_THE_SERVER,
    OUTPUT,
    chart,
    fact,
    plotted,
    press,
    region,
    segments,
    spans,
    x_range,
)
from tests.plants import Car, car_spec
from tests.servers import ForkedServer, wait_until
from tests.service.cluster.harness import Cluster, metric, one_per_shard
from thetahat.clients import Client

PLOTS = (OUTPUT, "Residual", "Input", "mass over time")


def ends_at(t):
    return lambda plot: x_range(plot)[1] == pytest.approx(t)


def assert_drawn_from(plot, y):
    """Each point is a sample that was sent, and no line skips more than thinning does."""
    measured = plot["data"][0]
    points = [(x, value) for x, value in zip(measured["x"], measured["y"], strict=True) if x is not None]
    assert [value for _, value in points] == [y[round(10 * x), 0] for x, _ in points]
    assert max(end - start for start, end in segments(measured)) < 0.02 * len(y) / 10


def test_every_plot_breaks_between_two_drives_and_an_event_opens_on_its_own(visit, client, car):
    plant, t = Car(0), np.arange(4000) / 10
    page = visit(f"sessions/{car}")
    client.post_samples(car, *plant.drive(400), t=t)
    plotted(page, OUTPUT, ends_at(399.9))
    plant.mass += 400
    u, y = plant.drive(400)
    y[2000:2600] = np.nan
    client.post_samples(car, u, y, t=7600 + t)

    for shown in (page, visit(f"sessions/{car}")):
        for label in PLOTS:
            plot = plotted(shown, label, lambda plot: spans(plot, 200.05) and spans(plot, 7700.05))
            assert not spans(plot, 4000), label
    assert not spans({"data": plotted(shown, OUTPUT)["data"][:1]}, 7830)
    chart(shown, OUTPUT).hover()
    expect(chart(shown, OUTPUT).locator(".tip")).to_contain_text("No data here")

    event = next(event for event in reversed(client.events(car)["events"]) if event["t"] >= 7600)
    region(shown, "Events").get_by_role("button").filter(has_text=event["message"]).first.click()
    plot = plotted(shown, OUTPUT, lambda plot: np.mean(x_range(plot)) == pytest.approx(event["t"]))
    assert np.ptp(x_range(plot)) < 400
    assert sum(x is not None and abs(x - event["t"]) < 50 for x in plot["data"][0]["x"]) > 20


@pytest.mark.parametrize("kept_gb", [1, 0])
def test_a_kill_after_several_snapshots_draws_no_ramp(visit, tmp_path, kept_gb):
    u, y = Car(0).drive(3000)

    def feed(start, stop):
        for at in range(start, stop, 500):
            client.post_samples("car", u[at : at + 500], y[at : at + 500])

    with ForkedServer(tmp_path, keep_samples_gb=kept_gb) as server, Client(server.url) as client:
        client.create("car", car_spec())
        feed(0, 2000)
        server.stop()  # which saves the trace; the snapshots of a session that is being fed do not
        server.start()
        page = visit("sessions/car", url=server.url, refusals=LOSING_THE_SERVER)
        plotted(page, OUTPUT, ends_at(199.9))
        for start in range(2000, 27_000, 5000):
            feed(start, start + 5000)
            client.checkpoint("car")  # which is saved with a snapshot
        server.kill()
        expect(page.get_by_text("Connection lost")).to_be_visible()
        server.start()
        feed(27_000, 30_000)
        expect(fact(region(page, "Verdict"), "Samples")).to_have_text("30,000")
        plot = plotted(page, OUTPUT, ends_at(2999.9))
        assert_drawn_from(plot, y)
        assert spans(plot, 1000.05) == any(9000 < seq < 11_000 for seq in client.trace("car")["seq"]) == bool(kept_gb)
        expect(page.get_by_text(re.compile(r"The signals from 3:1\d.* are not kept"))).to_have_count(
            0 if kept_gb else 1
        )


def test_any_range_of_the_past_is_shown_in_full(visit, client, car):
    u, y = Car(0).drive(2000)
    client.post_samples(car, u, y)
    assert sum(1000 <= seq <= 1500 for seq in client.trace(car)["seq"]) < 200
    page = visit(f"sessions/{car}?from=100&to=150")
    plot = plotted(page, OUTPUT, lambda plot: sum(99.95 < x < 150.05 for x in plot["data"][0]["x"] if x) == 501)
    assert_drawn_from(plot, y)
    press(page, "Later")
    plotted(page, OUTPUT, lambda plot: sum(124.95 < x < 175.05 for x in plot["data"][0]["x"] if x) == 501)


def test_a_page_that_is_open_follows_a_cluster_through_a_failover(visit, tmp_path):
    u, y = Car(0).drive(1200)
    names = one_per_shard("car", shards=2)
    with Cluster(tmp_path, shards=2) as cluster:
        cluster.mend()
        with Client(cluster.url) as client:
            # One session lives on each node, and the pages' sockets go to either.
            pages = []
            for name in names:
                client.create(name, car_spec())
                client.post_samples(name, u[:8000], y[:8000])
                pages.append(visit(f"sessions/{name}", url=cluster.url, refusals=LOSING_THE_SERVER))
                plotted(pages[-1], OUTPUT, ends_at(799.9))
        cluster.nodes[0].kill()
        survivor = cluster.nodes[1].url
        wait_until(lambda: metric(survivor, "thetahat_shards") == 2, every=0.2)
        with Client(survivor) as client:
            for name, page in zip(names, pages, strict=True):
                client.post_samples(name, u[8000:], y[8000:])
                assert_drawn_from(
                    plotted(page, OUTPUT, lambda plot: len(plot["data"][0]["x"]) > 500 and ends_at(1199.9)(plot)), y
                )
                mass = client.theta(name)["parameters"]["mass"]["value"]
                plotted(page, "mass over time", lambda plot, mass=mass: plot["data"][1]["y"][-1] == mass)
                expect(page.locator("#lost")).to_be_hidden()
                page.close()
