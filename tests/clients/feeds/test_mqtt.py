import gc
import getpass
import hashlib
import json
import select
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime

import pytest
import trustme

from tests.brokers import mosquitto, publisher
from tests.clients.feeds.test_spool import released
from tests.commands import started
from tests.feeding import assert_learned_exactly, feeding, samples_in
from tests.logs import lag, write
from tests.nats_servers import free_ports
from tests.servers import wait_until
from thetahat.clients.feeds import relay
from thetahat.clients.feeds.mqtt_bridge import session_of
from thetahat.clients.reading.formats.mqtt.subscription import Address, Subscription
from thetahat.clients.reading.request import Request
from thetahat.clients.reading.source import ReadOptions
from thetahat.clients.reading.survey import survey

REQUEST = Request(["u"], ["y"], model="arx")


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with mosquitto(tmp_path_factory.mktemp("broker")) as port:
        yield port


@pytest.fixture
def publish(port):
    with publisher(port) as publish:
        yield publish


def told(notices, text):
    return any(text in notice for notice in notices)


@contextmanager
def bridging(client, port, topic, session, spool, request=REQUEST, **options):
    with feeding(client, f"mqtt://127.0.0.1:{port}/{topic}", session, request, spool=spool, **options) as (
        notices,
        account,
    ):
        wait_until(lambda: told(notices, "Subscribed") or account.done())
        account.notices = notices
        yield account


def payload(t, u, y):
    return json.dumps({"t": t, "u": u, "y": y})


def test_twenty_vehicles_lose_and_repeat_nothing_when_the_server_and_the_bridge_are_killed(
    server, client, port, publish, tmp_path
):
    tables = {f"van{number}": lag(500, number, start=1.8e9) for number in range(20)}

    def drive(start, end):
        rows = ((van, table[k].tolist()) for k in range(start, end) for van, table in tables.items())
        publish((f"fleet/{van}/telemetry", payload(*row)) for van, row in rows)

    @contextmanager
    def bridge():
        options = ("--url", server.url, "--spool", tmp_path, "--input", "u", "--output", "y", "--model", "arx")
        with started("feed", f"mqtt://127.0.0.1:{port}/fleet/+/telemetry", *options, stderr=subprocess.PIPE) as process:
            assert any("Subscribed" in line for line in process.stderr)
            yield process

    with bridge():
        drive(0, 50)
        wait_until(lambda: samples_in(client, "van19") == 50)
        drive(50, 150)
    drive(150, 200)
    with bridge():
        drive(200, 250)
        wait_until(lambda: samples_in(client, "van0") > 150)
        drive(250, 300)
        server.kill()
        drive(300, 350)
    with bridge() as process:
        drive(340, 400)
        server.start()
        drive(400, 450)
        wait_until(lambda: samples_in(client, "van0") > 400)
        server.kill()
        drive(450, 500)
        server.start()
        wait_until(lambda: all(samples_in(client, van) >= 500 for van in tables))
        process.terminate()
        assert process.wait(60) == 0
    assert len(client.sessions(prefix="van")["sessions"]) == 20
    for van, table in tables.items():
        assert_learned_exactly(client, van, table)


def test_a_full_spool_leaves_messages_with_the_broker(server, client, port, publish, tmp_path):
    table = lag(600)
    with bridging(client, port, "small", "small", tmp_path, spool_limit=1000):
        server.kill()
        for start in range(0, 600, 100):
            publish(("small", payload(*row)) for row in table[start : start + 100].tolist())
        server.start()
        wait_until(lambda: samples_in(client, "small") == 600)
    assert_learned_exactly(client, "small", table)


def test_messages_without_a_time_are_each_a_sample_even_if_alike(client, port, publish, tmp_path):
    junk = ["", "not json", "[1, 2]", '{"other": 1}', b"\xff\xfe", "[" * 5000]
    with bridging(client, port, "valve", "valve", tmp_path, Request(["u"], ["y"], model="regression")) as account:
        publish(("valve", message) for message in [*junk, *['{"data": {"U": "0.5", "Y (mV)": 20}}'] * 30])
        wait_until(lambda: samples_in(client, "valve") == 30)
    assert (account.result().read, account.result().used) == (36, 30)


def test_a_topic_for_each_signal_is_aligned_into_samples(client, port, publish, tmp_path):
    table = lag(start=1.8e9)
    with bridging(client, port, "cars/+/#", "car", tmp_path):
        publish(
            (f"cars/7/{name}", json.dumps({"ts": round(t * 1000), "value": value}))
            for t, *values in table.tolist()
            for name, value in zip("uy", values, strict=True)
        )
        wait_until(lambda: samples_in(client, "car-7") == 300)
    assert_learned_exactly(client, "car-7", table)


def iso(t):
    return datetime.fromtimestamp(t, UTC).isoformat()


STAMPED = {
    "createdAt": lambda t: {"createdAt": iso(t)},
    "tst": lambda t: {"tst": t},
    "last-fix": lambda t: {"gps": {"time": iso(1.8e9)}, "timestamp": t},
    "radio-counter": lambda t: {"radio": [{"timestamp": int(t * 7919) % 1000}], "received_at": iso(t)},
    "temperature": lambda t: {"t": 21.5, "timestamp": round(t * 1000)},
    "other-date": lambda t: {"serviced": iso(1.7e9), "uptime": 5, "ts": t},
    "ros": lambda t: {"header": {"stamp": {"sec": int(t), "nanosec": round(t % 1 * 1e9)}}},
}


@pytest.mark.parametrize("kind", STAMPED)
def test_a_gateways_timestamp_is_found_among_its_other_keys(client, port, publish, tmp_path, kind):
    table = lag(start=1.8e9, dt=0.25)
    with bridging(client, port, kind, kind, tmp_path) as account:
        publish((kind, json.dumps(STAMPED[kind](t) | {"u": u, "y": y}) + "\0") for t, u, y in table.tolist())
        wait_until(lambda: samples_in(client, kind) == 300)
    assert account.result().step == 0.25
    assert_learned_exactly(client, kind, table)


def test_a_device_that_learns_the_date_after_its_first_message_keeps_its_pace(client, port, publish, tmp_path):
    table = lag(start=1.8e9, dt=0.25)
    table[0, 0] = 0
    with bridging(client, port, "late", "late", tmp_path, Request(["u"], ["y"], model="arx", dt=0.25)):
        publish([("late", payload(*table[0].tolist()))])
        wait_until(lambda: samples_in(client, "late") == 1)
        publish(("late", payload(round(t * 1000), u, y)) for t, u, y in table[1:].tolist())
        wait_until(lambda: samples_in(client, "late") == 300)
    assert_learned_exactly(client, "late", table)


def test_a_vehicle_whose_session_is_deleted_gets_a_new_one(client, port, publish, tmp_path):
    rows = iter(lag(20_000).tolist())
    with bridging(client, port, "lorries/+", None, tmp_path):
        publish(("lorries/gone", payload(*next(rows))) for _ in range(20))
        wait_until(lambda: samples_in(client, "gone") == 20)
        client.delete("gone")
        wait_until(lambda: publish([("lorries/gone", payload(*next(rows)))]) or samples_in(client, "gone"))


def test_a_second_bridge_on_the_same_spool_is_refused(client, port, tmp_path):
    with (
        bridging(client, port, "twice", "twice", tmp_path),
        pytest.raises(OSError, match="in use by another feed"),
        bridging(client, port, "twice", "twice", tmp_path),
    ):
        pass


def test_a_topics_signals_can_be_surveyed(port):
    with publisher(port) as publish:
        publish([("kept", payload(1.0, 2.0, 3.0))], retain=True)
    found = survey(f"mqtt://127.0.0.1:{port}/kept", ReadOptions(), 1, print)
    assert [(signal.name, signal.max) for signal in found.signals] == [("u", 2), ("y", 3)]


def test_a_broker_that_refuses_mqtt_5_is_spoken_to_in_3_1_1(port, publish):
    def old_broker(listener):
        with listener.accept()[0] as first:
            assert b"MQTT\x05" in first.recv(1000)
            first.sendall(b"\x20\x02\x00\x01")
        with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            while data := (ready := select.select([near, far], [], [], 30)[0][0]).recv(65536):
                assert b"MQTT\x05" not in data
                (far if ready is near else near).sendall(data)

    publish([("old", payload(1.0, 2.0, 3.0))], retain=True)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(30)
        served = pool.submit(old_broker, listener)
        assert survey(f"mqtt://127.0.0.1:{listener.getsockname()[1]}/old", ReadOptions(), 1, print).rows.used == 1
        served.result()


def test_a_refused_login_is_explained_without_the_password(tmp_path):
    with mosquitto(tmp_path, anonymous=False) as port, pytest.raises(ValueError, match="Not authorized") as refusal:
        survey(f"mqtt://me:hunter2@127.0.0.1:{port}/x", ReadOptions(), 1, print)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.filterwarnings("ignore:unclosed <ssl.SSLSocket:ResourceWarning")  # paho's, after a failed handshake
def test_tls_is_spoken_only_to_a_broker_whose_certificate_is_trusted_and_names_it(client, tmp_path, monkeypatch):
    authority, (secure,), table = trustme.CA(), free_ports(1), lag()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "broker.pem")
    more = f"user {getpass.getuser()}\nlistener {secure} 127.0.0.1\ncertfile {own}\nkeyfile {own}\n"
    with mosquitto(tmp_path, more=more) as plain, publisher(plain) as publish:
        with pytest.raises(ValueError, match="certificate verify failed"):
            survey(f"mqtts://127.0.0.1:{secure}/secure", ReadOptions(), 1, print)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        with pytest.raises(ValueError, match="not valid for 'localhost'"):
            survey(f"mqtts://localhost:{secure}/secure", ReadOptions(), 1, print)
        gc.collect()
        with feeding(client, f"mqtts://127.0.0.1:{secure}/secure", "secure", REQUEST, spool=tmp_path) as (said, end):
            wait_until(lambda: said or end.done())
            publish(("secure", payload(*row)) for row in table.tolist())
            wait_until(lambda: samples_in(client, "secure") == len(table))
    assert_learned_exactly(client, "secure", table)


def test_the_bridge_subscribes_again_to_a_broker_that_restarts(client, tmp_path):
    rows = iter(lag(20_000).tolist())
    with ExitStack() as first_broker:
        port = first_broker.enter_context(mosquitto(tmp_path))
        with bridging(client, port, "again", "again", tmp_path) as account:
            assert not told(account.notices, "has lost")
            first_broker.close()
            with mosquitto(tmp_path, port), publisher(port) as publish:
                wait_until(lambda: publish([("again", payload(*next(rows)))]) or samples_in(client, "again"))
    assert told(account.notices, "The broker has lost this bridge's session")


def test_vehicles_get_valid_and_distinct_session_ids():
    assert session_of("a/b/c/d", "a/+/c/+", "car-{}-x") == "car-b:d-x"
    assert session_of("a/b/c", "$share/group/a/#", None) == "b:c"
    odd = {session_of(f"a/{name}", "a/+", None) for name in ("x y", "x_y", "x?y", "é", "è", "", "x" * 200)}
    assert len(odd) == 7
    assert all(session.isascii() and session[0].isalnum() and len(session) <= 128 for session in odd)


def test_an_upgraded_bridge_sends_its_old_spool_and_what_the_broker_kept_for_it(client, port, publish, tmp_path):
    table, url = lag(450, start=1.8e9), f"mqtt://127.0.0.1:{port}/upgraded/+"
    table[:400] = lag(400, start=1.8e9)
    name = hashlib.sha256(repr((url, None, client.url)).encode()).hexdigest()[:14]
    released(tmp_path / f"{name}.sqlite")
    with closing(Subscription(Address.parse(url), f"thetahat{name}", print)):
        pass
    publish(("upgraded/van", payload(*row)) for row in table[400:].tolist())
    with bridging(client, port, "upgraded/+", None, tmp_path) as account:
        wait_until(lambda: (samples_in(client, "van"), samples_in(client, "bus")) == (200, 300))
    assert not told(account.notices, "has lost")
    assert_learned_exactly(client, "van", table[250:])
    client.delete("van")


def test_the_same_command_with_two_spools_is_two_clients_of_the_broker(client, port, publish, tmp_path):
    with (
        bridging(client, port, "twin", "twin", tmp_path / "here") as first,
        bridging(client, port, "twin", "twin", tmp_path / "there") as second,
    ):
        publish([("twin", "not json")], qos=0)
        wait_until(lambda: all(told(account.notices, "published at QoS 0") for account in (first, second)))
    assert not told(first.notices + second.notices, "away (")


def test_a_broker_that_grants_only_qos_0_is_pointed_out(client, tmp_path):
    with mosquitto(tmp_path, more="max_qos 0\n") as port, bridging(client, port, "x", "x", tmp_path) as account:
        assert told(account.notices, "grants only QoS 0")


def senml(rows):
    pack = [{"n": n, "t": t - rows[0][0], "v": v} for t, u, y in rows for n, v in (("u", u), ("y", y))]
    return [{"bn": "urn:dev:ow:10e2:", "bt": rows[0][0], "bu": "m/s"} | pack[0], *pack[1:]]


BATCHED = {
    "senml": senml,
    "envelope": lambda rows: {"id": 7, "sent_at": 2e9, "readings": [dict(zip("tuy", r, strict=True)) for r in rows]},
    "columns": lambda rows: {"data": dict(zip("tuy", map(list, zip(*rows, strict=True)), strict=True))},
    "metrics": lambda rows: [
        {"ts": t, "metrics": [{"name": "u", "value": u}, {"name": "y", "value": y}]} for t, u, y in rows
    ],
}


@pytest.mark.parametrize("kind", BATCHED)
def test_a_payload_may_hold_many_readings(client, port, publish, tmp_path, kind):
    table = lag(start=1.8e9, dt=0.25)
    with bridging(client, port, kind, kind, tmp_path):
        publish((kind, json.dumps(BATCHED[kind](table[k : k + 10].tolist()))) for k in range(0, 300, 10))
        wait_until(lambda: samples_in(client, kind) == 300)
    assert_learned_exactly(client, kind, table)


def test_a_keys_unit_is_converted_and_its_text_compared(client, port, publish, tmp_path):
    spec = write(tmp_path / "spec.toml", 'units = { u = "N" }\n[model]\nkind = "regression"')
    request = Request(["u"], ["y"], str(spec), learn_when="gear == 'D'")
    messages = [{"t": k, "u_kN": k, "y": 2 * k if k % 2 else 5, "gear": "ND"[k % 2]} for k in range(40)]
    with bridging(client, port, "units", "units", tmp_path, request) as account:
        publish(("units", json.dumps(message)) for message in messages)
        wait_until(lambda: samples_in(client, "units") == 40)
    assert client.theta("units")["theta"][0] == pytest.approx(0.002)
    assert told(account.notices, "'u_kN' is converted from kN to N")


def test_a_vehicle_that_cannot_be_fed_waits_while_the_others_go_on(client, port, publish, tmp_path, monkeypatch):
    monkeypatch.setattr(relay, "RETRY_SECONDS", 0.2)
    table, cars = lag(start=1.8e9), ("taken", "other", "sound")
    client.create("other", {"inputs": ["a"], "outputs": ["b"]})

    def drive(start, end):
        publish((f"cabs/{car}", payload(*row)) for row in table[start:end].tolist() for car in cars)
        wait_until(lambda: samples_in(client, "sound") == end)

    with bridging(client, port, "cabs/+", None, tmp_path) as account:
        drive(0, 210)
        wait_until(lambda: samples_in(client, "taken") == 210)
        with client.stream("taken"):
            drive(210, 230)
            drive(230, 250)
            wait_until(lambda: told(account.notices, "taken: "))
            assert samples_in(client, "taken") == 210
        wait_until(lambda: samples_in(client, "taken") == 250)
    with bridging(client, port, "cabs/+", None, tmp_path) as account:
        drive(250, 300)
        assert told(account.notices, "other: ")
        client.delete("other")
        wait_until(lambda: all(samples_in(client, car) == 300 for car in cars))
    for car in cars:
        assert_learned_exactly(client, car, table)


def test_two_devices_on_one_topic_are_pointed_out(client, port, publish, tmp_path):
    with bridging(client, port, "crowd", "crowd", tmp_path) as account:
        publish(("crowd", json.dumps({"t": 1, "deviceId": device, "u": 1, "y": 2})) for device in "ab")
        wait_until(lambda: told(account.notices, "'deviceId' was 'a', and is now 'b'"))
