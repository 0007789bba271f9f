import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.browsers import hasten
from tests.dashboard.fleet import LOADED_AT_SECONDS, SPIKE, SPIKE_AT
from tests.dashboard.pages import OUTPUT, chart, fact, number, plotted, press, region, spans, x_range
from tests.plants import Car, lag, lag_spec, valve, valve_spec
from tests.servers import wait_until


def newest(plot):
    return plot["data"][0]["x"][-1]


def test_the_past_is_there_on_opening_with_its_spike_band_and_verdicts(visit, client):
    page = visit("sessions/a-healthy")
    trace, mass = client.trace("a-healthy"), client.theta("a-healthy")["parameters"]["mass"]
    measured, predicted = plotted(page, OUTPUT, lambda plot: newest(plot) < 800)["data"]
    assert measured["y"] == trace["y"]["speed"]
    assert predicted["y"][1:] == trace["yhat"]["speed"][1:]
    assert len(measured["y"]) < 8000
    assert measured["x"][measured["y"].index(SPIKE)] == pytest.approx(SPIKE_AT / 10)
    residual = plotted(page, "Residual")["data"][0]["y"]
    assert residual[-100:] == list(np.subtract(measured["y"][-100:], predicted["y"][-100:]))

    band, line = plotted(page, "mass over time", lambda plot: len(plot["data"][1]["y"]) > 10)["data"]
    assert line["y"] == client.history("a-healthy")["parameters"]["mass"]["value"]
    assert mass["value"] + 1.96 * mass["std"] in band["y"]
    card = page.get_by_role("article", name="mass")
    assert number(card.locator(".value b").inner_text()) == pytest.approx(mass["value"], abs=mass["std"] / 10)
    for text in ("kg", "Trusted", mass["reason"]):
        expect(card).to_contain_text(text)
    expect(region(page, "Verdict")).to_contain_text("You can believe this model")


def test_excitation_shows_lambda_min_the_bound_and_the_weak_direction_by_name(visit, client):
    page = visit("sessions/c-twins")
    panel, excitation = region(page, "Excitation"), client.diagnostics("c-twins")["excitation"]
    expect(panel.locator(".weak .tag")).to_have_text(["left", "right"])
    assert number(fact(panel, "λmin").inner_text()) == pytest.approx(excitation["lambda_min"], rel=0.06)
    assert number(fact(panel, "Bound").inner_text()) == pytest.approx(100 * excitation["bound"], rel=0.06)
    expect(panel).to_contain_text(excitation["convergence"]["message"])


def test_an_event_is_marked_at_its_time_and_leads_there(visit, client):
    change = next(event for event in client.events("b-loaded")["events"] if event["kind"] == "change")
    at = change["sample"] / 10
    assert at > LOADED_AT_SECONDS
    page = visit("sessions/b-loaded")
    plotted(page, OUTPUT, lambda plot: any(abs(mark["x0"] - at) < 10 for mark in plot["layout"]["shapes"]))
    region(page, "Events").get_by_role("button").filter(has_text=change["message"]).last.click()
    plot = plotted(page, OUTPUT, lambda plot: np.mean(x_range(plot)) == pytest.approx(at))
    assert pytest.approx(at) in [mark["x"] for mark in plot["layout"]["annotations"] if mark["text"] == "C"]


def test_the_forecast_follows_the_inputs_that_are_typed(visit, client):
    page = visit("sessions/a-healthy")
    page.get_by_label("Hold force at").fill("2500")
    page.get_by_label("Steps ahead").fill("30")
    expected = client.forecast("a-healthy", [[2500.0]] * 30)
    plot = plotted(page, "Forecast", lambda plot: plot["data"][1]["y"] == [row[0] for row in expected["mean"]])
    assert plot["data"][0]["y"][0] == expected["mean"][0][0] + 1.96 * expected["std"][0][0]
    expect(region(page, "Forecast")).to_contain_text("speed in 3.00 s")


def test_a_forecast_is_shown_only_beside_the_inputs_that_it_belongs_to(visit, client):
    page = visit("sessions/a-healthy", refusals=["status of 422"])
    panel, force = region(page, "Forecast"), page.get_by_label("Hold force at")

    def shows(value):
        expected = [row[0] for row in client.forecast("a-healthy", [[value]] * 100)["mean"]]
        plotted(page, "Forecast", lambda plot: plot["data"][1]["y"] == expected)
        expect(panel.get_by_role("alert")).to_be_hidden()

    def shows_nothing(reason):
        expect(panel.get_by_role("alert")).to_contain_text(reason)
        expect(panel.locator("svg")).to_have_count(0)
        expect(panel.locator(".outcome")).to_be_empty()

    force.fill("1500")
    shows(1500)
    force.press("e")
    shows_nothing("Hold force at")
    force.press("Backspace")
    shows(1500)
    page.get_by_label("Steps ahead").fill("0")
    shows_nothing("Steps ahead")
    page.get_by_label("Steps ahead").fill("100")
    shows(1500)

    held = []
    page.route("**/forecast", lambda route: held.append(route), times=1)
    force.fill("900")
    wait_until(lambda: page.title() and held)
    expect(panel.locator("svg")).to_have_count(0)
    held[0].fulfill(status=422, json={"code": "bad_request", "message": "It diverges"})
    shows_nothing("It diverges")
    force.fill("800")
    shows(800)


def test_no_digit_is_shown_that_means_nothing(visit):
    shown = visit().evaluate("""async () => {
        const { denoised, figure, measurement, percent } = await import("./dashboard/format.js");
        const pairs = [[22, 1e30], [1.1e-16, 0.35], [70, 1e-15], [0, 1e-15],
            [1851.27, 12.3], [0.042, 0.3], [0, 0.5], [null, null]];
        const measured = pairs.map((pair) => measurement(...pair).join(" ").trim());
        return [...measured, figure(denoised(1.1e-16)), percent(1e-16)];
    }""")
    assert shown == [
        "22.0 ± unknown",
        "0 ± 0.35",
        "70.000",
        "0",
        "1851 ± 12",
        "0.042 ± 0.30",
        "0 ± 0.50",
        "–",
        "0",
        "< 0.0001%",
    ]


def test_dragging_zooms_every_plot_and_the_address_shows_the_same_to_another(visit):
    page = visit("sessions/a-healthy")
    whole = x_range(plotted(page, OUTPUT, lambda plot: newest(plot) < 800))
    box = chart(page, OUTPUT).bounding_box()
    page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 100)
    page.mouse.up()
    zoomed = x_range(plotted(page, OUTPUT, lambda plot: x_range(plot) != whole))
    assert zoomed == pytest.approx([300, 470], abs=15)
    plotted(page, "mass over time", lambda plot: x_range(plot) == zoomed)
    expect(chart(page, OUTPUT).locator(".tip")).to_contain_text("predicted")

    other = visit(page.url.partition("#/")[2])
    plotted(other, "mass over time", lambda plot: x_range(plot) == pytest.approx(zoomed) and plot["data"][1]["y"][5:])
    chart(other, OUTPUT).dblclick()
    plotted(other, OUTPUT, lambda plot: x_range(plot) == whole)


def test_paused_plots_stand_still_while_the_numbers_go_on(visit, client, car):
    plant = Car(0)
    client.post_samples(car, *plant.drive(10))
    page = visit(f"sessions/{car}")
    before = plotted(page, OUTPUT, lambda plot: newest(plot) == pytest.approx(9.9))
    press(page, "Pause plots")
    client.post_samples(car, *plant.drive(10))
    expect(fact(region(page, "Verdict"), "Samples")).to_have_text("200")
    assert plotted(page, OUTPUT)["data"] == before["data"]
    press(page, "Resume plots")
    plotted(page, OUTPUT, lambda plot: newest(plot) == pytest.approx(19.9))
    plotted(page, "mass over time", lambda plot: plot["data"][1]["x"][-1] == pytest.approx(19.9))


def test_a_page_that_is_left_open_thins_what_it_holds_and_keeps_a_spike(visit, client):
    client.create("long", valve_spec())
    u, y = valve(0, 5000)
    y[2050] = 500
    client.post_samples("long", u[:2000], y[:2000])
    page = visit()
    hasten(page, 10)
    page.set_viewport_size({"width": 360, "height": 300})  # with the plots out of sight, none is drawn on the way
    page.evaluate("location.hash = '#/sessions/long'")
    samples = fact(region(page, "Verdict"), "Samples")
    expect(samples).to_have_text("2,000")
    for start in range(2000, 5000, 100):
        client.post_samples("long", u[start : start + 100], y[start : start + 100])
        wait_until(lambda sent=start + 100: number(samples.inner_text()) == sent)
    chart(page, OUTPUT).scroll_into_view_if_needed()
    measured = plotted(page, OUTPUT, lambda plot: newest(plot) == 4999 and len(plot["data"][0]["y"]) <= 4000)["data"][0]
    assert measured["x"][measured["y"].index(500)] == 2050
    assert measured["x"][0] < 50
    assert (np.diff(measured["x"]) > 0).all()


def test_a_clock_that_starts_again_does_not_fold_the_time_axis(visit, client):
    u, y = lag(0, seconds=30)
    client.create("restarted", lag_spec(dt=0.1))
    client.post_samples("restarted", u, y, t=1.7e9 + np.arange(300) / 10)
    page = visit("sessions/restarted", timezone_id="Asia/Kolkata")
    assert "03:43:30" in plotted(page, OUTPUT)["layout"]["xaxis"]["ticktext"]
    client.post_samples("restarted", u, y, t=np.arange(300) / 10)
    plot = plotted(page, OUTPUT, lambda plot: newest(plot) == pytest.approx(59.9))
    assert (np.diff([x for x in plot["data"][0]["x"] if x is not None]) > 0).all()
    assert not spans(plot, 29.95)


def test_an_auto_model_shows_its_race_and_the_parameters_of_its_leader(visit, client):
    client.create("black-box", {"inputs": ["u"], "outputs": ["y"], "dt": 0.1})
    page = visit("sessions/black-box")
    expect(page.get_by_role("heading", name="No samples yet")).to_be_visible()
    client.post_samples("black-box", *lag(0, seconds=200))
    expect(fact(region(page, "Verdict"), "Samples")).to_have_text("2,000")
    candidates = client.diagnostics("black-box")["race"]["candidates"]
    rows = region(page, "Model race").locator("tbody tr")
    expect(rows).to_contain_text([candidate["name"] for candidate in candidates])
    expect(rows.first).to_contain_text("leads")
    weights = [number(text) for text in rows.locator("td:last-child").all_inner_texts()]
    assert sum(weights) == 100
    assert weights[: len(candidates)] == pytest.approx([100 * one["forecast_weight"] for one in candidates], abs=1)
    page.get_by_text("The model’s weights").click()
    last = list(client.theta("black-box")["parameters"])[-1]
    if page.get_by_label("Find a parameter").is_visible():
        page.get_by_label("Find a parameter").fill(last)
    chart(page, f"{last} over time").scroll_into_view_if_needed()
    plotted(page, f"{last} over time")


def test_a_session_that_cannot_be_watched_gives_the_reason_instead_of_reconnecting(visit):
    page = visit("sessions/nobody", refusals=["WebSocket connection", "status of 422"])
    expect(page.get_by_text("There is no session 'nobody'")).to_be_visible()
    page.evaluate("location.hash = '#/sessions/no*id'")
    expect(page.get_by_text("should match pattern")).to_be_visible()
    expect(page.locator("#lost")).to_be_hidden()


def test_an_event_from_before_the_first_timestamp_is_listed_by_its_sample(visit, client, car):
    client.reset(car)
    u, y = Car(0).drive(60)
    client.post_samples(car, u, y, t=1.8e9 + 0.1 * np.arange(len(u)))
    page = visit(f"sessions/{car}")
    expect(page.get_by_text("Local time")).to_be_visible()
    reset = region(page, "Events").get_by_role("button", name="Reset")
    expect(reset).to_contain_text("sample 0")
    reset.click()
    expect(page.get_by_text("before the first timestamp, so it has no place on the plots")).to_be_visible()


def test_a_drift_is_listed_with_its_rate(visit, client):
    u, y = valve(0, 20_000)
    client.create("worn", valve_spec())
    client.post_samples("worn", u, y + np.linspace(0, 20, len(u))[:, None] * u)
    page = visit("sessions/worn")
    expect(region(page, "Events")).to_contain_text("u drifts")
    shown = number(fact(region(page, "Fit"), "Drift of u").inner_text())
    assert shown == pytest.approx(client.diagnostics("worn")["drift"]["u"], rel=0.06)
