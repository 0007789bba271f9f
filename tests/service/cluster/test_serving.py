"""`thetahat serve --nats` as an operator meets it."""

import psutil
import pytest
import trustme

from tests.nats_accounts import operator_and_user
from tests.nats_servers import NatsServer
from tests.servers import Server, wait_until
from tests.service.cluster.harness import SHARDS, Load, assert_same_bits, get, is_ready
from tests.service.support import SPEC
from thetahat.clients import Client, ServiceError
from thetahat.service.server import FIRST_TOKEN_FILE, running
from thetahat.service.settings import Settings


def settings(tmp_path, **options):
    return Settings(port=0, data_dir=tmp_path / "data", shards=1, **options)


def test_a_node_that_starts_before_nats_says_so_and_then_gets_ready(tmp_path):
    nats = NatsServer(tmp_path / "nats")
    with running(settings(tmp_path, nats=nats.url, require_token=True)) as url:
        assert get(url, "/healthz").status_code == 200
        assert "NATS cannot be reached" in get(url, "/readyz").json()["message"]
        with Client(url, token="th_it-may-be-right") as client, pytest.raises(ServiceError) as refusal:
            client.create("car", SPEC)
        assert refusal.value.status == 503
        with nats:
            first_token = tmp_path / "data" / FIRST_TOKEN_FILE
            wait_until(lambda: is_ready(url) and first_token.exists() and first_token.read_text())
            with Client(url, token=first_token.read_text()) as client:
                assert client.create("car", SPEC)["samples"] == 0


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A NATS server that wants TLS, a client certificate and a password, and the settings that satisfy it."""
    folder, authority = tmp_path_factory.mktemp("guarded"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name in ("server", "client"):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    trustme.CA().cert_pem.write_to_path(folder / "stranger.pem")
    config = f"""
        authorization {{ user: car, password: "s3cr3t/@" }}
        tls {{ cert_file: "{folder}/server.pem", key_file: "{folder}/server.key"
              ca_file: "{folder}/ca.pem", verify: true }}
    """
    with NatsServer(folder, config) as server:
        yield {
            "nats": f"tls://car:s3cr3t%2F%40@127.0.0.1:{server.port}",
            "nats_ca": folder / "ca.pem",
            "nats_cert": folder / "client.pem",
            "nats_key": folder / "client.key",
        }


def test_nats_is_used_with_a_password_and_tls(tmp_path, guarded):
    with running(settings(tmp_path, **guarded)) as url, Client(url) as client:
        client.create("car", SPEC)
        assert client.post_samples("car", [1, 2], [3])["acked"] == 1


@pytest.mark.parametrize("kind", ["creds", "token"])
def test_nats_is_used_with_a_creds_file_or_a_token(tmp_path, kind):
    config, creds = operator_and_user()
    (tmp_path / "user.creds").write_text(creds)
    with NatsServer(tmp_path / "nats", config if kind == "creds" else "authorization { token: s3cr3t }") as nats:
        with pytest.raises(ValueError, match="Authorization Violation"), running(settings(tmp_path, nats=nats.url)):
            pass
        given = {
            "creds": {"nats": nats.url, "nats_credentials": tmp_path / "user.creds"},
            "token": {"nats": nats.url.replace("//", "//s3cr3t@")},
        }[kind]
        with running(settings(tmp_path, **given)) as url, Client(url) as client:
            assert client.create("car", SPEC)["samples"] == 0


@pytest.mark.parametrize(("wrong", "cause"), [("password", "Authorization Violation"), ("authority", "certificate")])
def test_wrong_credentials_stop_the_start_without_showing_the_password(tmp_path, guarded, wrong, cause):
    change = {
        "password": {"nats": guarded["nats"].replace("%2F", "")},
        "authority": {"nats_ca": guarded["nats_ca"].with_name("stranger.pem")},
    }[wrong]
    with pytest.raises(ValueError, match=cause) as error, running(settings(tmp_path, **guarded | change)):
        pass
    assert "s3cr3t" not in str(error.value)


def test_tls_is_never_dropped_because_a_server_lacks_it(tmp_path, guarded):
    with NatsServer(tmp_path / "nats") as plain:
        given = settings(tmp_path, nats=plain.url, nats_ca=guarded["nats_ca"])
        with pytest.raises(ValueError, match="secure connection"), running(given):
            pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 2}, "--workers needs --nats"),
        ({"nats": "http://user:s3cr3t@127.0.0.1:4222"}, "looks like nats://"),
        ({"nats": ","}, "looks like nats://"),
        ({"nats": "nats://user:s3cr3t/x@127.0.0.1:4222"}, "looks like nats://"),
        ({"nats": "127.0.0.1", "nats_name": "a.>"}, "pattern"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, message):
    with pytest.raises(ValueError, match=message) as error:
        Settings(**options)
    assert "s3cr3t" not in str(error.value)


def test_urls_may_be_typed_loosely():
    given = Settings(nats=["127.0.0.1:1, NATS://127.0.0.1:2/,", "tls://127.0.0.1"])
    assert given.nats == ["nats://127.0.0.1:1", "nats://127.0.0.1:2", "tls://127.0.0.1"]


def test_workers_share_a_port_and_one_that_dies_is_replaced(tmp_path):
    def workers():
        return [one for one in psutil.Process(server.process.pid).children() if "spawn_main" in " ".join(one.cmdline())]

    def shards():
        lines = get(server.url, "/metrics").text.splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if line.startswith("thetahat_shards{")}

    with NatsServer(tmp_path / "nats") as nats, Server(tmp_path, nats=nats.url, shards=SHARDS, workers=2) as server:
        wait_until(lambda: list(shards().values()) == [SHARDS / 2] * 2, every=0.2)
        before = shards()
        with Load(server.url) as load:
            load.seconds_until_going()
            workers()[0].kill()
            load.seconds_until_going()
            estimators = load.finish()
        wait_until(lambda: list((now := shards()).values()) == [SHARDS / 2] * 2 and now != before, every=0.2)
        assert_same_bits(server.url, estimators)
        running_now = workers()
        assert server.stop() == 0
        assert [one.is_running() for one in running_now] == [False, False]
