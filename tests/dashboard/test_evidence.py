"""Quantities, states, flaws, responses, alerts, and another model beside this one."""

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.pages import fact, number, plotted, press, region
from tests.plants import Car, car_spec, lag, lag_spec


def test_quantities_states_and_responses_are_those_of_the_api(visit, client, server):
    spec = car_spec()
    spec["model"]["quantities"] = {"road_load": {"value": "drag*27.8**2 + 9.81*rolling*mass", "unit": "N"}}
    client.create("loaded", spec)
    client.post_samples("loaded", *Car(0).drive(300))
    estimate = client.theta("loaded")
    page = visit("sessions/loaded")
    load, card = estimate["quantities"]["road_load"], region(page, "Quantities").get_by_role("article")
    assert number(card.locator(".value b").inner_text()) == pytest.approx(load["value"], abs=load["std"] / 10)
    expect(card).to_contain_text(load["reason"])
    history = client.history("loaded")["parameters"]["road_load"]["value"]
    plotted(page, "road_load over time", lambda plot: plot["data"][1]["y"] == history)
    speed = fact(region(page, "States"), "speed").evaluate("cell => cell.firstChild.data")
    assert number(speed) == pytest.approx(estimate["states"]["speed"]["value"], abs=0.01)

    response = httpx.get(f"{server.url}/v1/sessions/loaded/response?points=200", trust_env=False, timeout=60).json()
    (mean, std), (gain, phase) = (
        [np.array(response[part][key])[:, 0, 0] for key in keys]
        for part, keys in (("step", ("mean", "std")), ("frequency", ("gain", "phase")))
    )
    region(page, "Response").scroll_into_view_if_needed()
    band, line = plotted(page, "Step response")["data"]
    assert (line["x"], line["y"]) == (response["step"]["t"], mean.tolist())
    assert band["y"][: len(mean)] == pytest.approx(mean + 1.96 * std)
    assert plotted(page, "Gain")["data"][1]["y"] == pytest.approx(20 * np.log10(gain))
    assert plotted(page, "Phase")["data"][1]["y"] == phase.tolist()


def test_an_alert_is_added_edited_and_removed_and_is_unknown_until_its_parameter_is_trusted(visit, client, car):
    page = visit(f"sessions/{car}", refusals=["status of 422"])
    panel, dialog = region(page, "Alerts"), page.get_by_role("dialog")
    press(page, "Edit alerts and tags")
    press(dialog, "Add alert")
    dialog.get_by_label("Name").fill("heavy")
    dialog.get_by_label("Raised when").fill("weight > 1500")
    press(dialog, "Add tag")
    page.keyboard.type("depot")
    dialog.get_by_label("Value").fill("east")
    press(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("weight")
    dialog.get_by_label("Raised when").fill("mass > 1500")
    press(dialog, "Save")
    expect(panel.locator(".badge")).to_have_text("Unknown")
    expect(panel).to_contain_text(client.session(car)["alert_states"]["heavy"]["reason"])
    expect(page.locator(".heading")).to_contain_text("depot:east")

    client.post_samples(car, *Car(0).drive(200))
    expect(panel.locator(".badge")).to_have_text("Raised")
    learned = client.theta(car)
    press(page, "Edit alerts and tags")
    expect(dialog.get_by_label("Raised when")).to_have_value("mass > 1500")
    dialog.get_by_label("Name").fill("overload")
    dialog.get_by_label("Raised when").fill("mass > 2500")
    press(dialog, "Save")
    expect(panel.get_by_role("listitem")).to_contain_text(["overloadClear"])
    assert client.session(car)["spec"]["alerts"] == {"overload": {"when": "mass > 2500", "hold": 0}}
    assert client.theta(car) == learned


def test_another_model_learns_the_kept_samples_and_stands_beside_the_first(visit, client):
    u, y = lag(0, seconds=150)
    client.create("first", lag_spec(dt=0.1, tags={"depot": "west"}))
    client.post_samples("first", u[:1000], y[:1000])
    page = visit("sessions/first")
    press(page, "Try another model…")
    expect(page.get_by_role("dialog")).to_contain_text("1,000 kept samples")
    page.get_by_role("dialog").get_by_label("Model").select_option("regression")
    press(page, "Try")
    panel = region(page, "Side by side")
    expect(panel).to_contain_text("Following its feed")
    client.post_samples("first", u[1000:], y[1000:])
    expect(fact(region(page, "Verdict"), "Samples")).to_have_text("1,500")

    ids = ["first-regression", "first"]
    assert client.session(ids[0])["tags"] == {"trial_of": "first"}
    errors = [f"{client.diagnostics(name)['fit']['rmse']:#.3g}" for name in ids]
    expect(panel.get_by_role("row", name="One-step RMSE").get_by_role("cell")).to_have_text(errors)
    verdicts = [client.theta(name)["status"].title() for name in ids]
    expect(panel.get_by_role("row", name="Verdict").get_by_role("cell")).to_contain_text(verdicts)
    last = [y[-1, 0] - client.trace(name)["yhat"]["y"][-1] for name in reversed(ids)]
    plotted(
        page,
        "Residuals of both models",
        lambda plot: [trace["y"][-1:] for trace in plot["data"]] == [[one] for one in last],
    )

    press(page, "Stop following")
    expect(panel).to_contain_text("Replayed")
    panel.get_by_role("link", name="first").click()
    expect(page.get_by_role("link", name=ids[0])).to_be_visible()


def test_a_flaw_is_shown_in_words_with_whether_it_is_allowed_for(visit, client):
    client.create("late", lag_spec(dt=0.1))
    client.post_samples("late", *lag(0, delay=0.3))
    flaws = client.diagnostics("late")["flaws"]
    assert ("delay", True) in [(flaw["kind"], flaw["corrected"]) for flaw in flaws]
    panel = region(visit("sessions/late"), "Flaws in the data")
    expect(panel.locator(".reason")).to_have_text([flaw["text"] for flaw in flaws])
    expect(panel.locator(".badge")).to_have_text(["Allowed for" if flaw["corrected"] else "Remains" for flaw in flaws])


def test_a_gain_has_its_error_bar_and_verdict(visit, client):
    client.create("lagging", {"inputs": ["u"], "outputs": ["y"], "dt": 0.1, "model": {"kind": "process"}})
    client.post_samples("lagging", *lag(0))
    derived = client.theta("lagging")["derived"]
    panel = region(visit("sessions/lagging"), "Dynamics")
    gain = fact(panel, "Gain from u")
    expect(gain.locator(".badge")).to_have_text(derived["gain_status"]["u"].title())
    value, std = (number(text) for text in gain.inner_text().split("±"))
    assert value == pytest.approx(derived["gain"]["u"], abs=std / 10)
    assert std == pytest.approx(derived["gain_std"]["u"], rel=0.06)
    expect(panel).not_to_contain_text("come to rest")
