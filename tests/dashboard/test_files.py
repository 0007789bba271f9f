"""Starting from a file, and feeding one again."""

import re
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

import thetahat.clients.reading
from tests.dashboard.pages import drop, fact, press, region
from tests.datasets import dataset_path
from tests.servers import wait_until


def test_a_log_that_is_dropped_on_the_fleet_ends_on_a_verdict(visit, client):
    page = visit(refusals=["status of 409"])
    expect(page.get_by_role("button", name="Start from a file…")).to_be_visible()
    drop(page, dataset_path("logs/obd_auto_doctor_kit_seat_leon.csv"))
    dialog = page.get_by_role("dialog")
    speed, pedal = "Vehicle Speed Sensor [km/h]", "Accelerator Pedal Position D [%]"
    expect(dialog.get_by_role("img", name=f"{speed} through the file").locator("path")).to_have_attribute(
        "d", re.compile("^M0 ")
    )
    dialog.get_by_label(f"Use of {pedal}").select_option("input")
    press(dialog, "Learn")
    expect(dialog.get_by_role("alert")).to_contain_text("as an output")
    dialog.get_by_label(f"Use of {speed}").select_option("output")
    dialog.get_by_label("Session id").fill("a-healthy")
    press(dialog, "Learn")
    expect(dialog.get_by_role("alert")).to_contain_text("'a-healthy' exists already")
    dialog.get_by_label("Session id").fill("leon")
    press(dialog, "Learn")

    expect(page.get_by_role("heading", name="Fed obd_auto_doctor_kit_seat_leon.csv")).to_be_visible()
    session = client.session("leon")
    assert [session["spec"][key] for key in ("inputs", "outputs", "dt")] == [[pedal], [speed], None]
    assert session["samples"] == client.diagnostics("leon")["counts"]["samples"] > 100
    expect(region(page, "Verdict")).to_contain_text(client.theta("leon")["reason"])

    # No more samples are expected, so the page does not fade.
    page.route_web_socket(re.compile("/v1/watch"), a_minute_later)
    page.reload()
    expect(fact(region(page, "Verdict"), "Last seen")).to_have_text(re.compile(r"\d\d+ s ago|min ago"))
    expect(fact(region(page, "Verdict"), "Feed")).to_have_text("a file")
    expect(page.locator(".stale")).to_have_count(0)


def test_empty_samples_buy_no_verdict(visit, client):
    """With dt = 0.1, nine in ten samples of this 1 Hz log are empty."""
    signals = {"inputs": ["Throttle Position(Manifold)(%)"], "outputs": ["Speed (OBD)(km/h)"]}
    client.create("padded", signals | {"dt": 0.1})
    page = visit("sessions/padded")
    page.locator("input[type=file]").set_input_files(dataset_path("logs/torque_throttle_speed.csv"))
    press(page, "Feed")
    expect(page.get_by_text("1,484 rows read")).to_be_visible()
    estimate = client.theta("padded")
    assert estimate["status"] != "trusted"
    expect(fact(region(page, "Verdict"), "Samples")).to_have_text(f"{estimate['samples']:,}")
    expect(region(page, "Verdict")).to_contain_text("This model does not fit the data")


def a_minute_later(socket):
    def earlier(match):
        return f'"last_seen":{float(match[1]) - 60}'

    socket.connect_to_server().on_message(lambda text: socket.send(re.sub(r'"last_seen":([\d.]+)', earlier, text)))


def test_a_preset_is_filled_from_a_file_and_its_choices_are_there_the_next_time(visit, client, drive_log):
    page = visit(refusals=["status of 422"])
    page.locator(".heading input[type=file]").set_input_files(drive_log)
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Model").select_option("longitudinal")
    expect(dialog.get_by_role("combobox", name="force (N)")).to_have_value("Force [N]")
    expect(dialog.get_by_label("engine_torque")).to_be_hidden()
    dialog.get_by_label("grade (rad)").fill("0")
    dialog.get_by_role("combobox", name="speed (m/s)").fill("v [km/h]")
    dialog.get_by_text("First guesses").click()
    dialog.get_by_label("mass (kg)").fill("2000")
    dialog.get_by_text("More options").click()
    dialog.get_by_label("Learn only when").fill("lap < 3")
    press(dialog, "Learn")
    expect(page.get_by_role("heading", name="Fed drive.csv")).to_be_visible()
    expect(page.get_by_text("converted from km/h to m/s")).to_be_visible()
    press(page, "Done")
    assert client.session("drive")["spec"]["model"]["parameters"]["mass"]["initial"] == 2000
    learned = client.theta("drive")
    assert learned["parameters"]["mass"]["value"] == pytest.approx(1850, rel=0.05)
    assert client.diagnostics("drive")["counts"]["learned"] <= 900

    client.pause("drive")
    page.reload()
    expect(region(page, "Verdict")).to_contain_text("Learning paused")
    drop(page, drive_log)
    expect(dialog).to_contain_text("Learning is paused")
    expect(dialog.get_by_label(re.compile("^speed"))).to_have_value("v [km/h]")
    expect(dialog.get_by_label("Learn only when")).to_have_value("lap < 3")
    client.resume("drive")
    dialog.get_by_label("grade (input)").fill("0.01")
    press(dialog, "Feed")
    expect(dialog.get_by_role("alert")).to_contain_text("the session has had this file")
    expect(dialog.get_by_label("Learn it again")).to_be_visible()
    dialog.get_by_label("grade (input)").fill("0")
    press(dialog, "Feed")
    expect(page.get_by_text("the session has them already")).to_be_visible()
    assert client.theta("drive")["theta"] == learned["theta"]
    assert client.session("drive")["samples"] == 1200


def test_a_presets_curve_comes_from_a_second_file(visit, client, tmp_path):
    (tmp_path / "cell.csv").write_text(
        "t (s),current (A),voltage (V)\n" + "".join(f"{k},{k % 2},3.7\n" for k in range(20))
    )
    (tmp_path / "curve.csv").write_text("charge,volts\n0,3\n50,3.6\n100,4.1\n")
    page = visit()
    page.locator(".heading input[type=file]").set_input_files(tmp_path / "cell.csv")
    page.get_by_role("dialog").get_by_label("Model").select_option("battery")
    expect(page.get_by_role("dialog")).to_contain_text("The current is positive while discharging")
    expect(page.get_by_label("open_circuit")).to_have_attribute("required", "")
    page.get_by_label("open_circuit").set_input_files(tmp_path / "curve.csv")
    press(page, "Learn")
    expect(fact(region(page, "Verdict"), "Samples")).to_have_text("20")
    assert client.session("cell")["spec"]["model"]["tables"]["open_circuit"] == {"x": [0, 0.5, 1], "y": [3, 3.6, 4.1]}


def test_a_feed_that_is_cancelled_stops(visit, client, server, car, tmp_path):
    (tmp_path / "long.csv").write_text("force,speed\n" + "400,20.5\n410,20.6\n" * 500_000)
    page = visit(f"sessions/{car}")
    page.locator("input[type=file]").set_input_files(tmp_path / "long.csv")
    press(page, "Feed")
    [reader] = wait_until(psutil.Process(server.process.pid).children)
    reader.suspend()  # so that it cannot finish by itself
    press(page, "Cancel")
    expect(page.get_by_text("Stopped feeding long.csv")).to_be_visible()
    wait_until(lambda: not reader.is_running())
    assert client.session(car)["next_seq"] < 1_000_000
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_role("heading", name="Fed long.csv")).to_have_count(0)


def test_a_refusal_names_a_field_of_the_dialog_and_no_flag(visit, client, car, tmp_path):
    (tmp_path / "ticks.csv").write_text("time,force,speed\n" + "".join(f"{100 * k},{k},{k}\n" for k in range(50)))
    page = visit(f"sessions/{car}", refusals=["status of 422"])
    page.locator("input[type=file]").set_input_files(tmp_path / "ticks.csv")
    press(page, "Feed")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Give it with “Time unit” (s, ms")
    expect(page.get_by_label("Time unit")).to_be_visible()

    sources = "".join(path.read_text() for path in Path(thetahat.clients.reading.__file__).parent.rglob("*.py"))
    # These belong to options that an upload does not have, so their messages cannot come.
    unreachable = {"--follow", "--spec", "--model", "--input", "--output", "--set", "--without"}
    flags = " ".join(set(re.findall(r"--[a-z][a-z-]+", sources)) - unreachable) + " --output speed=SPEED/3.6."
    reworded = page.evaluate("async (text) => (await import('./dashboard/files/options.js')).withoutFlags(text)", flags)
    assert "--" not in reworded
    assert reworded.endswith("“SPEED/3.6” in the field of speed.")
