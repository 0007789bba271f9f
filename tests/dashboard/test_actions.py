import io
import json
import re
import tomllib
from zipfile import ZipFile

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.io import loadmat

from tests.commands import run
from tests.dashboard.pages import OUTPUT, chart, drop, fact, number, plotted, press, region, x_range
from tests.datasets import dataset_path
from tests.plants import Car, car_spec
from tests.servers import wait_until
from thetahat.clients import ServiceError


def test_a_session_is_made_from_a_preset_after_its_mistakes_were_shown_in_place(visit, client):
    page = visit(refusals=["status of 422"])
    press(page, "New session")
    dialog = page.get_by_role("dialog")
    editor = dialog.get_by_label("Spec, as TOML or JSON")
    dialog.get_by_label("Session id").fill("made:here")
    dialog.get_by_label("Preset").select_option("longitudinal")
    preset = client.preset("longitudinal")
    expect(editor).to_have_value(preset)

    mistakes = [
        ("learn_when =", "lern_when =", "lern_when"),
        ('kind = "equations"', "kind = equations", "TOML"),
        ("std = 750", "std = -1", "mass.std"),
    ]
    for good, bad, named in mistakes:
        editor.fill(preset.replace(good, bad))
        press(dialog, "Create")
        expect(dialog.get_by_role("alert")).to_contain_text(named)
        expect(editor).to_have_value(preset.replace(good, bad))
        assert bad in editor.evaluate("area => area.value.slice(area.selectionStart, area.selectionEnd)")

    editor.fill(preset)
    press(dialog, "Create")
    expect(page.get_by_role("heading", level=1)).to_have_text("made:here")
    expect(page.get_by_text("--session made:here")).to_be_visible()
    assert client.session("made:here")["spec"]["inputs"] == ["force", "grade"]


def test_a_typed_spec_outlives_a_preset_and_escape_and_a_taken_id_is_refused(visit, client):
    page = visit(refusals=["status of 422", "status of 409"])
    press(page, "New session")
    editor, alert = page.get_by_label("Spec, as TOML or JSON"), page.get_by_role("dialog").get_by_role("alert")
    starter = editor.input_value()
    assert "dt" not in tomllib.loads(starter)
    typed = starter + '[model]\nkind = "equations"\nstates = { speed = "force */ m" }\nparameters = { m = 1 }'
    editor.fill(typed)
    page.get_by_label("Session id").fill("taken")
    page.get_by_label("Preset").select_option("thermal")
    expect(editor).to_have_value(client.preset("thermal"))
    page.keyboard.press("Escape")
    press(page, "New session")
    page.get_by_label("Preset").select_option("")
    expect(editor).to_have_value(typed)
    press(page, "Create")
    expect(alert).to_contain_text("^")
    expect(alert).to_have_css("font-family", re.compile("monospace"))

    client.create("taken", tomllib.loads(starter))
    for spec in (starter, f"{starter}dt = 1"):
        editor.fill(spec)
        with page.expect_response("**/v1/sessions/taken"):
            press(page, "Create")
        expect(alert).to_contain_text("“taken” exists already")
    expect(page.get_by_role("heading", level=1)).to_have_text("Fleet")


def test_a_dropped_log_gives_what_the_command_line_gives(visit, client, server, car, tmp_path):
    u, y = Car(0).drive(120)
    rows = (
        f"{100 * k};{force:.2f};{3.6 * speed:.3f}".replace(".", ",") for k, (force, speed) in enumerate(np.c_[u, y])
    )
    log = tmp_path / "my drive.csv"
    log.write_text("\n".join(["Drive of Tuesday", "Time (ms);Force [N];v_kmh", *rows]))
    client.create(f"{car}-fed", car_spec())
    run("feed", log, "--url", server.url, "--session", f"{car}-fed", "--output", "speed=v_kmh/3.6")

    page = visit(f"sessions/{car}", refusals=["status of 422"])
    expect(page.get_by_role("button", name="Feed a log…")).to_be_visible()
    drop(page, log)
    dialog = page.get_by_role("dialog")
    press(dialog, "Feed")
    expect(dialog.get_by_role("alert")).to_contain_text("my_drive.csv: there is no signal 'speed'")
    expect(dialog.get_by_role("img", name="v_kmh through the file")).to_be_visible()
    dialog.get_by_label("speed (output)").fill("v_kmh/3.6")
    press(dialog, "Feed")
    expect(page.get_by_text("1,200 rows read: 1,200 used")).to_be_visible()
    press(page, "Done")
    assert client.theta(car) == client.theta(f"{car}-fed")
    plotted(page, OUTPUT, lambda plot: plot["data"][0]["x"][-1:] == [pytest.approx(119.9)])


def test_a_signal_with_a_unit_in_its_name_can_be_given_a_column(visit, client, tmp_path):
    client.create("odd", {"inputs": ["a", "flow (l/s)"], "outputs": ["y"], "model": {"kind": "regression"}})
    u = np.random.default_rng(0).random((200, 2))
    np.savetxt(tmp_path / "rig.csv", np.c_[u, u @ [2, 5]], delimiter=",", header="a,q,y", comments="")
    page = visit("sessions/odd")
    page.locator("input[type=file]").set_input_files(tmp_path / "rig.csv")
    page.get_by_label("flow (l/s) (input)").fill("q")
    press(page, "Feed")
    expect(page.get_by_role("heading", name="Fed rig.csv")).to_be_visible()
    assert client.theta("odd")["theta"][:2] == pytest.approx([2, 5], rel=1e-3)


def test_a_can_log_is_fed_together_with_its_database(visit, client):
    files = [dataset_path(f"logs/{name}") for name in ("comma_rav4_candump.log", "toyota_rav4_2017.dbc")]
    signals = {"inputs": ["ACC_CONTROL.ACCEL_CMD"], "outputs": ["SPEED.SPEED"]}
    client.create("rav4", signals | {"dt": 0.05, "model": {"kind": "arx"}})
    page = visit("sessions/rav4")
    page.locator("input[type=file]").set_input_files(files)
    press(page.get_by_role("dialog"), "Feed")
    expect(page.get_by_role("heading", name="Fed comma_rav4_candump.log")).to_be_visible()
    assert client.session("rav4")["samples"] > 1000


def test_pause_roll_back_export_and_delete(visit, client, car):
    plant = Car(0)
    client.post_samples(car, *plant.drive(90))
    client.checkpoint(car)
    earlier = client.theta(car)["theta"]
    plant.mass += 800
    client.post_samples(car, *plant.drive(200))
    page = visit(f"sessions/{car}")

    press(page, "Pause learning")
    expect(region(page, "Verdict")).to_contain_text("Learning paused")
    assert client.session(car)["paused"]
    press(page, "Resume learning")
    expect(region(page, "Verdict")).not_to_contain_text("Learning paused")

    held = []
    page.route("**/checkpoints", lambda route: held.append(route))
    page.get_by_role("button", name="Roll back…").dblclick()
    wait_until(lambda: page.title() and held)
    held.pop().continue_()
    checkpoints = client.checkpoints(car)["checkpoints"]
    plot = plotted(page, "Checkpoints")
    expect(page.get_by_role("dialog")).to_have_count(1)
    assert {round(rule["x0"], 6) for rule in plot["layout"]["shapes"]} >= {
        round(one["t"], 6) for one in checkpoints[1:]
    }
    rows = page.get_by_role("radiogroup").locator("label")
    assert len(set(rows.all_inner_texts())) == len(checkpoints)
    width, (start, end) = chart(page, "Checkpoints").bounding_box()["width"] - 70, x_range(plot)
    chart(page, "Checkpoints").click(position={"x": 56 + width * (89.9 - start) / (end - start), "y": 60})
    chosen = rows.filter(has=page.locator(":checked")).inner_text()
    assert chosen.startswith("1:29.9 ")
    assert number(chosen.partition("mass")[2]) == pytest.approx(earlier[0], abs=1)
    press(page, "Roll back")
    plotted(page, "mass over time", lambda plot: plot["data"][1]["y"][-1] == earlier[0])
    assert client.theta(car)["theta"] == earlier
    assert number(fact(region(page, "Verdict"), "Samples").inner_text()) == 2900

    def exported(choice):
        press(page, "Export…")
        page.get_by_role("radio", name=re.compile(f"^{choice}")).check()
        with page.expect_download() as download:
            press(page, "Download")
        return download.value.path().read_bytes()

    assert json.loads(exported("Model")) == client.export(car)
    assert exported("Parameter history").startswith(b"samples,time,t,mass,mass_std")
    assert exported("Samples as CSV").count(b"\n") == 2901
    assert loadmat(io.BytesIO(exported("MAT-file")))["A"].shape == (1, 1)
    assert f"{car}.c".replace("-", "_") in [
        name.replace("-", "_") for name in ZipFile(io.BytesIO(exported("C source"))).namelist()
    ]
    client.upload(f"{car}-copy", exported("Whole session"))
    assert client.theta(f"{car}-copy")["theta"] == earlier

    press(page, "Delete…")
    page.keyboard.press("Enter")  # the focus is on Cancel
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert client.session(car)["id"] == car
    press(page, "Delete…")
    press(page, "Delete")
    expect(page.get_by_role("heading", level=1)).to_have_text("Fleet")
    with pytest.raises(ServiceError, match="no session"):
        client.session(car)


def test_a_session_is_asked_nothing_while_it_is_deleted_and_shown_again_if_that_fails(visit, client, car):
    plant, deletions, forecasts = Car(0), [], []
    client.post_samples(car, *plant.drive(10))
    page = visit(f"sessions/{car}", refusals=["status of 503"])
    plotted(page, "Forecast")
    page.route(f"**/v1/sessions/{car}", lambda route: deletions.append(route), times=1)
    press(page, "Delete…")
    press(page, "Delete")
    wait_until(lambda: page.title() and deletions)  # Playwright hears of a request only during a call

    page.on("request", lambda request: request.url.endswith("/forecast") and forecasts.append(request))
    page.get_by_label("Steps ahead").evaluate("""field => {
        field.value = 7;
        field.dispatchEvent(new Event("input", { bubbles: true }));
        return fetch("healthz");
    }""")
    assert forecasts == []

    deletions[0].fulfill(status=503, json={"code": "unavailable", "message": "The disk is full"})
    expect(page.get_by_role("dialog").get_by_role("alert")).to_have_text("The disk is full")
    press(page, "Cancel")
    client.post_samples(car, *plant.drive(10))
    plotted(page, OUTPUT, lambda plot: plot["data"][0]["x"][-1] == pytest.approx(19.9))
