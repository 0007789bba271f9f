"""What a release has saved opens in every later one. The archives are only ever added to."""

import json
import pickle
import tarfile
import zlib
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import pytest

from tests.plants import lag, lag_spec
from thetahat.kernels import Estimator, NewerFormatError, check_format, migration
from thetahat.kernels.auto import candidates
from thetahat.kernels.formats import MIGRATIONS


@cache
def files(archive):
    with tarfile.open(Path(__file__).with_name(archive)) as opened:
        return {member.name: opened.extractfile(member).read() for member in opened}


@cache
def reports(archive):
    return json.loads(files(archive)["reports.json"])


ARCHIVES = sorted(path.name for path in Path(__file__).parent.glob("format-*.tar.xz"))
FIXTURES = [(archive, name) for archive in ARCHIVES for name in files(archive) if name != "reports.json"]


@pytest.mark.parametrize(("archive", "name"), FIXTURES)
def test_a_released_estimator_opens_as_it_was_and_goes_on_learning(archive, name):
    case, _, suffix = name.partition(".")
    then = reports(archive)[case]
    estimator = (pickle.loads if suffix == "pickle" else Estimator.from_bytes)(files(archive)[name])
    theta = dict(zip(estimator.parameter_names, estimator.theta, strict=True))
    std = dict(zip(estimator.parameter_names, estimator.std, strict=True))
    assert {name: theta[name] for name in then["theta"]} == then["theta"]
    # A later release may judge the same evidence otherwise, but must not have lost it.
    assert all(0.3 * old <= std[name] <= 3 * old for name, old in then["std"].items() if np.isfinite(old))
    facts = ("index", "sample", "t", "kind", "subject")
    assert [[getattr(event, fact) for fact in facts] for event in estimator.events()] == [
        [event[fact] for fact in facts] for event in then["events"]
    ]
    assert estimator.diagnostics().counts.model_dump().items() >= then["counts"].items()
    assert (estimator.alerts(), estimator.last_inputs.tolist()) == (then["alerts"], then["last_inputs"])
    u, y = np.array(then["u"]), np.array(then["y"])
    # The forecast rests on the state and on the history of the signals.
    assert estimator.forecast(u[:10]).mean == pytest.approx(np.array(then["forecast"]), rel=1e-6, abs=1e-6)

    before, again = estimator.theta, Estimator.from_bytes(estimator.to_bytes())
    predictions = estimator.update(u, y)
    assert np.nanmean(np.abs(predictions - y)) < 1.15 * then["error"]
    assert estimator.samples == then["samples"] + len(u)
    # Some literal recursions had diverged when they were saved, and those stay as they are.
    assert np.array_equal(estimator.theta, before) == then["stuck"]
    assert np.array_equal(again.update(u, y), predictions)


def test_the_released_car_follows_its_load():
    estimator = Estimator.from_bytes(files("format-1.tar.xz")["car-loaded.model"])
    then = reports("format-1.tar.xz")["car-loaded"]
    estimator.update(then["u"], then["y"])
    assert estimator.estimate().parameters["mass"].value == pytest.approx(2400, rel=0.03)
    assert {"change", "alert_raised"} <= {event.kind for event in estimator.events()}


def test_a_race_keeps_the_candidates_that_a_later_release_finds_too_large(monkeypatch):
    saved, then = files("format-1.tar.xz")["auto-two-outputs.model"], reports("format-1.tar.xz")["auto-two-outputs"]
    monkeypatch.setattr(candidates.Kind, "is_small", lambda _: False)
    monkeypatch.setattr(candidates, "_kinds", cache(candidates._kinds.__wrapped__))
    estimator = Estimator.from_bytes(saved)
    assert len(estimator.diagnostics().race.candidates) > 1
    assert np.abs(estimator.update(then["u"], then["y"]) - then["y"]).mean() < 1.15 * then["error"]


@cache
def saved_today(kind):
    estimator = Estimator(lag_spec(dt=0.1) | ({} if kind == "equations" else {"model": {"kind": kind}}))
    estimator.update(*lag(0, seconds=60))
    return estimator.to_bytes()


def contents_of(data):
    return msgspec.msgpack.decode(data[12:])


def framed(contents):
    body = msgspec.msgpack.encode(contents)
    return b"thetahat" + zlib.crc32(body).to_bytes(4, "little") + body


def edited(kind, edit):
    """Today's snapshot as an earlier release might have had it. `edit` gives each field's name and bytes then."""
    contents, arrays = contents_of(saved_today(kind)), {}
    for key, data in contents["arrays"].items():
        state, slash, field = key.rpartition("/")
        field, data = edit(field, data)
        arrays |= {state + slash + field: data} if data else {}
    return contents | {"arrays": arrays}


@pytest.fixture
def upgrade(monkeypatch):
    """Opens a snapshot after the format was raised once for each list of steps, and returns it as saved again."""

    def upgraded(contents, *formats):
        with pytest.raises(ValueError, match=r"damaged|unknown key"):
            Estimator.from_bytes(framed(contents))
        for steps in formats:
            monkeypatch.setitem(MIGRATIONS, max(MIGRATIONS) + 1, steps)
        result = contents_of(Estimator.from_bytes(framed(contents)).to_bytes())
        assert result["format"] == contents["format"] + len(formats)
        return result

    return upgraded


def differences(kind, contents):
    today = contents_of(saved_today(kind))
    assert (contents["spec"], contents["arrays"].keys()) == (today["spec"], today["arrays"].keys())
    return {name: data for name, data in contents["arrays"].items() if data != today["arrays"][name]}


@pytest.mark.parametrize("kind", ["equations", "auto"])
def test_adding_a_field_loses_nothing(kind, upgrade):
    old = edited(kind, lambda field, data: (field, b"" if field == "output_scale" else data))
    changed = differences(kind, upgrade(old, [migration.add("output_scale", 7.0)]))
    assert {name.rpartition("/")[2] for name in changed} == {"output_scale"}
    assert set(changed.values()) == {np.float64(7).tobytes()}


def test_an_added_block_starts_as_in_a_new_estimator_even_if_it_is_renamed_later(upgrade):
    old = edited("equations", lambda field, data: (field, b"" if field.startswith("kalman.") else data))
    changed = differences("equations", upgrade(old, [migration.add("early")], [migration.rename("early", "kalman")]))
    new = contents_of(Estimator(lag_spec(dt=0.1)).to_bytes())["arrays"]
    assert changed == {"kalman.covariance": new["kalman.covariance"]}


@pytest.mark.parametrize("kind", ["equations", "auto"])
def test_renamed_and_converted_fields_lose_nothing(kind, upgrade):
    def edit(field, data):
        if field == "theta":
            return "doubled", (2 * np.frombuffer(data)).tobytes()
        return field.replace("clock.", "watch."), data

    first = [migration.rename("watch", "timer"), migration.derive("theta", lambda doubled: doubled / 2, "doubled")]
    second = [migration.drop("doubled"), migration.rename("timer", "clock")]
    assert not differences(kind, upgrade(edited(kind, edit), first, second))


@pytest.mark.parametrize(
    ("placement", "shape"), [(migration.by_rows, (3, 0)), (migration.by_columns, (0, 3)), (migration.as_square, (3, 3))]
)
@pytest.mark.parametrize("grows", [False, True])
def test_a_resized_field_keeps_its_leading_entries(placement, shape, grows, upgrade):
    def square(arrays):
        values = np.frombuffer(arrays["kalman.covariance"])
        return values.reshape(round(len(values) ** 0.5), -1)

    old, new = contents_of(saved_today("equations")), contents_of(Estimator(lag_spec(dt=0.1)).to_bytes())
    today, expected = square(old["arrays"]), square(new["arrays"]).copy()
    kept = tuple(slice(size if grows and size else None) for size in shape)
    then = today[kept] if grows else np.pad(today, [(0, size) for size in shape], constant_values=9.0)
    old["arrays"]["kalman.covariance"], expected[kept] = then.tobytes(), today[kept]
    result = upgrade(old, [migration.resize("kalman.covariance", placement)])
    assert np.array_equal(square(result["arrays"]), expected)


def test_a_renamed_candidate_and_a_renamed_key_lose_nothing(upgrade):
    old = edited("auto", lambda field, data: (field, data.replace(b"forecaster", b"soothsayer")))
    old["spec"] = old["spec"].replace('"hold_off"', '"wait"')
    steps = [
        migration.rename_candidate("soothsayer", "forecaster"),
        migration.change_spec(lambda spec: spec.update(hold_off=spec.pop("wait"))),
    ]
    assert b"soothsayer" in old["arrays"]["race"]
    assert not differences("auto", upgrade(old, steps))


@pytest.mark.parametrize("read", [Estimator.from_bytes, check_format])
def test_a_later_format_is_told_from_damage(read):
    later = framed({"format": max(MIGRATIONS) + 1, "anything": ["else"]})
    with pytest.raises(NewerFormatError, match="Upgrade thetahat"):
        read(later)
    with pytest.raises(ValueError, match="damaged") as caught:
        read(later[:-1])
    assert not isinstance(caught.value, NewerFormatError)
